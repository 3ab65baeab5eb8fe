//! `srtslurm.yaml`: a cluster's defaults and aliases.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Fields, document, read};
use crate::finding::{Findings, Source, Span};
use crate::yaml::Map;

/// The settings of `srtslurm.yaml` that matter on a node. The others are the submitter's.
#[derive(Debug, Default)]
pub struct Cluster {
    /// For recipes that do not say.
    pub gpus_per_node: Option<u32>,
    /// For recipes that do not say.
    pub gpu_type: Option<String>,
    /// For recipes that do not say.
    pub heterogeneous: bool,
    /// For recipes that do not say.
    pub nginx_raise_ulimit: bool,
    /// For recipes without a `health_check`.
    pub ready_deadline: Option<Duration>,
    /// Folders, by the alias that `model.path` may give.
    pub model_paths: HashMap<String, String>,
    /// The variable that gives a worker its GPUs.
    pub visible_devices_variable: Option<String>,
    /// The interface that nodes reach each other on.
    pub network_interface: Option<String>,
    /// Shell text to run before every process.
    pub preamble: Option<String>,
    /// All of the file, with the keys that are not read here.
    pub tree: Map,
}

impl Cluster {
    /// Reads the file. After a mistake, the defaults stand in so that the recipe is still checked.
    pub fn load(source: &Arc<Source>, findings: &Findings) -> Self {
        let map = document(source, findings).unwrap_or_default();
        let fields = Fields::new(&map, Span::default(), findings);
        let aliases = fields.vars("model_paths").into_iter();
        read::refuse_host_setup(fields.section("default_host_setup"));
        let cluster = Self {
            gpus_per_node: read::gpus_per_node(&fields),
            gpu_type: fields.text("default_gpu_type"),
            heterogeneous: fields.switch("use_het_jobs").unwrap_or(false),
            nginx_raise_ulimit: fields.switch("nginx_raise_ulimit").unwrap_or(false),
            ready_deadline: read::health_check(&fields.section("default_health_check")),
            model_paths: aliases.map(|(alias, path)| (alias, path.value)).collect(),
            visible_devices_variable: fields.text("visible_devices_env"),
            network_interface: fields.text("network_interface").filter(|name| !name.is_empty()),
            preamble: fields.text("default_bash_preamble").filter(|text| !text.trim().is_empty()),
            tree: map.clone(),
        };
        fields.pass_over_the_rest();
        cluster
    }
}
