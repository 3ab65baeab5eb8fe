//! What prepares a container before its engines start: the setup script, then Dynamo's pin.

use std::collections::HashSet;

use super::{Draft, Planner};
use crate::engine::{self, dynamo};
use crate::finding::{Code, Finding};
use crate::launch::{Launch, Lifetime, Stage};
use crate::recipe::Pin;

/// Where srtctl mounts Dynamo's wheels.
const WHEELS_MOUNT: &str = "/srtctl-wheels";

impl Planner<'_> {
    pub(super) fn add_setup(&self, draft: &mut Draft) {
        let steps: Vec<_> =
            [self.script_step(), self.install_step()].into_iter().flatten().collect();
        let mut prepared = HashSet::new();
        let mut added = Vec::new();
        let in_engine_image =
            |launch: &&Launch| (Stage::Workers..=Stage::Frontend).contains(&launch.stage);
        for launch in draft.launches.iter().filter(in_engine_image) {
            for node in launch.nodes.iter().filter(|node| prepared.insert(*node)) {
                // srtctl runs these in the worker's own shell, so scripts count on its variables.
                added.extend(steps.iter().enumerate().map(|(position, step)| Launch {
                    nodes: vec![node.clone()],
                    env: launch.env.clone().into_iter().chain(step.env.clone()).collect(),
                    log: format!("{node}_{}.out", step.role),
                    stage: Stage::Setup(position),
                    lifetime: Lifetime::Step,
                    ..step.clone()
                }));
            }
        }
        draft.launches.extend(added);
    }

    fn script_step(&self) -> Option<Launch> {
        let script =
            self.job.recipe.setup_script.as_ref().filter(|script| !script.value.is_empty())?;
        let paths = ["", "/patches"]
            .map(|folder| format!("{}{folder}/{}", self.site.configs_dir, script.value));
        let found =
            paths.iter().find(|path| self.site.machine.is_none_or(|machine| machine.exists(path)));
        if found.is_none() {
            let message =
                format!("the setup script is not run: neither {} exists", paths.join(" nor "));
            let fix = "mount srt-slurm's configs folder, or name another with --configs-dir";
            self.notes
                .findings
                .push(Finding::warning(Code::MissingProgram, message, fix).at(script.span));
        }
        Some(Launch {
            role: "setup-script".to_owned(),
            argv: engine::words(&["bash", found?]),
            ..Launch::default()
        })
    }

    fn install_step(&self) -> Option<Launch> {
        let pin = self.job.recipe.dynamo.pin.as_ref().filter(|_| self.is_dynamo())?;
        let (Pin::Release(version) | Pin::Wheel(version)) = &pin.value else {
            let message = "Dynamo is pinned to source code, which stoker does not build";
            let fix = "pin a release or wheel, or run with `--allow dynamo-source` to use the installed Dynamo";
            self.notes
                .findings
                .push(Finding::warning(Code::DynamoSource, message, fix).at(pin.span));
            return None;
        };
        Some(Launch {
            role: "install-dynamo".to_owned(),
            argv: dynamo::install_command(
                version,
                matches!(pin.value, Pin::Wheel(_)),
                self.wheel_folder(version).as_deref(),
            ),
            // As a variable, because an older pip would refuse the flag.
            env: [("PIP_BREAK_SYSTEM_PACKAGES".to_owned(), "1".to_owned())].into(),
            unless: dynamo::packages(version),
            ..Launch::default()
        })
    }

    /// The first folder that has the wheels of both of Dynamo's packages.
    fn wheel_folder(&self, version: &str) -> Option<String> {
        let (machine, configs) = (self.site.machine?, self.site.configs_dir);
        let named = self
            .site
            .inherited
            .get("DYNAMO_WHEEL_DIRS")
            .into_iter()
            .flat_map(|list| list.split_whitespace());
        let has_both = |folder: &String| {
            let names = machine.list(folder);
            let prefixes = dynamo::packages(version)
                .into_iter()
                .map(|p| format!("{}-{version}-", p.name.replace('-', "_")));
            prefixes.into_iter().all(|prefix| {
                names.iter().any(|name| name.starts_with(&prefix) && name.ends_with(".whl"))
            })
        };
        named
            .chain([WHEELS_MOUNT, &format!("{configs}/wheels"), configs])
            .map(str::to_owned)
            .find(has_both)
    }
}
