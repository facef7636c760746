//! The summary of a run, which counts the rows that are left out too.

use std::time::Duration;

use emu_core::reason::{Note, Retry};
use emu_transport::device::trace::Act;

use super::qp::{Qp, is_flush};
use crate::play::words;
use crate::story::{Remark, Row, Tone, What};
use crate::units::{counted, moment};

/// How often something went wrong, and where it first did.
#[derive(Clone, Debug, Default)]
struct Count {
    times: u64,
    first: String,
    frame: Option<u64>,
}

impl Count {
    fn add(&mut self, frame: Option<u64>, first: impl FnOnce() -> String) {
        if self.times == 0 {
            (self.first, self.frame) = (first(), frame);
        }
        self.times += 1;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub posts: u64,
    pub packets: u64,
    completions: u64,
    failed: Count,
    flushed: u64,
    abandoned: Count,
    lost: Count,
    refused: Count,
    dropped: Count,
    timeouts: Count,
    not_ready: Count,
    resent: Count,
}

impl Totals {
    pub fn act(&mut self, qp: Option<&Qp>, time: Duration, act: &Act) {
        self.completions += u64::from(matches!(act, Act::Completed(_)));
        let Some(qp) = qp else { return };
        // The latest packet is the nearest row that a link can lead to.
        let (frame, at) = (qp.last_frame, || format!("at {}", qp.name));
        match act {
            Act::Completed(done) if is_flush(done) => self.flushed += 1,
            Act::Released => {
                self.abandoned.add(None, || format!("{}, after {}", at(), moment(time)))
            }
            Act::Completed(done) if done.failure.is_some() => {
                self.failed
                    .add(frame, || format!("{}: {}", at(), words::completion(done, qp.service).1));
            }
            Act::Noted(Note::Dropped(why)) | Act::Unsent(_, _, why) => {
                self.dropped
                    .add(frame, || format!("{}, which {}", at(), words::dropped(*why, None)));
            }
            Act::Noted(Note::Retry(Retry::Timeout, _)) => self.timeouts.add(frame, at),
            Act::Noted(Note::NotReady(_)) => self.not_ready.add(frame, at),
            _ => {}
        }
    }

    pub fn packet(&mut self, row: &Row, sender: &str) {
        let What::Packet(seen, again) = &row.what else { return };
        let (frame, from) = (Some(seen.frame), || format!("from {sender}"));
        if seen.is_lost() || seen.is_damaged() {
            self.lost.add(frame, from);
        }
        if seen.cm.as_ref().is_some_and(|cm| cm.refusal.is_some()) {
            self.refused.add(frame, from);
        }
        if *again {
            self.resent.add(frame, from);
        }
    }

    pub fn lead(&self) -> String {
        let [posts, completions, packets] =
            [(self.posts, "post"), (self.completions, "completion"), (self.packets, "packet")]
                .map(|(count, noun)| counted(count, noun));
        format!("{posts}, {completions} and {packets}")
    }

    pub fn flushes(&self) -> Option<Remark> {
        let count = counted(self.flushed, "request");
        let text = format!(
            "Flushed: {count}. A QP flushes what is still posted when it fails or disconnects."
        );
        (self.flushed > 0).then(|| Remark::new(Tone::Plain, text))
    }

    /// The worst first.
    pub fn troubles(&self) -> Vec<Remark> {
        // Many programs exit so. It matters where it may be why a request failed.
        let abandoned = if self.failed.times > 0 { &self.abandoned } else { &Count::default() };
        let kinds = [
            (&self.failed, Tone::Bad, "request", " that failed"),
            (&self.refused, Tone::Bad, "refusal", " by the connection manager"),
            (abandoned, Tone::Warning, "QP", " whose process ended without destroying it"),
            (&self.lost, Tone::Warning, "packet", " lost or damaged by a fault rule"),
            (&self.dropped, Tone::Warning, "packet", " dropped by a device"),
            (&self.timeouts, Tone::Warning, "ACK timeout", ""),
            (&self.not_ready, Tone::Warning, "RNR NAK", ""),
            (&self.resent, Tone::Warning, "packet", " sent again"),
        ];
        let remark = |(count, tone, noun, rest): (&Count, Tone, &str, &str)| {
            let which = if count.times == 1 { "," } else { ". The first is" };
            let text = format!("{}{rest}{which} {}.", counted(count.times, noun), count.first);
            Remark { tone, text, frame: count.frame }
        };
        kinds.into_iter().filter(|kind| kind.0.times > 0).map(remark).collect()
    }
}
