//! Sizes as text, in exact integer arithmetic.

use crate::yaml::{Node, Scalar};

/// 2^10 bytes.
pub const KIB: u64 = 1 << 10;
/// 2^20 bytes.
pub const MIB: u64 = 1 << 20;
/// 2^30 bytes.
pub const GIB: u64 = 1 << 30;
/// 10^9 bytes.
pub const GB: u64 = 1_000_000_000;

/// A decimal number times the first of `units` whose suffix it has, in any case, rounded down.
/// Nothing if it has none of them, is negative, or does not fit.
pub fn parse(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim().to_lowercase();
    units.iter().find_map(|(suffix, unit)| times(text.strip_suffix(suffix)?.trim_end(), *unit))
}

fn times(number: &str, unit: u64) -> Option<u64> {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.get(..18).unwrap_or(fraction);
    let digits = format!("{whole}{fraction}");
    let scaled = digits.parse::<u128>().ok()?.checked_mul(unit.into())?;
    let power = exponent.parse::<i32>().ok()?.checked_sub(fraction.len() as i32)?;
    let factor = 10u128.checked_pow(power.unsigned_abs())?;
    u64::try_from(if power < 0 { scaled / factor } else { scaled.checked_mul(factor)? }).ok()
}

/// A size for people.
pub fn shown(bytes: u128) -> String {
    let (unit, name) = if bytes >= GIB.into() || bytes == 0 { (GIB, "GiB") } else { (MIB, "MiB") };
    format!("{} {name}", format!("{:.1}", bytes as f64 / unit as f64).trim_end_matches(".0"))
}

/// How a setting spells its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A whole number of bytes.
    Bytes,
    /// The same, or a number with `GB`, by which Mooncake means GiB.
    Mooncake,
    /// GiB, with a fraction.
    Gib,
    /// GB, with a fraction.
    Gb,
    /// Whole GB.
    WholeGb,
}

impl Unit {
    /// The suffixes of a plain number in this unit.
    pub fn suffixes(self) -> &'static [(&'static str, u64)] {
        match self {
            Self::Bytes | Self::Mooncake => &[("", 1)],
            Self::Gib => &[("", GIB)],
            Self::Gb | Self::WholeGb => &[("", GB)],
        }
    }

    /// The largest value up to `bytes` that the program reads back exactly, and its bytes.
    pub fn write(self, bytes: u64) -> (Node, u64) {
        // These steps have exact decimals, and GiB/1024 is exact in a float as well.
        let (step, steps_in_one) = match self {
            Self::Bytes | Self::Mooncake => (1, None),
            Self::WholeGb => (GB, None),
            Self::Gib => (MIB, Some(1024.0)),
            Self::Gb => (GB / 8, Some(8.0)),
        };
        let steps = bytes / step;
        let text =
            steps_in_one.map_or(steps.to_string(), |in_one| (steps as f64 / in_one).to_string());
        (Scalar::plain(&text).into(), steps * step)
    }

    /// A round value up to `bytes`, as a person would write it in a recipe.
    pub fn suggest(self, bytes: u64) -> String {
        match self {
            Self::Mooncake if bytes >= GIB => format!("{}GB", bytes / GIB),
            Self::Gib if bytes >= GIB => (bytes / GIB).to_string(),
            Self::Gb if bytes >= GB => (bytes / GB).to_string(),
            _ => self.write(bytes).0.to_word(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_exact_and_overflow_is_refused() {
        let units = [("gb", GB), ("", 1)];
        assert_eq!(parse(" 154.25 GB", &units), Some(154_250_000_000));
        assert_eq!(parse("1.5e3", &units), Some(1500));
        for bad in
            ["-1", "1gib", "", "gb", "1e99", "18446744073709551616", "1.2.3", "1.ééééééééééé"]
        {
            assert_eq!(parse(bad, &units), None, "{bad}");
        }
    }

    #[test]
    fn what_is_written_reads_back_and_never_exceeds_the_share() {
        let mut random = fastrand::Rng::with_seed(5);
        for unit in [Unit::Bytes, Unit::Mooncake, Unit::Gib, Unit::Gb, Unit::WholeGb] {
            for share in (0..2000).map(|_| random.u64(..1 << 44)) {
                let (node, bytes) = unit.write(share);
                assert_eq!(parse(&node.to_word(), unit.suffixes()), Some(bytes));
                assert!(bytes <= share && share - bytes < GB);
            }
        }
    }
}
