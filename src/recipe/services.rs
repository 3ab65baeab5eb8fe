//! The `services` list. What a type of service runs by default is known in `engine/`.

use std::collections::HashMap;
use std::time::Duration;

use regex_lite::Regex;

use super::{Fields, RoleKind, Spanned, Vars, unsupported};
use crate::finding::{Code, Finding, Span};
use crate::yaml::{Map, Node};

/// A program that runs beside the workers. What is absent takes its type's default.
#[derive(Clone, Debug, Default)]
pub struct Service {
    /// Its role in the plan, and part of its log's name.
    pub name: String,
    /// Its type.
    pub kind: Spanned<String>,
    /// Whether `enabled: false` drops it.
    pub disabled: bool,
    /// The address of one that already runs.
    pub external: Option<String>,
    /// Replaces its type's command, unless empty.
    pub command: Vec<String>,
    /// Words after the command.
    pub args: Vec<String>,
    /// Shell text to run first.
    pub preamble: Option<String>,
    /// Its variables.
    pub env: Vars,
    /// Whether it is kept from Dynamo's discovery variables.
    pub isolated: bool,
    /// Where it runs.
    pub place: Option<ServicePlace>,
    /// When it starts.
    pub start: Option<Start>,
    /// How to know that it is up.
    pub readiness: Option<Readiness>,
    /// How long that may take.
    pub deadline: Option<Duration>,
    /// Whether its exit fails the run.
    pub critical: Option<bool>,
    /// Settings that its type reads.
    pub options: Map,
    /// Where it is declared.
    pub span: Span,
}

/// The nodes that a service runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServicePlace {
    /// The frontend's side of the job.
    Head,
    /// With etcd.
    Infra,
    /// With etcd, on a node that has no workers.
    Dedicated,
    /// Each node of one role.
    Role(RoleKind),
    /// Each worker node.
    Workers,
    /// Each node.
    All,
}

impl ServicePlace {
    const NAMES: [(&str, Self); 9] = [
        ("head", Self::Head),
        ("infra", Self::Infra),
        ("dedicated", Self::Dedicated),
        ("prefill", Self::Role(RoleKind::Prefill)),
        ("decode", Self::Role(RoleKind::Decode)),
        ("agg", Self::Role(RoleKind::Agg)),
        ("workers", Self::Workers),
        ("compute", Self::Workers),
        ("all", Self::All),
    ];

    /// Its name in the recipe.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, place)| *place == self).map_or("", |(name, _)| name)
    }
}

/// When a service starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// First.
    Infra,
    /// Before the workers.
    BeforeWorkers,
    /// Once the frontend is ready.
    AfterFrontend,
}

/// A service's own readiness probe.
#[derive(Clone, Debug)]
pub enum Readiness {
    /// This port accepts a connection.
    Tcp(u16),
    /// A `GET` at this port and path gives this status.
    Http(u16, String, u16),
    /// A line of its log matches.
    Log(Regex),
}

pub(super) fn read(top: &Fields) -> Vec<Service> {
    fn mappings(node: &Node) -> Option<Vec<(&Map, Span)>> {
        node.list()?.iter().map(|item| Some((item.map()?, item.span))).collect()
    }
    let items = top.read("services", "a list whose items each begin `- name: NAME`", mappings);
    let read_item = |(map, span): (&Map, Span)| {
        service(Fields::new(map, map.first().map_or(span, |(_, e)| e.span()), top.findings))
    };
    let services: Vec<_> = items.into_iter().flatten().filter_map(read_item).collect();
    let mut seen = HashMap::new();
    for Service { name, span, .. } in &services {
        if let Some(earlier) = seen.insert(name, *span) {
            let message = format!("two services are named `{name}`");
            top.findings
                .push(Finding::error(Code::Conflict, message, "rename one").at(*span).at(earlier));
        }
    }
    services
}

fn service(fields: Fields) -> Option<Service> {
    fields.require("name", "service", "name it, as in `name: etcd`");
    // The name becomes part of a file's name.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let plain = |node: &Node| Some(node.to_word()).filter(|name| name.chars().all(is_plain));
    let name = fields.read("name", "letters, digits, `-`, `_` and `.`", plain);
    let generic = Spanned { value: "generic".to_owned(), span: fields.span };
    let kind = fields.spanned_text("type").unwrap_or(generic);
    if name.is_none() || fields.switch("enabled") == Some(false) {
        fields.pass_over_the_rest();
        return Some(Service { name: name?, kind, disabled: true, ..Service::default() });
    }
    fields.pass_over(&["container", "cpus_per_task", "cpu_bind", "srun_options", "metrics"]);
    fields.pass_over(&["build_timeout_seconds"]);
    fields.refuse("source", "cloning a service");
    fields.refuse("build_command", "building a service");
    fields.refuse("nodes", "a service's own pool of nodes");
    fields.refuse("terminal", "a service that ends the job");
    let starts = [
        ("infra", Start::Infra),
        ("before_workers", Start::BeforeWorkers),
        ("after_frontend", Start::AfterFrontend),
    ];
    let probe = fields.section("readiness");
    probe.pass_over(&["interval_seconds"]);
    Some(Service {
        name: name?,
        kind,
        disabled: false,
        external: fields.text("external"),
        command: fields.words("command"),
        args: fields.words("args"),
        preamble: fields.text("preamble"),
        env: fields.vars("env"),
        isolated: fields.switch("inherit_discovery_env") == Some(false),
        place: place(&fields.section("placement")),
        start: fields.choice("start", &starts),
        readiness: readiness(&probe),
        deadline: probe
            .count("timeout_seconds", 1..=u32::MAX)
            .map(|s| Duration::from_secs(s.into())),
        critical: fields.switch("critical"),
        options: fields.map("options"),
        span: fields.span,
    })
}

fn place(placement: &Fields) -> Option<ServicePlace> {
    placement.refuse("pool", "a service's own pool of nodes");
    if placement.word("per", &["node", "worker"]) == Some("worker") {
        placement.findings.push(unsupported(
            "`per: worker` (a service for each worker)",
            placement.span_of("per"),
        ));
    }
    placement
        .choice("node", &ServicePlace::NAMES)
        .or(placement.is_present().then_some(ServicePlace::Head))
}

fn readiness(probe: &Fields) -> Option<Readiness> {
    let (tcp, http, log) = (probe.section("tcp"), probe.section("http"), probe.section("log"));
    for (section, name, key) in
        [(&tcp, "tcp", "port"), (&http, "http", "port"), (&log, "log", "pattern")]
    {
        if section.is_present() {
            section.require(key, name, "add it");
        }
    }
    let is_path =
        |path: &String| path.starts_with('/') && path.bytes().all(|b| b.is_ascii_graphic());
    let path =
        http.read("path", "a path, such as `/health`", |node| Some(node.to_word()).filter(is_path));
    let status = http.count("status", 100..=599).unwrap_or(200) as u16;
    let pattern = |node: &Node| Regex::new(&node.to_word()).ok();
    let probes = [
        probe.port("port").or(tcp.port("port")).map(Readiness::Tcp),
        http.port("port")
            .map(|port| Readiness::Http(port, path.unwrap_or_else(|| "/health".into()), status)),
        log.read("pattern", "a regular expression without look-around", pattern)
            .map(Readiness::Log),
    ];
    let mut given = probes.into_iter().flatten();
    let first = given.next();
    if given.next().is_some() {
        let fix = "keep one of `port`, `tcp`, `http` and `log`";
        probe
            .findings
            .push(Finding::error(Code::Conflict, "a service has two probes", fix).at(probe.span));
    }
    first
}
