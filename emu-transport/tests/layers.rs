//! The crate's folders import one way.

use std::fs;
use std::path::Path;

/// Each layer may import those of a lower rank. The two runtimes know nothing of each other.
const LAYERS: [(&str, u8); 7] =
    [("os", 0), ("ring", 1), ("shared", 2), ("device", 3), ("host", 4), ("net", 5), ("sim", 5)];

fn rank(layer: &str) -> Option<u8> {
    LAYERS.iter().find(|(name, _)| *name == layer).map(|(_, rank)| *rank)
}

/// The lines of a file, given by its path under `src`, that run against the layers.
fn violations(path: &str, source: &str) -> Vec<String> {
    let layer = path.split('/').next().unwrap();
    let own = rank(layer).unwrap_or_else(|| panic!("{path} is in no layer"));
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let is_allowed = |name: &str| name == layer || rank(name).is_some_and(|rank| rank < own);
    let first_word = |rest: &str| {
        rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned()
    };
    let breaks_them = |line: &&str| {
        let code = line.split("//").next().unwrap();
        // `crate::{..}` and `crate::*` name no layer, and are refused too.
        let mut from_root = code.split("crate::").skip(1).map(first_word);
        // In an inline module, as many `super`s reach only the layer's own items.
        let to_root = "super::".repeat(depth);
        let mut climbing =
            code.split(&to_root).skip(1).map(|rest| first_word(rest.trim_start_matches("super::")));
        from_root.any(|name| !is_allowed(&name))
            || climbing.any(|name| rank(&name).is_some() && !is_allowed(&name))
            || code.contains(&format!("{to_root}{{")) && !code.starts_with(' ')
            || code.contains("crate as ")
    };
    source.lines().filter(breaks_them).map(|line| format!("{path}: {}", line.trim())).collect()
}

fn sources(root: &Path, folder: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            sources(root, &path, found);
        } else {
            let name = path.strip_prefix(root).unwrap().display().to_string();
            found.push((name, fs::read_to_string(path).unwrap()));
        }
    }
}

#[test]
fn no_import_runs_against_the_layers() {
    let (root, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    sources(&root, &root, &mut files);
    assert!(files.len() > 100);
    let layered = files.iter().filter(|(path, _)| path != "lib.rs");
    let found: Vec<_> = layered.flat_map(|(path, source)| violations(path, source)).collect();
    assert!(found.is_empty(), "these run against the layers:\n{}", found.join("\n"));
}

#[test]
fn each_way_round_the_layers_is_caught() {
    for (path, line) in [
        ("os/fork.rs", "use crate::ring::Ring;"),
        ("device/context.rs", "    let link = crate::net::udp::open();"),
        ("sim/mod.rs", "use crate::net::client;"),
        ("net/mod.rs", "use super::sim::Network;"),
        ("shared/view.rs", "use super::super::device::Context;"),
        ("shared/view.rs", "use super::super::{device, os};"),
        ("ring/mod.rs", "    use super::super::host::Logic;"),
        ("ring/mod.rs", "use crate::{device, os};"),
        ("ring/mod.rs", "use crate::ReExported;"),
        ("ring/mod.rs", "use crate as root;"),
    ] {
        assert_eq!(violations(path, line).len(), 1, "{path}: {line}");
    }
    let right =
        "use crate::os::fork; // not crate::net\nuse super::host::Thing;\nuse crate::device::link;";
    assert_eq!(violations("device/context.rs", right), [""; 0]);
}
