//! What happened to a process, and the end of its output, into a verdict.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use regex_lite::Regex;

use crate::finding::{Code, Finding};
use crate::launch::{Launch, Lifetime};
use crate::secret;
use crate::status::{JobFailure, Verdict};

const TAIL_BYTES: usize = 32 << 10;
const EVIDENCE_CHARS: usize = 1000;

/// The end of a process's output, kept in memory because its disk may be what failed.
#[derive(Clone, Debug, Default)]
pub struct Tail {
    bytes: Vec<u8>,
    newlines: u64,
    /// Whether the log file lacks some output, so that its line numbers are not known.
    pub has_gaps: bool,
}

impl Tail {
    /// Takes in more output.
    pub fn extend(&mut self, output: &[u8]) {
        self.newlines += memchr::memchr_iter(b'\n', output).count() as u64;
        let output = &output[output.len().saturating_sub(TAIL_BYTES)..];
        self.bytes.drain(..(self.bytes.len() + output.len()).saturating_sub(TAIL_BYTES));
        self.bytes.extend_from_slice(output);
    }

    /// What follows the last newline.
    pub fn unfinished_line(&self) -> &[u8] {
        self.bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default()
    }

    /// The lines that hold text, the last first, with their numbers.
    fn lines(&self) -> impl Iterator<Item = (u64, String)> {
        let numbered = (1..=self.newlines + 1).rev().zip(self.bytes.rsplit(|byte| *byte == b'\n'));
        let lines =
            numbered.map(|(number, line)| (number, printable(&String::from_utf8_lossy(line))));
        lines.filter(|(_, line)| !line.is_empty())
    }
}

/// A line as a terminal would leave it, without colours, control characters or secrets.
pub fn printable(line: &str) -> String {
    let last_drawn = line.trim_end().rsplit('\r').next().unwrap_or("");
    let plain = anstream::adapter::strip_str(last_drawn).to_string().replace(char::is_control, " ");
    secret::mask(plain.trim()).chars().take(EVIDENCE_CHARS).collect()
}

/// How a launch failed.
#[derive(Clone, Debug)]
pub enum Event {
    /// It could not be started, for this reason.
    NotStarted(ErrorKind, String),
    /// It ended, in this way.
    Exited(String),
    /// Its inner process of this title died.
    InnerDied(&'static str),
    /// It missed this deadline, and this is what its probe last heard.
    Late(Duration, Option<String>),
    /// The Slurm step that ran it ended, with this verdict or without a word.
    StepEnded(Box<Verdict>),
}

/// Open routes show this text, so it names no program.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(ErrorKind::NotFound, _) => {
                write!(f, "could not start: no such program")
            }
            Self::NotStarted(_, reason) => write!(f, "could not start: {reason}"),
            Self::Exited(how) => write!(f, "{how}"),
            Self::InnerDied(title) => write!(f, "lost its inner process {title}"),
            Self::StepEnded(verdict) if verdict.cause.is_some() => {
                write!(f, "failed in its Slurm step")
            }
            Self::StepEnded(_) => write!(f, "was ended with its Slurm step"),
            Self::Late(deadline, heard) => {
                write!(f, "was not ready after {}", humantime::format_duration(*deadline))?;
                heard.iter().try_for_each(|heard| write!(f, " ({heard})"))
            }
        }
    }
}

impl Event {
    /// The kind of failure, before the output is read.
    pub fn code(&self, launch: &Launch) -> Code {
        match self {
            Self::NotStarted(ErrorKind::NotFound | ErrorKind::PermissionDenied, _) => {
                Code::MissingProgram
            }
            Self::NotStarted(..) => Code::StartFailed,
            _ if launch.lifetime == Lifetime::Step => Code::SetupFailed,
            Self::Exited(_) => Code::Exited,
            Self::InnerDied(_) => Code::InnerProcessDied,
            Self::Late(..) => Code::ReadyTimeout,
            Self::StepEnded(_) => Code::StepMissing,
        }
    }

    /// One sentence for the job's own user.
    pub fn describe(&self, launch: &Launch) -> String {
        match (self, launch.argv.first()) {
            (Self::NotStarted(..), Some(program)) => {
                format!("{} (`{program}`) {self}", launch.name())
            }
            _ => format!("{} {self}", launch.name()),
        }
    }
}

/// The verdict on `event`, with the line of `tail` that best explains it.
pub fn of_event(launch: &Launch, event: &Event, log: &Path, tail: &Tail) -> Verdict {
    if let Event::StepEnded(verdict) = event
        && verdict.cause.is_some()
    {
        return (**verdict).clone();
    }
    let evidence = evidence(event, tail);
    let says_missing = |(_, line): &(u64, String)| {
        ["No module named", "Error while finding module", ": command not found", ": not found"]
            .iter()
            .any(|phrase| line.contains(phrase))
    };
    // Healthy engines log failed imports too, so only a process's last words count.
    let code = match event {
        Event::Exited(_) if tail.lines().next().as_ref().is_some_and(says_missing) => {
            Code::MissingProgram
        }
        _ => event.code(launch),
    };
    let fix = match code {
        Code::MissingProgram => {
            "install it in the image, or put the environment that has it first on PATH"
        }
        Code::StartFailed => "check the job's limits on memory, processes and open files",
        Code::ReadyTimeout => {
            "read the log; if it was still loading, raise `health_check` or --ready-timeout"
        }
        Code::StepMissing => "read Slurm's output for that step",
        _ => "read the log, from this line back to the first error",
    };
    let mut verdict = Verdict::from(&Finding::error(code, event.describe(launch), fix));
    if !matches!(event, Event::NotStarted(..)) {
        verdict.file = Some(log.display().to_string());
    }
    if let Some((number, line)) = evidence {
        (verdict.line, verdict.evidence) = ((!tail.has_gaps).then_some(number), Some(line));
    }
    verdict
}

/// The last line that reads as an error. A process that exited without one has its last line.
fn evidence(event: &Event, tail: &Tail) -> Option<(u64, String)> {
    let error = Regex::new(r"\w(Error|Exception): |(?i:\b(error|fatal): )|panicked at").ok()?;
    let last_error = tail.lines().find(|(_, line)| error.is_match(line));
    last_error.or_else(|| tail.lines().next().filter(|_| !matches!(event, Event::InnerDied(_))))
}

/// The verdict of `this_node` on a failure that it heard of and did not see.
pub fn of_job_failure(JobFailure { node, notice }: &JobFailure, this_node: &str) -> Verdict {
    let read_its_report = format!("read the verdict in stoker-{node}.json");
    let (code, what, fix) = match notice.code.parse() {
        Ok(code @ Code::PeerMissing) => (
            code,
            "did not join the job in time",
            "read Slurm's output for it, or raise --join-timeout".into(),
        ),
        Ok(code @ Code::PeerGone) => (
            code,
            "no longer runs stoker",
            read_its_report + ", or Slurm's output if there is none",
        ),
        Ok(code @ Code::PeerSilent) => {
            (code, "stopped answering", "check that it is up and on the network".into())
        }
        Ok(code @ Code::CutOff) if node == this_node => {
            (code, "cannot reach any other node", "check its network, or exclude it".into())
        }
        Ok(code @ Code::JobMismatch) => (
            code,
            "runs another job, recipe or version of stoker than the first node",
            "start every node with the same arguments, on a free --listen port".into(),
        ),
        _ => (
            Code::PeerFailed,
            &*format!("failed first, with `{}` (blame: {})", notice.code, notice.blame),
            read_its_report,
        ),
    };
    Verdict {
        node: Some(node.clone()),
        ..Verdict::from(&Finding::error(code, format!("{node} {what}"), fix))
    }
}

/// The verdict when one of stoker's two processes was killed.
pub fn stoker_killed(message: &str) -> Verdict {
    let fix = "if nobody sent SIGKILL, look for the OOM killer in the kernel's log";
    Verdict::from(&Finding::error(Code::StokerKilled, message, fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(pieces: &[&[u8]]) -> Verdict {
        let mut tail = Tail::default();
        pieces.iter().for_each(|piece| tail.extend(piece));
        of_event(&Launch::default(), &Event::Exited("exited".into()), Path::new("x.out"), &tail)
    }

    #[test]
    fn evidence_is_the_last_error_with_its_line_in_the_whole_log() {
        let noise = b"fine\n".repeat(20_000);
        let verdict =
            judge(&[&noise, b"\x1b[31mValue", b"Error: bad HF_TOKEN=abc\x07\x1b[0m\nbye\n"]);
        assert_eq!(verdict.evidence.as_deref(), Some("ValueError: bad HF_TOKEN=***"));
        assert_eq!(verdict.line, Some(20_001));
    }

    #[test]
    fn a_failed_import_blames_the_image_only_as_the_last_words() {
        let import: &[u8] = b"ModuleNotFoundError: No module named 'x'\n";
        assert_eq!(judge(&[import]).cause.as_deref(), Some("missing-program"));
        assert_eq!(judge(&[import, b"serving\n"]).cause.as_deref(), Some("exited"));
    }
}
