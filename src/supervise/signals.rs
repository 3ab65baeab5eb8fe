//! Signals as events. They stay blocked in every thread and are read from a descriptor, which also
//! works for PID 1, whose unhandled signals the kernel would discard.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// What the kernel sends the supervisor when the guard dies. Nothing else uses this signal.
pub(super) const GUARD_DIED: Signal = Signal::SIGPWR;

/// What a signal asks of the supervisor.
#[derive(Clone, Copy, Debug)]
pub enum Received {
    /// Stop gracefully.
    Stop(Signal),
    /// Pass it on.
    ForChild(Signal),
    /// Reap.
    ChildChanged,
    /// Kill everything.
    GuardKilled,
}

/// The signals that stoker acts on.
pub(super) fn handled() -> SigSet {
    use Signal::*;
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGCHLD, GUARD_DIED].into_iter().collect()
}

/// Has the runtime watch a descriptor.
#[allow(unsafe_code)]
pub(super) fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// The signals that the guard has blocked, as they arrive.
pub struct Signals {
    readable: AsyncFd<OwnedFd>,
    queue: SignalFd,
}

impl Signals {
    /// Call it inside a runtime.
    pub fn new() -> io::Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let queue = SignalFd::with_flags(&handled(), flags)?;
        Ok(Self { readable: watch(queue.as_fd().try_clone_to_owned()?)?, queue })
    }

    /// Waits until stoker is asked to stop, or its guard is killed.
    pub async fn stop_request(&self) -> Received {
        loop {
            if let received @ (Received::Stop(_) | Received::GuardKilled) = self.next().await {
                return received;
            }
        }
    }

    pub(super) async fn next(&self) -> Received {
        let read = |_: &OwnedFd| self.queue.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        let info = self.readable.async_io(Interest::READABLE, read).await;
        match info.ok().and_then(|info| Signal::try_from(info.ssi_signo.cast_signed()).ok()) {
            Some(Signal::SIGCHLD) => Received::ChildChanged,
            Some(signal @ (Signal::SIGUSR1 | Signal::SIGUSR2)) => Received::ForChild(signal),
            // Without its signals the supervisor is blind, and must not leave engines running.
            Some(GUARD_DIED) | None => Received::GuardKilled,
            Some(signal) => Received::Stop(signal),
        }
    }
}
