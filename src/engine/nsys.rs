//! Profiling: the `nsys profile` prefix, and the variables that engines and benchmarks read.

use super::*;
use crate::recipe::{Profiler, Profiling, Window};

/// The profiling of this process, and its role's window.
fn selected<'a>(slot: &Slot, job: &Job<'a>) -> Option<(&'a Profiling, Window)> {
    let profiling = job.recipe.profiling.as_ref()?;
    let window = profiling
        .windows
        .iter()
        .find(|(role, _)| *role == slot.role.kind)
        .map(|(_, window)| *window);
    let window = window.unwrap_or_default();
    let can_choose = profiling.profiler == Profiler::Nsys && slot.split != Split::Mpi;
    let is_left_out = can_choose && window.only.is_some_and(|only| only != (slot.index, slot.rank));
    (!is_left_out).then_some((profiling, window))
}

/// The first and last step of the capture, if `profiler` is the one in use.
pub(super) fn steps(slot: &Slot, job: &Job, profiler: Profiler) -> Option<(u32, u32)> {
    let (_, window) =
        selected(slot, job).filter(|(profiling, _)| profiling.profiler == profiler)?;
    window.start.zip(window.stop)
}

/// The words that go before a worker's command.
pub(super) fn prefix(slot: &Slot, job: &Job, via: Via) -> Vec<String> {
    let Some((profiling, _)) = selected(slot, job).filter(|(p, _)| p.profiler != Profiler::Torch)
    else {
        return Vec::new();
    };
    let is_mpi = slot.split == Split::Mpi;
    let mut argv = words(&[
        job.inherited.get("SRTCTL_NSYS_BIN").map_or("nsys", String::as_str),
        "profile",
        "-t",
    ]);
    argv.extend(if is_mpi {
        words(&["cuda,nvtx,ucx", "--sample=none"])
    } else {
        words(&[&profiling.trace])
    });
    argv.push("--cuda-graph-trace=node".to_owned());
    if profiling.profiler == Profiler::Nsys {
        let range_end = if is_mpi { "stop" } else { &profiling.range_end };
        argv.extend(words(&["-c", "cudaProfilerApi", "--capture-range-end", range_end]));
    }
    let overwrite = words(&["--force-overwrite", "true"]);
    argv.extend(if is_mpi { Vec::new() } else { overwrite.clone() });
    for (flag, seconds) in [("--delay", profiling.delay), ("--duration", profiling.duration)] {
        let timed = seconds.filter(|_| profiling.profiler == Profiler::NsysTime);
        argv.extend(timed.into_iter().flat_map(|seconds| [flag.to_owned(), seconds.to_string()]));
    }
    argv.extend(profiling.extra_args.clone());
    let process = if is_mpi {
        argv.extend([words(&["--kill", "none", "--wait", "all"]), overwrite].concat());
        "rank%q{SLURM_PROCID}".to_owned()
    } else {
        let follows_forks = profiling.trace_fork.unwrap_or(via == Via::Dynamo);
        argv.extend(follows_forks.then(|| "--trace-fork-before-exec=true".to_owned()));
        format!("gpu{}", slot.gpu_list("-"))
    };
    let (node, role) = (&slot.node().name, slot.role.kind.name());
    argv.extend([
        "-o".to_owned(),
        format!("{}/{node}_{role}_w{}_profile_{process}", folder(slot, job), slot.index),
    ]);
    argv
}

fn folder(slot: &Slot, job: &Job) -> String {
    job.file(&format!("profiles/{}", slot.role.kind.name()))
}

/// A profiled worker's variables, and the folder that its profile goes to.
pub fn profiling_variables(
    slot: &Slot,
    job: &Job,
    library_path: Option<&str>,
) -> Option<(Env, String)> {
    let (profiling, window) = selected(slot, job)?;
    let role = slot.role.kind.name();
    let mut env = Env::new();
    let mut set = |name: &str, value: String| env.insert(name.to_owned(), value);
    set("PROFILING_MODE", role.to_owned());
    set("PROFILE_TYPE", profiling.profiler.name().to_owned());
    for (edge, step) in [("START", window.start), ("STOP", window.stop)] {
        step.and_then(|step| {
            set(&format!("PROFILE_{}_{edge}_STEP", role.to_uppercase()), step.to_string())
        });
    }
    match (profiling.profiler, window.start.zip(window.stop)) {
        (Profiler::Torch, _) => _ = set("SGLANG_TORCH_PROFILER_DIR", folder(slot, job)),
        (Profiler::NsysTime, _) => {
            _ = set("PROFILE_BENCHMARK_DURATION_SECS", profiling.benchmark_duration.to_string())
        }
        (Profiler::Nsys, Some((start, stop))) => {
            set("TLLM_PROFILE_START_STOP", format!("{start}-{stop}"));
            set("TLLM_LLMAPI_ENABLE_NVTX", "1".to_owned());
        }
        (Profiler::Nsys, None) => {}
    }
    if !profiling.library_paths.is_empty() {
        let folders = profiling.library_paths.iter().map(String::as_str).chain(library_path);
        set("LD_LIBRARY_PATH", folders.collect::<Vec<_>>().join(":"));
    }
    Some((env, folder(slot, job)))
}
