//! The conformance suite. The test plays the peer, on a link with no delay, so each time is exact.
//!
//! `docs/conformance.md` lists every test here with its rule and source.

mod acks;
mod atomics;
mod bench;
mod congestion;
mod credits;
mod draining;
mod migration;
mod partitions;
mod placement;
mod protection;
mod queues;
mod reads;
mod refusals;
mod regions;
mod retries;
mod rnr;
mod segmentation;
mod sequence;
mod sharing;
mod states;
mod unreliable;
mod windows;
mod xrc;

#[test]
fn the_suite_passes_with_the_settings_of_real_runs_too() {
    let mut suite = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        suite.args(["--skip", "the_suite_passes"]).env(bench::REAL_SETTINGS, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.matches(" ... ok").count() > 100, "{report}");
}
