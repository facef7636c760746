//! `--json`.

use serde_json::{Map, Value, json};

use super::{Report, Subject, count};
use crate::{Judgement, Rule, Verdict};

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

fn rule(rule: &Rule) -> Value {
    json!({ "id": rule.id, "sentence": rule.sentence, "source": rule.source(), "needs": rule.needs() })
}

fn judgement(each: &Judgement) -> Value {
    let (mut value, finding) = (rule(each.rule), each.finding.as_ref());
    for (key, more) in [
        ("result", json!(each.verdict.name())),
        ("known", json!(each.is_known)),
        ("case", json!(finding.and_then(|finding| finding.case.as_ref()))),
        ("expected", json!(finding.map(|finding| &finding.expected))),
        ("seen", json!(finding.map(|finding| &finding.seen))),
        ("reason", json!(each.reason)),
        ("seconds", json!(each.duration.as_secs_f64())),
    ] {
        value[key] = more;
    }
    value
}

impl Rule {
    /// A list of rules, as in a report but without results.
    pub fn json(rules: &[&Self]) -> String {
        format!(
            "{:#}\n",
            json!({ "format": FORMAT, "rules": rules.iter().map(|each| rule(each)).collect::<Vec<_>>() })
        )
    }
}

impl Report {
    /// The whole report, for a program.
    pub fn json(&self) -> String {
        let device = |Subject { offer, round_trip, .. }: &Subject| {
            let round_trip = round_trip.as_secs_f64();
            json!({ "name": offer.name, "address": offer.address, "features": offer.features, "round_trip_seconds": round_trip })
        };
        let counts = Verdict::ALL
            .map(|verdict| (verdict.name().into(), count(&self.judgements, verdict).into()));
        let report = json!({
            "format": FORMAT,
            "passed": self.passed(),
            "device": self.subject.as_ref().map(device),
            "error": self.abandoned.as_ref().map(|(_, why)| why),
            "counts": Map::from_iter(counts),
            "rules": self.judgements.iter().map(judgement).collect::<Vec<_>>(),
        });
        format!("{report:#}\n")
    }
}
