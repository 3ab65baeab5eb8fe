//! Runs a launch's readiness probe, and tells the supervisor when the answer changes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use regex_lite::Regex;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{sleep, timeout};

use super::Wake;
use crate::http;
use crate::launch::{Answer, Check, Probe};

/// A refused connection costs the server nothing, so it is tried again soon.
const AFTER_REFUSAL: Duration = Duration::from_millis(50);
/// Each answered request is a line in the server's log.
const AFTER_ANSWER: Duration = Duration::from_millis(200);
const WHILE_READY: Duration = Duration::from_secs(2);
/// SGLang's `/health` takes up to 20 s to say no.
const ANSWER_LIMIT: Duration = Duration::from_secs(25);

enum Miss {
    Unreachable(String),
    Answered(String),
    /// No answer in time, or stoker's own resources ran out. A busy server is still a ready one.
    Unknown,
}

impl From<io::Error> for Miss {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                Self::Unreachable("connection refused".to_owned())
            }
            _ => Self::Unknown,
        }
    }
}

/// The pattern that the capture must watch for.
pub(super) fn awaited_output(probe: &Probe) -> Option<Regex> {
    probe.starting.iter().find_map(|check| match check {
        Check::Output(pattern) => Some(pattern.clone()),
        _ => None,
    })
}

pub(super) async fn repeat(
    probe: Probe,
    matched: Arc<AtomicBool>,
    process: usize,
    changes: UnboundedSender<Wake>,
) {
    let (mut checks, mut was_ready, mut last) = (&probe.starting, false, None);
    while !checks.is_empty() {
        let outcome = timeout(ANSWER_LIMIT, pass(checks, &matched)).await;
        let (result, pause) = match outcome.unwrap_or(Err(Miss::Unknown)) {
            Ok(()) => (Ok(()), WHILE_READY),
            Err(Miss::Unknown) if was_ready => (last.clone().unwrap_or(Ok(())), WHILE_READY),
            Err(Miss::Unknown) => (Err("no HTTP answer".to_owned()), AFTER_ANSWER),
            Err(Miss::Unreachable(reason)) => (Err(reason), AFTER_REFUSAL),
            Err(Miss::Answered(reason)) => (Err(reason), AFTER_ANSWER),
        };
        if result.is_ok() {
            (checks, was_ready) = (&probe.steady, true);
        }
        if last.replace(result.clone()).as_ref() != Some(&result) {
            let _ = changes.send(Wake::Probed(process, result));
        }
        sleep(pause).await;
    }
}

async fn pass(checks: &[Check], matched: &AtomicBool) -> Result<(), Miss> {
    for check in checks {
        match check {
            Check::Connect(at) => drop(TcpStream::connect((at.host.as_str(), at.port)).await?),
            Check::Socket(path) => drop(UnixStream::connect(path).await?),
            Check::Output(_) if matched.load(Ordering::Relaxed) => {}
            Check::Output(_) => return Err(Miss::Unreachable("no log line matches".to_owned())),
            Check::Http(address, first) => {
                let mut request = first.clone();
                loop {
                    match (request.judge)(&http::get(address, &request.path).await?) {
                        Answer::Ready => break,
                        Answer::NotYet(reason) => return Err(Miss::Answered(reason)),
                        Answer::Then(next) => request = next,
                    }
                }
            }
        }
    }
    Ok(())
}
