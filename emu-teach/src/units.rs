//! Times and counts, as people write and read them.

use std::time::Duration;

/// A time's nanoseconds fit 64 bits, with room to add to them.
const MOST_SECONDS: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 5] =
    [("ns", 1), ("us", 1_000), ("µs", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];

/// Reads a time such as `1.5ms`, in any letter case. Only zero may lack its unit.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_lowercase().replace('μ', "µ");
    let number = UNITS.into_iter().find_map(|(unit, nanos)| {
        Some(lower.strip_suffix(unit)?.trim().parse::<f64>().ok()? * nanos as f64)
    });
    match number.or((lower == "0").then_some(0.0)) {
        Some(nanos) if nanos > MOST_SECONDS as f64 * 1e9 => {
            Err(format!("{text:?} is over the limit of {} s", grouped(MOST_SECONDS)))
        }
        Some(nanos @ 0.0..) => Ok(Duration::from_nanos(nanos.round() as u64)),
        _ => Err(format!("{text:?} is not a time: give one in ns, us, ms or s, such as 1.5ms")),
    }
}

/// Reads a whole number, in decimal or after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A length of time, to about four figures.
pub(crate) fn span(time: Duration) -> String {
    let nanos = time.as_nanos();
    let larger = UNITS.into_iter().rfind(|&(_, size)| nanos >= size.into());
    let (unit, size) = larger.unwrap_or(UNITS[4]);
    let value = nanos as f64 / size as f64;
    let places = 3usize.saturating_sub((value as u64).max(1).ilog10() as usize);
    let rounded = format!("{value:.places$}").parse().unwrap_or(value);
    format!("{rounded} {unit}")
}

/// A number with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// "1 packet", or "1,024 packets".
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// One unit for all the moments of a diagram, so that they line up.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub unit: &'static str,
    nanos: u64,
    places: usize,
}

impl Clock {
    /// For moments up to `end`.
    pub fn reaching(end: Duration) -> Self {
        let (unit, nanos, places) = match end.as_micros() {
            0..1_000 => ("µs", 1_000, 2),
            1_000..10_000_000 => ("ms", 1_000_000, 3),
            _ => ("s", 1_000_000_000, 6),
        };
        Self { unit, nanos, places }
    }

    pub fn figure(self, time: Duration) -> String {
        format!("{:.*}", self.places, time.as_nanos() as f64 / self.nanos as f64)
    }
}

/// A moment, as exactly as a diagram gives it.
pub(crate) fn moment(time: Duration) -> String {
    let clock = Clock::reaching(time);
    format!("{} {}", clock.figure(time), clock.unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_any_unit_and_case() {
        for (text, nanos) in
            [("0", 0), ("7NS", 7), ("1.5 us", 1500), ("2µs", 2000), ("1Ms", 1_000_000)]
        {
            assert_eq!(parse_time(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
        for text in ["", "5", "-1s", "nans", "infs", "1e30s", "1 minute"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spans_have_four_figures() {
        let shown = [0, 640_000, 67_108_864, 4_294_967_296].map(|n| span(Duration::from_nanos(n)));
        assert_eq!(shown, ["0 s", "640 µs", "67.11 ms", "4.295 s"]);
    }
}
