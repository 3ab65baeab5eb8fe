//! One node's share of a job's plan.

use super::Site;
use crate::engine;
use crate::finding::{Code, Finding, Findings};
use crate::launch::{Launch, Plan, Readiness};

/// What Open MPI needs in order to behave as srun does. Other MPIs ignore it.
const OPEN_MPI: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

/// The launches of this node, and the files that they read.
pub fn share(mut plan: Plan, site: &Site, findings: &Findings) -> Plan {
    plan.launches.retain(|launch| launch.nodes.iter().any(|node| node == site.this_node));
    for launch in &mut plan.launches {
        if launch.nodes[0] != site.this_node {
            // The later nodes of an MPI worker have its ranks, and none of its ports.
            launch.log = launch.log.replacen(&launch.nodes[0], site.this_node, 1);
            (launch.readiness, launch.deadline, launch.listens) =
                (Readiness::Vouched, None, Vec::new());
        }
        let tasks = launch.mpi_tasks.unwrap_or(1);
        if site.delegated.contains(&launch.role) {
            launch.delegated_tasks = tasks / launch.nodes.len() as u32;
        } else if tasks > 1 && under_mpirun(launch, tasks, site) {
            plan.adjustments.note(&launch.role, 0, "its MPI tasks are started by mpirun");
        } else if tasks > 1 {
            let message = format!(
                "each {} worker is {tasks} MPI tasks, which need a Slurm step of their own",
                launch.role
            );
            findings.push(Finding::error(
                Code::Topology,
                message,
                "use the script from `stoker sbatch`; on one node, mpirun also serves",
            ));
        }
    }
    let words =
        || plan.launches.iter().flat_map(|launch| launch.argv.iter().chain(launch.env.values()));
    plan.files.retain(|path, _| words().any(|word| word == path));
    plan
}

fn under_mpirun(launch: &mut Launch, tasks: u32, site: &Site) -> bool {
    let can = launch.nodes.len() == 1
        && site.machine.is_some_and(|machine| machine.find_program("mpirun").is_some());
    if can {
        launch.argv.splice(..0, engine::words(&["mpirun", "-n", &tasks.to_string()]));
        for (name, value) in
            OPEN_MPI.into_iter().filter(|(name, _)| !site.inherited.contains_key(*name))
        {
            launch.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    can
}
