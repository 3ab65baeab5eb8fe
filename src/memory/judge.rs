//! Whether a node's offload fits it.

use super::pools::{Pool, pools, spilled};
use super::{Amount, Footprint, Sizing, Take, most, shown, table, takes};
use crate::facts::Memory;
use crate::finding::{Blame, Code, Finding};

/// What a rank needs besides its offload. These are allowances, and not measurements.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Less than this is an error.
    pub least: u64,
    /// Less than this is a warning.
    pub comfortable: u64,
}

/// How a pool would be left.
struct Fit {
    pool: Pool,
    load: u128,
    ranks: u128,
}

impl Fit {
    /// What is missing if each rank needs `each` besides.
    fn short(&self, available: u64, each: u64) -> u128 {
        (self.load + self.ranks * u128::from(each)).saturating_sub(available.into())
    }
}

/// The findings on `node`, which has `memory` and is to run `footprints`.
pub fn judge(
    node: &str,
    footprints: &[Footprint],
    memory: &Memory,
    gpu_bytes: Option<u64>,
    allowance: Allowance,
) -> Vec<Finding> {
    let footprints = &spilled(footprints, memory);

    let fit = |pool: Pool| {
        let ranks = footprints
            .iter()
            .filter(|footprint| pool.holds_ranks_of(footprint))
            .map(|footprint| u128::from(footprint.ranks))
            .sum();
        let is_drawn_on = takes(footprints)
            .any(|(footprint, take)| pool.parts(footprint, take, memory).is_some());
        is_drawn_on.then(|| Fit { load: pool.load(footprints, memory, |_| true), ranks, pool })
    };
    let fits: Vec<_> = pools(footprints, memory).into_iter().filter_map(fit).collect();
    let tightest = |each: u64, extra: u128| {
        let short = |fit: &&Fit| {
            (fit.load + if fit.ranks > 0 { extra } else { 0 } + fit.ranks * u128::from(each))
                .saturating_sub(fit.pool.available.into())
        };
        fits.iter().filter(|fit| short(fit) > 0).max_by_key(short)
    };
    let at_most = |(footprint, take): (&Footprint, &Take)| match take.amount {
        Amount::OfGpu(times) => Some(most(times, gpu_bytes?, footprint.ranks)),
        _ => None,
    };
    let judged = Judged { node, footprints, memory, gpu_bytes, fits: &fits, allowance };
    let finding = if let Some(fit) = tightest(allowance.least, 0) {
        let short_when_idle = |fit: &&Fit| fit.short(fit.pool.when_idle, allowance.least);
        // The recipe is at fault if any pool would be too small even on an idle node.
        let hopeless =
            fits.iter().filter(|fit| short_when_idle(fit) > 0).max_by_key(short_when_idle);
        let finding = judged.finding("does not fit", hopeless.unwrap_or(fit), allowance.least);
        Some(Finding {
            blame: if hopeless.is_some() { Blame::Recipe } else { Blame::Node },
            ..finding
        })
    } else if let Some(fit) = tightest(allowance.comfortable, 0) {
        Some(judged.finding("leaves little of", fit, allowance.comfortable).waived())
    } else {
        tightest(allowance.least, takes(footprints).filter_map(at_most).sum())
            .map(|fit| judged.finding("may not fit", fit, allowance.least).waived())
    };
    let unchecked = || {
        let (_, take) =
            takes(footprints).find(|pair| !pair.1.is_known() && at_most(*pair).is_none())?;
        let heading =
            format!("the host memory that `{}` takes on {node} cannot be known", take.name);
        let message = [vec![heading], table(footprints, gpu_bytes)].concat().join("\n  ");
        let fix = match take.sizing {
            Sizing::Refuse(reason) => format!("leave room for it yourself: {reason}"),
            _ => "give it a size in bytes, or use --offload-budget".to_owned(),
        };
        Some(Finding::warning(Code::HostMemory, message, fix))
    };
    finding
        .or_else(unchecked)
        .into_iter()
        .chain(
            takes(footprints)
                .filter_map(|(footprint, take)| locked_memory(footprint, take, memory)),
        )
        .collect()
}

struct Judged<'a> {
    node: &'a str,
    footprints: &'a [Footprint],
    memory: &'a Memory,
    gpu_bytes: Option<u64>,
    fits: &'a [Fit],
    allowance: Allowance,
}

impl Judged<'_> {
    fn finding(&self, verb: &str, fit: &Fit, each: u64) -> Finding {
        let pool = &fit.pool;
        let mut lines = vec![format!("KV offload {verb} the host memory of {}", self.node)];
        lines.extend(table(self.footprints, self.gpu_bytes));
        if fit.ranks > 0 {
            lines.push(format!(
                "the ranks should have {} x {} besides: {} with the offload",
                fit.ranks,
                shown(each.into()),
                shown(fit.short(0, each))
            ));
        } else {
            lines.push(format!("{} of that must come from one pool", shown(fit.load)));
        }
        lines.push(format!(
            "the node offers {}: the limit is {}",
            shown(pool.available.into()),
            pool.name
        ));
        let would_fit_idle =
            fit.short(pool.available, each) > 0 && fit.short(pool.when_idle, each) == 0;
        if would_fit_idle {
            let held = pool
                .holders
                .iter()
                .filter(|(_, bytes)| *bytes > 0)
                .map(|(who, bytes)| format!("{who} {}", shown((*bytes).into())));
            let largest = self
                .memory
                .largest
                .iter()
                .map(|(name, bytes)| format!("{name} {}", shown((*bytes).into())));
            lines.push(format!("already held by {}", Vec::from_iter(held).join(", ")));
            lines.extend(
                Some(Vec::from_iter(largest).join(", "))
                    .filter(|list| !list.is_empty())
                    .map(|list| format!("the largest processes are {list}")),
            );
        }
        let sizes = self.largest_sizes(self.allowance.least);
        lines.extend(sizes.as_ref().map(|sizes| format!("the largest size that fits is {sizes}")));
        let ample = self.allowance.comfortable.max(self.allowance.least);
        let smaller = match self.largest_sizes(ample) {
            Some(sizes) => format!(
                "set {sizes} to leave {} for each rank, or an --offload-budget that does",
                shown(ample.into())
            ),
            None => "offload less".to_owned(),
        };
        let fix = if would_fit_idle {
            format!("free what is held or use another node; else {smaller}")
        } else {
            smaller
        };
        Finding::error(Code::HostMemory, lines.join("\n  "), fix)
    }

    /// Each setting that can be sized, scaled alike until the tightest pool leaves `each` for a rank.
    fn largest_sizes(&self, each: u64) -> Option<String> {
        let scale = |fit: &Fit| {
            let sized = fit.pool.load(self.footprints, self.memory, Take::is_sized);
            let room = u128::from(fit.pool.available).saturating_sub(fit.short(0, each) - sized);
            (sized > 0).then_some((room, sized))
        };
        let (room, sized) = self
            .fits
            .iter()
            .filter_map(scale)
            .min_by(|a, b| (a.0 as f64 / a.1 as f64).total_cmp(&(b.0 as f64 / b.1 as f64)))?;
        let size = |take: &Take| match (&take.sizing, take.amount) {
            (Sizing::Set(_, unit), Amount::Exactly(bytes) | Amount::AtLeast(bytes)) => {
                let largest = u64::try_from(u128::from(bytes) * room / sized)
                    .ok()
                    .filter(|largest| unit.write(*largest).1 > 0)?;
                Some(format!("`{}: {}`", take.name, unit.suggest(largest)))
            }
            _ => None,
        };
        let sizes: indexmap::IndexSet<_> = self
            .footprints
            .iter()
            .flat_map(|footprint| &footprint.takes)
            .filter_map(size)
            .collect();
        Some(Vec::from_iter(sizes).join(" and ")).filter(|sizes| !sizes.is_empty())
    }
}

/// Registering memory with an RDMA device counts against each process's limit on locked memory.
fn locked_memory(footprint: &Footprint, take: &Take, memory: &Memory) -> Option<Finding> {
    let ((soft, hard), each) = (memory.lockable?, take.least(1));
    if take.rdma_devices.is_none() || each <= soft.into() {
        return None;
    }
    let message = format!(
        "each process of {} locks {} for `{}`, and the memlock limit is {}",
        footprint.name,
        shown(each),
        take.name,
        shown(soft.into())
    );
    let finding = Finding::error(
        Code::HostMemory,
        message,
        "raise it with `ulimit -l unlimited`, or in Slurm's configuration",
    );
    // Up to the hard limit, a preamble or the program may raise it.
    Some(if each > hard.into() {
        Finding { blame: Blame::Node, ..finding }
    } else {
        finding.waived()
    })
}
