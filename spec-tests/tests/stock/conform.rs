//! `rdma-emu conform` on real UDP: against our own device, the example stack, and agents that fail.

use std::time::Duration;

use serde_json::Value;
use spec_tests::harness::{Lab, Output};

const STACK: &str = "/usr/bin/python3 rc-stack/agent.py";

/// The ids of the rules with this result.
pub fn ids<'a>(report: &'a Value, result: &str) -> Vec<&'a str> {
    let rules = report["rules"].as_array().unwrap().iter();
    rules.filter(|rule| rule["result"] == result).map(|rule| rule["id"].as_str().unwrap()).collect()
}

fn conform(lab: &Lab, flags: &str) -> (Output, Value) {
    let output = lab.spawn_shell(&format!("rdma-emu conform --json report.json {flags}")).wait();
    (output, lab.json("report.json"))
}

#[test]
fn our_own_device_passes_every_rule_through_the_agent() {
    let (output, report) = conform(&Lab::new(), "");
    let passed = ids(&report, "pass").len();
    output.success().prints(&format!("✓ {passed} rules passed, and none failed."));
    assert!(passed >= 100 && passed == report["rules"].as_array().unwrap().len(), "{report}");
}

#[test]
fn our_own_device_goes_on_sending_when_its_posts_come_slowly() {
    let slow = r#"while read -r order; do sleep 0.03; printf "%s\n" "$order"; done"#;
    let flags = format!("--only acks.cumulative --agent '{slow} | rdma-emu run -- rdma-emu agent'");
    assert_eq!(ids(&conform(&Lab::new(), &flags).1, "pass"), ["acks.cumulative"]);
}

#[test]
fn the_agent_starts_with_no_objects() {
    let output =
        Lab::new().script(r#"echo '{"op":"create_srq","pd":0}' | rdma-emu agent | tail -1"#);
    assert_eq!(output.stdout, "{}\n");
}

#[test]
fn the_example_stack_passes_in_each_legal_style() {
    let lab = Lab::new().with_example_stack();
    let styles = [
        ("", 100),
        ("coalescing", 100),
        ("eager", 100),
        ("late-timers", 100),
        ("go-back-to-start", 100),
        ("big-endian", 100),
        ("stop-and-wait", 90),
        ("minimal", 60),
        ("send-only", 45),
    ];
    let jobs = styles.map(|(style, _)| {
        let flag = if style.is_empty() { String::new() } else { format!("--style {style}") };
        lab.spawn_shell(&format!(
            "rdma-emu conform --json style-{style}.json --agent '{STACK} {flag}'"
        ))
    });
    for ((style, least), mut job) in styles.into_iter().zip(jobs) {
        let output = job.wait().success();
        assert!(
            ids(&lab.json(&format!("style-{style}.json")), "pass").len() >= least,
            "{style}: {output}"
        );
    }
}

#[test]
fn a_choice_or_a_fault_changes_just_the_results_that_it_should() {
    let lab = Lab::new().with_example_stack();
    let disputed = "reads.no-resources refusals.long-last refusals.empty-last refusals.short-write";
    // The agent's flags, the rules to run, and those that do not pass.
    let cases = [
        ("--style reads-in-pieces", "reads", "fail", ""),
        ("--style per-packet-range", "protection.*range,protection.dereg*", "fail", ""),
        ("--style hfi1", "reads.no-resources,refusals.*-*", "advice", disputed),
        ("--style slow-cq", "acks", "fail", ""),
        ("--style slow-cq --bug ack-completes-read", "reads.plain-ack", "fail", "reads.plain-ack"),
        ("--style slow-cq --bug reserved-is-ack", "acks.reserved", "fail", "acks.reserved"),
        ("--style send-only --bug skips-gap", "sequence.gap", "fail", "sequence.gap"),
        ("--bug ack-duplicate-own-psn", "sequence", "fail", "sequence.duplicate-ack"),
        ("--bug fixed-timer", "retries.no-timeout", "fail", "retries.no-timeout"),
    ];
    for (flags, only, result, expected) in cases {
        let (output, report) = conform(&lab, &format!("--only '{only}' --agent '{STACK} {flags}'"));
        assert_eq!(ids(&report, result).join(" "), expected, "{flags}: {output}");
        let judged = ids(&report, "pass").len() + ids(&report, result).len();
        assert_eq!(judged, report["rules"].as_array().unwrap().len(), "{flags}: {output}");
    }
}

#[test]
fn each_bug_of_the_example_stack_fails_the_rule_that_it_names() {
    let lab = Lab::new().with_example_stack().with_deadline(Duration::from_secs(400));
    let list = lab.spawn_shell(&format!("{STACK} --list")).wait().success().stdout;
    let bugs: Vec<Vec<_>> =
        list.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert!(bugs.len() >= 40, "{list}");
    // Most of a failure's time is a wait for what never comes.
    crate::overlapped(6, &bugs, |bug| {
        let (name, rule) = (bug[0], bug[1]);
        let flags = format!("--json {name}.json --only {rule} --agent '{STACK} --bug {name}'");
        lab.spawn_shell(&format!("rdma-emu conform {flags}")).wait();
    });
    let escapes = bugs.iter().filter(|bug| {
        let report = lab.json(&format!("{}.json", bug[0]));
        [ids(&report, "fail"), ids(&report, "advice")].concat() != [bug[1]]
    });
    assert_eq!(escapes.map(|bug| bug[0]).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_failure_is_told_saved_and_can_be_accepted() {
    let lab = Lab::new().with_example_stack();
    let flags = format!(
        "--only 'sequence.*' --agent '{STACK} --bug nak-for-every-packet' --out kept --junit kept/out.xml"
    );
    let (output, report) = conform(&lab, &flags);
    let output =
        output.exits(1).prints("✗ sequence.one-nak: fail").prints("Expected: one NAK for one loss");
    output.prints("NAK Sequence PSN 500").prints("✗ 10 rules passed, and 1 failed.");
    assert!(report["passed"] == false && ids(&report, "fail") == ["sequence.one-nak"], "{report}");
    let check = "tshark -r kept/sequence.one-nak.pcapng -Y 'infiniband.aeth.syndrome == 0x60' | wc -l; \
        /usr/bin/python3 -c \"import xml.etree.ElementTree as x; print([c.get('name') for c in x.parse('kept/out.xml').iter('testcase') if len(c)])\"";
    lab.spawn_shell(check).wait().success().prints("2 ['sequence.one-nak']");

    lab.install("known.txt", b"sequence.one-nak  # to be mended\r\nsequence.wrap\r\n");
    let (output, report) = conform(&lab, &format!("{flags} --known known.txt"));
    output
        .success()
        .prints("sequence.one-nak: fail (known)")
        .prints("Listed as known, but passed: sequence.wrap");
    assert!(report["passed"] == true && ids(&report, "fail") == ["sequence.one-nak"], "{report}");

    conform(&lab, &format!("--only sequence.one-nak --agent '{STACK}' --out kept")).0.success();
    assert!(
        !lab.path("kept/sequence.one-nak.pcapng").exists() && lab.path("kept/out.xml").exists()
    );
}

#[test]
fn a_run_that_is_interrupted_keeps_its_captures_and_reports_and_does_not_pass() {
    let lab = Lab::new().with_example_stack();
    lab.install("known.txt", b"*");
    // The agent sends the signal in the last rule, and never answers that order.
    let act = "os.kill(os.getppid(), 15); sys.stdin.read(); sys.exit()";
    let change = format!("sed 's/regions.*is_registered = False/{act}/' rc-stack/agent.py >a.py");
    lab.spawn_shell(&change).wait().success();
    let agent = "PYTHONPATH=rc-stack exec /usr/bin/python3 a.py --bug nak-for-every-packet";
    let only = "sequence.one-nak,sequence.wrap,protection.deregistered";
    let flags = format!("--only {only} --known known.txt --out kept --junit out.xml");
    let (output, report) = conform(&lab, &format!("{flags} --agent '{agent}'; echo status $?"));
    output.prints("1 could not be judged because the run was interrupted").prints("status 143");
    assert!(report["passed"] == false && report["error"] == "it was interrupted", "{report}");
    let results = ["fail", "pass", "not-judged"].map(|result| ids(&report, result).concat());
    assert_eq!(results.join(","), only);
    assert!(std::fs::read_to_string(lab.path("out.xml")).unwrap().contains("<error"));
    assert!(lab.path("kept/sequence.one-nak.pcapng").metadata().unwrap().len() > 0);
}

#[test]
fn the_progress_bar_leaves_the_terminal_to_an_agent_that_is_starting() {
    let lab = Lab::new().with_example_stack();
    // The bar is redrawn twice a second.
    let agent = format!("printf Password: >/dev/tty; sleep 1.2; echo typed >/dev/tty; {STACK}");
    let command = format!("stty cols 80; rdma-emu conform --only acks.wrap --agent '{agent}'");
    let output = lab.spawn_shell(&format!("TERM=xterm script -qec \"{command}\" /dev/null")).wait();
    output.success().prints("Password:typed").prints("0/1");
}

#[test]
fn an_agent_that_gets_a_basic_order_wrong_is_blamed_in_place_of_its_device() {
    let lab = Lab::new().with_example_stack();
    for (change, why) in [
        (r#"s/"completions"/"completion"/"#, r#"reply to poll lacks a valid "completions""#),
        (r#"s/case "poll"/case "pol"/"#, "poll gives EOPNOTSUPP, but an agent must"),
        (r#"s/case "post_send"/case "post"/"#, "post_send gives EOPNOTSUPP, for a message"),
    ] {
        lab.spawn_shell(&format!("sed '{change}' rc-stack/agent.py >broken.py")).wait().success();
        let (output, report) =
            conform(&lab, "--agent 'PYTHONPATH=rc-stack /usr/bin/python3 broken.py'");
        output.exits(1).prints("✗ Nothing was judged.");
        assert!(report["error"].as_str().unwrap().contains(why), "{}", report["error"]);
    }
}

#[test]
fn with_no_agent_or_a_silent_one_nothing_passes() {
    let lab = Lab::new();
    let hello = r#"{"format":1,"address":"127.0.0.9","mtus":[256],"features":["requester","responder","rc","write"]}"#;
    let agreeable = format!(
        "#!/bin/sh\necho '{hello}'\nwhile read -r _; do echo '{{\"address\":0,\"lkey\":1,\"rkey\":1,\"qpn\":5}}'; done\n"
    );
    lab.install("agreeable", agreeable.as_bytes());
    lab.install("known.txt", b"*");
    for (agent, why) in [
        ("no-such-agent", "not found"),
        ("true", "ended (exit status: 0) before its hello"),
        ("sleep 100", "printed nothing for 4 s in place of its hello"),
        ("yes", "printed `y` in place of its hello"),
        ("cat /dev/zero", "more than 1024 KiB in one line"),
        ("agreeable | sed -u s/127.0.0.9/224.0.0.1/", "224.0.0.1, which is not that of one port"),
        ("agreeable | sed -u s/rc/uk/", "need a service and an operation"),
        ("agreeable | sed -u s/write/flags/", "need a service and an operation"),
        ("agreeable", "no packet came from 127.0.0.9"),
    ] {
        let (output, report) =
            conform(&lab, &format!("--agent '{agent}' --timeout-scale 0.2 --known known.txt"));
        output.exits(1).prints("✗ Nothing was judged.");
        assert!(report["error"].as_str().unwrap().contains(why), "{agent}: {}", report["error"]);
        assert_eq!(ids(&report, "not-judged").len(), report["rules"].as_array().unwrap().len());
    }
}

#[test]
fn an_agent_that_crashes_hangs_or_prints_nonsense_costs_one_rule() {
    let lab = Lab::new().with_example_stack();
    for (act, why) in [
        (
            "raise SystemExit(\"out of luck\")",
            "ended (exit status: 0) before its reply to dereg_mr\nIts standard error ends with:\n  out of luck",
        ),
        (
            "__import__(\"time\").sleep(100)",
            "printed nothing for 5 s in place of its reply to dereg_mr",
        ),
        ("print(\"\\\\x1b[2J<b>\")", "printed `\\u{1b}[2J<b>` in place of its reply to dereg_mr"),
    ] {
        let change =
            format!("sed 's/regions.*is_registered = False/{act}/' rc-stack/agent.py >broken.py");
        lab.spawn_shell(&change).wait().success();
        // With a fixed address, the new agent starts only if the old one has gone.
        let agent = "PYTHONPATH=rc-stack /usr/bin/python3 broken.py --addr 127.0.0.7 | cat";
        let (output, report) = conform(
            &lab,
            &format!(
                "--only 'protection.de*,protection.local-key' --timeout-scale 0.5 --agent '{agent}'"
            ),
        );
        output.exits(1).prints("1 could not be judged because the agent or the network failed");
        assert_eq!(ids(&report, "pass"), ["protection.local-key"], "{report}");
        let reason = report["rules"][0]["reason"].as_str().unwrap();
        assert!(reason.contains(why), "{reason}");
    }
}

#[test]
fn a_mistake_in_the_command_is_refused_before_anything_runs() {
    let lab = Lab::new();
    lab.install("known.txt", b"acks.wrap\nacks.warp\n");
    lab.install("wide.txt", b"\xff\xfe*\0");
    lab.install("long.txt", &vec![b'\n'; spec_tests::manual::most("File of known failures") + 1]);
    for (flags, why) in [
        ("conform --only rmr", "no rule matches \"rmr\""),
        ("conform --known known.txt", "known.txt:2: no rule matches"),
        ("conform --known long.txt", "over the limit of 64 KiB"),
        ("conform --known wide.txt", "wide.txt is not UTF-8 text: save it as UTF-8"),
        ("conform --addr 0.0.0.0", "0.0.0.0, which is not that of one port"),
        ("conform --timeout-scale 0", "from 0.1 to 100000"),
        ("conform --json a --html a", "--html a is an input or another output"),
        ("run -- rdma-emu agent --device mlx5_0", "there is no device \"mlx5_0\", only emu0"),
        ("run -- rdma-emu agent --gid 9", "--gid 0 (127."),
    ] {
        lab.spawn_shell(&format!("rdma-emu {flags}")).wait().exits(2).says(&[why]);
    }
}

#[test]
fn the_report_reads_well_in_chromium_and_an_agents_words_stay_text() {
    let lab = Lab::new()
        .with_example_stack()
        .with_file("teach/report.py")
        .with_file("teach/conform_report.py");
    let agent = format!("{STACK} --bug nak-for-every-packet | sed -u \"1s,rc-stack,<img src=x>,\"");
    conform(&lab, &format!("--only 'sequence,cm.request' --html conform.html --agent '{agent}'"))
        .0
        .exits(1);
    lab.spawn_shell("conform_report.py").wait().success();
}
