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
fn each_bug_of_the_example_stack_fails_the_rule_that_it_names() {
    let lab = Lab::new().with_example_stack().with_deadline(Duration::from_secs(400));
    let list = lab.spawn_shell(&format!("{STACK} --list")).wait().success().stdout;
    let bugs: Vec<Vec<_>> =
        list.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert!(bugs.len() >= 40, "{list}");
    // Most of a failure's time is a wait for what never comes.
    let each = format!(
        "rdma-emu conform --json $0.json --only $1 --agent \"{STACK} --bug $0\" >$0.txt; [ $? = 1 ]"
    );
    lab.spawn_shell(&format!(
        "{STACK} --list | awk '{{ print $1, $2 }}' | xargs -n 2 -P 6 sh -c '{each}'"
    ))
    .wait();
    let escapes =
        bugs.iter().filter(|bug| ids(&lab.json(&format!("{}.json", bug[0])), "fail") != [bug[1]]);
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
    lab.install("long.txt", &vec![b'\n'; spec_tests::manual::most("File of known failures") + 1]);
    for (flags, why) in [
        ("conform --only rmr", "no rule matches \"rmr\""),
        ("conform --known known.txt", "known.txt:2: no rule matches"),
        ("conform --known long.txt", "over the limit of 64 KiB"),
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
