//! Times and counts, as people write and read them.

use std::time::Duration;

use bytesize::ByteSize;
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

/// Reads a number of bytes, such as `4096`, `20MB` or `1.5 MiB`.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    parse_number(text).or_else(|| Some(text.trim().parse::<ByteSize>().ok()?.as_u64()))
}

/// Reads bits a second, such as `100Gbps` or `2.5 Gb/s`.
pub(crate) fn parse_rate(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let number = ["bps", "b/s", "bit/s"].iter().find_map(|unit| lower.strip_suffix(unit));
    // A capital B before "/s" would be bytes.
    let rate = number.filter(|number| !text.contains("B/s") && !number.ends_with('b'));
    let rate = rate.and_then(parse_size).or((lower == "0").then_some(0));
    rate.ok_or_else(|| format!("{text:?} is not a rate: give bits a second, such as 100Gbps"))
}

/// Reads a share, such as `0.01` or `1%`.
pub(crate) fn parse_share(text: &str) -> Result<f64, String> {
    let (number, whole) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| format!("{text:?} is not a share from 0 to 1, or from 0% to 100%"))
}

/// A number to three figures, with the largest of `units` that it reaches. Each is 1,000 times the last.
fn scaled(value: f64, units: [&str; 4]) -> String {
    let power = (0..4).rfind(|&power| value >= 0.9995 * 1000f64.powi(power)).unwrap_or(0);
    let value = value / 1000f64.powi(power);
    let places = 2usize.saturating_sub((value as u64).max(1).ilog10() as usize);
    let rounded = format!("{value:.places$}").parse().unwrap_or(value);
    format!("{rounded} {}", units[power as usize])
}

/// A number of bytes.
pub(crate) fn size(bytes: u64) -> String {
    scaled(bytes as f64, ["B", "kB", "MB", "GB"])
}

/// Bits a second.
pub(crate) fn rate(bits: f64) -> String {
    scaled(bits, ["b/s", "kb/s", "Mb/s", "Gb/s"])
}

/// The bits a second that move these bytes in this time.
pub(crate) fn goodput(bytes: f64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { 8.0 * bytes / time.as_secs_f64() }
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

    pub fn value(self, time: Duration) -> f64 {
        time.as_nanos() as f64 / self.nanos as f64
    }

    pub fn figure(self, time: Duration) -> String {
        format!("{:.*}", self.places, self.value(time))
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
    fn sizes_and_rates_are_read_as_people_write_them() {
        assert_eq!(
            ["0x10", "20mb", "1.5 KiB", "x"].map(parse_size),
            [Some(16), Some(20_000_000), Some(1536), None]
        );
        for text in ["2.5Gbps", "2.5 Gb/s", "2500MBPS", "2.5gbit/s"] {
            assert_eq!(parse_rate(text), Ok(2_500_000_000), "{text}");
        }
        assert!(["100", "10GB/s", "fast", "-1Gbps"].iter().all(|text| parse_rate(text).is_err()));
    }

    #[test]
    fn spans_have_four_figures() {
        let shown = [0, 640_000, 67_108_864, 4_294_967_296].map(|n| span(Duration::from_nanos(n)));
        assert_eq!(shown, ["0 s", "640 µs", "67.11 ms", "4.295 s"]);
    }
}
