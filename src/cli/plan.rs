//! `stoker plan`.

use std::path::Path;

use clap::builder::BoolishValueParser;

use super::input::Input;
use super::offload::{self, MemoryOptions};
use super::options::{JobOptions, RecipeOptions, Waivers, Whereabouts};
use super::place::{self, Place};
use super::preflight::Here;
use super::{Failure, Outcome, complain, print, print_json, render};
use crate::facts::Node;
use crate::finding::{self, Findings};
use crate::host::{self, Container, network, slurm};
use crate::launch::{Env, Plan};
use crate::plan::{self, Machine, Site};

/// What stands in for names that only a run has.
const JOB_ID: &str = "JOB";
const SCRATCH_DIR: &str = "/tmp/stoker-RUN";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeOptions,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    whereabouts: Whereabouts,
    #[command(flatten)]
    memory: MemoryOptions,
    #[command(flatten)]
    waivers: Waivers,
    /// Print JSON
    #[arg(long, env = "STOKER_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub fn main(args: &Args) -> Outcome {
    let (env, findings) = (host::environment(), Findings::default());
    let log_dir = std::path::absolute(args.whereabouts.log_dir(place::job_id(&args.job, &env)))?;
    let log_dir = log_dir.to_string_lossy();
    let mut plan = preview(&args.recipe, &args.job, &log_dir, &env, &findings)?;
    if let Some(plan) = &mut plan {
        let (by_node, _) = args.memory.apply(plan, None, &[], &env, &log_dir, &findings);
        offload::record(plan, &by_node);
    }
    let findings = args.waivers.apply(findings, plan.is_some());
    complain(&render::findings(&findings));
    match (finding::worst(&findings), plan) {
        (None, Some(plan)) if args.json => print_json(&plan.shown())?,
        (None, Some(plan)) => print(&render::plan(&plan.shown()))?,
        (worst, _) => {
            return Ok(worst.map_or(finding::Blame::Recipe, |worst| worst.blame).exit_code());
        }
    }
    Ok(0)
}

/// The whole job's plan, as far as it can be made without starting or contacting anything.
pub fn preview(
    options: &RecipeOptions,
    job: &JobOptions,
    log_dir: &str,
    env: &Env,
    findings: &Findings,
) -> Result<Option<Plan>, Failure> {
    let input = Input::read(options, env, findings);
    let mut nodes =
        place::listed_nodes(job, slurm::step_nodes(env).or_else(|| slurm::job_nodes(env)))?;
    let job_id = place::job_id(job, env);
    // Only a run that this machine would do alone can be planned with what this machine has.
    let is_here = nodes.is_empty()
        && input.recipe.as_ref().and_then(plan::shape).is_some_and(|shape| shape.nodes == 1);
    let (name, container) = (place::own_name(job), Container::default());
    let network = is_here.then(|| network::read(Path::new("/")));
    if let Some(network) = &network {
        let place = Place::find(job, env, network)?;
        nodes.push(place.addressed(&job.interface, network).unwrap_or_else(|finding| {
            findings.push(*finding);
            Node::loopback(&name)
        }));
    }
    let site = Site {
        nodes: &nodes,
        this_node: &name,
        cluster: &input.cluster,
        job_id: job_id.unwrap_or(JOB_ID),
        log_dir,
        scratch_dir: SCRATCH_DIR,
        configs_dir: &options.configs_dir,
        model_dir: options.model_dir.as_deref(),
        public_port: options.public_port,
        ready_deadline: None,
        delegated: &[],
        inherited: env,
        machine: is_here.then_some(&container as &dyn Machine),
    };
    let mut plan =
        input.recipe.as_ref().and_then(|recipe| plan::of_recipe(recipe, &site, findings));
    if let Some((plan, network)) = plan.as_mut().zip(network.as_ref()) {
        // A plan contacts nothing, so a host name is not looked up, and this node is not judged.
        let here =
            Here { network, node: &name, nodes: &nodes, inherited: env, look_up: &|_| Vec::new() };
        here.resolve_names(plan, &Findings::default());
    }
    Ok(plan)
}
