//! The services that a recipe declares or implies, and how the other processes find them.

use std::collections::BTreeSet;

use super::environment::Layers;
use super::{Draft, Planner, after_shell_text};
use crate::engine::service::{
    Defaults, ETCD, Instance, MOONCAKE_MASTER, MOONCAKE_STORE, Mooncake, NATS, SERVICES,
    ServiceKind,
};
use crate::finding::{Code, Finding, choose_from};
use crate::launch::{Address, Check, Launch, Lifetime, Probe, Readiness, Request, Stage};
use crate::recipe::{self, Fields, Service, ServicePlace, Spanned, Start, unsupported};
use crate::{http, template};

/// In srt-slurm, and not in stoker.
const OTHER_KINDS: [&str; 7] = [
    "ray",
    "gms",
    "otel-collector",
    "dcgm-exporter",
    "node-exporter",
    "process-exporter",
    "llm-d-sidecar",
];

/// How processes find the services.
#[derive(Default)]
pub(super) struct Wiring {
    /// Dynamo's variables for etcd and NATS, or for what replaces them.
    pub discovery: Vec<(&'static str, String)>,
    pub mooncake: Option<Mooncake>,
}

/// One service on one node, before its variables are known.
struct Placed<'a> {
    service: &'a Service,
    kind: &'static ServiceKind,
    place: ServicePlace,
    /// All of the service's nodes, and which of them this is.
    nodes: &'a [usize],
    index: usize,
    program: String,
    defaults: Defaults,
}

impl Planner<'_> {
    pub(super) fn add_services(&self, draft: &mut Draft) -> Wiring {
        let services =
            self.implied_services().into_iter().chain(self.job.recipe.services.iter().cloned());
        let with_nodes = |service: Service| {
            let kind = self.service_kind(&service)?;
            let place = service.place.unwrap_or(kind.place);
            Some((service, kind, place, self.nodes_of(place)))
        };
        let services: Vec<_> =
            services.filter(|service| !service.disabled).filter_map(with_nodes).collect();
        let (mut wiring, mut placed) = (Wiring::default(), Vec::new());
        for (service, kind, place, nodes) in &services {
            let found = self.find_program(kind.program);
            if let Some(external) = &service.external {
                self.wire_external(service, external, &mut wiring);
            } else if nodes.is_empty() {
                self.notes.about(&service.name).adjust(
                    service.span.line,
                    format!("it does not run: the job has no `{}` node", place.name()),
                );
            } else if found.is_some() || !self.do_without(service, &mut wiring) {
                let program = found.unwrap_or_else(|| kind.program.to_owned());
                for index in 0..nodes.len() {
                    let defaults = self.service_defaults(service, kind, nodes[index]);
                    if index == 0 {
                        self.wire(
                            service,
                            &self.nodes[nodes[0]].address,
                            &defaults.ports,
                            &mut wiring,
                        );
                    }
                    placed.push(Placed {
                        service,
                        kind,
                        place: *place,
                        nodes,
                        index,
                        program: program.clone(),
                        defaults,
                    });
                }
            }
        }
        placed.into_iter().for_each(|placed| self.add_service(placed, &wiring, draft));
        wiring
    }

    fn implied_services(&self) -> Vec<Service> {
        let for_dynamo =
            [ETCD, NATS].into_iter().filter(|_| self.is_dynamo()).map(|kind| (kind, None));
        let needing: Vec<_> = self
            .roles
            .all
            .iter()
            .filter_map(|role| Some((role.engine.implied_service()?, role.role.kind)))
            .collect();
        let for_engines = needing
            .first()
            .map(|(kind, role)| (*kind, (needing.len() == 1).then_some(ServicePlace::Role(*role))));
        let is_declared = |kind: &str| {
            self.job.recipe.services.iter().any(|own| own.kind.value == kind || own.name == kind)
        };
        let implied = for_dynamo.chain(for_engines).filter(|(kind, _)| !is_declared(kind));
        let service = |(kind, place): (&str, _)| Service {
            name: kind.to_owned(),
            kind: Spanned { value: kind.to_owned(), ..Spanned::default() },
            place,
            ..Service::default()
        };
        implied.map(service).collect()
    }

    fn service_kind(&self, service: &Service) -> Option<&'static ServiceKind> {
        let Spanned { value: name, span } = &service.kind;
        let mistake = match SERVICES.iter().find(|kind| crate::yaml::same_key(kind.name, name)) {
            Some(kind) if kind.program.is_empty() && service.command.is_empty() => {
                let message = format!("the service `{}` has no `command`", service.name);
                Finding::error(
                    Code::MissingKey,
                    message,
                    "add `command: [program, argument]`, or a `type`",
                )
                .at(service.span)
            }
            Some(kind) => return Some(kind),
            None if OTHER_KINDS.contains(&name.as_str()) => {
                unsupported(&format!("the service type `{name}`"), *span)
            }
            None => {
                let fix = choose_from(name, &SERVICES.each_ref().map(|kind| kind.name));
                Finding::error(
                    Code::BadValue,
                    format!("stoker knows no service type `{name}`"),
                    fix,
                )
                .at(*span)
            }
        };
        self.notes.findings.push(mistake);
        None
    }

    fn nodes_of(&self, place: ServicePlace) -> Vec<usize> {
        let placement = self.placement;
        match place {
            ServicePlace::Head => vec![placement.head],
            ServicePlace::Infra | ServicePlace::Dedicated => vec![placement.infra],
            ServicePlace::Workers => placement.worker_nodes.clone().collect(),
            ServicePlace::All => (0..self.nodes.len()).collect(),
            ServicePlace::Role(kind) => {
                let of_role = placement
                    .workers
                    .iter()
                    .filter(|worker| self.roles.all[worker.role].role.kind == kind);
                of_role
                    .flat_map(|worker| worker.nodes.clone())
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect()
            }
        }
    }

    /// What to run for `program`: its name if it is on `PATH` or nothing can be known, and else its
    /// path in the configs folder or in `/usr/sbin`, which users often lack on their `PATH`.
    pub(super) fn find_program(&self, program: &str) -> Option<String> {
        let Some(machine) =
            self.site.machine.filter(|machine| machine.find_program(program).is_none())
        else {
            return Some(program.to_owned());
        };
        [self.site.configs_dir, "/usr/sbin"]
            .iter()
            .find_map(|folder| machine.find_program(&format!("{folder}/{program}")))
    }

    /// Whether the job can run although this service's program is not installed.
    fn do_without(&self, service: &Service, wiring: &mut Wiring) -> bool {
        let (recipe, notes) = (self.job.recipe, self.notes.about(&service.name));
        let variables = || {
            recipe
                .roles
                .iter()
                .flat_map(|role| &role.env)
                .chain(&recipe.environment)
                .chain(&recipe.frontend.env)
        };
        let is_set = |name: &str, wanted: fn(&str) -> bool| {
            variables().any(|(own, v)| own == name && wanted(&v.value))
        };
        let names_nats = |plane: &str| plane == "nats";
        let uses_nats = recipe.dynamo.request_plane == "nats"
            || recipe.dynamo.event_plane == Some("nats")
            || is_set("DYN_REQUEST_PLANE", names_nats)
            || is_set("DYN_EVENT_PLANE", names_nats);
        let finds_its_own = is_set("ETCD_ENDPOINTS", |_| true)
            || is_set("DYN_DISCOVERY_BACKEND", |backend| backend != "etcd");
        match service.kind.value.as_str() {
            _ if !service.command.is_empty() || self.site.delegated.contains(&service.name) => {
                return false;
            }
            ETCD | NATS if !self.is_dynamo() => {
                notes.adjust(service.span.line, "it is not installed, and only Dynamo would use it")
            }
            ETCD if finds_its_own => notes.adjust(
                service.span.line,
                "it is not installed, and the recipe's variables replace it",
            ),
            ETCD if self.nodes.len() == 1 => {
                notes.adjust(
                    service.span.line,
                    "it is not installed, so Dynamo uses file discovery on this one node",
                );
                wiring.discovery.push(("DYN_DISCOVERY_BACKEND", "file".to_owned()));
                wiring
                    .discovery
                    .push(("DYN_FILE_KV", format!("{}/discovery", self.job.scratch_dir)));
            }
            NATS if !uses_nats || is_set("NATS_SERVER", |_| true) => {
                notes.adjust(
                    service.span.line,
                    "it is not installed, and neither of Dynamo's planes is set to it",
                );
            }
            _ => return false,
        }
        true
    }

    fn service_defaults(&self, service: &Service, kind: &ServiceKind, node: usize) -> Defaults {
        let options = &Fields::new(&service.options, service.span, self.notes.findings);
        // The recipe's own command knows only the usual ports.
        let reserve = &|user, usual| {
            if service.command.is_empty() { self.ports.reserve(node, user, usual) } else { usual }
        };
        (kind.spell)(&Instance { options, node: &self.nodes[node], reserve }, &self.job)
    }

    fn wire(&self, service: &Service, host: &str, ports: &[u16], wiring: &mut Wiring) {
        match (service.kind.value.as_str(), ports.first().map(|port| Address::new(host, *port))) {
            (ETCD, Some(address)) => wiring.discovery.push(("ETCD_ENDPOINTS", address.url())),
            (NATS, Some(address)) => {
                wiring.discovery.push(("NATS_SERVER", format!("nats://{address}")))
            }
            (MOONCAKE_MASTER, _) => {
                wiring.mooncake =
                    Some(Mooncake::new(service, host, ports, &self.job, self.notes.findings))
            }
            _ => {}
        }
    }

    fn wire_external(&self, service: &Service, external: &str, wiring: &mut Wiring) {
        match (service.kind.value.as_str(), http::parse_url(external, Mooncake::PORT)) {
            (ETCD, _) => wiring.discovery.push(("ETCD_ENDPOINTS", external.to_owned())),
            (NATS, _) => wiring.discovery.push(("NATS_SERVER", external.to_owned())),
            (MOONCAKE_MASTER, Ok((address, _))) => {
                self.wire(service, &address.host, &[address.port], wiring)
            }
            _ => {
                let (message, fix) = (
                    "this `external` cannot be used",
                    "give etcd or nats a URL, or mooncake-master HOST:PORT",
                );
                self.notes
                    .findings
                    .push(Finding::error(Code::BadValue, message, fix).at(service.span));
            }
        }
    }

    fn add_service(&self, placed: Placed, wiring: &Wiring, draft: &mut Draft) {
        let Placed { service, kind, nodes, index, .. } = placed;
        let node = &self.nodes[nodes[index]];
        let placeholder = |name: &str| self.service_placeholder(name, &placed, wiring);
        let fill = |words: &[String]| {
            Vec::from_iter(words.iter().map(|word| template::fill(word, placeholder)))
        };
        let (command, args) = (fill(&service.command), fill(&service.args));
        let own =
            [vec![placed.program.clone()], without_flags_of(&placed.defaults.arguments, &args)]
                .concat();
        let mut argv = [if command.is_empty() { own } else { command }, args].concat();
        if let Some(preamble) = &service.preamble {
            argv = after_shell_text(&template::fill(preamble, placeholder), &argv);
        }
        let mut env = Layers::new(self.notes.about(&service.name));
        if !service.isolated && ![ETCD, NATS].contains(&kind.name) {
            env.defaults(wiring.discovery.clone());
        }
        env.recipe(&service.env, placeholder);
        if kind.name == MOONCAKE_STORE {
            env.defaults([("MOONCAKE_LOCAL_HOSTNAME", node.address.clone())]);
            wiring
                .mooncake
                .iter()
                .flat_map(Mooncake::variables)
                .for_each(|(name, value)| env.fixed(name, value));
            if wiring.mooncake.is_none() {
                let (message, fix) =
                    ("a `mooncake-store` has no master", "add a service of type `mooncake-master`");
                self.notes
                    .findings
                    .push(Finding::error(Code::MissingKey, message, fix).at(service.span));
            }
        }
        let Defaults { files, checks, ports, .. } = placed.defaults;
        // A generic service binds what it likes, which the node's address is the safest guess at.
        let host = if kind.program.is_empty() && node.binds_every_address() {
            &node.address
        } else {
            &node.bind
        };
        let (checks, ports) =
            service.readiness.as_ref().map_or((checks, ports), |own| own_probe(own, host));
        draft.files.extend(files);
        draft.launches.push(Launch {
            role: service.name.clone(),
            index,
            nodes: vec![node.name.clone()],
            argv,
            env: env.finish(),
            log: format!("service_{}_{}.out", service.name, node.name),
            stage: match service.start.unwrap_or(kind.start) {
                Start::Infra => Stage::Infra,
                Start::BeforeWorkers if kind.name == MOONCAKE_MASTER => Stage::Infra,
                Start::BeforeWorkers => Stage::BeforeWorkers,
                Start::AfterFrontend => Stage::AfterFrontend,
            },
            lifetime: if service.critical.unwrap_or(kind.critical) {
                Lifetime::Server
            } else {
                Lifetime::Optional
            },
            readiness: if checks.is_empty() {
                Readiness::Running
            } else {
                Readiness::Probe(Probe::once(checks))
            },
            deadline: Some(service.deadline.unwrap_or(kind.deadline)),
            listens: ports.into_iter().map(|port| Address::new(&node.bind, port)).collect(),
            ..Launch::default()
        });
    }

    fn service_placeholder(&self, name: &str, placed: &Placed, wiring: &Wiring) -> Option<String> {
        let (placement, node) = (self.placement, placed.nodes[placed.index]);
        let pool = || placed.nodes.iter().map(|node| &self.nodes[*node]);
        let [head, infra, first] =
            [placement.head, placement.infra, placed.nodes[0]].map(|node| &self.nodes[node]);
        let node_id = if placement.worker_nodes.contains(&node) {
            node - placement.worker_nodes.start
        } else {
            placed.index
        };
        Some(match name {
            "node_ip" => self.nodes[node].address.clone(),
            "index" => placed.index.to_string(),
            "role" => placed.place.name().to_owned(),
            "head_node" => head.name.clone(),
            "head_ip" => head.address.clone(),
            "infra_node" => infra.name.clone(),
            "infra_ip" => infra.address.clone(),
            "pool_node" => first.name.clone(),
            "pool_ip" => first.address.clone(),
            "pool_nodes" => Vec::from_iter(pool().map(|node| node.name.as_str())).join(","),
            "pool_ips" => Vec::from_iter(pool().map(|node| node.address.as_str())).join(","),
            "pool_node_count" => placed.nodes.len().to_string(),
            "gpus_per_node" => self.job.recipe.resources.gpus_per_node.to_string(),
            "master_port" => {
                wiring.mooncake.as_ref().map_or(Mooncake::PORT, |m| m.master.port).to_string()
            }
            "metadata_port" => {
                wiring.mooncake.as_ref().map_or(Mooncake::PORT + 1, |m| m.metadata.port).to_string()
            }
            _ => return self.placeholder(name, &self.nodes[node], node_id),
        })
    }
}

fn own_probe(readiness: &recipe::Readiness, host: &str) -> (Vec<Check>, Vec<u16>) {
    match readiness {
        recipe::Readiness::Tcp(port) => {
            (vec![Check::connect(&Address::new(host, *port))], vec![*port])
        }
        &recipe::Readiness::Http(port, ref path, status) => {
            let request = Request::new(path, move |reply| reply.ready_if(reply.status == status));
            (vec![Check::ask(&Address::new(host, port), request)], vec![port])
        }
        recipe::Readiness::Log(pattern) => (vec![Check::Output(pattern.clone())], Vec::new()),
    }
}

/// `defaults` without the flags that `args` gives too, and without their values.
fn without_flags_of(defaults: &[String], args: &[String]) -> Vec<String> {
    let flag = |word: &str| {
        Some(word.strip_prefix('-')?.trim_start_matches('-').split('=').next()?.to_owned())
    };
    let given: BTreeSet<_> = args.iter().filter_map(|word| flag(word)).collect();
    let mut replaced = false;
    let is_kept = |word: &&String| {
        replaced = flag(word).map_or(replaced, |name| given.contains(&name));
        !replaced
    };
    defaults.iter().filter(is_kept).cloned().collect()
}
