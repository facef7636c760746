//! The numbers that a run gives, and the files that they are saved in.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use crate::units::goodput;

/// Raised only for a change that a reader of the files would misread.
const FORMAT: u32 = 1;
pub(crate) const SUCCESS: &str = "success";
pub(crate) const UNFINISHED: &str = "unfinished";

pub(crate) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct FlowOutcome {
    pub name: String,
    pub from: String,
    pub to: String,
    pub bytes: u64,
    /// UC and UD do not tell a sender this.
    pub delivered_bytes: Option<u64>,
    pub start_ns: u64,
    /// `success`, `unfinished`, or the status of the first request that failed.
    pub status: String,
    /// From its start to its last completion, if it has succeeded.
    pub completion_ns: Option<u64>,
    pub goodput_bps: Option<u64>,
    pub resent: u64,
    /// When it succeeded or failed, or else when the run ended.
    #[serde(skip)]
    pub end: Duration,
}

impl FlowOutcome {
    /// Works out what follows from its other fields.
    pub fn settled(self) -> Self {
        let time = self.end.saturating_sub(Duration::from_nanos(self.start_ns));
        Self {
            completion_ns: (self.status == SUCCESS).then_some(nanos(time)),
            goodput_bps: self
                .delivered_bytes
                .map(|bytes| goodput(bytes as f64, time).round() as u64),
            ..self
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct QueueOutcome {
    pub from: String,
    pub to: String,
    /// Its link's number, counted from 1.
    pub link: usize,
    pub priority: u8,
    pub packets: u64,
    pub peak_bytes: u64,
    pub drops: u64,
    pub marks: u64,
    pub pauses: u64,
    pub paused_ns: u64,
}

/// One run.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Outcome {
    /// That of the sweep.
    pub value: Option<String>,
    pub flows: Vec<FlowOutcome>,
    pub queues: Vec<QueueOutcome>,
    /// The switches of a deadlock, each paused by the next.
    pub deadlock: Option<Vec<String>>,
}

impl Outcome {
    /// That of its flows, or of those with a name. After a failure or a deadlock it would only say when the run ended.
    pub fn goodput(&self, name: Option<&str>) -> f64 {
        let flows = self.flows.iter().filter(|flow| name.is_none_or(|name| flow.name == name));
        let is_sound = |flow: &FlowOutcome| {
            flow.status == SUCCESS || flow.status == UNFINISHED && self.deadlock.is_none()
        };
        if flows.clone().all(is_sound) { total_goodput(flows) } else { f64::NAN }
    }
}

/// The first start and the last end of some flows.
pub(crate) fn extent<'a>(flows: impl Iterator<Item = &'a FlowOutcome> + Clone) -> [Duration; 2] {
    let start = Duration::from_nanos(flows.clone().map(|flow| flow.start_ns).min().unwrap_or(0));
    [start, flows.map(|flow| flow.end).max().unwrap_or_default()]
}

/// The bits a second that flows have delivered, from the first start to the last end.
pub(crate) fn total_goodput<'a>(flows: impl Iterator<Item = &'a FlowOutcome> + Clone) -> f64 {
    let [start, end] = extent(flows.clone());
    goodput(
        flows.map(|flow| flow.delivered_bytes.map_or(f64::NAN, |bytes| bytes as f64)).sum(),
        end.saturating_sub(start),
    )
}

/// Their longest completion time in seconds, which is infinite if any has not succeeded.
pub(crate) fn longest<'a>(flows: impl Iterator<Item = &'a FlowOutcome>) -> f64 {
    let seconds = |nanos| Duration::from_nanos(nanos).as_secs_f64();
    flows.map(|flow| flow.completion_ns.map_or(f64::INFINITY, seconds)).fold(0.0, f64::max)
}

/// The outcomes of a run, or of each run of a sweep.
#[derive(Clone, Debug, Default)]
pub struct Results {
    /// The key that is swept.
    pub(crate) key: Option<String>,
    pub(crate) runs: Vec<Outcome>,
}

const COLUMNS: [&str; 20] = [
    "value",
    "kind",
    "name",
    "from",
    "to",
    "bytes",
    "delivered_bytes",
    "start_ns",
    "status",
    "completion_ns",
    "goodput_bps",
    "resent",
    "link",
    "priority",
    "packets",
    "peak_bytes",
    "drops",
    "marks",
    "pauses",
    "paused_ns",
];

fn cell(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        // A spreadsheet would take it for a formula.
        serde_json::Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
            format!("'{text}")
        }
        serde_json::Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}

impl Results {
    /// As one JSON object.
    pub fn json(&self) -> String {
        format!("{:#}\n", json!({ "format": FORMAT, "sweep": self.key, "runs": self.runs }))
    }

    /// As one table, with a row for each flow and each queue of each run.
    pub fn csv(&self) -> Vec<u8> {
        let mut table = csv::Writer::from_writer(Vec::new());
        let mut write = |cells| table.write_record(cells).expect("memory takes any row");
        write(COLUMNS.map(String::from));
        for run in &self.runs {
            let flows = run.flows.iter().map(|flow| ("flow", json!(flow)));
            for (kind, mut row) in
                flows.chain(run.queues.iter().map(|queue| ("queue", json!(queue))))
            {
                (row["value"], row["kind"]) = (json!(run.value), json!(kind));
                write(COLUMNS.map(|column| cell(&row[column])));
            }
        }
        table.into_inner().expect("memory takes any row")
    }
}
