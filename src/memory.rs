//! Host memory for KV offload: what launches take, whether that fits, and sizing it to a budget.
//!
//! Offload sizes are per rank, per engine or per server, in GB or in GiB. Each engine's file turns
//! its own settings into [`Take`]s, and from there on everything is bytes on a node.

mod budget;
mod judge;
mod pools;
mod setting;
mod size;

pub use budget::{Budget, shares};
pub use judge::{Allowance, judge};
pub use pools::offer;
pub use setting::{Holder, Setting, Settings};
pub use size::{GB, GIB, KIB, MIB, Unit, parse, shown};

/// What one launch takes on one of its nodes.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// What messages call the launch.
    pub name: String,
    /// Its GPU processes there. A store that runs by itself has none.
    pub ranks: u32,
    /// Its offload settings.
    pub takes: Vec<Take>,
    /// The NUMA nodes that `numactl` confines it to.
    pub bound_to: Option<Vec<u32>>,
}

/// One offload setting.
#[derive(Clone, Debug)]
pub struct Take {
    /// The setting, as a recipe spells it.
    pub name: &'static str,
    /// Its value.
    pub amount: Amount,
    /// How many ranks share that value.
    pub shared_by: u32,
    /// What a budget does with it.
    pub sizing: Sizing,
    /// Where the memory comes from.
    pub backing: Backing,
    /// Whether it takes ordinary memory if there are too few huge pages.
    pub spills: bool,
    /// The RDMA devices that it is registered with, and so pinned and bound near. Empty for all.
    pub rdma_devices: Option<String>,
}

/// The value of a setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// So many bytes.
    Exactly(u64),
    /// So many, and more for some models.
    AtLeast(u64),
    /// Up to this multiple of a GPU's memory.
    OfGpu(f64),
    /// It depends on the model, or on a file that cannot be read.
    Unknown,
}

/// What a budget does with a setting.
#[derive(Clone, Debug)]
pub enum Sizing {
    /// Writes the share here, in this unit.
    Set(Setting, Unit),
    /// Counts it, and leaves it as it is.
    Keep,
    /// Refuses, for this reason.
    Refuse(&'static str),
}

/// Where memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Ordinary memory.
    Ram,
    /// Ordinary memory, through files in `/dev/shm`.
    Shm,
    /// The pool of huge pages of this size.
    HugePages(u64),
}

impl Take {
    /// A setting in ordinary memory that each rank takes whole.
    pub fn new(name: &'static str, amount: Amount, sizing: Sizing) -> Self {
        Self {
            name,
            amount,
            shared_by: 1,
            sizing,
            backing: Backing::Ram,
            spills: false,
            rdma_devices: None,
        }
    }

    /// What `ranks` ranks are certain to take. A store by itself takes its value once.
    pub fn least(&self, ranks: u32) -> u128 {
        match self.amount {
            Amount::Exactly(bytes) | Amount::AtLeast(bytes) => {
                u128::from(bytes) * u128::from(ranks.max(1)) / u128::from(self.shared_by.max(1))
            }
            Amount::OfGpu(_) | Amount::Unknown => 0,
        }
    }

    fn is_sized(&self) -> bool {
        matches!(self.sizing, Sizing::Set(..))
    }

    fn is_known(&self) -> bool {
        matches!(self.amount, Amount::Exactly(_) | Amount::AtLeast(_))
    }
}

impl Footprint {
    /// What it is certain to take.
    pub fn least(&self) -> u128 {
        self.takes.iter().map(|take| take.least(self.ranks)).sum()
    }
}

/// Every setting of these launches, with the launch that has it.
fn takes(footprints: &[Footprint]) -> impl Iterator<Item = (&Footprint, &Take)> {
    footprints
        .iter()
        .flat_map(|footprint| footprint.takes.iter().map(move |take| (footprint, take)))
}

/// The bytes that a node's launches take, unless some cannot be known.
pub fn total(footprints: &[Footprint]) -> Option<u64> {
    let all_known = footprints.iter().flat_map(|footprint| &footprint.takes).all(Take::is_known);
    u64::try_from(footprints.iter().map(Footprint::least).sum::<u128>()).ok().filter(|_| all_known)
}

/// Who takes what on a node, a line for each setting and one for the sum.
pub fn table(footprints: &[Footprint], gpu_bytes: Option<u64>) -> Vec<String> {
    let mut rows = Vec::new();
    for footprint in footprints {
        for take in &footprint.takes {
            let (ranks, least) = (footprint.ranks, take.least(footprint.ranks));
            let each = if ranks == 0 {
                String::new()
            } else {
                format!("{ranks} x {} = ", shown(least / u128::from(ranks)))
            };
            let amount = match (take.amount, gpu_bytes) {
                (Amount::Exactly(_), _) => format!("{each}{}", shown(least)),
                (Amount::AtLeast(_), _) => format!("{each}{}, or more", shown(least)),
                (Amount::OfGpu(times), Some(gpu)) => {
                    format!("unknown, from 0 to {}", shown(most(times, gpu, ranks)))
                }
                _ => "unknown".to_owned(),
            };
            rows.push([footprint.name.clone(), take.name.to_owned(), amount]);
        }
    }
    let sum = shown(footprints.iter().map(Footprint::least).sum());
    let is_exact = footprints
        .iter()
        .flat_map(|footprint| &footprint.takes)
        .all(|take| matches!(take.amount, Amount::Exactly(_)));
    rows.push([
        "in all".to_owned(),
        String::new(),
        if is_exact { sum } else { format!("at least {sum}") },
    ]);
    let [who, what] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter()
        .map(|[name, setting, amount]| format!("{name:who$}  {setting:what$}  {amount}"))
        .collect()
}

fn most(times: f64, gpu_bytes: u64, ranks: u32) -> u128 {
    (times * gpu_bytes as f64).min(u64::MAX as f64) as u128 * u128::from(ranks)
}

/// The memory of one GPU of a type that recipes name, in its largest version.
pub fn gpu_bytes(gpu_type: &str) -> Option<u64> {
    let gib = match gpu_type.to_lowercase().as_str() {
        "a100" | "h100" => 80,
        "h200" => 141,
        "b200" | "gb200" | "mi300x" => 192,
        "mi325x" => 256,
        "b300" | "gb300" | "mi355x" => 288,
        _ => return None,
    };
    Some(gib * GIB)
}
