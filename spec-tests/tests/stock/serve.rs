//! `rdma-emu serve`, with scapy as the implementation that it judges.

use serde_json::Value;
use spec_tests::harness::Lab;

#[test]
fn a_correct_requester_passes_and_each_breach_is_named() {
    assert_verdicts("correct", ["wrong-icrc", "skipped-psn", "missing-resend"]);
}

#[test]
fn a_correct_responder_passes_and_each_breach_is_named() {
    assert_verdicts("responder", ["false-ack", "missing-nak", "missing-answer"]);
}

fn assert_verdicts(correct: &str, breaches: [&str; 3]) {
    let lab = Lab::new().with_file("teach/peer.py");
    let output =
        lab.spawn_shell(&format!("peer.py {correct} {}", breaches.join(" "))).wait().success();
    let runs: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(runs.len(), 4, "{output}");

    for (run, breach) in runs.iter().zip([None].into_iter().chain(breaches.map(Some))) {
        let named =
            run["breaches"].as_array().unwrap().iter().map(|each| each["rule"].as_str().unwrap());
        assert_eq!(Vec::from_iter(named), Vec::from_iter(breach), "{run}");
        assert!(
            run["passed"] == breach.is_none() && run["status"] == u8::from(breach.is_some()),
            "{run}"
        );
        assert!(correct != "responder" || !run.to_string().contains("first PSN"), "{run}");
        let said =
            breach.map_or("✓ The peer broke no rule".into(), |rule| format!("✗ Breach {rule}"));
        assert!(run["diagram"].as_str().unwrap().contains(&said), "{run}");
    }
}
