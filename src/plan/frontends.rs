//! Where the frontends run, and nginx in front of them when there are several nodes.

use super::environment::Layers;
use super::ports::BEHIND_NGINX;
use super::services::Wiring;
use super::{Draft, Planner};
use crate::engine::{self, Front, FrontSlot, Target, dynamo, nginx};
use crate::finding::{Code, Finding};
use crate::launch::{Address, Launch, Stage};
use crate::recipe::{FrontendPlace, RoleKind};

impl Planner<'_> {
    pub(super) fn add_frontends(&self, targets: &[Target], wiring: &Wiring, draft: &mut Draft) {
        let frontend = &self.job.recipe.frontend;
        let stands_alone = match self.roles.front {
            Some(Front::Dynamo) => false,
            Some(Front::Router(router)) => router.disaggregated_only,
            Some(Front::Direct) | None => {
                let unused = frontend
                    .args
                    .values()
                    .map(|entry| entry.key_span)
                    .chain(frontend.env.iter().map(|(_, v)| v.span));
                if let Some(span) = unused.into_iter().next() {
                    self.notes.adjust(
                        span.line,
                        "the frontend's `args` and `env` are left out: no frontend runs",
                    );
                }
                return;
            }
        };
        let (head, workers) = (self.placement.head, self.placement.worker_nodes.clone());
        let Some(replicas) = frontend.replicas.filter(|_| workers.len() > 1 && !stands_alone)
        else {
            draft.endpoint = self.add_frontend(
                0,
                self.single_place(),
                self.job.public_port,
                targets,
                wiring,
                draft,
            );
            return;
        };
        let places = workers.filter(|node| *node != head).take(replicas as usize).enumerate();
        let addresses: Vec<_> = places
            .filter_map(|(index, node)| {
                self.add_frontend(index, node, BEHIND_NGINX, targets, wiring, draft)
            })
            .collect();
        let node = &self.nodes[head];
        let program = self.find_program("nginx").unwrap_or_else(|| "nginx".to_owned());
        let mut launch = self.front_launch("nginx", 0, head, format!("{}_nginx.out", node.name));
        launch.eager = false;
        launch.stage = Stage::Proxy;
        draft.endpoint = self.complete(
            &mut launch,
            nginx::spell(program, node, &addresses, &self.job),
            node,
            draft,
        );
        draft.launches.push(launch);
    }

    fn single_place(&self) -> usize {
        let place = &self.job.recipe.frontend.place;
        let is_decode = |role: usize| self.roles.all[role].role.kind == RoleKind::Decode;
        let mut leaders =
            self.placement.workers.iter().filter(|w| is_decode(w.role)).map(|w| w.nodes.start);
        let found = match place.value {
            FrontendPlace::Head | FrontendPlace::Dedicated => Some(self.placement.head),
            FrontendPlace::FirstDecode => leaders.next(),
            FrontendPlace::LastDecode => leaders.next_back(),
        };
        found.unwrap_or_else(|| {
            let message = "the frontend is placed with a decode worker, and there is none";
            self.notes
                .findings
                .push(Finding::error(Code::Topology, message, "place it on `head`").at(place.span));
            self.placement.head
        })
    }

    fn front_launch(&self, role: &str, index: usize, node: usize, log: String) -> Launch {
        Launch {
            role: role.to_owned(),
            index,
            nodes: vec![self.nodes[node].name.clone()],
            log,
            stage: Stage::Frontend,
            eager: !matches!(self.roles.front, Some(Front::Router(router)) if router.needs_ready_workers),
            deadline: Some(self.job.ready_deadline),
            ..Launch::default()
        }
    }

    fn add_frontend(
        &self,
        index: usize,
        place: usize,
        port: u16,
        targets: &[Target],
        wiring: &Wiring,
        draft: &mut Draft,
    ) -> Option<Address> {
        let (recipe, node, notes) =
            (self.job.recipe, &self.nodes[place], self.notes.about("frontend"));
        let slot = FrontSlot {
            node,
            port,
            targets,
            reserve: &|user, usual| self.ports.reserve(place, user, usual),
        };
        let mut env = Layers::new(notes);
        let (mut spelled, log_name) = match self.roles.front {
            Some(Front::Router(router)) => {
                ((router.spell)(&slot, &self.job, notes), router.log_name)
            }
            _ => {
                env.defaults(wiring.discovery.clone());
                env.defaults(dynamo::variables(&self.job, node, "frontend"));
                (dynamo::spell_frontend(&slot, &self.job, notes), "frontend")
            }
        };
        let node_id = place.saturating_sub(self.placement.worker_nodes.start);
        for variables in [&recipe.environment, &recipe.frontend.env] {
            env.recipe(variables, |name| self.placeholder(name, node, node_id));
        }
        if recipe.frontend.numa_bind {
            spelled.argv.splice(..0, engine::words(&["numactl", "--cpunodebind=0", "--membind=0"]));
        }
        let log = format!("{}_{log_name}_{index}.out", node.name);
        let mut launch =
            Launch { env: env.finish(), ..self.front_launch("frontend", index, place, log) };
        let address = self.complete(&mut launch, spelled, node, draft);
        draft.launches.push(launch);
        address
    }
}
