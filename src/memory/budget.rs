//! `--offload-budget`: a node's budget, divided among its ranks.

use std::str::FromStr;

use super::{Footprint, GB, GIB, KIB, MIB, Sizing, Take, parse, shown, takes};

/// How much offload each node may have.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Budget {
    /// So many bytes.
    Bytes(u64),
    /// So many millionths of what the node offers.
    Millionths(u64),
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = parse(text, &[("%", 10_000)]).filter(|share| (1..=1_000_000).contains(share));
        let bytes = || Self::size(text).ok().filter(|bytes| *bytes > 0).map(Self::Bytes);
        share
            .map(Self::Millionths)
            .or_else(bytes)
            .ok_or("expected a size such as 600GB or 560GiB, or up to 100%")
    }
}

impl Budget {
    /// A size on stoker's own command line. It needs its unit, since `600` and `600G` are ambiguous.
    pub fn size(text: &str) -> Result<u64, &'static str> {
        let units = [
            ("tib", GIB * KIB),
            ("gib", GIB),
            ("mib", MIB),
            ("tb", GB * 1000),
            ("gb", GB),
            ("mb", GB / 1000),
            ("b", 1),
        ];
        parse(text, &units)
            .or((text == "0").then_some(0))
            .ok_or("expected a size such as 8GB or 8GiB")
    }

    /// The bytes for a node that offers `offer`, where that is known.
    pub fn on(self, offer: Option<u64>) -> Option<u64> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Millionths(share) => {
                Some((u128::from(offer?) * u128::from(share) / 1_000_000) as u64)
            }
        }
    }
}

/// The bytes that each rank of each footprint may take, or a store by itself in all. Nothing for a
/// footprint without a setting to size. The error says why there is no such division.
pub fn shares(footprints: &[Footprint], budget: u64) -> Result<Vec<Option<u64>>, String> {
    let any_sized = takes(footprints).any(|(_, take)| take.is_sized());
    for (_, take) in takes(footprints) {
        match take.sizing {
            Sizing::Refuse(reason) => {
                return Err(format!("`{}` cannot be sized: {reason}", take.name));
            }
            Sizing::Keep if !any_sized => {
                return Err(format!(
                    "`{}` cannot be sized, and nothing else here offloads",
                    take.name
                ));
            }
            _ => {}
        }
    }
    let has_sized = |footprint: &&Footprint| footprint.takes.iter().any(Take::is_sized);
    let (sized, others): (Vec<_>, Vec<_>) = footprints.iter().partition(has_sized);
    // A store stands for the ranks that have no pool of their own, or else for as many as do.
    let ranks_of = |footprints: &[&Footprint]| {
        footprints.iter().map(|footprint| u128::from(footprint.ranks)).sum::<u128>()
    };
    let served =
        [ranks_of(&others), ranks_of(&sized), 1].into_iter().find(|ranks| *ranks > 0).unwrap_or(1);
    let stores = sized.iter().filter(|footprint| footprint.ranks == 0).count() as u128;
    let parts = ranks_of(&sized) + if stores > 0 { served } else { 0 };
    let kept: u128 = others.iter().map(|footprint| footprint.least()).sum();
    let free = u128::from(budget)
        .checked_sub(kept)
        .ok_or_else(|| format!("settings that cannot be sized already take {}", shown(kept)))?;
    let share = |footprint: &Footprint| {
        (if footprint.ranks == 0 { free * served / parts / stores } else { free / parts }) as u64
    };
    Ok(footprints.iter().map(|footprint| has_sized(&footprint).then(|| share(footprint))).collect())
}

impl Footprint {
    /// The new value, in bytes, of each setting that can be sized, so that a rank takes `share`.
    /// Several settings keep their proportions.
    pub fn sized_to(&self, share: u64) -> Result<Vec<(&Take, u64)>, String> {
        let (sized, kept): (Vec<_>, Vec<_>) = self.takes.iter().partition(|take| take.is_sized());
        let kept: u128 = kept.iter().map(|take| take.least(1)).sum();
        let free = u128::from(share).saturating_sub(kept);
        let all_known = sized.iter().all(|take| take.least(1) > 0);
        let weight = |take: &Take| if all_known { take.least(1) } else { 1 };
        let weights: u128 = sized.iter().map(|take| weight(take)).sum();
        let value = |take: &'_ Take| {
            let bytes = u64::try_from(free * weight(take) / weights * u128::from(take.shared_by))
                .unwrap_or(u64::MAX);
            let is_usable = matches!(&take.sizing, Sizing::Set(_, unit) if unit.write(bytes).1 > 0);
            is_usable.then_some(bytes).ok_or_else(|| {
                format!("a share of {} leaves nothing for `{}`", shown(share.into()), take.name)
            })
        };
        sized.iter().map(|take| Ok((*take, value(take)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Amount, Holder, Unit};
    use super::*;

    #[test]
    fn a_budget_needs_its_unit() {
        let bytes =
            |text: &str| text.parse::<Budget>().ok().and_then(|budget| budget.on(Some(1000)));
        assert_eq!(
            ["600GB", "560 gib", "12.5%"].map(bytes),
            [Some(600 * GB), Some(560 * GIB), Some(125)]
        );
        assert_eq!(["600", "600G", "101%", "0GB", "-1GB"].map(bytes), [None; 5]);
    }

    #[test]
    fn the_total_never_exceeds_the_budget_and_misses_it_only_by_rounding() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let mut footprints = vec![Footprint::default(); random.usize(1..5)];
            for footprint in &mut footprints {
                footprint.ranks = random.u32(0..5);
                footprint.takes.push(Take::new(
                    "kept",
                    Amount::Exactly(random.u64(..GIB)),
                    Sizing::Keep,
                ));
                for _ in 0..random.usize(1..3) {
                    let sizing = Sizing::Set(Holder::Flag("").into(), Unit::Bytes);
                    let shared_by = if footprint.ranks == 0 { 1 } else { random.u32(1..17) };
                    footprint.takes.push(Take {
                        shared_by,
                        ..Take::new("sized", Amount::Exactly(random.u64(GIB..99 * GIB)), sizing)
                    });
                }
            }
            let budget = random.u64(100 * GIB..2000 * GIB);
            let after = |(footprint, share): (&Footprint, Option<u64>)| {
                let new = |(take, bytes): (&Take, u64)| {
                    Take { amount: Amount::Exactly(bytes), ..take.clone() }.least(footprint.ranks)
                };
                footprint.takes[0].least(footprint.ranks)
                    + footprint.sized_to(share.unwrap()).unwrap().into_iter().map(new).sum::<u128>()
            };
            let total: u128 =
                footprints.iter().zip(shares(&footprints, budget).unwrap()).map(after).sum();
            assert!(
                (u128::from(budget) - 100..=budget.into()).contains(&total),
                "{total} of {budget}"
            );
        }
    }
}
