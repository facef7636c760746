//! The scenario format: what it takes, and what it says of a mistake.

use emu_teach::{Lesson, Style};

use crate::manual::figure;
use crate::{assert_has, run, words};

const WRITE: &str = "step = [{ do = \"write\" }]\n";

#[test]
fn a_file_with_every_key_of_format_1_runs() {
    let text = words(run(include_str!("format-1.toml"), &[]).unwrap().story());
    assert_has(&text, &["✓ 7 expectations met."]);
}

#[test]
fn the_example_in_the_manual_runs() {
    let page = include_str!("../../../docs/scenarios.md");
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert_has(&words(run(example, &[]).unwrap().story()), &["expectations met."]);
}

#[test]
fn line_ends_a_byte_order_mark_and_letter_case_make_no_difference() {
    let diagram = |text: &str| {
        let run = run(text, &[]).unwrap();
        assert!(run.passed());
        words(&run.story().clone().bare())
    };
    for name in ["lost-packet", "rc-uc-ud", "port-info", "access-error"] {
        let source = Lesson::named(name).unwrap().source();
        let retyped = format!("\u{feff}{}", source.to_uppercase().replace('\n', "\r\n"))
            .replace("TRUE", "true");
        assert_eq!(diagram(&retyped.replace("FALSE", "\"False\"")), diagram(source), "{name}");
    }
}

#[test]
fn a_mistake_gets_its_line_and_the_valid_choices() {
    let cases: [(&str, &[&str]); 10] = [
        ("mtu = 1500", &["line 2: mtu", "256, 512, 1024, 2048, 4096"]),
        ("\nretry_count = 3", &["line 3", "\"retry_count\" means nothing", "retry_cnt"]),
        ("rnr_retry = 8", &["line 2", "from 0 to 7"]),
        ("service = \"rd\"", &["line 2", "rc, uc, ud"]),
        ("delay = 5", &["line 2", "ns, us, ms or s"]),
        ("faults = [\n\"lose\"]", &["line 3", "drop"]),
        ("expect = [{ packet = \"nack\" }]", &["line 2", "NAK Sequence"]),
        ("expect = [{ state = \"rts\", qp = \"b\" }]", &["line 2", "not one of 1"]),
        ("format = 2", &["line 2", "newer release"]),
        ("mtu = ", &["s.toml, line 2"]),
    ];
    for (line, parts) in cases {
        assert_has(&run(&format!("{WRITE}{line}"), &[]).unwrap_err().to_string(), parts);
    }
    let error = run(WRITE, &["step.2.bytes=1"]).unwrap_err().to_string();
    assert_has(&error, &["--set step.2.bytes=1", "has no step.2"]);
}

#[test]
fn deep_nesting_is_refused_and_an_endless_run_is_ended() {
    let refusal = |text: &str| run(text, &[]).unwrap_err().to_string();
    assert_has(&refusal(&format!("a = {}", "[".repeat(100_000))), &["line 1"]);
    let endless = run("step = [{ do = \"send\" }]", &[]).unwrap();
    let ending = format!("ended by the limit of {} packets", figure("Packets in a run"));
    assert_has(&words(endless.story()), &[&ending]);
}

#[test]
fn a_missed_expectation_shows_the_first_difference() {
    let run = run(Lesson::named("rnr").unwrap().source(), &["rnr_retry=0"]).unwrap();
    assert!(!run.passed());
    let parts = [
        "Changed: rnr_retry=0.",
        "no retry is left",
        "✗ Expected (s.toml, line 30): timer rnr",
        "✗ Found: no timer",
    ];
    assert_has(&words(run.story()), &parts);
}

#[test]
fn a_scenario_cannot_give_orders_to_a_terminal() {
    let run = run(&format!("title = \"a\\u001b[2Jb\"\n{WRITE}"), &[]).unwrap();
    assert!(run.story().text(&Style::default()).starts_with("a\\u{1b}[2Jb\n"));
}

#[test]
fn a_status_is_expected_by_its_name_here_in_verbs_or_in_the_diagram() {
    let cases = [
        ("general_err", "general-error"),
        ("general_err", "general_err"),
        ("loc_prot_err", "IBV_WC_LOC_PROT_ERR"),
        ("loc_access_err", "local-access-error"),
        ("mw_bind_err", "memory-window-error"),
        ("fatal_err", "fatal-error"),
        ("retry_exc_err", "retries exceeded"),
    ];
    for (status, name) in cases {
        let text = format!("{WRITE}faults = 'status={status}'\nexpect.completion = '{name}'");
        assert!(run(&text, &[]).unwrap().passed(), "{name}");
        assert!(!run(&text, &["faults="]).unwrap().passed(), "{name}");
    }
}

#[test]
fn a_difference_says_so_if_a_packet_was_not_lost() {
    let run = run(Lesson::named("lost-packet").unwrap().source(), &["faults="]).unwrap();
    assert_has(&words(run.story()), &["Found: packet SEND Middle, psn 1, bytes 1024, not lost"]);
}

#[test]
fn the_rest_of_a_read_is_a_resend_and_a_request_after_a_reset_is_not() {
    let read = run(Lesson::named("lost-read-response").unwrap().source(), &[]).unwrap();
    assert_has(&words(read.story()), &["READ Request PSN 1 for 3072 B (again)"]);
    let reset = r#"step = [
        { do = "write" }, { do = "modify", to = "reset", at = "1ms" }, { do = "modify", to = "init" },
        { do = "modify", to = "rtr" }, { do = "modify", to = "rts" }, { do = "write" },
    ]"#;
    assert!(!words(run(reset, &[]).unwrap().story()).contains("(again)"));
}
