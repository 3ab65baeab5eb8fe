//! The Slurm job script for a recipe: one step for stoker on every node, and one for each process
//! that needs its own MPI world or another image.

mod submission;

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};

use crate::finding::Findings;
use crate::launch::{Launch, Lifetime, Plan};
use crate::plan::{Shape, Site, model_path};
use crate::recipe::Recipe;
use crate::shell::{comment, quote};
use submission::{Options, Submission};

/// What the script needs beyond the recipe. Paths are absolute.
pub struct Request<'a> {
    /// The stoker binary.
    pub stoker: String,
    /// The recipe's file.
    pub recipe_path: String,
    /// Its variant.
    pub variant: Option<&'a str>,
    /// The cluster file.
    pub cluster_path: Option<String>,
    /// The folder that holds each job's log folder.
    pub log_dir: String,
    /// The model's folder, in place of the recipe's.
    pub model_dir: Option<String>,
    /// srt-slurm's configs folder.
    pub configs_dir: Option<String>,
    /// What relative paths in the recipe start from.
    pub working_dir: String,
    /// More options for `stoker run`.
    pub options: Vec<String>,
    /// Whether steps run under Pyxis.
    pub uses_containers: bool,
    /// What to run once the job is ready.
    pub command: &'a [String],
}

struct Script<'a> {
    recipe: &'a Recipe,
    plan: &'a Plan,
    shape: &'a Shape,
    site: &'a Site<'a>,
    request: &'a Request<'a>,
    submission: Submission,
}

/// The script. `plan` must have been made for stand-in nodes.
pub fn script(
    recipe: &Recipe,
    plan: &Plan,
    shape: &Shape,
    site: &Site,
    request: &Request,
    findings: &Findings,
) -> String {
    let submission = Submission::read(recipe, site, request.uses_containers, findings);
    let script = Script { recipe, plan, shape, site, request, submission };
    [script.directives(), script.variables(), script.steps(), script.command(), ENDING.to_owned()]
        .join("\n")
}

const WAIT: &str = r#"listen=${STOKER_LISTEN:-9450}
STOKER_ENDPOINT=$("$stoker" wait "${nodes[0]}:${listen##*:}") || exit
export STOKER_ENDPOINT
"#;

const ENDING: &str = r#"# When any of these ends, so does the job. A step may still be starting, so keep telling them.
wait -n
first=$?
((first == 0)) || echo "the job is ending, because one of its steps ended with status $first" >&2
[[ -z ${client:-} ]] || kill "$client" 2>/dev/null
while [[ -n $(jobs -pr) ]]; do
  scancel --signal=TERM "$SLURM_JOB_ID" 2>/dev/null
  sleep 1
done
# stoker's own exit code says whose fault a failure was.
wait "$stoker_step"
verdict=$?
exit $((verdict >= 10 && verdict <= 15 ? verdict : first))
"#;

impl Script<'_> {
    /// The sizes of the job's components.
    fn components(&self) -> Vec<usize> {
        self.shape
            .first_component
            .map_or(vec![self.shape.nodes], |first| vec![first, self.shape.nodes - first])
    }

    fn directives(&self) -> String {
        let (submission, gpus) = (&self.submission, self.recipe.resources.gpus_per_node);
        let has_mpi = self.plan.launches.iter().any(|launch| launch.mpi_tasks.is_some());
        let component = |nodes: usize| {
            let mut options = Options::new();
            let mut set = |name: &str, value: String| options.insert(name.to_owned(), value);
            set("job-name", self.recipe.name.replace(char::is_control, " "));
            set("nodes", nodes.to_string());
            set("ntasks-per-node", if has_mpi { gpus } else { 1 }.to_string());
            submission.asks_for_gpus.then(|| set("gpus-per-node", gpus.to_string()));
            submission.asks_for_segment.then(|| set("segment", nodes.to_string()));
            options.extend(submission.directives.clone());
            options.iter().map(|(name, value)| directive(name, value)).collect::<String>()
        };
        let components: Vec<_> = self.components().into_iter().map(component).collect();
        format!("#!/bin/bash\n{}", components.join("#SBATCH hetjob\n"))
    }

    fn variables(&self) -> String {
        let Request { stoker, log_dir, cluster_path, .. } = self.request;
        let lists = match self.shape.first_component {
            Some(_) => {
                ["$SLURM_JOB_NODELIST_HET_GROUP_0", "$SLURM_JOB_NODELIST_HET_GROUP_1"].join(",")
            }
            None => "$SLURM_JOB_NODELIST".to_owned(),
        };
        let mut text = format!("stoker={}\nlogs={}/$SLURM_JOB_ID\n", quote(stoker), quote(log_dir));
        let _ = writeln!(text, "mapfile -t nodes < <(scontrol show hostnames \"{lists}\")");
        text += "mkdir -p \"$logs\" || exit\nexport STOKER_JOB_ID=$SLURM_JOB_ID\n";
        cluster_path
            .iter()
            .for_each(|path| _ = writeln!(text, "export SRTSLURM_CONFIG={}", quote(path)));
        let mut shared = vec!["--overlap".to_owned(), "--kill-on-bad-exit=1".to_owned()];
        if self.request.uses_containers {
            let _ = writeln!(text, "mounts=\"$logs:/logs,$stoker:$stoker:ro\"");
            self.mounts()
                .iter()
                .for_each(|mount| _ = writeln!(text, "mounts+=,{}", with_placeholders(mount)));
            shared.extend(
                [
                    "--no-container-entrypoint",
                    "--no-container-mount-home",
                    "--container-mounts=\"$mounts\"",
                ]
                .map(String::from),
            );
            // pip and setup scripts write to the image, which needs root in the container.
            if self
                .plan
                .launches
                .iter()
                .any(|launch| launch.lifetime == Lifetime::Step || launch.role == "nginx")
            {
                shared.push("--container-remap-root".to_owned());
            }
        }
        shared.extend(flags(&self.submission.srun_options));
        text + &format!("step=(\n  {}\n)\n", shared.join("\n  "))
    }

    /// The model's folder on the nodes, unless it is fetched by name.
    fn model_dir(&self) -> Option<String> {
        let own = || model_path(self.recipe, self.site).filter(|path| !path.starts_with("hf:"));
        let path = self.request.model_dir.clone().or_else(own)?;
        Some(std::path::Path::new(&self.request.working_dir).join(path).display().to_string())
    }

    fn mounts(&self) -> Vec<String> {
        let Request { recipe_path, cluster_path, configs_dir, .. } = self.request;
        let own = [
            Some(format!("{recipe_path}:{recipe_path}:ro")),
            cluster_path.as_ref().map(|path| format!("{path}:{path}:ro")),
            self.model_dir().map(|folder| format!("{folder}:/model")),
            configs_dir.as_ref().map(|folder| format!("{folder}:/configs")),
        ];
        own.into_iter().flatten().chain(self.submission.mounts.clone()).collect()
    }

    fn image(&self, role: &str) -> Option<String> {
        let image = self.submission.images.get(role).unwrap_or(&self.submission.image);
        self.request.uses_containers.then(|| format!("--container-image={}", quote(image)))
    }

    /// The launches that need a step of their own.
    fn apart(&self) -> impl Iterator<Item = &Launch> {
        let needs_step = |launch: &&Launch| {
            launch.mpi_tasks.is_some()
                || self.image(&launch.role) != self.image("")
                || self
                    .submission
                    .role_options
                    .get(&launch.role)
                    .is_some_and(|options| !options.is_empty())
        };
        self.plan.launches.iter().filter(needs_step)
    }

    /// The options that put a step on these of the stand-in nodes.
    fn on(&self, nodes: &[usize]) -> Vec<String> {
        let group = self
            .shape
            .first_component
            .map(|first| format!("--het-group={}", usize::from(nodes[0] >= first)));
        let list: Vec<_> = nodes.iter().map(|node| format!("${{nodes[{node}]}}")).collect();
        group
            .into_iter()
            .chain([format!("--nodes={} --nodelist=\"{}\"", nodes.len(), list.join(","))])
            .collect()
    }

    fn steps(&self) -> String {
        let request = self.request;
        let in_container = |inside: &str, outside: &str| {
            if request.uses_containers { inside.to_owned() } else { quote(outside).into_owned() }
        };
        let target = request.variant.map_or(request.recipe_path.clone(), |variant| {
            format!("{}:{variant}", request.recipe_path)
        });
        let delegated: IndexSet<_> = self.apart().map(|launch| launch.role.as_str()).collect();
        let mut run = vec![format!("\"$stoker\" run {}", quote(&target))];
        run.push(format!(
            "--log-dir={}",
            if request.uses_containers { "/logs" } else { "\"$logs\"" }
        ));
        run.extend(
            self.model_dir()
                .map(|folder| format!("--model-dir={}", in_container("/model", &folder))),
        );
        run.extend(
            request
                .configs_dir
                .as_ref()
                .map(|folder| format!("--configs-dir={}", in_container("/configs", folder))),
        );
        run.extend(
            (!delegated.is_empty())
                .then(|| format!("--delegate={}", Vec::from_iter(delegated).join(","))),
        );
        run.extend(request.options.iter().map(|option| quote(option).into_owned()));
        let place = match self.shape.first_component {
            Some(_) => "--het-group=0,1 --ntasks-per-node=1".to_owned(),
            None => format!("--nodes={0} --ntasks={0} --ntasks-per-node=1", self.shape.nodes),
        };
        let mut text = comment("stoker, once on each node.")
            + &srun(vec![place], self.image(""), &run.join(" \\\n    "))
            + " &\nstoker_step=$!\n";

        let position: IndexMap<_, _> = self.plan.nodes.iter().zip(0..).collect();
        for launch in self.apart() {
            let nodes: Vec<usize> = launch.nodes.iter().map(|node| position[node]).collect();
            let (tasks, mut options) = (launch.mpi_tasks.unwrap_or(1) as usize, self.on(&nodes));
            options.push(format!("--ntasks={tasks} --ntasks-per-node={}", tasks / nodes.len()));
            options.extend(
                launch.mpi_tasks.map(|_| "--mpi=pmix --oversubscribe --cpu-bind=none".to_owned()),
            );
            options
                .extend(self.submission.role_options.get(&launch.role).into_iter().flat_map(flags));
            let waivers = request
                .options
                .iter()
                .filter(|option| option.starts_with("--allow") || *option == "--warn-only");
            let part = waivers.fold(
                format!("\"$stoker\" part {} {}", launch.role, launch.index),
                |part, option| format!("{part} {option}"),
            );
            text += &format!(
                "\n{}{} &\n",
                comment(&launch.name()),
                srun(options, self.image(&launch.role), &part)
            );
        }
        text
    }

    fn command(&self) -> String {
        if self.request.command.is_empty() {
            return String::new();
        }
        let node = if self.recipe.client_has_own_node {
            self.shape.nodes - 1
        } else {
            self.shape.first_worker()
        };
        let words: Vec<_> = self.request.command.iter().map(|word| quote(word)).collect();
        let options = [self.on(&[node]), vec!["--ntasks=1".to_owned()]].concat();
        format!(
            "{}{{\n{WAIT}{}\n}} &\nclient=$!\n",
            comment("The command, once the whole job is ready."),
            srun(options, self.image("benchmark"), &words.join(" ")),
        )
    }
}

fn srun(options: Vec<String>, image: Option<String>, command: &str) -> String {
    let lines: Vec<_> =
        [format!("srun \"${{step[@]}}\" {}", options.join(" "))].into_iter().chain(image).collect();
    format!("{} \\\n  {command}", lines.join(" \\\n  "))
}

fn flags(options: &Options) -> Vec<String> {
    let flag = |(name, value): (&String, &String)| {
        if value.is_empty() { format!("--{name}") } else { format!("--{name}={}", quote(value)) }
    };
    options.iter().map(flag).collect()
}

/// sbatch splits these lines itself: at spaces, outside double quotes, with backslash escapes.
fn directive(name: &str, value: &str) -> String {
    match quote(value) {
        _ if value.is_empty() => format!("#SBATCH --{name}\n"),
        plain if plain == value => format!("#SBATCH --{name}={value}\n"),
        _ => format!("#SBATCH --{name}=\"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\"")),
    }
}

/// One word in which only srtctl's two placeholders for a mount are left for the shell to fill.
fn with_placeholders(text: &str) -> String {
    let quoted =
        |piece: &str| if piece.is_empty() { String::new() } else { quote(piece).into_owned() };
    let with_logs =
        |piece: &str| piece.split("{log_dir}").map(quoted).collect::<Vec<_>>().join("\"$logs\"");
    text.split("{job_id}").map(with_logs).collect::<Vec<_>>().join("\"$SLURM_JOB_ID\"")
}
