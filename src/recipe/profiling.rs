//! The `profiling` section.

use super::{Fields, RoleKind};

/// Which profiler runs, and what starts its capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profiler {
    /// Nsight Systems, started by the engine at a step.
    Nsys,
    /// Nsight Systems, started by the clock.
    NsysTime,
    /// PyTorch's, inside the engine.
    Torch,
}

impl Profiler {
    /// Its name in the recipe.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nsys => "nsys",
            Self::NsysTime => "nsys-time",
            Self::Torch => "torch",
        }
    }
}

/// The steps that one role captures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// The first step.
    pub start: Option<u32>,
    /// The step at which it ends.
    pub stop: Option<u32>,
    /// The only worker and rank to profile.
    pub only: Option<(u32, u32)>,
}

/// How the workers are profiled.
#[derive(Debug)]
pub struct Profiling {
    /// The profiler.
    pub profiler: Profiler,
    /// The windows of the roles that have one.
    pub windows: Vec<(RoleKind, Window)>,
    /// More words for `nsys profile`.
    pub extra_args: Vec<String>,
    /// What Nsight traces.
    pub trace: String,
    /// What Nsight does at the end of a capture.
    pub range_end: String,
    /// Whether Nsight follows a fork that does not exec.
    pub trace_fork: Option<bool>,
    /// Folders to put first on `LD_LIBRARY_PATH`.
    pub library_paths: Vec<String>,
    /// Seconds before a timed capture.
    pub delay: Option<u32>,
    /// Its length in seconds.
    pub duration: Option<u32>,
    /// How long the benchmark runs around it.
    pub benchmark_duration: u32,
}

pub(super) fn read(fields: Fields) -> Option<Profiling> {
    let named = [Profiler::Nsys, Profiler::NsysTime, Profiler::Torch].map(|p| (p.name(), Some(p)));
    let Some(profiler) = fields.choice("type", &[&named[..], &[("none", None)]].concat()).flatten()
    else {
        fields.pass_over_the_rest();
        return None;
    };
    fields.refuse("detailed_trace_annotation", "extra NVTX markers");
    let window = |role: RoleKind| {
        let section = fields.section(role.long_name());
        let [start, stop, worker, rank] =
            ["start_step", "stop_step", "worker_index", "worker_rank"]
                .map(|key| section.count(key, 0..=u32::MAX));
        let selected = section.word("capture_scope", &["all", "selected"]) == Some("selected");
        let only = selected.then_some((worker.unwrap_or(0), rank.unwrap_or(0)));
        section.is_present().then_some((role, Window { start, stop, only }))
    };
    Some(Profiling {
        profiler,
        windows: RoleKind::ALL.into_iter().filter_map(window).collect(),
        extra_args: fields.words("extra_nsys_args"),
        trace: fields.text("nsys_trace").unwrap_or_else(|| "cuda,nvtx".to_owned()),
        range_end: fields.text("capture_range_end").unwrap_or_else(|| "stop".to_owned()),
        trace_fork: fields.switch("trace_fork_before_exec"),
        library_paths: fields.words("nsys_library_paths"),
        delay: fields.count("delay_secs", 0..=u32::MAX),
        duration: fields.count("duration_secs", 0..=u32::MAX),
        benchmark_duration: fields.count("benchmark_duration_secs", 0..=u32::MAX).unwrap_or(300),
    })
}
