//! The course of a run, which `run` and `exec` share: checks, the barrier, supervision, the report.

use std::cell::RefCell;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::options::Supervision;
use super::place::Place;
use super::{Outcome, block_on, complain, render};
use crate::api::{Api, SPARE_CONNECTIONS};
use crate::engine::{Notes, dynamo};
use crate::facts::{Network, Node};
use crate::finding::{self, Code, Finding, Findings};
use crate::host::{Container, network, programs, python};
use crate::job::{Contact, Job, Patience};
use crate::launch::{API_PORT, Address, Env, Launch, Plan};
use crate::log_dir::{self, ApiRecord, Ending, LogDir, REPORT_VERSION, Report};
use crate::net::{self, Resolver};
use crate::status::{JobState, Notice, State, Status, Verdict};
use crate::supervise::guard::{self, Side};
use crate::supervise::{Console, Received, Settings, Signals, Supervisor, parts};
use crate::{check, verdict};

/// A digest that every node computes alike, given the same build of stoker.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), value).hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// What tells a job from others. Its nodes must arrive at the same, so only a lone node's is random.
pub fn job_key(place: &Place) -> String {
    match &place.nodes[..] {
        [_] => digest(RandomState::new().hash_one(std::process::id())),
        nodes => digest((&place.job_id, Vec::from_iter(nodes.iter().map(|node| &node.name)))),
    }
}

/// Takes the log folder. A default one that cannot be made is no reason to stop a job.
pub fn claim_log_dir(
    options: &Supervision,
    place: &Place,
    key: &str,
    findings: &Findings,
) -> LogDir {
    let (wanted, node) = (options.whereabouts.log_dir(place.job_id.as_deref()), &place.node().name);
    let claimed = LogDir::claim(&wanted, node).or_else(|error| match options.whereabouts.log_dir {
        None => LogDir::claim(&std::env::temp_dir().join(format!("stoker-logs-{key}")), node),
        Some(_) => Err(error),
    });
    claimed.unwrap_or_else(|error| {
        findings.push(Finding::error(
            Code::LogDir,
            format!("cannot write to {}: {error}", wanted.display()),
            "give another --log-dir",
        ));
        LogDir::at(&wanted, node)
    })
}

/// The Dynamo that `launches` install, or else the one that is installed.
pub fn dynamo_version(launches: &[Launch]) -> Option<String> {
    let pinned = launches
        .iter()
        .flat_map(|launch| &launch.unless)
        .find(|package| package.name == dynamo::PACKAGE);
    pinned.map(|package| package.version.clone()).or_else(|| python::version_of(dynamo::PACKAGE))
}

/// Gives each setting of a plan the address or interface name that its program wants.
pub fn resolve_names(plan: &mut Plan, resolver: &Resolver, findings: &Findings) {
    let adjustments = RefCell::new(std::mem::take(&mut plan.adjustments));
    for launch in &mut plan.launches {
        net::resolve(
            launch,
            resolver,
            Notes { subject: &launch.role.clone(), adjustments: &adjustments, findings },
        );
    }
    plan.endpoint.iter_mut().for_each(|endpoint| resolver.resolve_address(endpoint));
    plan.adjustments = adjustments.into_inner();
}

/// One run on this node.
pub struct Run<'a> {
    pub options: &'a Supervision,
    pub env: &'a Env,
    pub network: &'a Network,
    pub container: &'a Container,
    pub place: &'a Place,
    /// This node, with the address that it has chosen.
    pub node: Node,
    pub key: String,
    pub recipe_digest: Option<String>,
    pub log_dir: &'a LogDir,
    pub scratch_dir: Option<&'a Path>,
    pub patience: Patience,
    pub pass_through: bool,
    /// This node's share of the plan, given what is known of the job's nodes.
    pub plan: &'a dyn Fn(&[Node], &Findings) -> Option<Plan>,
}

/// A plan that has been checked, and what was found.
struct Checked {
    plan: Option<Plan>,
    findings: Vec<Finding>,
}

impl Run<'_> {
    /// Runs to the end. `findings` are those made on the way here.
    pub fn execute(&self, findings: Findings) -> Outcome {
        let status = Status {
            job: self.key.clone(),
            node: self.node.name.clone(),
            started_at: now(),
            recipe: self.recipe_digest.clone(),
            ..Status::default()
        };
        let mut nodes = self.place.nodes.clone();
        nodes[self.place.this] = self.node.clone();
        let checked = self.check(&nodes, findings);
        let logs = checked
            .plan
            .iter()
            .flat_map(|plan| &plan.launches)
            .map(|launch| self.log_dir.path.join(&launch.log));
        let earlier = self.log_dir.set_aside(logs);
        let code = match guard::split()? {
            Side::Supervisor => block_on(self.supervise(status, nodes, checked, earlier))?,
            Side::Guard(code) => Ok(code),
            Side::Bereaved(how) => {
                let verdict = Verdict {
                    node: Some(status.node.clone()),
                    ..verdict::stoker_killed(&format!("stoker's inner process {how}"))
                };
                let job =
                    JobState { job: self.key.clone(), state: State::Failed, ..JobState::default() };
                let status = Status { state: State::Failed, failure: verdict.notice(), ..status };
                let ending = Ending { verdict, status, job };
                complain(&self.report(&ending, &checked));
                Ok(ending.verdict.exit_code())
            }
        };
        Ok(code?)
    }

    fn check(&self, nodes: &[Node], findings: Findings) -> Checked {
        let mut plan = (self.plan)(nodes, &findings);
        if let Some(plan) = &mut plan {
            let steps = plan.launches.clone();
            let nodes = if self.pass_through { &[] } else { nodes };
            let resolver = Resolver {
                network: self.network,
                node: &self.node.name,
                nodes,
                inherited: self.env,
                dynamo_version: &|| dynamo_version(&steps),
                look_up: &network::look_up,
            };
            resolve_names(plan, &resolver, &findings);
            for launch in &plan.launches {
                let store =
                    launch.env.get("MOONCAKE_CONFIG_PATH").and_then(|path| plan.files.get(path));
                net::check_filters(
                    launch,
                    store.map(String::as_str),
                    self.network,
                    self.env,
                    &findings,
                );
            }
            findings.extend(check::programs(&plan.launches, |program, path| {
                programs::find(program, path).is_some()
            }));
            let claims = self.container.claims.as_ref();
            findings.extend(check::ports(&plan.launches, |address| {
                claims.is_none_or(|claims| claims.borrow_mut().claim(address))
            }));
        }
        Checked { findings: self.options.waivers.apply(findings, plan.is_some()), plan }
    }

    /// The inner process's whole life.
    async fn supervise(
        &self,
        status: Status,
        nodes: Vec<Node>,
        mut checked: Checked,
        earlier: io::Result<Option<PathBuf>>,
    ) -> io::Result<u8> {
        let (console, signals) = (Console::new(self.pass_through)?, Signals::new()?);
        let port = self.options.whereabouts.listen.as_ref().map_or(API_PORT, |listen| listen.port);
        let contacts = self
            .place
            .nodes
            .iter()
            .map(|node| Contact { name: node.name.clone(), api: node.at(port) });
        let job = Job::join(status, contacts.collect(), self.place.this, self.patience);
        let api =
            self.open_api(&job, &console).map_err(|finding| checked.findings.push(*finding)).ok();
        match earlier {
            Ok(Some(folder)) => {
                console.say(format_args!("an earlier run's files are now in {}", folder.display()))
            }
            Ok(None) => {}
            Err(error) => console.say(format_args!(
                "adding to an earlier run's logs, which cannot be moved: {error}"
            )),
        }
        let own = match self.prepare(&job, nodes, &mut checked, &signals, &console).await {
            Ok(parts) => {
                let launches = checked.plan.iter().flat_map(|plan| plan.launches.clone()).collect();
                let settings = Settings {
                    log_dir: &self.log_dir.path,
                    grace: self.options.grace,
                    pass_through: self.pass_through,
                    scratch_dir: self.scratch_dir,
                };
                let outcome =
                    Supervisor::new(launches, settings, parts, signals, &console, &job.board)
                        .run()
                        .await;
                checked.findings.extend(outcome.warnings);
                outcome.verdict
            }
            Err(verdict) => {
                let state = if verdict.cause.is_some() { State::Failed } else { State::Stopped };
                job.board
                    .update(|status| (status.state, status.failure) = (state, verdict.notice()));
                *verdict
            }
        };
        job.part().await;
        let ending = self.ending(own, &job, &checked);
        console.write(&self.report(&ending, &checked));
        console.flush().await;
        if let Some(api) = api {
            api.linger().await;
        }
        Ok(ending.verdict.exit_code())
    }

    fn open_api(&self, job: &Arc<Job>, console: &Console) -> Result<Api, Box<Finding>> {
        let given = self.options.whereabouts.listen.clone();
        let mut address = given.clone().unwrap_or(Address::new("", API_PORT));
        if address.host.is_empty() {
            let uses_ipv6 = self.node.address.contains(':')
                || self.place.nodes.iter().any(|node| node.address.contains(':'));
            address.host = if self.place.private {
                "127.0.0.1"
            } else if uses_ipv6 {
                "::"
            } else {
                "0.0.0.0"
            }
            .to_owned();
        }
        if let Some(ip) =
            self.network.interface(&address.host).and_then(|interface| interface.address())
        {
            address.host = ip.to_string();
        }
        let may_move = given.is_none() && job.size() == 1;
        let opened = TcpListener::bind((address.host.as_str(), address.port))
            .or_else(|error| {
                if may_move && error.kind() == ErrorKind::AddrInUse {
                    TcpListener::bind((address.host.as_str(), 0))
                } else {
                    Err(error)
                }
            })
            .and_then(|listener| {
                Ok((listener.local_addr()?.port(), Api::serve(listener, Arc::clone(job))?))
            });
        let (port, api) = opened.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => Finding::error(
                Code::PortInUse,
                format!("stoker's own port {} is in use", address.port),
                "give every node another --listen port",
            ),
            _ => self
                .network
                .error(Code::BadAddress, format!("stoker cannot listen on {address}: {error}")),
        })?;
        raise_file_limit(2 * (job.size() + SPARE_CONNECTIONS));
        let url = Address { port, ..address.clone() }.reached_locally().url();
        let remote_url = if address.reached_locally() == address {
            url.clone()
        } else {
            self.place.node().at(port).url()
        };
        if port != address.port {
            console.say(format_args!(
                "the API is at {url}, where `stoker status --log-dir {}` finds it",
                self.log_dir.path.display()
            ));
        }
        if let Err(error) = self.log_dir.record_api(&ApiRecord {
            job: self.key.clone(),
            url: url.clone(),
            remote_url,
        }) {
            console.say(format_args!("cannot record that the API is at {url}: {error}"));
        }
        Ok(api)
    }

    /// Everything before the first process starts. The error is the verdict of a run that ends here.
    async fn prepare(
        &self,
        job: &Job,
        nodes: Vec<Node>,
        checked: &mut Checked,
        signals: &Signals,
        console: &Console,
    ) -> Result<Option<parts::Listener>, Box<Verdict>> {
        announce(&checked.findings, job, console)?;
        let interfaces =
            if job.size() > 1 { self.node.interfaces.clone() } else { Default::default() };
        job.board.update(|status| {
            (status.address, status.interfaces) = (Some(self.node.address.clone()), interfaces)
        });
        if job.size() > 1 {
            console.say(format_args!(
                "{} has passed its checks, and waits for all {} nodes",
                self.node.name,
                job.size()
            ));
            let mut state = job.board.watch_job();
            let nodes = tokio::select! {
                biased;
                received = signals.stop_request() => return Err(match received {
                    Received::GuardKilled => verdict::stoker_killed("stoker was killed").into(),
                    _ => Box::default(),
                }),
                _ = async { drop(state.wait_for(|job| job.state.is_ending()).await) } => return Err(job.board.job_verdict().into()),
                nodes = self.barrier(job, nodes, checked.plan.as_ref()) => nodes,
            };
            let Checked { plan, mut findings } = self.check(&nodes, Findings::default());
            findings.retain(|new| !checked.findings.iter().any(|old| old.message == new.message));
            let announced = announce(&findings, job, console);
            checked.plan = plan;
            checked.findings.extend(findings);
            announced?;
        }
        let plan = checked.plan.as_ref().ok_or_else(Box::default)?;
        plan.adjustments
            .iter()
            .for_each(|adjustment| console.say(format_args!("adjusted {adjustment}")));
        job.board.update(|status| status.endpoint = plan.endpoint.as_ref().map(Address::url));
        let failed = |code, message: String, fix: &str| {
            Box::new(Verdict::from(&Finding::error(code, message, fix)))
        };
        self.write_files(plan).map_err(|error| {
            failed(
                Code::LogDir,
                format!("cannot write the generated files: {error}"),
                "make room, or give another --log-dir",
            )
        })?;
        let job_id = self
            .place
            .job_id
            .as_ref()
            .filter(|_| plan.launches.iter().any(|launch| launch.delegated_tasks > 0));
        let parts = job_id.map(|id| parts::Listener::bind(id)).transpose();
        parts.map_err(|error| {
            failed(
                Code::PortInUse,
                format!("cannot listen for this job's other steps: {error}"),
                "run one `stoker run` on each node",
            )
        })
    }

    /// Waits for every node, and returns them with their addresses.
    async fn barrier(&self, job: &Job, mut nodes: Vec<Node>, plan: Option<&Plan>) -> Vec<Node> {
        let addresses = job.assemble().await;
        for (index, address) in addresses
            .iter()
            .enumerate()
            .take(nodes.len())
            .filter(|(index, _)| *index != self.place.this)
        {
            let name = nodes[index].name.clone();
            let leads_ours = plan
                .iter()
                .flat_map(|plan| &plan.launches)
                .any(|launch| launch.leader.as_ref() == Some(&name));
            let interfaces =
                if leads_ours { job.interfaces_of(index).await } else { Default::default() };
            nodes[index] = Node { interfaces, ..Node::new(&name, address) };
        }
        nodes
    }

    fn write_files(&self, plan: &Plan) -> io::Result<()> {
        plan.folders.iter().try_for_each(std::fs::create_dir_all)?;
        // Another node may have written the same text already.
        let new: Vec<_> = plan
            .files
            .iter()
            .filter(|(path, text)| std::fs::read(path).ok().as_deref() != Some(text.as_bytes()))
            .collect();
        self.log_dir.keep_copies(new.iter().map(|(path, _)| Path::new(path)))?;
        new.iter().try_for_each(|(path, text)| log_dir::write_whole(Path::new(path), text))
    }

    /// A process that died because another node failed, or was stopped, is not this node's fault.
    fn ending(&self, own: Verdict, job: &Job, checked: &Checked) -> Ending {
        let mut state = job.board.job();
        let failed_elsewhere =
            state.failure.as_ref().is_some_and(|first| first.node != self.node.name);
        let stands = finding::worst(&checked.findings).is_some()
            || own.cause.as_deref() == Some(Code::StokerKilled.name());
        let follows_job = !stands && (failed_elsewhere || state.state == State::Stopping);
        let mut verdict = if follows_job { job.board.job_verdict() } else { own };
        verdict.node = verdict.cause.as_ref().and(verdict.node.or(Some(self.node.name.clone())));
        let mut status = job.board.status();
        status.failure = verdict.notice();
        status.state = match status.state {
            _ if verdict.cause.is_some() => State::Failed,
            State::Succeeded => State::Succeeded,
            _ => State::Stopped,
        };
        if state.state != State::Failed {
            state.state = status.state;
        }
        Ending { verdict, status, job: state }
    }

    /// Writes the report, and returns the run's last words.
    fn report(&self, ending: &Ending, checked: &Checked) -> String {
        let report = Report {
            version: REPORT_VERSION,
            stoker: env!("CARGO_PKG_VERSION"),
            exit_code: ending.verdict.exit_code(),
            ended_at: now(),
            ending,
            findings: &checked.findings,
            plan: checked.plan.as_ref().map(Plan::shown),
        };
        let path = self.log_dir.report_path();
        let written = self.log_dir.write_report(&report);
        let is_shown = finding::worst(&checked.findings).is_some();
        let last_words = if is_shown {
            "stoker: nothing was started\n".to_owned()
        } else {
            render::verdict(&ending.verdict)
        };
        match written {
            Ok(()) if ending.status.state == State::Succeeded => String::new(),
            Ok(()) => format!("{last_words}stoker: the report is {}\n", path.display()),
            Err(error) => format!("{last_words}stoker: cannot write {}: {error}\n", path.display()),
        }
    }
}

/// Shows and publishes findings. The error is the verdict, if one of them is an error.
fn announce(findings: &[Finding], job: &Job, console: &Console) -> Result<(), Box<Verdict>> {
    const MAX_PUBLISHED: usize = 20;
    console.write(&render::findings(findings));
    job.board.update(|status| {
        status.findings.extend(findings.iter().take(MAX_PUBLISHED).map(Notice::from))
    });
    finding::worst(findings).map_or(Ok(()), |worst| Err(Verdict::from(worst).into()))
}

/// The leader of a large job has two connections for each node.
fn raise_file_limit(wanted: usize) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft + 64 < wanted as u64
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(wanted as u64), hard);
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
