//! Running one rule, and what comes of it.

use std::time::Duration;

use emu_teach::{Happening, counted};

use crate::bench::{Bench, Stop};
use crate::rig::Rig;
use crate::rules::Rule;

/// How a rule has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device was seen to keep it.
    Pass,
    /// It was seen to break it.
    Fail,
    /// It differs from a rule that no source confirms, or on which the sources differ.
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
    /// The run was stopped by a signal.
    Interruption,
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

    pub(crate) fn untried(rule: &'static Rule, trouble: Trouble) -> Self {
        Self::troubled(rule, trouble, "the run was given up before it".into())
    }

    /// Whether it would keep a run from passing, were it not known.
    pub(crate) fn is_bad(&self) -> bool {
        self.verdict == Verdict::Fail || self.trouble.is_some()
    }
}

impl Rig {
    pub fn judge(&mut self, rule: &'static Rule) -> Judgement {
        let lacking = rule.lacking(&self.offer.features);
        if !lacking.is_empty() {
            let reason = format!("the agent does not declare {}", lacking.join(", nor "));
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
                Ok(()) => {
                    let verdict = if rule.is_advice() { Verdict::Advice } else { Verdict::Fail };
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
