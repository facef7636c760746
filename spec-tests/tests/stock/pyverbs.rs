//! rdma-core's own test suite.

use std::time::Duration;

use spec_tests::harness::Lab;

#[test]
fn every_test_passes_but_for_the_listed_skips() {
    let lab = Lab::new()
        .quiet()
        .with_file("pyverbs/run_suite.py")
        .with_deadline(Duration::from_secs(300));
    let output = lab.run("/usr/bin/python3 run_suite.py");
    let listed: Vec<_> = include_str!("../../pyverbs/skips.tsv")
        .lines()
        .map(|line| line.split_once('\t').expect("a test and its reason").0)
        .collect();
    let mut passed = 0;
    for line in output.stdout.lines() {
        match line.split('\t').collect::<Vec<_>>()[..] {
            [_, "pass", _] => passed += 1,
            [name, "skip", _] if listed.contains(&name) => {}
            _ => panic!("{line}\n{}", output.stderr),
        }
    }
    // A machine with huge pages passes a few that are listed.
    assert!(passed >= 170 - listed.len(), "{output}");
}
