//! Where a run publishes its own status and the job's, for whoever reads or waits.

use tokio::sync::watch;

use crate::status::{JobState, State, Status, Verdict};
use crate::verdict;

/// The latest status of this node, and of the job.
#[derive(Debug)]
pub struct Board {
    status: watch::Sender<Status>,
    job: watch::Sender<JobState>,
}

impl Board {
    /// Starts with `status`.
    pub fn new(status: Status) -> Self {
        let job = JobState { job: status.job.clone(), ..JobState::default() };
        Self { status: watch::Sender::new(status), job: watch::Sender::new(job) }
    }

    /// Changes this node's status. Nobody is woken if that changes nothing.
    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            change(status);
            status.revision += u64::from(*status != before);
            status.revision != before.revision
        });
    }

    /// Replaces the job's state, unless it is already ending: the first cause stands.
    pub fn update_job(&self, next: JobState) {
        let is_ending = next.state.is_ending();
        self.job.send_if_modified(|job| {
            let next = JobState { revision: job.revision, ..next };
            let changes = !job.state.is_ending() && *job != next;
            if changes {
                *job = JobState { revision: job.revision + 1, ..next };
            }
            changes
        });
        self.update(|status| status.heard_end |= is_ending);
    }

    /// This node's status.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// This node's state.
    pub fn state(&self) -> State {
        self.status.borrow().state
    }

    /// The job's state.
    pub fn job(&self) -> JobState {
        self.job.borrow().clone()
    }

    /// This node's verdict on how the job ended, going by what it has heard.
    pub fn job_verdict(&self) -> Verdict {
        let failure = self.job().failure;
        failure.map_or_else(Verdict::default, |failure| {
            verdict::of_job_failure(&failure, &self.status.borrow().node)
        })
    }

    /// Follows this node's status.
    pub fn watch_status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Follows the job's state.
    pub fn watch_job(&self) -> watch::Receiver<JobState> {
        self.job.subscribe()
    }
}
