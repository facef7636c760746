//! From frames to packets, with an account of all that is passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::file::Frame;
use crate::packet::{Content, Datagram, Foreign, Hidden, Pause, Seen, Tunnel};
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
    /// The last frame that was passed over and may have held a packet.
    pub last_unread: u64,
    carriers: BTreeSet<&'static str>,
    tunnelled: BTreeMap<Tunnel, u64>,
    segmented: u64,
    /// Packets that lack their ICRC, and segmented sends that lack whole packets.
    cut: [u64; 2],
    seen_twice: u64,
    sightings: Vec<Option<Sighting>>,
}

impl Intake {
    /// Adds the frame's packets to `packets`, and gives its time, and its pause if it is one.
    pub fn take(
        &mut self,
        frame: &Frame<'_>,
        packets: &mut Vec<Seen>,
    ) -> (Duration, Option<Pause>) {
        self.frames += 1;
        if let Some(time) = frame.time {
            self.now = time.saturating_sub(*self.start.get_or_insert(time));
            self.lasting = self.lasting.max(self.now);
        }
        match Content::of(frame.link, frame.bytes) {
            Err(why) => {
                *self.foreign.entry(why).or_default() += 1;
                self.last_unread =
                    if why == Foreign::Traffic { self.last_unread } else { self.frames };
            }
            Ok(Content::Pause(pause)) => return (self.now, Some(pause)),
            Ok(Content::Datagram(datagram)) if self.is_seen_again(&datagram, frame) => {
                self.seen_twice += 1
            }
            Ok(Content::Datagram(datagram)) => {
                self.carriers.insert(datagram.carrier.name());
                if let Some(tunnel) = datagram.tunnel {
                    *self.tunnelled.entry(tunnel).or_default() += 1;
                }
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
        (self.now, None)
    }

    /// Such as "5 RoCEv2 packets".
    pub fn count(&self) -> String {
        let carriers: Vec<_> = self.carriers.iter().copied().collect();
        counted(self.packets, &format!("{} packet", carriers.join(" and ")))
    }

    /// Says which tunnels the packets were in, if any.
    pub fn tunnels(&self) -> Option<String> {
        let describe = |(tunnel, &count): (&Tunnel, &u64)| {
            format!("{} of {}", counted(count, "frame"), tunnel.name())
        };
        let parts: Vec<_> = self.tunnelled.iter().map(describe).collect();
        (!parts.is_empty()).then(|| format!("Unwrapped: {}.", parts.join("; ")))
    }

    /// `tcpdump -i any` has a packet once for each bridge, bond or VLAN interface that it crosses, and a
    /// mirror once for each port that it watches.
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

    /// The frames that hold nothing to show, by cause.
    pub fn passed_over(&self) -> Vec<String> {
        let describe = |(why, &count): (&Foreign, &u64)| {
            let what = match why {
                Foreign::Traffic => "of other traffic".into(),
                Foreign::Unknown => {
                    "of unknown protocols or UDP ports, which may be tunnels".into()
                }
                Foreign::Erf(kind) => {
                    format!("of ERF type {kind}, which is not InfiniBand, Ethernet or IP")
                }
                Foreign::Fragment => "of RoCEv2 in IP fragments, which no device accepts".into(),
                Foreign::Cut => "cut off before the transport headers".into(),
                Foreign::Link(number) => {
                    format!(
                        "of link type {number}, which is not Ethernet, Linux cooked, raw IP, ERF or InfiniBand"
                    )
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
