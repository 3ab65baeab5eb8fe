//! The memory that this node could give a job, from `proc` and `sys` under a root folder.

use std::collections::HashMap;
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use super::names_in;
use crate::facts::{Cgroup, HugePages, Memory, NumaNode, id_list};
use crate::memory::{GIB, KIB};

/// cgroup v1 spells "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;
const CAP_IPC_LOCK: u64 = 1 << 14;
const LARGEST_SHOWN: usize = 3;

/// The `NAME: NUMBER [kB]` or `NAME NUMBER` lines of a file, in bytes.
struct Figures(HashMap<String, u64>);

impl Figures {
    fn read(path: PathBuf) -> Option<Self> {
        let figure = |line: &str| {
            let unit = if line.ends_with(" kB") { KIB } else { 1 };
            let mut words = line.trim_end_matches(" kB").split_whitespace().rev();
            let number: u64 = words.next()?.parse().ok()?;
            Some((words.next()?.trim_end_matches(':').to_owned(), number.saturating_mul(unit)))
        };
        Some(Self(read_to_string(path).ok()?.lines().filter_map(figure).collect()))
    }

    fn sum(&self, names: &[&str]) -> u64 {
        names.iter().filter_map(|name| self.0.get(*name).copied()).fold(0, u64::saturating_add)
    }
}

fn number(path: PathBuf) -> Option<u64> {
    read_to_string(path).ok()?.trim().parse().ok()
}

fn field(path: PathBuf, name: &str) -> Option<String> {
    read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// Everything that the checks use.
pub fn read(root: &Path) -> Memory {
    let devices = root.join("sys/class/infiniband");
    let nic = |device: String| {
        Some((device.clone(), number(devices.join(device).join("device/numa_node"))? as u32))
    };
    let shm =
        nix::sys::statvfs::statvfs(&root.join("dev/shm")).ok().filter(|space| space.blocks() > 0);
    Memory {
        nic_nodes: names_in(&devices).filter_map(nic).collect(),
        shm: shm.map(|space| {
            (
                space.blocks_available() * space.fragment_size(),
                space.blocks() * space.fragment_size(),
            )
        }),
        huge_pages: huge_pages(&root.join("sys/kernel/mm/hugepages")),
        lockable: lockable(root),
        largest: largest_processes(root),
        ..headroom(root)
    }
}

/// Only the NUMA nodes and cgroups, which are cheap enough to read every second.
pub fn headroom(root: &Path) -> Memory {
    Memory { nodes: numa_nodes(root), cgroups: cgroups(root), ..Memory::default() }
}

fn numa_nodes(root: &Path) -> Vec<NumaNode> {
    let folder = root.join("sys/devices/system/node");
    let list = |name: &str| read_to_string(folder.join(name)).ok().and_then(|text| id_list(&text));
    let allowed =
        field(root.join("proc/self/status"), "Mems_allowed_list:").and_then(|text| id_list(&text));
    let limits = [list("has_cpu"), allowed, bound_by_policy().filter(|_| root == Path::new("/"))];
    let node = |id: u32, figures: Figures, huge: u64| NumaNode {
        id,
        usable: limits.iter().flatten().all(|ids| ids.contains(&id)),
        // A node's file has no MemAvailable.
        available: figures.sum(&["MemFree", "Active(file)", "Inactive(file)", "SReclaimable"]),
        anonymous: figures.sum(&["AnonPages"]),
        shared: figures.sum(&["Shmem"]),
        huge,
    };
    let read = |id: u32| {
        let own = folder.join(format!("node{id}"));
        let huge = huge_pages(&own.join("hugepages")).iter().map(|pages| pages.total).sum();
        Some(node(id, Figures::read(own.join("meminfo"))?, huge))
    };
    match list("has_memory") {
        Some(ids) => ids.into_iter().filter_map(read).collect(),
        // A kernel without NUMA, or a container without `/sys`.
        None => Vec::from_iter(
            Figures::read(root.join("proc/meminfo"))
                .map(|all| NumaNode { usable: true, ..node(0, all, 0) }),
        ),
    }
}

/// The nodes of a `numactl --membind` that stoker itself was started under. The first line of the
/// map has the process's policy.
fn bound_by_policy() -> Option<Vec<u32>> {
    let mut start = [0; 128];
    let count =
        std::io::Read::read(&mut std::fs::File::open("/proc/self/numa_maps").ok()?, &mut start)
            .ok()?;
    let policy = std::str::from_utf8(&start[..count]).ok()?.split_whitespace().nth(1)?;
    id_list(policy.strip_prefix("bind")?.split_once(':')?.1)
}

fn huge_pages(folder: &Path) -> Vec<HugePages> {
    let pool = |name: String| {
        let size = name
            .strip_prefix("hugepages-")?
            .strip_suffix("kB")?
            .parse::<u64>()
            .ok()?
            .checked_mul(KIB)?;
        let count = |file: &str| number(folder.join(&name).join(file)).unwrap_or(0);
        // The kernel may make more pages on demand, up to the overcommit.
        let extra = count("nr_overcommit_hugepages").saturating_sub(count("surplus_hugepages"));
        let free =
            count("free_hugepages").saturating_sub(count("resv_hugepages")).saturating_add(extra);
        Some(HugePages {
            size,
            free: free.saturating_mul(size),
            total: count("nr_hugepages").saturating_add(extra).saturating_mul(size),
        })
    };
    names_in(folder).filter_map(pool).collect()
}

/// This process's memory cgroup and its visible ancestors, where they have a limit.
fn cgroups(root: &Path) -> Vec<Cgroup> {
    let [memberships, mounts] = ["cgroup", "mountinfo"]
        .map(|file| read_to_string(root.join("proc/self").join(file)).unwrap_or_default());
    let has_memory = |list: &str| list.split(',').any(|controller| controller == "memory");
    let folders = |mount: &str| {
        let (own, kind) = mount.split_once(" - ")?;
        let (own, kind): (Vec<_>, Vec<_>) = (own.split(' ').collect(), kind.split(' ').collect());
        let is_v2 = *kind.first()? == "cgroup2";
        (is_v2 || (kind[0] == "cgroup" && has_memory(kind.last()?))).then_some(())?;
        let is_ours = |controllers: &str| {
            if is_v2 { controllers.is_empty() } else { has_memory(controllers) }
        };
        let path = memberships
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'))
            .find(|(list, _)| is_ours(list))?
            .1;
        // A container mounts part of the hierarchy, and its path may not lie below that part.
        let below = Path::new(path).strip_prefix(own.get(3)?).unwrap_or(Path::new(""));
        let mounted = Path::new(own.get(4)?);
        Some(Vec::from_iter(below.ancestors().map(|ancestor| (mounted.join(ancestor), is_v2))))
    };
    mounts
        .lines()
        .filter_map(folders)
        .flatten()
        .filter_map(|(folder, is_v2)| cgroup(root, &folder, is_v2))
        .collect()
}

fn cgroup(root: &Path, path: &Path, is_v2: bool) -> Option<Cgroup> {
    let folder = root.join(path.strip_prefix("/").ok()?);
    let stat = Figures::read(folder.join("memory.stat")).unwrap_or(Figures(HashMap::new()));
    let (limit, usage, reclaimable) = if is_v2 {
        (
            // Pinned memory cannot be reclaimed, so past `memory.high` a process all but stops.
            ["memory.max", "memory.high"].iter().filter_map(|file| number(folder.join(file))).min(),
            "memory.current",
            stat.sum(&["active_file", "inactive_file", "slab_reclaimable"]),
        )
    } else {
        // The hierarchical limit also covers ancestors that are not mounted.
        let limits = [
            number(folder.join("memory.limit_in_bytes")),
            stat.0.get("hierarchical_memory_limit").copied(),
        ];
        (
            limits.into_iter().flatten().min(),
            "memory.usage_in_bytes",
            stat.sum(&["total_active_file", "total_inactive_file"]),
        )
    };
    let used = number(folder.join(usage)).unwrap_or(0).saturating_sub(reclaimable);
    Some(Cgroup {
        path: path.components().as_path().display().to_string(),
        limit: limit.filter(|limit| *limit < UNLIMITED)?,
        used,
    })
}

/// The soft and hard limits on locked memory, unless this process is exempt from them.
fn lockable(root: &Path) -> Option<(u64, u64)> {
    let capabilities = field(root.join("proc/self/status"), "CapEff:")
        .and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    // In a user namespace, such as enroot's, root's capabilities do not lift the limit.
    let is_real_root = read_to_string(root.join("proc/self/uid_map"))
        .map_or(true, |map| map.contains("4294967295"));
    let limits = field(root.join("proc/self/limits"), "Max locked memory")?;
    let mut limits = limits.split_whitespace().map(|limit| limit.parse().unwrap_or(u64::MAX));
    limits
        .next()
        .zip(limits.next())
        .filter(|_| !is_real_root || capabilities.unwrap_or(0) & CAP_IPC_LOCK == 0)
}

fn largest_processes(root: &Path) -> Vec<(String, u64)> {
    let process = |pid: String| {
        let folder = root.join("proc").join(pid.parse::<u32>().ok()?.to_string());
        let held = Figures::read(folder.join("status"))?.sum(&["RssAnon", "RssShmem"]);
        let name =
            (held >= GIB).then(|| read_to_string(folder.join("comm")).unwrap_or_default())?;
        Some((format!("{} (pid {pid})", name.trim().replace(char::is_control, " ")), held))
    };
    let mut processes: Vec<_> = names_in(&root.join("proc")).filter_map(process).collect();
    processes.sort_by_key(|(_, held)| std::cmp::Reverse(*held));
    processes.truncate(LARGEST_SHOWN);
    processes
}

/// What a process holds now, and the most that it has had resident.
pub fn of_process(pid: nix::unistd::Pid) -> Option<(u64, u64)> {
    let status = Figures::read(format!("/proc/{pid}/status").into())?;
    let huge = status.sum(&["HugetlbPages"]);
    Some((status.sum(&["RssAnon", "RssShmem"]), status.0.get("VmHWM")?.saturating_add(huge)))
}
