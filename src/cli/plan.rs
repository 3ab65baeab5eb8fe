//! `stoker plan`.

use std::path::Path;

use clap::builder::BoolishValueParser;

use super::input::Input;
use super::options::{JobOptions, RecipeOptions, Waivers, Whereabouts};
use super::place::{self, Place};
use super::{Outcome, complain, lifecycle, print, print_json, render};
use crate::facts::Node;
use crate::finding::{self, Findings};
use crate::host::{self, Container, network, slurm};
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
    waivers: Waivers,
    /// Print JSON
    #[arg(long, env = "STOKER_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub fn main(args: &Args) -> Outcome {
    let (env, findings) = (host::environment(), Findings::default());
    let input = Input::read(&args.recipe, &env, &findings);
    let mut nodes =
        place::listed_nodes(&args.job, slurm::step_nodes(&env).or_else(|| slurm::job_nodes(&env)))?;
    let job_id = place::job_id(&args.job, &env);
    let log_dir = std::path::absolute(args.whereabouts.log_dir(job_id))?;
    // Only a run that this machine would do alone can be planned with what this machine has.
    let is_here = nodes.is_empty()
        && input.recipe.as_ref().and_then(plan::shape).is_some_and(|shape| shape.nodes == 1);
    let (name, container) = (place::own_name(&args.job), Container::default());
    let network = is_here.then(|| network::read(Path::new("/")));
    if let Some(network) = &network {
        let place = Place::find(&args.job, &env, network)?;
        nodes.push(place.addressed(&args.job.interface, network).unwrap_or_else(|finding| {
            findings.push(*finding);
            Node::loopback(&name)
        }));
    }
    let site = Site {
        nodes: &nodes,
        this_node: &name,
        cluster: &input.cluster,
        job_id: job_id.unwrap_or(JOB_ID),
        log_dir: &log_dir.to_string_lossy(),
        scratch_dir: SCRATCH_DIR,
        configs_dir: &args.recipe.configs_dir,
        model_dir: args.recipe.model_dir.as_deref(),
        public_port: args.recipe.public_port,
        ready_deadline: None,
        delegated: &[],
        inherited: &env,
        machine: is_here.then_some(&container as &dyn Machine),
    };
    let mut plan =
        input.recipe.as_ref().and_then(|recipe| plan::of_recipe(recipe, &site, &findings));
    if let Some((plan, network)) = plan.as_mut().zip(network.as_ref()) {
        let steps = plan.launches.clone();
        // A plan contacts nothing, so a host name is not looked up, and this node is not judged.
        let resolver = crate::net::Resolver {
            network,
            node: &name,
            nodes: &nodes,
            inherited: &env,
            dynamo_version: &|| lifecycle::dynamo_version(&steps),
            look_up: &|_| Vec::new(),
        };
        lifecycle::resolve_names(plan, &resolver, &Findings::default());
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
