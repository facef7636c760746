//! `--junit`: a test case for each rule.

use emu_teach::Style;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::{Judgement, Verdict};

/// XML has no way to write these two, and the writer drops only control characters.
fn for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn with_words(mut status: TestCaseStatus, message: &str, description: &str) -> TestCaseStatus {
    status
        .set_message(for_xml(message.lines().next().unwrap_or_default()))
        .set_description(for_xml(description));
    status
}

fn case(each: &Judgement) -> TestCase {
    let status = match each.verdict {
        Verdict::Pass => TestCaseStatus::success(),
        _ if each.is_known || !each.is_bad() => TestCaseStatus::skipped(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let finding = each
        .finding
        .as_ref()
        .map(|found| format!("expected {}; seen: {}", found.expected, found.seen));
    let message =
        format!("{}: {}", each.label(), finding.or(each.reason.clone()).unwrap_or_default());
    let mut case = TestCase::new(
        each.rule.id,
        with_words(status, &message, &each.text(&Style::default()).unwrap_or_default()),
    );
    case.set_classname(format!("rdma-emu.conform.{}", each.rule.topic())).set_time(each.duration);
    case
}

impl Report {
    /// The report for a CI system. Advice and known failures count as skipped.
    pub fn junit(&self) -> String {
        let mut suite = TestSuite::new("rdma-emu conform");
        suite.add_test_cases(self.judgements.iter().map(case));
        // A file of nothing but skipped cases would read as a success.
        if self.abandoned.is_some() || !self.is_anything_judged() {
            let why =
                self.abandoned.as_ref().map_or_else(|| self.conclusion(), |(_, why)| why.clone());
            let mut case = TestCase::new(
                "run",
                with_words(TestCaseStatus::non_success(NonSuccessKind::Error), &why, &why),
            );
            case.set_classname("rdma-emu.conform");
            suite.add_test_case(case);
        }
        let mut document = quick_junit::Report::new("rdma-emu conform");
        document.add_test_suite(suite).to_string().expect("a string has room")
    }
}
