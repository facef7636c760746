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

fn lab_with_the_stack() -> Lab {
    Lab::new().with_example_stack().with_file("teach/play_stack.py")
}

/// The verdict on the example stack, and its diagram. A run is a lesson, the stack's side and any variants.
fn verdict_on_the_stack(lab: &Lab, run: &str) -> (Value, String) {
    let output =
        lab.spawn_shell(&format!("PYTHONPATH=rc-stack play_stack.py {run}")).wait().success();
    (serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}")), output.stderr)
}

#[test]
fn a_correct_stack_passes_whatever_legal_choices_it_makes() {
    let lessons = [
        "send-write-read",
        "lost-packet",
        "lost-ack",
        "lost-read-response",
        "duplicate-atomic",
        "access-error",
        "rnr",
    ];
    let mut runs: Vec<_> = lessons
        .iter()
        .flat_map(|lesson| ["requester", "responder"].map(|side| format!("{lesson} {side}")))
        .collect();
    runs.extend(
        [
            "retries requester",
            "retries requester late-timers",
            "rnr requester late-timers",
            "rnr responder eager",
            "lost-packet requester go-back-to-start",
            "lost-packet responder coalescing",
            "lost-read-response requester go-back-to-start",
            "send-write-read requester stop-and-wait",
            "send-write-read responder eager",
            "congestion responder",
            "send-write-read requester reads-in-pieces",
            // The stack's timer outlasts the silence that would end the run.
            "lost-ack requester timeout=19",
            // The resend comes after the outage, so the lesson's expectations do not hold.
            "retries responder requester.timeout=17",
        ]
        .map(String::from),
    );
    let lab = lab_with_the_stack();
    crate::overlapped(6, runs, |run| {
        let (verdict, diagram) = verdict_on_the_stack(&lab, &run);
        assert!(verdict["passed"] == true, "{run}:\n{diagram}");
    });
}

#[test]
fn a_wrong_stack_fails_by_the_rule_that_it_breaks() {
    let cases = [
        ("send-write-read responder discards-writes", "wrong-data", "reads.after-write"),
        ("send-write-read responder junk-responses", "wrong-data", "reads.after-write"),
        ("send-write-read responder junk-msn", "wrong-msn", "sequence.msn"),
        (
            "lost-packet responder nak-for-every-packet bytes=8000",
            "repeated-nak",
            "sequence.one-nak",
        ),
        ("lost-ack requester resends-after-one-ms", "early-resend", "retries.timeout"),
        ("lost-ack requester no-ack-timer", "missing-resend", "retries.timeout"),
        ("retries requester sends-twenty-times", "extra-resend", "retries.count"),
        ("duplicate-atomic responder repeats-atomics", "repeated-atomic", "atomics.duplicate"),
    ];
    let lab = lab_with_the_stack();
    crate::overlapped(6, cases, |(run, rule, id)| {
        let (verdict, diagram) = verdict_on_the_stack(&lab, run);
        let first = &verdict["breaches"][0];
        assert!(
            verdict["result"] == "fail" && first["rule"] == rule && first["id"] == id,
            "{run}:\n{diagram}"
        );
    });
}
