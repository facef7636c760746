//! From frames to packets, with an account of all that is passed over.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::file::Frame;
use crate::packet::{Datagram, Foreign, Hidden, Seen};
use crate::units::counted;

/// A packet that shows at another place of the capture within this time is the same packet.
const CROSSING: Duration = Duration::from_millis(10);
/// How many recent packets are remembered for that.
const SIGHTINGS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Sighting {
    fingerprint: u64,
    /// The interface, and what the frame says of its place.
    vantage: (u32, u64),
    time: Duration,
}

#[derive(Default)]
pub(super) struct Intake {
    pub frames: u64,
    pub packets: u64,
    /// The time of the first frame, from which the others count.
    start: Option<Duration>,
    now: Duration,
    pub lasting: Duration,
    foreign: BTreeMap<Foreign, u64>,
    segmented: u64,
    /// Packets that lack their ICRC, and segmented sends that lack whole packets.
    cut: [u64; 2],
    seen_twice: u64,
    sightings: Vec<Option<Sighting>>,
}

impl Intake {
    /// Adds the frame's packets to `packets`, and gives their time.
    pub fn take(&mut self, frame: &Frame<'_>, packets: &mut Vec<Seen>) -> Duration {
        self.frames += 1;
        if let Some(time) = frame.time {
            self.now = time.saturating_sub(*self.start.get_or_insert(time));
            self.lasting = self.lasting.max(self.now);
        }
        match Datagram::of(frame.link, frame.bytes) {
            Err(why) => *self.foreign.entry(why).or_default() += 1,
            Ok(datagram) if self.is_seen_again(&datagram, frame) => self.seen_twice += 1,
            Ok(datagram) => {
                datagram.read_packets(packets);
                self.segmented += u64::from(packets.len() > 1);
            }
        }
        for seen in packets {
            (seen.frame, seen.comment) =
                (self.frames, String::from_utf8_lossy(frame.comment).into());
            self.packets += 1;
            self.cut[0] += u64::from(seen.hidden != Hidden::Nothing);
            self.cut[1] += u64::from(seen.hidden == Hidden::Packets);
        }
        self.now
    }

    /// `tcpdump -i any` has a packet once for each bridge, bond or VLAN interface that it crosses.
    fn is_seen_again(&mut self, datagram: &Datagram<'_>, frame: &Frame<'_>) -> bool {
        let mut hasher = DefaultHasher::new();
        // As much as a snap length leaves of every copy, though their tags differ in length.
        let start = &datagram.bytes[..datagram.bytes.len().min(16)];
        (datagram.source, datagram.destination, datagram.length, start).hash(&mut hasher);

        let new = Sighting {
            fingerprint: hasher.finish(),
            vantage: (frame.interface, datagram.vantage),
            time: self.now,
        };
        self.sightings.resize(SIGHTINGS, None);
        let slot = &mut self.sightings[new.fingerprint as usize % SIGHTINGS];
        let is_copy = slot.is_some_and(|old| {
            old.fingerprint == new.fingerprint
                && old.vantage != new.vantage
                && old.time.abs_diff(new.time) < CROSSING
        });
        if !is_copy {
            *slot = Some(new);
        }
        is_copy
    }

    /// The frames that hold no RoCEv2, by cause.
    pub fn passed_over(&self) -> Vec<String> {
        let describe = |(why, &count): (&Foreign, &u64)| {
            let what = match why {
                Foreign::Traffic => "of other traffic".into(),
                Foreign::RoceV1 => "of RoCEv1, which is not read".into(),
                Foreign::Fragment => "of RoCEv2 in IP fragments, which no device accepts".into(),
                Foreign::Cut => "cut off before the end of the UDP header".into(),
                Foreign::Link(number) => {
                    format!("of link type {number}, which is not Ethernet, Linux cooked or raw IP")
                }
            };
            format!("{} {what}", counted(count, "frame"))
        };
        let mut parts: Vec<_> = self.foreign.iter().take(8).map(describe).collect();
        let twice =
            || format!("{} seen before on another interface", counted(self.seen_twice, "frame"));
        parts.extend((self.seen_twice > 0).then(twice));
        parts
    }

    /// What a reader should know of how the packets were captured.
    pub fn caveats(&self) -> Vec<String> {
        let passed_over = self.passed_over();
        let caveats = [
            (passed_over.len() as u64, format!("Passed over: {}.", passed_over.join("; "))),
            (
                self.segmented,
                format!(
                    "Cut into packets: {}, captured whole.",
                    counted(self.segmented, "segmented send")
                ),
            ),
            (
                self.cut[0],
                format!(
                    "The snap length cuts {}, whose ICRC is not checked.",
                    counted(self.cut[0], "packet")
                ),
            ),
            (
                self.cut[1],
                format!(
                    "It hides the later packets of {}.",
                    counted(self.cut[1], "segmented send")
                ),
            ),
        ];
        caveats.into_iter().filter(|(count, _)| *count > 0).map(|(_, text)| text).collect()
    }
}
