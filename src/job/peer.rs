//! Following one other node, and telling how it was lost.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Job, READ_LIMIT};
use crate::finding::Code;
use crate::http::get_json;
use crate::status::{JobState, Status};

/// How long something else may answer on a node's port. The last job's stoker may be leaving.
pub(super) const STRANGER_LIMIT: Duration = Duration::from_secs(3);

/// How many other nodes are tried before this one concludes that it is cut off.
const WITNESSES: usize = 16;

/// What one node reads of another.
pub(super) trait News: DeserializeOwned {
    /// Its job, and its revision.
    fn mark(&self) -> (&str, u64);
}

impl News for Status {
    fn mark(&self) -> (&str, u64) {
        (&self.job, self.revision)
    }
}

impl News for JobState {
    fn mark(&self) -> (&str, u64) {
        (&self.job, self.revision)
    }
}

impl Job {
    /// Passes on everything that `node` says at `path`, and returns how it was lost.
    pub(super) async fn follow<T: News>(
        &self,
        node: usize,
        path: &str,
        mut hear: impl FnMut(T),
    ) -> Code {
        let (job, api, began) = (self.board.job().job, &self.contacts[node].api, Instant::now());
        let (mut heard_at, mut query, mut stranger_since) = (None::<Instant>, String::new(), None);
        loop {
            let waited = !query.is_empty();
            let error = match get_json::<T>(api, &format!("{path}{query}"), READ_LIMIT).await {
                Ok(news) if news.mark().0 == job => {
                    (heard_at, query) = (Some(Instant::now()), format!("?after={}", news.mark().1));
                    hear(news);
                    continue;
                }
                Ok(_) => ErrorKind::InvalidData,
                Err(error) => error.kind(),
            };
            // The next read asks for an answer at once. One failure alone may be this node's own stall.
            query.clear();
            match (heard_at, error) {
                (Some(_), ErrorKind::ConnectionRefused | ErrorKind::InvalidData) => {
                    return Code::PeerGone;
                }
                (Some(_), _) if waited => continue,
                (Some(at), _) if at.elapsed() > self.patience.silence => return Code::PeerSilent,
                (None, ErrorKind::InvalidData)
                    if stranger_since.get_or_insert_with(Instant::now).elapsed()
                        > STRANGER_LIMIT =>
                {
                    return Code::JobMismatch;
                }
                (None, _) if began.elapsed() > self.patience.join => return Code::PeerMissing,
                _ => sleep(self.retry_pause()).await,
            }
        }
    }

    /// Who is at fault when `lost` has gone silent: this node, if it reaches no other either.
    pub(super) async fn culprit(&self, lost: usize, code: Code) -> (usize, Code) {
        let others = (1..self.size())
            .map(|step| (self.this + step) % self.size())
            .filter(|node| *node != lost);
        let mut witnesses = JoinSet::new();
        for node in others.take(WITNESSES).filter(|_| code == Code::PeerSilent) {
            let api = self.contacts[node].api.clone();
            witnesses.spawn(async move {
                get_json::<serde::de::IgnoredAny>(&api, "/livez", READ_LIMIT).await
            });
        }
        let had_witnesses = !witnesses.is_empty();
        while let Some(Ok(answer)) = witnesses.join_next().await {
            // A refusal has crossed the network too.
            if answer.map_or_else(|error| error.kind() == ErrorKind::ConnectionRefused, |_| true) {
                return (lost, code);
            }
        }
        if had_witnesses { (self.this, Code::CutOff) } else { (lost, code) }
    }
}
