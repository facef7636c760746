//! The list of rules in `docs/conformance.md` is made from the rules themselves.

use std::collections::HashSet;
use std::fs;

use super::own;
use crate::Rule;
use crate::rules::TOPICS;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/conformance.md");
/// All of the page from this heading on is made here.
const START: &str = "## Rules that run over the wire\n";

/// A source, with the names of files and pages as code.
fn source(text: &str) -> String {
    let word = |word: &str| {
        let name = word.trim_end_matches([',', ';']);
        let is_name = [".c", ".h", ".py", "(3)"].iter().any(|end| name.ends_with(end));
        if is_name { format!("`{name}`{}", &word[name.len()..]) } else { word.into() }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

fn list() -> String {
    let mut text = format!("{START}\nThere are {}.\n", Rule::all().count());
    for topic in TOPICS {
        text += &format!(
            "\n### {}\n\n| Id | Rule | Needs | Source |\n|---|---|---|---|\n",
            topic.title
        );
        for rule in topic.rules {
            let needs =
                rule.needs().into_iter().filter(|need| need != "rc").collect::<Vec<_>>().join(", ");
            text += &format!(
                "| `{}` | {} | {needs} | {} |\n",
                rule.id,
                rule.sentence,
                source(rule.source())
            );
        }
    }
    let count: usize = own::TOPICS.iter().map(|topic| topic.rules.len()).sum();
    text += &format!(
        "\n## Rules that only the simulator runs\n\nThese {count} are this device's own choices, or need what no order of an agent \
         reaches: exact times, a second port, XRC or the rarer verbs.\n"
    );
    for topic in own::TOPICS {
        text += &format!(
            "\n### {}, in the simulator\n\n| Id | Rule | Source |\n|---|---|---|\n",
            topic.title
        );
        for rule in topic.rules {
            text += &format!("| `{}` | {} | {} |\n", rule.id, rule.sentence, source(rule.source));
        }
    }
    text
}

#[test]
fn the_manual_lists_every_rule() {
    let page = fs::read_to_string(PAGE).unwrap();
    let whole = format!("{}{}", page.split(START).next().unwrap(), list());
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(PAGE, &whole).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == whole,
        "run `UPDATE_MANUAL=1 cargo test -p emu-conform manual`"
    );
}

#[test]
fn no_two_rules_share_an_id_and_each_starts_with_its_topic() {
    let wire =
        TOPICS.iter().map(|topic| topic.rules.iter().map(|rule| rule.id).collect::<Vec<_>>());
    let own = own::TOPICS.iter().map(|topic| topic.rules.iter().map(|rule| rule.id).collect());
    let mut seen = HashSet::new();
    for ids in wire.chain(own) {
        let topic = &ids[0][..=ids[0].find('.').unwrap()];
        ids.iter().for_each(|id| assert!(id.starts_with(topic) && seen.insert(*id), "{id}"));
    }
}

#[test]
fn the_page_for_agents_has_every_order_and_feature() {
    let page = include_str!("../../../docs/agents.md");
    // The parser's complaint lists the orders.
    let complaint = serde_json::from_str::<emu_agent::protocol::Order>(r#"{"op": "poll "}"#)
        .unwrap_err()
        .to_string();
    let orders: Vec<_> = complaint.split('`').skip(3).step_by(2).collect();
    assert!(orders.len() > 15, "{complaint}");
    for name in emu_agent::protocol::Feature::ALL.iter().map(|feature| feature.name()).chain(orders)
    {
        assert!(page.contains(&format!("`{name}`")), "{name}");
    }
}
