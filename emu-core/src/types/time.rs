//! Moments, on whichever clock drives the core.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Nanoseconds since the driving clock's origin.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    /// Later than every other time. A sum that would overflow is this.
    pub const NEVER: Self = Self(u64::MAX);
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(wait.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A time's nanoseconds fit 64 bits, with room to add to them.
const MOST_SECONDS: u64 = 1_000_000_000;
/// The units of a length of time, from the smallest, with their nanoseconds.
pub const TIME_UNITS: [(&str, u64); 5] =
    [("ns", 1), ("us", 1_000), ("µs", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];

/// Reads a time such as `1.5ms`, in any letter case. Only zero may lack its unit.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_lowercase().replace('μ', "µ");
    let number = TIME_UNITS.into_iter().find_map(|(unit, nanos)| {
        Some(lower.strip_suffix(unit)?.trim().parse::<f64>().ok()? * nanos as f64)
    });
    match number.or((lower == "0").then_some(0.0)) {
        Some(nanos) if nanos > MOST_SECONDS as f64 * 1e9 => {
            Err(format!("{text:?} is over the limit of 1,000,000,000 s"))
        }
        Some(nanos @ 0.0..) => Ok(Duration::from_nanos(nanos.round() as u64)),
        _ => Err(format!("{text:?} is not a time: give one in ns, us, ms or s, such as 1.5ms")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_any_unit_and_case() {
        for (text, nanos) in
            [("0", 0), ("7NS", 7), ("1.5 us", 1500), ("2µs", 2000), ("1Ms", 1_000_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
        for text in ["", "5", "-1s", "nans", "infs", "1e30s", "1 minute"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
