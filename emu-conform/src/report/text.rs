//! A report for a terminal.

use emu_teach::Style;

use super::{Report, count};
use crate::{Judgement, Rule, Verdict};

const LABEL_WIDTH: usize = 12;

/// Each line of `text` is wrapped by itself, and all stand beside the label.
fn hanging(style: &Style, label: &str, text: &str) -> String {
    let (indent, mut lead) = (" ".repeat(label.chars().count()), label.to_owned());
    let (mut style, mut lines) = (*style, String::new());
    style.columns = style.columns.clamp(60, 100);
    for line in text.lines() {
        lines.extend(style.paragraph(line, &lead).into_iter().map(|line| line + "\n"));
        lead.clone_from(&indent);
    }
    lines
}

fn paint(style: &Style, code: &str, text: &str) -> String {
    if style.color { style.paint(code, text.trim_end()) + "\n" } else { text.into() }
}

impl Rule {
    /// Its entry in a list: its id and sentence, and then what it needs and its source.
    pub fn text(&self, style: &Style) -> String {
        let facts = format!("Needs {}. Source: {}.", self.needs().join(", "), self.source());
        [
            format!("{}\n", self.id),
            hanging(style, "    ", self.sentence),
            hanging(style, "    ", &facts),
        ]
        .concat()
    }
}

impl Judgement {
    /// The rule, what was expected and seen, and the diagram. There is none if nothing went wrong.
    pub fn text(&self, style: &Style) -> Option<String> {
        let (mark, colour) = match self.verdict {
            _ if !self.has_details() => return None,
            Verdict::Fail if !self.is_known => ("✗", "1;31"),
            _ => ("!", "1;33"),
        };
        let mut text =
            paint(style, colour, &format!("{mark} {}: {}\n", self.rule.id, self.label()));
        text += &hanging(style, "  ", self.rule.sentence);
        for (label, detail) in self.details() {
            text += &hanging(style, &format!("{:LABEL_WIDTH$}", format!("  {label}:")), detail);
        }
        // Known failures and advice would bury the rest.
        if self.verdict == Verdict::Fail && !self.is_known {
            text += &format!("\n{}", self.story().text(style));
        }
        Some(text + "\n")
    }
}

impl Report {
    fn table(&self) -> String {
        let row = |name: &str, cells: [String; 5]| {
            let cells = cells
                .iter()
                .zip(Verdict::ALL)
                .map(|(cell, verdict)| format!("{cell:>width$}", width = verdict.name().len() + 2));
            format!("{name:14}{}\n", cells.collect::<String>())
        };
        let counts = |judgements: &[&Judgement]| {
            let counts = Verdict::ALL.map(|verdict| count(judgements.iter().copied(), verdict));
            counts.map(|count| if count == 0 { "·".into() } else { count.to_string() })
        };
        let mut table = row("", Verdict::ALL.map(|verdict| verdict.name().into()));
        table.extend(self.topics().map(|(_, rules)| row(rules[0].rule.topic(), counts(&rules))));
        table + &row("all", counts(&self.judgements.iter().collect::<Vec<_>>()))
    }

    /// The rules that were left out for another reason than a feature that the agent does not declare.
    fn omissions(&self, style: &Style) -> String {
        let is_declared = |each: &Judgement| {
            let offer = self.subject.as_ref().map(|subject| &subject.offer);
            offer.is_some_and(|offer| each.rule.lacking(&offer.features).is_empty())
        };
        let omitted =
            self.judgements.iter().filter(|each| each.trouble.is_none() && is_declared(each));
        let line = |each: &Judgement| {
            let text = format!(
                "{}: {}, because {}.",
                each.rule.id,
                each.verdict.name(),
                each.reason.as_ref()?
            );
            Some(hanging(style, "· ", &text))
        };
        omitted.filter_map(line).collect()
    }

    /// The table by topic, and the conclusion.
    pub fn text(&self, style: &Style) -> String {
        let subject =
            self.subject.iter().map(|subject| hanging(style, "", &subject.sentence())).collect();
        let warnings = self
            .warnings()
            .into_iter()
            .map(|text| paint(style, "33", &hanging(style, "! ", &text)));
        let (mark, colour) = if self.passed() { ("✓ ", "32") } else { ("✗ ", "31") };
        let ending = warnings.collect::<String>()
            + &paint(style, colour, &hanging(style, mark, &self.conclusion()));
        let has_run = self.judgements.iter().any(|each| each.trouble.is_none());
        let blocks = if has_run {
            vec![subject, self.table(), self.omissions(style), ending]
        } else {
            vec![ending]
        };
        blocks.into_iter().filter(|block| !block.is_empty()).collect::<Vec<_>>().join("\n")
    }
}
