//! The parts of a recipe and of the cluster file that concern Slurm and Pyxis. Only `sbatch` reads
//! them, so a mistake here stops nothing else.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::finding::{Code, Finding, Findings, Span};
use crate::plan::Site;
use crate::recipe::{Fields, Recipe, RoleKind};
use crate::template;
use crate::yaml::{Map, Node, Typed};

/// Slurm options by name. An empty value is a switch.
pub(super) type Options = IndexMap<String, String>;

const NGINX_IMAGE: &str = "nginx:1.27.4";

#[derive(Default)]
pub(super) struct Submission {
    pub directives: Options,
    pub asks_for_gpus: bool,
    pub asks_for_segment: bool,
    pub srun_options: Options,
    /// More options for the step of a role or service.
    pub role_options: HashMap<String, Options>,
    /// The engines' image.
    pub image: String,
    /// The images of the roles and services that name their own, and the client's as `benchmark`.
    pub images: HashMap<String, String>,
    pub mounts: Vec<String>,
}

impl Submission {
    pub fn read(recipe: &Recipe, site: &Site, needs_image: bool, findings: &Findings) -> Self {
        // The cluster file's spans do not point into the recipe.
        let unplaced = Findings::default();
        let cluster = Fields::lenient(&site.cluster.tree, &unplaced);
        let top = Fields::lenient(&recipe.tree, findings);
        let expand = |text: &str| {
            template::expand_variables(text, |name| site.inherited.get(name).map(String::as_str))
        };
        let aliases: HashMap<_, _> = cluster
            .vars("containers")
            .into_iter()
            .map(|(alias, image)| (alias, image.value))
            .collect();
        let image = |name: String| expand(aliases.get(&name).unwrap_or(&name));

        let mut submission = Self {
            directives: directives(&top, &cluster),
            asks_for_gpus: cluster.switch("use_gpus_per_node_directive").unwrap_or(true),
            // Segments keep a job inside one NVLink domain. Slurm before 24.05 refuses the option.
            asks_for_segment: cluster.switch("use_segment_sbatch_directive").unwrap_or(
                ["gb", "vr"].iter().any(|kind| recipe.resources.gpu_type.starts_with(kind)),
            ),
            srun_options: options(&top, "srun_options"),
            image: top.section("model").text("container").map(image).unwrap_or_default(),
            ..Self::default()
        };
        if needs_image {
            top.section("model").require(
                "container",
                "model",
                "name the image, or give --no-container",
            );
        }
        let pairs = cluster.vars("default_mounts").into_iter().chain(top.vars("container_mounts"));
        let mounts = pairs
            .map(|(host, inside)| format!("{host}:{}", inside.value))
            .chain(top.words("extra_mount"));
        submission.mounts = mounts
            .map(|mount| {
                expand(
                    &mount.strip_prefix("~/").map_or(mount.clone(), |rest| format!("$HOME/{rest}")),
                )
            })
            .collect();

        let (frontend, roles) = (top.section("frontend"), top.section("roles"));
        let mut own = vec![
            (
                "frontend".to_owned(),
                frontend.text("container_image").filter(|_| recipe.frontend.kind.value != "dynamo"),
                Options::new(),
            ),
            (
                "nginx".to_owned(),
                frontend.text("nginx_container").or(Some(NGINX_IMAGE.to_owned())),
                Options::new(),
            ),
            (
                "benchmark".to_owned(),
                top.section("benchmark").text("container_image"),
                Options::new(),
            ),
        ];
        let own_step = |name: String, fields: &Fields| {
            (name, fields.text("container"), options(fields, "srun_options"))
        };
        own.extend(
            RoleKind::ALL.map(|role| own_step(role.name().to_owned(), &roles.section(role.name()))),
        );
        for service in
            top.read("services", "a list", Node::list).into_iter().flatten().filter_map(Node::map)
        {
            let fields = Fields::lenient(service, findings);
            let (name, image, mut options) =
                own_step(fields.text("name").unwrap_or_default(), &fields);
            options.extend(
                ["cpus_per_task", "cpu_bind"]
                    .into_iter()
                    .filter_map(|key| Some((key.replace('_', "-"), fields.text(key)?))),
            );
            own.push((name, image, options));
        }
        for (name, own_image, options) in own {
            submission.images.extend(own_image.map(|own| (name.clone(), image(own))));
            submission.role_options.insert(name, options);
        }
        drop(cluster);
        findings.extend(
            unplaced.into_sorted().into_iter().map(|f| {
                Finding::error(f.code, format!("in the cluster file, {}", f.message), f.fix)
            }),
        );
        submission
    }
}

fn directives(top: &Fields, cluster: &Fields) -> Options {
    let slurm = top.section("slurm");
    let keys = [
        ("account", "account", "default_account"),
        ("partition", "partition", "default_partition"),
        ("time", "time_limit", "default_time_limit"),
    ];
    let mut directives = Options::new();
    for (name, key, default) in keys {
        let value = slurm
            .read(key, "one line of text", one_line)
            .or_else(|| cluster.read(default, "one line of text", one_line));
        directives.extend(value.map(|value| (name.to_owned(), value)));
    }
    directives.extend(
        (cluster.switch("use_exclusive_sbatch_directive") == Some(true))
            .then(|| ("exclusive".to_owned(), String::new())),
    );
    directives.extend(
        options(cluster, "default_sbatch_directives")
            .into_iter()
            .chain(options(top, "sbatch_directives")),
    );
    directives
}

/// As typed, so that `4:00:00` stays a time.
fn one_line(node: &Node) -> Option<String> {
    Some(node.scalar()?.written.to_string()).filter(|text| !text.contains(char::is_control))
}

fn options(fields: &Fields, key: &'static str) -> Options {
    let refuse = |span: Span| {
        let (message, fix) =
            ("this is not a Slurm option", "write `option-name: value`, on one line");
        fields.findings.push(Finding::error(Code::BadValue, message, fix).at(span));
    };
    let map: Map = fields.map(key);
    let mut options = Options::new();
    for (name, entry) in &map {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        match (
            entry.node.scalar().map(|scalar| scalar.typed),
            one_line(&entry.node).filter(|_| is_name),
        ) {
            (Some(Typed::Bool(false)), _) => {}
            (Some(Typed::Bool(true) | Typed::Null), Some(_)) => {
                _ = options.insert(name.to_string(), String::new())
            }
            (_, Some(value)) => _ = options.insert(name.to_string(), value),
            (_, None) => refuse(entry.span()),
        }
    }
    options
}
