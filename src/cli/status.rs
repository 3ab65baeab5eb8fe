//! `stoker status`, and how it and `wait` find a run.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde::Serialize;

use super::options::{Whereabouts, api_address};
use super::{Outcome, block_on, complain, print, print_json, render};
use crate::finding::Blame;
use crate::host::{self, slurm};
use crate::http;
use crate::launch::{API_PORT, Address};
use crate::log_dir::{Ending, LogDir};
use crate::status::{JobFailure, JobState, JobStatus, Verdict};

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Which run to ask.
#[derive(clap::Args)]
pub struct Target {
    /// Any node of the job, as HOST or HOST:PORT [default: the run that the log folder names]
    #[arg(value_parser = api_address)]
    host: Option<Address>,
    #[command(flatten)]
    whereabouts: Whereabouts,
    /// Print JSON
    #[arg(long, env = "STOKER_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

/// Where a run has been found.
pub enum Found {
    /// It should answer here, and be this job where that is known.
    Live(Address, Option<String>),
    /// It has left its report in this file.
    Ended(Box<Ending>, PathBuf),
    /// The log folder shows no run.
    Nothing,
}

impl Target {
    fn log_dir(&self) -> Option<LogDir> {
        let env = host::environment();
        let job_id = env.get("STOKER_JOB_ID").map(String::as_str).or(slurm::job_id(&env));
        LogDir::find(&self.whereabouts.log_dir(job_id), &host::node_name())
    }

    pub fn find(&self) -> Found {
        let listen = self
            .whereabouts
            .listen
            .as_ref()
            .filter(|listen| listen.port > 0 && self.whereabouts.log_dir.is_none());
        if let Some(address) = self.host.as_ref().or(listen) {
            return Found::Live(address.reached_locally(), None);
        }
        let folder = self.log_dir();
        let ended = folder
            .as_ref()
            .and_then(|folder| Some(Found::Ended(folder.ending()?.into(), folder.report_path())));
        let live = || {
            let record = folder.as_ref()?.api()?;
            let url = if folder.as_ref()?.node == host::node_name() {
                record.url
            } else {
                record.remote_url
            };
            Some(Found::Live(api_address(&url).ok()?, Some(record.job)))
        };
        let by_default = self
            .whereabouts
            .log_dir
            .is_none()
            .then(|| Found::Live(Address::new("127.0.0.1", API_PORT), None));
        ended.or_else(live).or(by_default).unwrap_or(Found::Nothing)
    }

    /// The message for a run that cannot be reached.
    pub fn unreachable(&self) -> String {
        match (self.find(), &self.whereabouts.log_dir) {
            (Found::Live(address, _), _) => format!("no stoker answers at {address}"),
            (_, folder) => format!("{} shows no run", folder.clone().unwrap_or_default().display()),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

/// What `--json` prints. Only a finished run has a verdict.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    job: JobStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
}

pub fn main(Args { target }: &Args) -> Outcome {
    let shown = match target.find() {
        Found::Ended(ending, _) => {
            let Ending { verdict, status, job, .. } = *ending;
            Some(Shown {
                job: JobStatus { summary: job, nodes: vec![status], awaited: Vec::new() },
                verdict: Some(verdict),
            })
        }
        Found::Live(address, job) => {
            let reply =
                block_on(http::get_json::<JobStatus>(&address, "/v1/job", ANSWER_LIMIT))?.ok();
            reply
                .filter(|reply| job.is_none_or(|job| job == reply.summary.job))
                .map(|job| Shown { job, verdict: None })
        }
        Found::Nothing => None,
    };
    let Some(shown) = shown else {
        complain(&format!("error: {}\n", target.unreachable()));
        return Ok(Blame::Unknown.exit_code());
    };
    if target.json {
        print_json(&shown)?;
    } else {
        let failure = shown.verdict.as_ref().map(render::verdict).or(shown
            .job
            .summary
            .failure
            .as_ref()
            .map(describe));
        print(&(table(&shown.job) + &failure.unwrap_or_default()))?;
    }
    Ok(exit_code(&shown.job.summary, shown.verdict.as_ref()))
}

/// The blame of the job's first failure, or 0.
pub fn exit_code(job: &JobState, verdict: Option<&Verdict>) -> u8 {
    job.failure
        .as_ref()
        .map(|failure| failure.notice.blame)
        .or(verdict.and_then(|verdict| verdict.blame))
        .map_or(0, Blame::exit_code)
}

/// As much of a failure as open routes tell.
pub fn describe(JobFailure { node, notice }: &JobFailure) -> String {
    format!("failed[{}] on {node}, blame {}: {}\n", notice.code, notice.blame, notice.summary)
}

fn table(job: &JobStatus) -> String {
    let mut rows = vec![["NODE", "PROCESS", "STATE", "PID", ""].map(String::from)];
    for node in &job.nodes {
        if node.processes.is_empty() {
            rows.push([
                node.node.clone(),
                "-".into(),
                node.state.to_string(),
                "-".into(),
                String::new(),
            ]);
        }
        for process in &node.processes {
            let lost = (process.lost_bytes > 0)
                .then(|| format!("{} bytes of its log were lost", process.lost_bytes));
            let detail = Vec::from_iter(process.detail.clone().into_iter().chain(lost)).join("; ");
            let pid = process.pid.map_or("-".to_owned(), |pid| pid.to_string());
            rows.push([
                node.node.clone(),
                format!("{} {}", process.role, process.index),
                process.state.to_string(),
                pid,
                detail,
            ]);
        }
    }
    rows.extend(
        job.awaited
            .iter()
            .map(|node| [node, "-", "awaited", "-", "not heard from"].map(String::from)),
    );
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 5]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().replace(char::is_control, " ") + "\n"
    };
    let endpoint = job.summary.endpoint.as_ref().filter(|_| !job.summary.state.is_ending());
    let at = endpoint.map_or(String::new(), |url| format!(" at {url}"));
    format!("{}{at}\n{}", job.summary.state, rows.iter().map(line).collect::<String>())
}
