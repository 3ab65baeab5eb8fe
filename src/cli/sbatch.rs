//! `stoker sbatch`.

use std::path::{Path, PathBuf};

use super::input::Input;
use super::options::{CONFIGS_MOUNT, PUBLIC_PORT, RecipeOptions, Waivers};
use super::{Outcome, complain, print, render};
use crate::finding::{self, Blame, Findings};
use crate::host;
use crate::memory::Budget;
use crate::plan::{self, Site};
use crate::sbatch::{self, Request};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeOptions,
    /// The folder that takes each job's logs, in a subfolder named after the job
    #[arg(long, env = "STOKER_LOG_DIR", value_name = "DIR", default_value = "stoker-logs")]
    log_dir: PathBuf,
    /// The interface to bind and advertise: names or patterns such as 'ib*', tried in order
    #[arg(long, env = "STOKER_INTERFACE", value_name = "NAME,...", value_delimiter = ',')]
    interface: Vec<String>,
    /// Run on the nodes themselves, for a cluster without Pyxis
    #[arg(long, env = "STOKER_NO_CONTAINER", value_parser = clap::builder::BoolishValueParser::new())]
    no_container: bool,
    /// Size the KV offload of each node to this: 600GB, 560GiB, or 80% of what the node offers
    #[arg(long, env = "STOKER_OFFLOAD_BUDGET", value_name = "SIZE", value_parser = |text: &str| text.parse::<Budget>().map(|_| text.to_owned()))]
    offload_budget: Option<String>,
    #[command(flatten)]
    waivers: Waivers,
    /// A command to run once the job is ready, with its URL in STOKER_ENDPOINT. The job ends with it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

fn absolute(path: impl AsRef<Path>) -> std::io::Result<String> {
    Ok(std::path::absolute(path)?.display().to_string())
}

pub fn main(args: &Args) -> Outcome {
    let (env, findings) = (host::environment(), Findings::default());
    let input = Input::read(&args.recipe, &env, &findings);
    let site = Site {
        nodes: &[],
        this_node: "",
        cluster: &input.cluster,
        job_id: "",
        log_dir: "",
        scratch_dir: "",
        configs_dir: CONFIGS_MOUNT,
        model_dir: args.recipe.model_dir.as_deref(),
        public_port: args.recipe.public_port,
        ready_deadline: None,
        delegated: &[],
        inherited: &env,
        machine: None,
    };
    // As srtctl does, take the `configs` beside the cluster file unless another is named.
    let beside_cluster = input
        .cluster_path
        .as_ref()
        .map(|path| path.with_file_name("configs"))
        .filter(|folder| folder.is_dir());
    let configs = Some(PathBuf::from(&args.recipe.configs_dir))
        .filter(|folder| folder != Path::new(CONFIGS_MOUNT))
        .or(beside_cluster);
    let request = Request {
        stoker: absolute(std::env::current_exe()?)?,
        recipe_path: absolute(&input.path)?,
        variant: input.variant.as_deref(),
        cluster_path: input.cluster_path.as_ref().map(absolute).transpose()?,
        log_dir: absolute(&args.log_dir)?,
        model_dir: args.recipe.model_dir.as_ref().map(absolute).transpose()?,
        configs_dir: configs.map(absolute).transpose()?,
        working_dir: absolute(".")?,
        options: passed_on(args),
        uses_containers: !args.no_container,
        command: &args.command,
    };
    let script = input.recipe.as_ref().and_then(|recipe| {
        let plan = plan::of_recipe(recipe, &site, &findings)?;
        Some(sbatch::script(recipe, &plan, &plan::shape(recipe)?, &site, &request, &findings))
    });
    let findings = args.waivers.apply(findings, script.is_some());
    complain(&render::findings(&findings));
    match (finding::worst(&findings), script) {
        (None, Some(script)) => Ok(print(&script).map(|()| 0)?),
        (worst, _) => Ok(worst.map_or(Blame::Recipe, |worst| worst.blame).exit_code()),
    }
}

/// The options that each node's `stoker run` needs too.
fn passed_on(args: &Args) -> Vec<String> {
    let sweep = args.recipe.sweep.iter().map(|(name, value)| format!("--sweep={name}={value}"));
    let allow = args.waivers.allow.iter().map(|code| format!("--allow={code}"));
    let single = [
        args.offload_budget.as_ref().map(|budget| format!("--offload-budget={budget}")),
        args.waivers.warn_only.then(|| "--warn-only".to_owned()),
        (!args.interface.is_empty()).then(|| format!("--interface={}", args.interface.join(","))),
        (args.recipe.public_port != PUBLIC_PORT)
            .then(|| format!("--public-port={}", args.recipe.public_port)),
    ];
    sweep.chain(allow).chain(single.into_iter().flatten()).collect()
}
