//! `--html`: one page that needs nothing else.

use emu_teach::{escape, page};

use super::{Report, count};
use crate::{Judgement, Verdict};

/// These bound the page's size.
const MOST_ROWS: usize = 60;

const MEANINGS: [&str; 5] = [
    "The device was seen to keep the rule.",
    "It was seen to break the rule.",
    "It differs from a rule that no source confirms, or on which the sources differ. That fails no one.",
    "It lacks something that the rule needs.",
    "Nothing was seen that decides the rule.",
];

/// A rule's own sentence, in which backticks mark the names of attributes.
fn sentence(text: &str) -> String {
    let part = |(index, part)| {
        if index % 2 == 0 { escape(part) } else { format!("<code>{}</code>", escape(part)) }
    };
    text.split('`').enumerate().map(part).collect()
}

fn lines(text: &str) -> String {
    text.lines().map(escape).collect::<Vec<_>>().join("<br>")
}

fn badge(verdict: Verdict, label: &str) -> String {
    format!("<span class=\"badge {}\">{label}</span>", verdict.name())
}

impl Judgement {
    fn html_details(&self) -> String {
        let detail = |(label, text): (&str, &str)| format!("<dt>{label}<dd>{}", lines(text));
        format!("<dl>{}</dl>\n", self.details().into_iter().map(detail).collect::<String>())
    }

    fn html_heading(&self) -> String {
        format!(
            "{} <b>{}</b> <span>{}</span>",
            badge(self.verdict, &self.label()),
            self.rule.id,
            sentence(self.rule.sentence)
        )
    }

    /// Its finding, in full view.
    fn html_finding(&self) -> String {
        let (heading, details, diagram) =
            (self.html_heading(), self.html_details(), self.story().html_diagrams(MOST_ROWS));
        format!(
            "<article id=\"{}\"><h3>{heading}</h3>\n{details}{diagram}</article>\n",
            self.rule.id
        )
    }

    /// Its row among all the rules, which opens to show the evidence.
    fn html_row(&self) -> String {
        let evidence = match self.verdict {
            _ if self.has_details() => {
                format!("<p><a href=\"#{}\">See what happened</a></p>", self.rule.id)
            }
            Verdict::Pass => {
                format!("<p>Its last case:</p>{}", self.story().html_diagrams(MOST_ROWS))
            }
            _ => String::new(),
        };
        format!(
            "<details class=\"rule\"><summary>{}</summary>\n{}{evidence}</details>\n",
            self.html_heading(),
            self.html_details()
        )
    }
}

impl Report {
    fn html_table(&self) -> String {
        let cells = |judgements: &[&Judgement]| {
            let cell = |verdict: Verdict| match count(judgements.iter().copied(), verdict) {
                0 => "<td>".into(),
                count => format!("<td class=\"{}\">{count}", verdict.name()),
            };
            Verdict::ALL.map(cell).concat()
        };
        let rows = self.topics().map(|(topic, rules)| {
            format!(
                "<tr><th><a href=\"#{}\">{}</a>{}\n",
                rules[0].rule.topic(),
                topic.title,
                cells(&rules)
            )
        });
        format!(
            "<div class=\"scroll\"><table><thead><tr><th>Topic{}</thead>\n{}<tfoot><tr><th>All{}</tfoot></table></div>\n",
            Verdict::ALL.map(|verdict| format!("<th>{}", verdict.name())).concat(),
            rows.collect::<String>(),
            cells(&self.judgements.iter().collect::<Vec<_>>())
        )
    }

    /// The report for a browser.
    pub fn html(&self) -> String {
        let tone = if self.passed() { "good" } else { "bad" };
        let mut body = format!("<p class=\"remark conclusion {tone}\">{}</p>\n", self.conclusion());
        body.extend(
            self.warnings()
                .iter()
                .map(|text| format!("<p class=\"remark warning\">{}</p>\n", lines(text))),
        );
        let mut findings: Vec<_> =
            self.judgements.iter().filter(|each| each.has_details()).collect();
        findings.sort_by_key(|each| (!each.is_bad(), each.is_known));
        let links = findings.iter().filter(|each| each.is_bad() && !each.is_known);
        let links: Vec<_> =
            links.map(|each| format!("<a href=\"#{0}\">{0}</a>", each.rule.id)).collect();
        body += &format!("<nav>{}</nav>\n", links.join(" "));
        let subject =
            self.subject.as_ref().map(|subject| escape(&subject.sentence())).unwrap_or_default();
        body += &format!(
            "<p>{subject} For each rule, the <b>tester</b> plays the peer of one of the <b>device</b>'s QPs. \
             It sends packets of its own making, and checks the device's packets, memory, completions and events. \
             A rule's <b>source</b> is where it was read, most often a file of Linux's RDMA drivers.</p>\n"
        );
        body += &self.html_table();
        let meanings = Verdict::ALL.iter().zip(MEANINGS);
        let meanings = meanings
            .map(|(&verdict, text)| format!("<dt>{}<dd>{text}", badge(verdict, verdict.name())));
        body += &format!("<dl class=\"key\">{}</dl>\n", meanings.collect::<String>());

        if !findings.is_empty() {
            body += "<h2>What went wrong</h2>\n<p class=\"keys\">In a diagram, time runs downwards. \
                Click a packet to see its headers.</p>\n";
            body.extend(findings.into_iter().map(Judgement::html_finding));
        }
        body += "<h2>Every rule</h2>\n<p class=\"keys\">Click a rule to see its source and its packets.</p>\n";
        for (topic, rules) in self.topics() {
            body += &format!(
                "<h3 class=\"topic\" id=\"{}\">{}</h3>\n",
                rules[0].rule.topic(),
                topic.title
            );
            body.extend(rules.into_iter().map(Judgement::html_row));
        }
        let name = self.subject.as_ref().map_or("the device", |subject| subject.name());
        page(&format!("RoCEv2 conformance of {name}"), include_str!("report.css"), &body)
    }
}
