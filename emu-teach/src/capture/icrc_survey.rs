//! Telling a damaged packet from a flow whose headers were rewritten on their way to the capture.
//!
//! The ICRC covers the addresses and the UDP source port. Where those are changed, no packet of the
//! flow has a right one, and yet each can be trusted.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use emu_core::types::Qpn;

use super::pairing::MOST_FLOWS;
use crate::packet::{Address, Icrc, Seen};
use crate::story::{Remark, Tone};
use crate::units::counted;

/// A packet is judged once this many more have been seen.
const LOOKAHEAD: usize = 4096;

type Key = ([Address; 2], Option<Qpn>);

#[derive(Default)]
struct Flow {
    has_right: bool,
    wrong: u64,
    is_excused: bool,
}

#[derive(Default)]
pub(super) struct IcrcSurvey {
    ahead: VecDeque<(Duration, Seen)>,
    flows: HashMap<Key, Flow>,
    /// The pairs of addresses between which an ICRC has been right, one way.
    sound_paths: HashSet<[Address; 2]>,
    /// The flow of the latest right ICRC, which saves looking it up again.
    latest: Option<Key>,
    /// The flows and the packets that have been excused, and the frame of the first.
    excused_flows: u64,
    excused_packets: u64,
    first: Option<u64>,
}

impl IcrcSurvey {
    /// Takes a packet, and gives back an earlier one if that is due.
    pub fn pass(&mut self, time: Duration, seen: Seen) -> Option<(Duration, Seen)> {
        let key = (seen.ends(), seen.dest_qp);
        let is_right = matches!(seen.icrc, Icrc::Right(_));
        let is_news =
            if is_right { self.latest.replace(key) != Some(key) } else { seen.is_damaged() };
        if is_news && (self.flows.len() < 2 * MOST_FLOWS || self.flows.contains_key(&key)) {
            let flow = self.flows.entry(key).or_default();
            flow.wrong += u64::from(!is_right);
            if is_right && !std::mem::replace(&mut flow.has_right, true) {
                self.sound_paths.insert(key.0);
            }
        }
        self.ahead.push_back((time, seen));
        (self.ahead.len() > LOOKAHEAD).then(|| self.next()).flatten()
    }

    /// The oldest packet that is held, with its ICRC excused if all of its flow's are wrong.
    pub fn next(&mut self) -> Option<(Duration, Seen)> {
        let (time, mut seen) = self.ahead.pop_front()?;
        if let Icrc::Wrong { found, right } = seen.icrc
            && !seen.met_fault("corrupt")
            && let Some(flow) = self.flows.get_mut(&(seen.ends(), seen.dest_qp))
            && !flow.has_right
            // Damage to a QP number makes a flow of one packet, beside sound ones.
            && (flow.wrong > 1 || !self.sound_paths.contains(&seen.ends()))
        {
            seen.icrc = Icrc::Excused { found, right };
            self.excused_flows += u64::from(!std::mem::replace(&mut flow.is_excused, true));
            self.excused_packets += 1;
            self.first.get_or_insert(seen.frame);
        }
        Some((time, seen))
    }

    pub fn remark(&self) -> Option<Remark> {
        let frame = self.first?;
        let text = format!(
            "Every ICRC is wrong in {} of {}, from frame {frame} on. The capture path has most likely \
             rewritten a header, such as the UDP source port, so they are read as sound. A receiver that \
             got them in this form would drop them.",
            counted(self.excused_flows, "flow"),
            counted(self.excused_packets, "packet"),
        );
        Some(Remark { tone: Tone::Warning, text, frame: Some(frame) })
    }
}
