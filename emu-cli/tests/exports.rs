//! What the embedded library shows to the loader.

mod common;

use common::{clean_output, run_script};
use std::collections::BTreeSet;
use std::process::Command;

const VERSION_SCRIPT: &str = include_str!("../../emu-preload/libibverbs.map");

fn inspect(tool: &str) -> String {
    clean_output(run_script(&format!("{tool} \"$LD_PRELOAD\"")).env_remove("LD_PRELOAD"))
}

/// The library's symbols, as `name@@VERSION` or a bare name.
fn exports() -> BTreeSet<String> {
    let table = inspect("nm --dynamic --defined-only");
    let symbols = table.lines().filter_map(|line| line.split(' ').next_back());
    symbols
        .filter(|symbol| {
            !symbol.starts_with("IBVERBS_") && !["IONIC_1.0", "GLIBC_2.27"].contains(symbol)
        })
        .map(str::to_owned)
        .collect()
}

#[test]
fn nothing_but_the_verbs_abi_and_calls_of_libc_is_exported() {
    let ours = [
        "ibv_",
        "ionic_dv_",
        "verbs_",
        "execute_ioctl",
        "ioctl_final_",
        "mult_to_ibv_",
        "mbps_to_ibv_",
    ];
    let mut exports = exports();
    assert!(exports.contains("ibv_wc_status_str@@IBVERBS_1.1"), "{exports:?}");
    exports
        .retain(|name| !ours.iter().any(|start| name.trim_start_matches('_').starts_with(start)));
    // The rest stand in front of the C library's own, to show the emulated sysfs and to hear of unmapping.
    assert!(exports.contains("open") && exports.contains("opendir"));
    let libc = inspect("nm --dynamic --defined-only $(cc -print-file-name=libc.so.6) #");
    exports.retain(|name| !libc.contains(&format!(" {}@", name.trim_end_matches("@@GLIBC_2.27"))));
    assert_eq!(exports, BTreeSet::new());
}

#[test]
fn every_private_version_node_has_its_registration_function() {
    let exports = exports();
    let nodes = VERSION_SCRIPT.split_whitespace();
    let releases: Vec<_> = nodes.filter_map(|node| node.strip_prefix("IBVERBS_PRIVATE_")).collect();
    assert!(releases.contains(&"34") && releases.contains(&"65"));
    for release in releases {
        assert!(exports.contains(&format!("verbs_register_driver_{release}")), "{release}");
    }
}

#[test]
fn the_library_has_the_stock_soname_and_is_never_unloaded() {
    let section = inspect("readelf --dynamic");
    assert!(section.contains("[libibverbs.so.1]") && section.contains("NODELETE"), "{section}");
}

#[test]
fn loading_starts_no_thread_and_opens_nothing() {
    let script = "ls /proc/self/fd; grep Threads /proc/self/status";
    let without_us = clean_output(Command::new("sh").args(["-c", script]));
    assert_eq!(clean_output(&mut run_script(script)), without_us);
}

#[test]
fn refused_verbs_are_found_by_version_and_fail_as_their_manuals_say() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = directory.path().join("refusals");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/refusals.c");
    clean_output(Command::new("cc").args([source, "-ldl", "-o"]).arg(&program));
    let output = run_script(r#"exec "$0""#).arg(&program).output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(0), &b"refused\n"[..]),
        "{output:?}"
    );
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("the device does not offer it"),
        "{output:?}"
    );
}

#[test]
fn the_manual_says_of_each_public_verb_whether_it_is_refused() {
    let words = |text: &'static str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.contains("ibv_"))
    };
    let listed = |heading: &str| {
        let section = include_str!("../../docs/device.md")
            .split("## ")
            .find(|section| section.lines().next() == Some(heading));
        words(section.unwrap()).collect::<BTreeSet<_>>()
    };
    let refusals = [
        include_str!("../../emu-preload/src/refused/public.rs"),
        include_str!("../../emu-preload/src/refused/provider.rs"),
    ];
    let (exports, refusals) =
        (exports(), refusals.into_iter().flat_map(words).collect::<BTreeSet<_>>());
    let public = exports.iter().filter_map(|name| Some(name.split_once("@@IBVERBS_1.")?.0));
    let (refused, supported): (BTreeSet<_>, _) = public.partition(|name| refusals.contains(name));
    assert_eq!((listed("Supported"), listed("Refused")), (supported, refused));
}

#[test]
fn what_providers_import_up_to_release_32_is_there() {
    let exports = exports();
    for name in ["ibv_cmd_query_device", "ibv_cmd_query_device_ex", "ibv_get_fw_ver"] {
        assert!(exports.contains(name), "{name}");
    }
}
