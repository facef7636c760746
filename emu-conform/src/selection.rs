//! Choosing rules by their ids: those to run, and those whose failure is accepted.

use emu_teach::printable;
use wildmatch::WildMatch;

use crate::Rule;
use crate::rules::TOPICS;

/// The rules that an id, a topic or a pattern with `*` stands for. There must be one.
fn matching(pattern: &str) -> Result<Vec<&'static Rule>, String> {
    let wanted = WildMatch::new_case_insensitive(pattern);
    let found: Vec<_> = Rule::all()
        .filter(|rule| wanted.matches(rule.id) || wanted.matches(rule.topic()))
        .collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let topic = pattern.split('.').next().unwrap_or_default();
    let related: Vec<_> =
        Rule::all().filter(|rule| rule.topic() == topic).map(|rule| rule.id).collect();
    let choices = match related.is_empty() {
        true => format!(
            "the topics are {}",
            TOPICS.iter().map(|each| each.rules[0].topic()).collect::<Vec<_>>().join(", ")
        ),
        false => format!("that topic has {}", related.join(", ")),
    };
    Err(format!(
        "no rule matches \"{}\"; {choices}",
        printable(&pattern.chars().take(80).collect::<String>())
    ))
}

/// The rules that any of these patterns match, in the suite's order. With none, it is all of them.
pub fn select(patterns: &[String]) -> Result<Vec<&'static Rule>, String> {
    let matched = patterns
        .iter()
        .map(|pattern| matching(pattern.trim()))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    Ok(Rule::all()
        .filter(|rule| patterns.is_empty() || matched.iter().any(|each| each.id == rule.id))
        .collect())
}

/// The rules whose failure does not fail a run.
#[derive(Clone, Debug, Default)]
pub struct Known(Vec<&'static Rule>);

impl Known {
    /// Reads ids or patterns, between commas or on lines of their own. `#` starts a comment. An error starts with its line's number.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let patterns = line.split('#').next().unwrap_or_default().split(',').map(str::trim);
            for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
                rules.extend(matching(pattern).map_err(|why| format!("{number}: {why}"))?);
            }
        }
        Ok(Self(rules))
    }

    pub(crate) fn lists(&self, rule: &Rule) -> bool {
        self.0.iter().any(|each| each.id == rule.id)
    }
}
