//! Finding out whether a device can be reached at all, and how slow it is.

use std::time::Duration;

use emu_agent::protocol::{Feature, QpType};
use emu_teach::span;

use crate::bench::{Bench, INBOX, Outcome, RQ_PSN, SPECIMEN, SQ_PSN, Stop, Verb};
use crate::rig::Rig;
use crate::verdict::Trouble;

/// One message, to the device or from it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Trial {
    role: Feature,
    kind: QpType,
    verb: Verb,
}

/// How long each step of a trial took, if it was seen.
#[derive(Clone, Copy, Default)]
struct Delays {
    packet: Option<Duration>,
    completion: Option<Duration>,
}

/// Times a step. Whether the device does it right is for the rules to say.
fn timed(
    b: &mut Bench<'_>,
    step: impl FnOnce(&mut Bench<'_>) -> Outcome,
) -> Outcome<Option<Duration>> {
    let began = b.now();
    match step(b) {
        Ok(()) => Ok(Some(b.now() - began)),
        Err(Stop::Breach { .. }) => Ok(None),
        Err(other) => Err(other),
    }
}

impl Trial {
    /// A responder of UC or UD never sends one.
    fn draws_packet(self) -> bool {
        self.role == Feature::Requester || self.kind == QpType::Rc
    }

    /// Starts the message, and gives how long the device's packet took.
    fn start(self, b: &mut Bench<'_>) -> Outcome<Option<Duration>> {
        b.of(self.kind)?;
        if self.role == Feature::Responder {
            b.make_room(self.verb, 1)?;
        }
        let began = b.now();
        match self.role {
            Feature::Responder => b.inject(b.specimen(self.verb, RQ_PSN).ack_request(true))?,
            _ => b.post_verb(self.verb, 1)?,
        }
        Ok((self.draws_packet() && b.hears_anything()?).then(|| b.now() - began))
    }

    /// Gives how long the message then takes to show in the device's program, where it does.
    fn finish(self, b: &mut Bench<'_>) -> Outcome<Option<Duration>> {
        match (self.role, self.verb) {
            (Feature::Requester, verb) if self.kind == QpType::Rc => timed(b, |b| {
                let data: &[u8] = if verb == Verb::READ { &SPECIMEN } else { &[] };
                b.inject(verb.answer(SQ_PSN).payload(data).msn(1))?;
                b.succeeds(1).map(drop)
            }),
            (Feature::Requester, _) | (_, Verb::SEND) => timed(b, |b| b.succeeds(1).map(drop)),
            (_, Verb::WRITE) if self.kind == QpType::Uc => timed(b, |b| b.holds(INBOX, &SPECIMEN)),
            _ => Ok(None),
        }
    }

    fn run(self, b: &mut Bench<'_>) -> Outcome<Delays> {
        let packet = self.start(b)?;
        if packet.is_none() && self.draws_packet() {
            return Ok(Delays::default());
        }
        Ok(Delays { packet, completion: self.finish(b)? })
    }

    /// Whether the device gives any sign of the message.
    fn reaches(self, b: &mut Bench<'_>) -> Outcome<bool> {
        let packet = self.start(b)?;
        Ok(if self.draws_packet() { packet } else { self.finish(b)? }.is_some())
    }
}

/// Gives the agent's failure as an error. For any other stop, says why the trial came to nothing.
fn explain(stop: Stop) -> Result<String, (Trouble, String)> {
    match stop {
        Stop::Agent(why) => Err((Trouble::Agent, why)),
        Stop::Unsupported(why) => {
            Err((Trouble::Agent, format!("{why}, for a message that the agent's hello offers")))
        }
        Stop::Breach { expected, seen } => {
            Ok(format!("no QP can be set up: expected {expected}, but {seen}"))
        }
        Stop::Inconclusive(why) | Stop::Network(why) => Ok(why),
    }
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

impl Rig {
    /// The device's first operation, in each of its roles.
    fn trials(&self) -> Vec<Trial> {
        let roles = [Feature::Responder, Feature::Requester].into_iter();
        let trial = |role| self.offer.uses().next().map(|(kind, verb)| Trial { role, kind, verb });
        roles.filter(|role| self.offer.features.contains(role)).filter_map(trial).collect()
    }

    /// Finds out whether packets come from the device, or reach one that sends none.
    pub fn probe(&mut self) -> Result<(), (Trouble, String)> {
        let (device, tester, waited) =
            (self.offer.address, self.wire.address(), span(self.pace.patience()));
        let mut trials = self.trials();
        let sends = trials.iter().any(|trial| trial.draws_packet());
        trials.retain(|trial| trial.draws_packet() == sends);
        let lack = if sends { "no packet came from" } else { "no message was stored by" };
        let mut why = format!(
            "{lack} {device} in {waited}. Check that UDP port 4791 is open both ways between it and {tester}, or raise --timeout-scale"
        );
        for trial in trials {
            let mut bench = Bench::new(self, "");
            match (trial.reaches(&mut bench), bench.stranger) {
                (Ok(true), _) => return Ok(()),
                (Ok(false), Some(other)) => {
                    why = format!(
                        "packets come from {other}, but the agent gave {device} as its address"
                    );
                }
                (Ok(false), None) => {}
                (Err(stop), _) => why = explain(stop)?,
            }
        }
        Err((Trouble::Network, why))
    }

    /// Probes the device, and sets the pace by the slowest of its packets and completions.
    pub fn measure(&mut self) -> Result<(), (Trouble, String)> {
        self.probe()?;
        let mut trials = self.trials();
        // Only a SEND shows how long the completion of a receive takes.
        let receive = self.offer.uses().find(|&(_, verb)| verb == Verb::SEND);
        let receive = receive.map(|(kind, verb)| Trial { role: Feature::Responder, kind, verb });
        let is_responder = self.offer.features.contains(&Feature::Responder);
        trials.extend(receive.filter(|trial| is_responder && !trials.contains(trial)));
        for trial in trials {
            // A trial that has had to give up waiting is not repeated.
            let (mut seen, deadline) = (Vec::new(), self.wire.now() + self.pace.patience());
            while seen.len() < 3 && self.wire.now() < deadline {
                let outcome = trial.run(&mut Bench::new(self, ""));
                seen.push(outcome.or_else(|stop| explain(stop).map(|_| Delays::default()))?);
            }
            let packet = median(seen.iter().filter_map(|each| each.packet));
            let completion = median(seen.iter().filter_map(|each| each.completion));
            self.pace.round_trip = self.pace.round_trip.max(packet);
            self.pace.completion_delay = self.pace.completion_delay.max(completion);
        }
        Ok(())
    }
}
