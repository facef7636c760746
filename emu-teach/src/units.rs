//! Times and counts, as people write and read them.

use std::time::Duration;

use emu_core::types::TIME_UNITS;

/// Reads a whole number, in decimal or after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A length of time, to about four figures.
pub fn span(time: Duration) -> String {
    let nanos = time.as_nanos();
    let larger = TIME_UNITS.into_iter().rfind(|&(_, size)| nanos >= size.into());
    let (unit, size) = larger.unwrap_or(TIME_UNITS[4]);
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
pub fn counted(number: u64, noun: &str) -> String {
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
    fn spans_have_four_figures() {
        let shown = [0, 640_000, 67_108_864, 4_294_967_296].map(|n| span(Duration::from_nanos(n)));
        assert_eq!(shown, ["0 s", "640 µs", "67.11 ms", "4.295 s"]);
    }
}
