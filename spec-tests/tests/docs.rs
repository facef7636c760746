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

/// A heading's anchor, with `_` in the place of `-`.
fn anchor_of(heading: &str) -> String {
    heading.to_lowercase().replace(['\'', ',', '.', '`'], "").replace([' ', '-'], "_")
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
        include_str!("stock/cluster/nodes.rs"),
        include_str!("stock/conform.rs"),
        include_str!("stock/drawn.rs"),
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
                anchor_of(heading.trim_start_matches(['#', ' '])) == anchor.replace('-', "_")
            };
            assert!(anchor.is_empty() || headings.any(names_it), "{page:?}: {link}");
        }
    }
}
