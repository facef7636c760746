//! Reads the table that perftest's programs print.

use super::Output;

/// The figures for one message size.
pub struct Row(Vec<f64>);

impl Row {
    /// The message size in bytes.
    pub fn size(&self) -> u64 {
        self.0[0] as u64
    }

    /// A bandwidth test's average: in Gb/s under `--report_gbits`, and otherwise in MiB/s.
    pub fn bandwidth(&self) -> f64 {
        self.0[3]
    }

    /// A bandwidth test's millions of messages a second.
    pub fn message_rate(&self) -> f64 {
        self.0[4]
    }

    /// A latency test's mean in microseconds, when it counts iterations and not seconds.
    pub fn mean_latency(&self) -> f64 {
        self.0[5]
    }
}

/// Every row of the table. There must be at least one.
#[track_caller]
pub fn rows(output: &Output) -> Vec<Row> {
    let rows: Vec<_> = output.stdout.lines().filter_map(parse_row).collect();
    assert!(!rows.is_empty(), "perftest printed no results\n{output}");
    rows
}

fn parse_row(line: &str) -> Option<Row> {
    let numbers: Vec<f64> =
        line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    (numbers.len() >= 5).then_some(Row(numbers))
}
