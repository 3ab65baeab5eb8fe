//! Watches memory while launches run: each process's peak, and headroom that is running out.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use nix::unistd::Pid;

use super::process::Process;
use crate::finding::{Code, Finding};
use crate::host::{memory as host, processes};
use crate::memory::{self, shown};
use crate::status::Peak;

const SAMPLE: Duration = Duration::from_secs(1);
/// Finding the processes reads all of `/proc`. The kernel keeps their peaks in between.
const CENSUS: Duration = Duration::from_secs(30);
/// The samples that a trend is judged over.
const WINDOW: usize = 10;
/// Headroom is low under this part of what the run began with.
const LOW_PART: u64 = 10;
/// Low headroom is falling toward zero if it would get there this soon.
const HORIZON: Duration = Duration::from_secs(600);
const MAX_PROCESSES: usize = 1000;
const GROWING_SHOWN: usize = 4;

pub(super) struct Gauge {
    sysroot: PathBuf,
    initial: Option<u64>,
    headroom: VecDeque<(Instant, u64)>,
    sampled: Instant,
    counted: Instant,
    warned: bool,
    /// Each process's peak, and what it held at the last census.
    seen: IndexMap<Pid, (Peak, u64)>,
}

impl Gauge {
    pub fn new(sysroot: PathBuf) -> Self {
        let now = Instant::now();
        Self {
            sysroot,
            initial: None,
            headroom: VecDeque::new(),
            sampled: now,
            counted: now,
            warned: false,
            seen: IndexMap::new(),
        }
    }

    /// Takes a sample if one is due. Returns the warning, once in a run.
    pub fn watch(&mut self, launches: &[Process]) -> Option<Finding> {
        if self.counted.elapsed() > CENSUS {
            self.census(launches);
        }
        if self.warned || (self.initial.is_some() && self.sampled.elapsed() < SAMPLE) {
            return None;
        }
        self.sampled = Instant::now();
        let Some(left) = memory::offer(&[], &host::headroom(&self.sysroot)) else {
            self.warned = true;
            return None;
        };
        let initial = *self.initial.get_or_insert(left);
        self.headroom.push_back((self.sampled, left));
        let (since, before) = if self.headroom.len() > WINDOW {
            self.headroom.pop_front()?
        } else {
            self.headroom[0]
        };
        let rate = before.saturating_sub(left) as f64 / since.elapsed().as_secs_f64();
        self.warned = left < initial / LOW_PART && rate * HORIZON.as_secs_f64() > left as f64;
        self.warned.then(|| self.warning(left, rate, launches))
    }

    fn warning(&mut self, left: u64, rate: f64, launches: &[Process]) -> Finding {
        let mut growing = self.census(launches);
        growing.sort_by_key(|(_, growth)| std::cmp::Reverse(*growth));
        let names = growing
            .iter()
            .take(GROWING_SHOWN)
            .map(|(name, growth)| format!("{name} +{}", shown((*growth).into())));
        let names = Some(Vec::from_iter(names).join(", ")).filter(|names| !names.is_empty());
        let who = names.map_or("no process of this run is growing".to_owned(), |names| {
            format!("growing: {names}")
        });
        let message = format!(
            "only {} of host memory is left, falling by {} a second; {who}",
            shown(left.into()),
            shown(rate as u128)
        );
        Finding::warning(Code::HostMemory, message, "expect an OOM kill; next time, offload less")
    }

    /// Reads every process, and returns those that have grown since the last time.
    pub fn census(&mut self, launches: &[Process]) -> Vec<(String, u64)> {
        self.counted = Instant::now();
        let mut growing = Vec::new();
        let roots: Vec<_> = launches
            .iter()
            .filter_map(|process| Some((process.live_pid()?, &process.launch)))
            .collect();
        if roots.is_empty() {
            return growing;
        }
        let families = processes::families(&Vec::from_iter(roots.iter().map(|(pid, _)| *pid)));
        for ((_, launch), entry) in roots
            .iter()
            .zip(families)
            .flat_map(|(root, family)| family.into_iter().map(move |entry| (root, entry)))
        {
            let Some((held, bytes)) = host::of_process(entry.pid) else { continue };
            let peak = Peak {
                role: launch.role.clone(),
                index: launch.index,
                pid: entry.pid.as_raw(),
                title: entry.name.clone(),
                bytes,
            };
            let before = self.seen.insert(entry.pid, (peak, held)).map_or(0, |(_, before)| before);
            growing.extend((held > before + memory::MIB).then(|| {
                (format!("{} (pid {})", entry.name.escape_debug(), entry.pid), held - before)
            }));
        }
        if self.seen.len() > MAX_PROCESSES {
            self.seen.sort_by(|_, a, _, b| b.0.bytes.cmp(&a.0.bytes));
            self.seen.truncate(MAX_PROCESSES);
        }
        growing
    }

    pub fn into_peaks(self) -> Vec<Peak> {
        self.seen.into_values().map(|(peak, _)| peak).collect()
    }
}
