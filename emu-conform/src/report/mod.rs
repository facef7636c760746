//! The results of a run, for people and for programs.

mod html;
mod json;
mod junit;
mod text;

use std::net::IpAddr;
use std::time::Duration;

use emu_teach::{Happening, Story, counted, span};
use emu_transport::sim::Delivery;

use crate::rig::{Offer, Rig};
use crate::rules::{TOPICS, Topic};
use crate::verdict::{Finding, Trouble};
use crate::{Judgement, Rule, Verdict};

/// What was judged, and from where.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    offer: Offer,
    tester: IpAddr,
    round_trip: Duration,
}

impl Subject {
    pub fn of(rig: &Rig) -> Self {
        Self {
            offer: rig.offer.clone(),
            tester: rig.wire.address(),
            round_trip: rig.pace.round_trip,
        }
    }

    fn name(&self) -> &str {
        if self.offer.name.is_empty() { "the device" } else { &self.offer.name }
    }

    fn sentence(&self) -> String {
        let delay = Some(self.round_trip).filter(|time| !time.is_zero());
        let delay =
            delay.map(|time| format!(", with a round trip of {}", span(time))).unwrap_or_default();
        format!("Judged {} at {} from {}{delay}.", self.name(), self.offer.address, self.tester)
    }
}

/// Every rule's result.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// There is none if no agent has said hello.
    pub(crate) subject: Option<Subject>,
    /// Why the rules from some point on were not tried.
    pub(crate) abandoned: Option<(Trouble, String)>,
    pub(crate) judgements: Vec<Judgement>,
}

fn count<'a>(judgements: impl IntoIterator<Item = &'a Judgement>, verdict: Verdict) -> u64 {
    judgements.into_iter().filter(|each| each.verdict == verdict).count() as u64
}

impl Report {
    /// Each rule's result, in the order that they ran.
    pub fn judgements(&self) -> &[Judgement] {
        &self.judgements
    }

    /// Takes over what a later report of the same run has added.
    pub fn catch_up(&mut self, later: &Self) {
        (self.subject, self.abandoned) = (later.subject.clone(), later.abandoned.clone());
        self.judgements.extend_from_slice(&later.judgements[self.judgements.len()..]);
    }

    /// Ends the report of a run of these rules early. Those that have no result count against it.
    pub fn interrupt(&mut self, rules: &[&'static Rule]) {
        for rule in &rules[self.judgements.len()..] {
            self.abandoned.get_or_insert((Trouble::Interruption, "it was interrupted".into()));
            self.judgements.push(Judgement::untried(rule, Trouble::Interruption));
        }
    }

    fn is_anything_judged(&self) -> bool {
        self.judgements
            .iter()
            .any(|each| matches!(each.verdict, Verdict::Pass | Verdict::Fail | Verdict::Advice))
    }

    /// Whether something was judged, and nothing that is not known has failed or been cut short.
    pub fn passed(&self) -> bool {
        self.is_anything_judged()
            && self.judgements.iter().all(|each| !each.is_bad() || each.is_known)
    }

    /// The topics of which a rule was chosen, with those rules.
    fn topics(&self) -> impl Iterator<Item = (&'static Topic, Vec<&Judgement>)> {
        let chosen = |topic: &Topic| {
            self.judgements
                .iter()
                .filter(|each| each.rule.topic() == topic.rules[0].topic())
                .collect::<Vec<_>>()
        };
        TOPICS
            .iter()
            .map(move |topic| (topic, chosen(topic)))
            .filter(|(_, rules)| !rules.is_empty())
    }

    /// The verdict of the whole run, in a sentence.
    fn conclusion(&self) -> String {
        let among = |is_it: fn(&Judgement) -> bool| {
            self.judgements.iter().filter(|each| is_it(each)).count() as u64
        };
        let failed = among(|each| each.verdict == Verdict::Fail && !each.is_known);
        let (known, cut) = (
            among(|each| each.is_bad() && each.is_known),
            among(|each| each.trouble.is_some() && !each.is_known),
        );
        if !self.is_anything_judged() {
            return "Nothing was judged.".into();
        }
        let mut parts =
            vec![format!("{} passed", counted(count(&self.judgements, Verdict::Pass), "rule"))];
        parts.extend((failed > 0).then(|| format!("{failed} failed")));
        let cause = match self.abandoned {
            Some((Trouble::Interruption, _)) => "the run was interrupted",
            _ => "the agent or the network failed",
        };
        parts.extend((cut > 0).then(|| format!("{cut} could not be judged because {cause}")));
        parts.extend((known > 0).then(|| format!("{known} failed as is known")));
        parts.extend((parts.len() == 1).then(|| "none failed".into()));
        let last = parts.pop().unwrap_or_default();
        format!("{}, and {last}.", parts.join(", "))
    }

    /// What the user should know beside the results.
    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        warnings
            .extend(self.abandoned.as_ref().map(|(_, why)| format!("The run was given up: {why}")));
        if let Some(Subject { offer, .. }) =
            self.subject.as_ref().filter(|each| !each.offer.unknown.is_empty())
        {
            warnings.push(format!(
                "The agent declares features that have no meaning here: {}",
                offer.unknown.join(", ")
            ));
        }
        let mended =
            self.judgements.iter().filter(|each| each.is_known && each.verdict == Verdict::Pass);
        let mended: Vec<_> = mended.map(|each| each.rule.id).collect();
        warnings.extend(
            (!mended.is_empty())
                .then(|| format!("Listed as known, but passed: {}", mended.join(", "))),
        );
        warnings
    }
}

impl Judgement {
    /// Whether it has a story of its own to tell: a finding, or a trouble that cut it short.
    fn has_details(&self) -> bool {
        self.finding.is_some() || self.trouble.is_some() && !self.duration.is_zero()
    }

    /// Its result, with whether that is known.
    fn label(&self) -> String {
        let known = if self.is_known && self.is_bad() { " (known)" } else { "" };
        format!("{}{known}", self.verdict.name())
    }

    /// The lines beneath its sentence, each with its label.
    fn details(&self) -> Vec<(&'static str, &str)> {
        let mut details = vec![("Source", self.rule.source())];
        if let Some(Finding { case, expected, seen }) = &self.finding {
            details.extend(case.as_deref().map(|case| ("Case", case)));
            details.extend([("Expected", expected.as_str()), ("Seen", seen)]);
        }
        details.extend(self.reason.as_deref().map(|reason| ("Why", reason)));
        details
    }

    fn story(&self) -> Story {
        Story::of_exchange(["tester".into(), "device".into()], &self.happenings)
    }

    /// The packets of the case in which the device parted from the rule, as pcapng.
    pub fn capture(&self) -> Option<Vec<u8>> {
        if !self.has_details() {
            return None;
        }
        let packets = self.happenings.iter().filter_map(|each| match each {
            Happening::Packet(_, packet) => Some(packet),
            _ => None,
        });
        let mut bytes = Vec::new();
        Delivery::write_capture(packets, &mut bytes).ok().map(|()| bytes)
    }
}
