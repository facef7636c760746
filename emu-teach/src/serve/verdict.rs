//! What the target makes of a run, for a person and for a program.

use emu_verbs::Psn;
use serde_json::json;

use super::Target;
use super::referee::{self, Breach};
use crate::play::{Line, facts};
use crate::scenario::{Expectation, Topic, first_difference};
use crate::story::{Remark, Row, Tone};
use crate::units::{counted, moment};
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

    /// `strays` are what the target's own loop has found wrong.
    pub(super) fn verdict(
        mut self,
        strays: Vec<(&'static str, String)>,
        unfolded: bool,
    ) -> (Run, String) {
        let (lines, peer) = (self.scenario.close(&mut self.stage), self.side.other());
        let (scenario, cards) = (&self.scenario, &self.stage.narrator.cards);
        let mut breaches = referee::judge(scenario, peer, cards, &lines, &self.model);
        breaches.extend(strays.into_iter().map(|(rule, text)| Breach {
            rule,
            text,
            line: usize::MAX,
        }));
        let expectations = self.visible_expectations();
        let difference = first_difference(&expectations, &facts(&lines));

        let time = |breach: &Breach| lines.get(breach.line).map(|line| line.row.time);
        let listed = |breach: &Breach| {
            let when =
                time(breach).map(|time| format!(", at {}", moment(time))).unwrap_or_default();
            Remark::new(Tone::Bad, format!("Breach {}{when}: {}.", breach.rule, breach.text))
        };
        let mut closing: Vec<_> = breaches.iter().take(MOST_LISTED).map(listed).collect();
        let more = breaches.len().saturating_sub(MOST_LISTED);
        closing.extend((more > 0).then(|| Remark::new(Tone::Bad, format!("And {more} more."))));
        closing.extend(difference.iter().flat_map(|difference| difference.remarks()));
        let passed = closing.is_empty();
        let [theirs, written] =
            [cards[peer as usize][0].psn, scenario.pairs[0].ends[peer as usize].psn].map(Psn::get);
        let asks = scenario.steps.iter().any(|step| step.side == peer && step.sends());
        if difference.is_some() && asks && theirs != written {
            let text =
                format!("The peer's first PSN, {theirs}, counts as {written} in expectations.");
            closing.push(Remark::new(Tone::Plain, text));
        }
        if passed {
            let met = counted(expectations.len() as u64, "expectation");
            closing.push(Remark::new(Tone::Good, format!("The peer broke no rule. {met} met.")));
        }
        let hidden = (scenario.expectations.len() - expectations.len()) as u64;
        let unjudged = format!(
            "Not judged: {} of what happens inside the peer.",
            counted(hidden, "expectation")
        );
        closing.extend((hidden > 0).then(|| Remark::new(Tone::Plain, unjudged)));
        closing.extend(scenario.cut_short(&self.stage));
        let overflows = emu_transport::net::udp::overflows(&self.socket).unwrap_or(0);
        if overflows > 0 {
            let text = format!(
                "The target's own socket lost {}, so this verdict may wrong the peer: send more slowly, or raise net.core.rmem_max.",
                counted(overflows, "packet")
            );
            closing.push(Remark::new(Tone::Warning, text));
        }

        let report = json!({
            "format": super::cards::FORMAT,
            "passed": passed,
            "overflows": overflows,
            "breaches": breaches.iter().map(|breach| json!({
                "rule": breach.rule, "text": breach.text, "seconds": time(breach).map(|time| time.as_secs_f64()),
            })).collect::<Vec<_>>(),
            "difference": difference.map(|each| json!({ "place": each.place, "expected": each.expected, "found": each.found })),
        });

        let (mut marked, mut breaches) = (Vec::new(), breaches.iter().peekable());
        for (index, line) in lines.into_iter().enumerate() {
            let (time, pair) = (line.row.time, line.pair);
            marked.push(line);
            while let Some(Breach { rule, text, .. }) =
                breaches.next_if(|breach| breach.line == index)
            {
                let row = Row::note(time, peer, Tone::Bad, format!("breach {rule}: {text}"));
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
        (Run { story, passed, simulation: self.stage.simulation.clone() }, report.to_string())
    }
}
