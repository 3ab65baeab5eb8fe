//! `stoker check`.

use std::collections::HashSet;

use clap::builder::BoolishValueParser;
use serde_json::json;

use super::offload::MemoryOptions;
use super::options::{JobOptions, RecipeOptions, Waivers};
use super::{Outcome, complain, print_json, render};
use crate::facts::Node;
use crate::finding::{self, Findings};
use crate::host;
use crate::plan::{self, CommandSite};

#[derive(clap::Args)]
#[command(mut_arg("target", |target| target.index(1).required(false).required_unless_present("command").conflicts_with("command").default_value("").hide_default_value(true)))]
pub struct Args {
    #[command(flatten)]
    recipe: RecipeOptions,
    /// Also hold each node's offload against this node's memory
    #[arg(long, env = "STOKER_HERE", value_parser = BoolishValueParser::new())]
    here: bool,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    memory: MemoryOptions,
    #[command(flatten)]
    waivers: Waivers,
    /// Print JSON
    #[arg(long, env = "STOKER_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    /// A command line to check, in place of a recipe
    #[arg(index = 2, last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub fn main(args: &Args) -> Outcome {
    let (env, findings, name) =
        (host::environment(), Findings::default(), super::place::own_name(&args.job));
    let mut plan = if args.command.is_empty() {
        super::plan::preview(&args.recipe, &args.job, "", &env, &findings)?
    } else {
        let site = CommandSite {
            node: &Node::new(&name, &name),
            ready: None,
            ready_deadline: None,
            inherited: &env,
            free_port: &|| Some(1),
        };
        Some(plan::of_command(&args.command, &site, &findings))
    };
    if let Some(plan) = &mut plan {
        let (by_node, _) = args.memory.apply(plan, None, &[], &env, "", &findings);
        // In a job this node has its own share. Outside one, it stands in for every kind of node.
        let mut kinds = HashSet::new();
        let shares = by_node
            .iter()
            .filter(|(node, _)| args.here && (**node == name || !by_node.contains_key(&name)));
        for (node, footprints) in shares {
            let kind = footprints.iter().map(|footprint| {
                (footprint.ranks, crate::memory::total(std::slice::from_ref(footprint)))
            });
            if kinds.insert(Vec::from_iter(kind.filter(|part| *part != (0, Some(0))))) {
                args.memory.judge(node, footprints, plan.gpu_bytes, &findings);
            }
        }
    }
    let findings = args.waivers.apply(findings, plan.is_some());
    if args.json {
        print_json(&json!({"findings": findings}))?;
    } else {
        complain(&render::findings(&findings));
    }
    Ok(finding::worst(&findings).map_or(0, |worst| worst.blame.exit_code()))
}
