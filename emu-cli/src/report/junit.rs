//! `--junit`: a test case for the command, for each message, and for each check that found nothing.

use emu_verbs::{Message, MessageKind};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Ending, Messages, Report};

/// XML has no way to write these two, and the writer drops only control characters.
fn for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn case(check: &str, name: &str, status: TestCaseStatus) -> TestCase {
    let mut case = TestCase::new(for_xml(name), status);
    case.set_classname(format!("rdma-emu.{check}"));
    case
}

fn failure(kind: NonSuccessKind, check: &str, text: &str) -> TestCaseStatus {
    let (mut status, text) = (TestCaseStatus::non_success(kind), for_xml(text));
    status
        .set_type(check)
        .set_message(text.lines().next().unwrap_or_default())
        .set_description(&text);
    status
}

fn of_message((number, message): (usize, &Message)) -> TestCase {
    let Message { check, program, pid, count, .. } = message;
    let text = format!("{message}\nin process {pid} ({program}), {count} in all");
    // Readers merge the cases that share a name.
    let name = format!("{check} in {program}, message {}", number + 1);
    if message.kind == MessageKind::Finding {
        return case(check, &name, failure(NonSuccessKind::Failure, check, &text));
    }
    let mut case = case(check, &name, TestCaseStatus::success());
    case.set_system_err(for_xml(&text));
    case
}

/// There is no ending while the command runs. If that text is the last, the run was killed.
pub fn render(report: &Report, ending: Option<&Ending>) -> String {
    let Messages { shown, suppressed, omitted } = report.messages();
    let status = match ending.map(|ending| (ending.failures.first(), ending)) {
        None => failure(
            NonSuccessKind::Error,
            "killed",
            "rdma-emu was killed before the command had ended",
        ),
        Some((None, _)) => TestCaseStatus::success(),
        Some((Some((reason, _)), ending)) => {
            let texts = ending.failures.iter().map(|(_, text)| text).chain(&ending.notes);
            failure(
                NonSuccessKind::Failure,
                reason.name(),
                &texts.cloned().collect::<Vec<_>>().join("\n"),
            )
        }
    };
    let host = report.hosts.any();
    let mut suite = TestSuite::new("rdma-emu");
    suite.add_test_case(case("run", &report.command.join(" "), status));
    suite.add_test_cases(shown.iter().enumerate().map(of_message));
    for check in host.view().info.debugging.checks.iter().map(|&check| <&str>::from(check)) {
        if ending.is_some() && shown.iter().all(|message| message.check != check) {
            let saw_a_program = report.hosts.sum(|host| host.view().openings()) > 0;
            let status =
                if saw_a_program { TestCaseStatus::success() } else { TestCaseStatus::skipped() };
            suite.add_test_case(case(check, check, status));
        }
    }
    for (name, value) in [("seed", host.seed()), ("suppressed", suppressed), ("omitted", omitted)] {
        suite.add_property((name, &*value.to_string()));
    }
    let mut document = quick_junit::Report::new("rdma-emu");
    document.add_test_suite(suite).to_string().expect("a string has room")
}
