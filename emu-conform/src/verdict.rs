//! Running one rule, and what comes of it.

use std::time::Duration;

use emu_agent::protocol::{Feature, Opcode, QpType, Work};
use emu_core::wire::Operation;
use emu_teach::{Happening, counted, span};
use emu_verbs::conformance::Packet;

use crate::bench::{Bench, Outcome, RQ_PSN, Stop};
use crate::rig::Rig;
use crate::rules::{Rule, Source};

/// How a rule has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device was seen to keep it.
    Pass,
    /// It was seen to break it.
    Fail,
    /// It differs from a rule that no source confirms.
    Advice,
    /// It lacks something that the rule needs.
    Unsupported,
    /// Nothing was seen that decides it.
    NotJudged,
}

impl Verdict {
    pub(crate) const ALL: [Self; 5] =
        [Self::Pass, Self::Fail, Self::Advice, Self::Unsupported, Self::NotJudged];

    /// As it is written in reports.
    pub const fn name(self) -> &'static str {
        ["pass", "fail", "advice", "unsupported", "not-judged"][self as usize]
    }
}

/// Where a device has parted from a rule.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    /// Which of the rule's cases it was.
    pub case: Option<String>,
    pub expected: String,
    pub seen: String,
}

/// What has failed, if something other than the device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Agent,
    Network,
}

/// One rule's result.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// The rule.
    pub rule: &'static Rule,
    /// How it has ended.
    pub verdict: Verdict,
    pub(crate) finding: Option<Finding>,
    /// Why it is unsupported or not judged.
    pub(crate) reason: Option<String>,
    pub(crate) trouble: Option<Trouble>,
    /// The rule's last case, in the order of time.
    pub(crate) happenings: Vec<Happening>,
    pub(crate) duration: Duration,
    /// The user has accepted its failure.
    pub(crate) is_known: bool,
}

impl Judgement {
    pub(crate) fn new(rule: &'static Rule, verdict: Verdict, reason: Option<String>) -> Self {
        let (finding, trouble, happenings, duration, is_known) = Default::default();
        Self { rule, verdict, finding, reason, trouble, happenings, duration, is_known }
    }

    pub(crate) fn troubled(rule: &'static Rule, trouble: Trouble, reason: String) -> Self {
        Self { trouble: Some(trouble), ..Self::new(rule, Verdict::NotJudged, Some(reason)) }
    }

    /// Whether it would keep a run from passing, were it not known.
    pub(crate) fn is_bad(&self) -> bool {
        self.verdict == Verdict::Fail || self.trouble.is_some()
    }
}

/// Has the device send any packet, as a requester or as a responder. Gives how long that took.
fn elicit(b: &mut Bench<'_>, role: Feature) -> Outcome<Option<Duration>> {
    let choices = [
        (Feature::Write, Opcode::Write, Operation::WriteOnly),
        (Feature::Send, Opcode::Send, Operation::SendOnly),
        (Feature::Read, Opcode::Read, Operation::ReadRequest),
    ];
    let Some((_, opcode, operation)) = choices.into_iter().find(|choice| b.has(&[role, choice.0]))
    else {
        return Ok(None);
    };
    let kind = if b.has(&[Feature::Rc]) {
        QpType::Rc
    } else if b.has(&[Feature::Uc]) {
        QpType::Uc
    } else {
        QpType::Ud
    };
    b.of(kind)?;
    let began = b.now();
    if role == Feature::Responder {
        let payload: &[u8] = if opcode == Opcode::Read { &[] } else { &[0; 8] };
        b.inject(
            Packet::new(operation, RQ_PSN)
                .reth((b.memory.remote(0), 8))
                .payload(payload)
                .ack_request(true),
        )?;
    } else {
        let mut work = b.work(opcode, 1, 8);
        if kind == QpType::Ud {
            work = Work {
                peer: Some(b.tester_address()),
                remote_qpn: Some(b.peer_qpn().get()),
                remote_qkey: Some(1),
                ..work
            };
        }
        b.post(work)?;
    }
    Ok(b.hears_anything()?.then(|| b.now() - began))
}

impl Rig {
    /// Finds out whether packets come from the device at all, and how long one takes.
    pub fn probe(&mut self) -> Result<Duration, (Trouble, String)> {
        let (device, tester, waited) =
            (self.offer.address, self.wire.address(), span(self.pace.patience()));
        let mut why = format!(
            "no packet came from {device} in {waited}. Check that UDP port 4791 is open both ways between it and {tester}, or raise --timeout-scale"
        );
        for role in [Feature::Responder, Feature::Requester] {
            let mut bench = Bench::new(self, "");
            match elicit(&mut bench, role) {
                Ok(Some(time)) => return Ok(time),
                Ok(None) => {
                    why = bench.stranger.map_or(why, |other| {
                        format!(
                            "packets come from {other}, but the agent gave {device} as its address"
                        )
                    });
                }
                Err(Stop::Agent(why)) => return Err((Trouble::Agent, why)),
                Err(Stop::Breach { expected, seen }) => {
                    why = format!("no QP can be set up: expected {expected}, but {seen}")
                }
                Err(
                    Stop::Unsupported(other) | Stop::Inconclusive(other) | Stop::Network(other),
                ) => why = other,
            }
        }
        Err((Trouble::Network, why))
    }

    pub fn judge(&mut self, rule: &'static Rule) -> Judgement {
        let lacking: Vec<_> = rule
            .features()
            .filter(|each| !self.offer.features.contains(each))
            .map(Feature::name)
            .collect();
        if !lacking.is_empty() {
            let reason = format!("the agent does not declare {}", lacking.join(" or "));
            return Judgement::new(rule, Verdict::Unsupported, Some(reason));
        }
        let (began, overflows) = (self.wire.now(), self.wire.overflows());
        let mut bench = Bench::new(self, rule.id);
        let outcome = (rule.run)(&mut bench);
        if let Err(Stop::Breach { expected, .. }) = &outcome {
            bench.mark_breach(expected);
        }
        let Bench { case, mut happenings, has_evidence, .. } = bench;
        happenings.sort_by_key(Happening::time);
        let (duration, lost) = (self.wire.now() - began, self.wire.overflows() - overflows);
        let unjudged = |reason: &str| Judgement::new(rule, Verdict::NotJudged, Some(reason.into()));
        let judgement = match outcome {
            Ok(()) if has_evidence => Judgement::new(rule, Verdict::Pass, None),
            Ok(()) => {
                unjudged("the device has none of the roles and operations that its cases use")
            }
            Err(Stop::Unsupported(reason)) => {
                Judgement::new(rule, Verdict::Unsupported, Some(reason))
            }
            Err(Stop::Inconclusive(reason)) => unjudged(&reason),
            Err(Stop::Agent(reason)) => Judgement::troubled(rule, Trouble::Agent, reason),
            Err(Stop::Network(reason)) => Judgement::troubled(rule, Trouble::Network, reason),
            Err(Stop::Breach { .. }) if lost > 0 => {
                let reason =
                    format!("the tester's own socket had no room for {}", counted(lost, "packet"));
                Judgement::troubled(rule, Trouble::Network, reason)
            }
            // A device that can no longer be heard is not blamed for what is missing.
            Err(Stop::Breach { expected, seen }) => match self.probe() {
                Err((trouble, reason)) => Judgement::troubled(rule, trouble, reason),
                Ok(_) => {
                    let verdict = if rule.source == Source::Unchecked {
                        Verdict::Advice
                    } else {
                        Verdict::Fail
                    };
                    Judgement {
                        finding: Some(Finding { case, expected, seen }),
                        ..Judgement::new(rule, verdict, None)
                    }
                }
            },
        };
        Judgement { happenings, duration, ..judgement }
    }
}
