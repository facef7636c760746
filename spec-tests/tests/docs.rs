//! The manual names files that exist.

use std::fs;
use std::path::Path;

#[test]
fn every_source_file_that_the_manual_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|page| fs::read_to_string(page.unwrap().path()).unwrap());
    let text: String = pages.collect();
    let named: Vec<_> =
        text.split('`').filter(|word| word.starts_with("emu-") && word.ends_with(".rs")).collect();
    assert!(named.len() > 20);
    for path in named {
        assert!(root.join(path).is_file(), "{path}");
    }
}

/// A rule's test has the rule as its name.
fn test_name(rule: &str) -> String {
    rule.to_lowercase().replace(['\'', ',', '.', '`'], "").replace([' ', '-'], "_")
}

#[test]
fn the_list_of_rules_and_the_conformance_suite_are_in_step() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut listed, mut file) = (Vec::new(), None);
    for line in fs::read_to_string(here.join("../docs/conformance.md")).unwrap().lines() {
        if line.starts_with('#') {
            file = line.split('`').nth(1).map(str::to_owned);
        } else if let (Some(file), ["", rule, source, ""]) =
            (&file, &line.split('|').map(str::trim).collect::<Vec<_>>()[..])
            && !["Rule", "---"].contains(rule)
        {
            assert!(!source.is_empty(), "{rule} has no source");
            listed.push(format!("{file}: {}", test_name(rule)));
        }
    }
    let mut tested = Vec::new();
    for entry in fs::read_dir(here.join("tests/conformance")).unwrap().map(Result::unwrap) {
        if entry.file_name() == "main.rs" {
            continue;
        }
        let text = fs::read_to_string(entry.path()).unwrap();
        let names = text.split("#[test]\nfn ").skip(1).map(|rest| rest.split('(').next().unwrap());
        tested.extend(names.map(|name| format!("{}: {name}", entry.file_name().display())));
    }
    assert!(tested.len() > 100);
    let lacking = |some: &[String], others: &[String]| {
        some.iter().filter(|name| !others.contains(name)).cloned().collect::<Vec<_>>()
    };
    assert_eq!(lacking(&tested, &listed), [""; 0], "these tests are not in docs/conformance.md");
    assert_eq!(lacking(&listed, &tested), [""; 0], "these rules have no test");
}

#[test]
fn the_manual_lists_every_trait_of_a_profile() {
    let page = include_str!("../../docs/profiles.md");
    for name in emu_core::profile::Traits::NAMES {
        assert!(
            [page, include_str!("../../docs/limits.md")].concat().contains(&format!("`{name}`")),
            "{name}"
        );
    }
}

#[test]
fn a_test_names_every_limit_of_the_manual() {
    let tests = [
        include_str!("stock/limits.rs"),
        include_str!("simulation/limits.rs"),
        include_str!("udp/connections.rs"),
        include_str!("../../emu-teach/tests/teach/limits.rs"),
        include_str!("../../emu-teach/tests/teach/captures.rs"),
        include_str!("../../emu-teach/tests/teach/scenarios.rs"),
    ]
    .concat();
    assert!(spec_tests::manual::limits().count() > 50);
    for (name, _) in spec_tests::manual::limits() {
        assert!(tests.contains(&format!("\"{name}\"")), "{name}");
    }
}

#[test]
fn every_link_of_the_manual_leads_to_a_page_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path());
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            let names_it = |heading: &str| {
                test_name(heading.trim_start_matches(['#', ' '])) == anchor.replace('-', "_")
            };
            assert!(anchor.is_empty() || headings.any(names_it), "{page:?}: {link}");
        }
    }
}
