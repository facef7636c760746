//! What the target makes of a run, for a person and for a program.

use std::time::Duration;

use emu_verbs::Psn;
use serde_json::json;

use super::Target;
use super::breaches::{self, Findings};
use crate::judge::{Breach, Offence};
use crate::play::{Line, facts};
use crate::scenario::{Difference, Expectation, Topic, first_difference};
use crate::story::{Remark, Row, Tone};
use crate::units::{counted, moment, span};
use crate::{Run, Side};

/// The breaches that are listed. The diagram marks them all.
const MOST_LISTED: usize = 20;

impl Target {
    /// The expectations that can be judged from one side, without their times.
    fn visible_expectations(&self) -> Vec<Expectation> {
        let model = facts(&self.model);
        let is_ours = |expectation: &Expectation| match expectation.side {
            Some(side) => side == self.side,
            None => model.iter().all(|fact| fact.side == self.side || !expectation.is_met_by(fact)),
        };
        let all = self.scenario.expectations.iter();
        all.filter(|each| each.topic == Topic::Packet || is_ours(each))
            .map(Expectation::untimed)
            .collect()
    }

    /// `strays` are what the target's own loop has found wrong. `silence` has passed since the last packet.
    pub(super) fn verdict(
        mut self,
        strays: Vec<Breach>,
        silence: Duration,
        unfolded: bool,
    ) -> (Run, String) {
        let (lines, peer) = (self.scenario.close(&mut self.stage), self.side.other());
        let (scenario, cards) = (&self.scenario, &self.stage.narrator.cards);
        let Findings { mut breaches, has_evidence, has_unread_writes, resend_wait } =
            breaches::find(scenario, peer, cards, &lines, &self.model);
        breaches.extend(strays.into_iter().map(|breach| (usize::MAX, breach)));
        let unfinished_wait = resend_wait.filter(|&wait| silence < wait);
        if unfinished_wait.is_some() {
            breaches.retain(|(_, breach)| breach.offence != Offence::MissingResend);
        }
        let is_decided = has_evidence && unfinished_wait.is_none();
        let (model, facts) = (facts(&self.model), facts(&lines));
        // A setting can change a scenario so that its expectations no longer describe it.
        let suits_model =
            |each: &Expectation| first_difference(std::slice::from_ref(each), &model).is_none();
        let (expectations, unsuited): (Vec<_>, Vec<_>) =
            self.visible_expectations().into_iter().partition(suits_model);
        // Their order, too, depends on the peer's choices.
        let mut binding = expectations.iter().filter_map(Expectation::binding).filter(suits_model);
        let difference = binding
            .find_map(|expectation| first_difference(&[expectation], &facts))
            .filter(|_| is_decided);
        let advice = first_difference(&expectations, &facts).filter(|_| difference.is_none());
        let result = match () {
            () if !breaches.is_empty() || difference.is_some() => "fail",
            () if !is_decided => "not-judged",
            () if advice.is_some() => "advice",
            () => "pass",
        };
        let passed = matches!(result, "pass" | "advice");

        let time = |line: usize| lines.get(line).map(|line| line.row.time);
        let listed = |(line, Breach { offence, text }): &(usize, Breach)| {
            let when = time(*line).map(|time| format!(", at {}", moment(time))).unwrap_or_default();
            Remark::new(Tone::Bad, format!("Breach {}{when}: {text}.", offence.name()))
        };
        let mut closing: Vec<_> = breaches.iter().take(MOST_LISTED).map(listed).collect();
        let more = breaches.len().saturating_sub(MOST_LISTED);
        closing.extend((more > 0).then(|| Remark::new(Tone::Bad, format!("And {more} more."))));
        closing.extend(difference.iter().flat_map(Difference::remarks));
        let mut say = |tone, text: String| closing.push(Remark::new(tone, text));
        match &advice {
            None if passed => {
                let met = counted(expectations.len() as u64, "expectation");
                say(Tone::Good, format!("The peer broke no rule. {met} met."));
            }
            Some(Difference { place, expected, found }) if passed => {
                say(Tone::Good, "The peer broke no rule.".into());
                say(
                    Tone::Plain,
                    format!(
                        "It differs from the simulator, in a way that the protocol allows. The scenario ({place}) has: {expected}. This run has: {found}."
                    ),
                );
            }
            _ if result == "not-judged" && !has_evidence => say(
                Tone::Warning,
                format!(
                    "Not judged: the peer made no request and answered none, which is no evidence. Try --side {}.",
                    peer.name()
                ),
            ),
            _ => {}
        }
        if let Some(wait) = unfinished_wait {
            let text = format!(
                "Not judged: the peer owes a resend, and the run ended within the {} that its timer may take.",
                span(wait)
            );
            say(Tone::Warning, text);
        }
        let [theirs, written] =
            [cards[peer as usize][0].psn, scenario.pairs[0].ends[peer as usize].psn].map(Psn::get);
        let asks = scenario.steps.iter().any(|step| step.side == peer && step.sends());
        if (difference.is_some() || passed && advice.is_some()) && asks && theirs != written {
            say(
                Tone::Plain,
                format!("The peer's first PSN, {theirs}, counts as {written} in expectations."),
            );
        }
        let hidden = (scenario.expectations.len() - expectations.len() - unsuited.len()) as u64;
        if hidden > 0 {
            let hidden = counted(hidden, "expectation");
            say(Tone::Plain, format!("Not judged: {hidden} of what happens inside the peer."));
        }
        if !unsuited.is_empty() {
            let count = counted(unsuited.len() as u64, "expectation");
            say(Tone::Plain, format!("Not judged: {count} that the simulator's own run misses."));
        }
        if has_unread_writes && passed {
            say(
                Tone::Plain,
                "Not judged: whether the WRITEs were stored, since no READ fetches them back."
                    .into(),
            );
        }
        let overflows = self.socket.overflows();
        if overflows > 0 {
            say(
                Tone::Warning,
                format!(
                    "The target's own socket lost {}, so this verdict may wrong the peer: send more slowly, or raise net.core.rmem_max.",
                    counted(overflows, "packet")
                ),
            );
        }
        closing.extend(scenario.cut_short(&self.stage));

        let describe = |each: Difference| json!({ "place": each.place, "expected": each.expected, "found": each.found });
        let report = json!({
            "format": super::cards::FORMAT,
            "passed": passed,
            "result": result,
            "overflows": overflows,
            "breaches": breaches.iter().map(|(line, Breach { offence, text })| json!({
                "rule": offence.name(), "id": offence.rule(), "text": text,
                "seconds": time(*line).map(|time| time.as_secs_f64()),
            })).collect::<Vec<_>>(),
            "difference": difference.map(describe),
            "advice": advice.filter(|_| passed).map(describe),
        });

        let (mut marked, mut breaches) = (Vec::new(), breaches.iter().peekable());
        for (index, line) in lines.into_iter().enumerate() {
            let (time, pair) = (line.row.time, line.pair);
            marked.push(line);
            while let Some((_, Breach { offence, text })) =
                breaches.next_if(|(line, _)| *line == index)
            {
                let row =
                    Row::note(time, peer, Tone::Bad, format!("breach {}: {text}", offence.name()));
                marked.push(Line { row, pair, fact: None, note: None });
            }
        }
        let ends = Side::BOTH.map(|side| {
            format!("{} ({})", side.name(), if side == peer { "the peer" } else { "rdma-emu" })
        });
        let mut story = scenario.tell(marked, ends, unfolded);
        let link = format!(", on UDP with a peer at {}", cards[peer as usize][0].addresses[0]);
        story.opening = vec![Remark::new(Tone::Plain, scenario.setting(&link))];
        story.closing = closing;
        (
            Run {
                story,
                passed,
                simulation: Some(self.stage.simulation.clone()),
                results: Default::default(),
            },
            report.to_string(),
        )
    }
}
