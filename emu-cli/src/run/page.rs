//! `--html`: the run, drawn like a lesson.

use emu_teach::Chronicle;
use parking_lot::Mutex;

use super::seeds::shell_line;
use crate::report::{Ending, Report};

/// The characters of the command that fit a title.
const LONGEST_TITLE: usize = 80;

/// The page, as far as the run has come.
pub fn render(chronicle: &Mutex<Chronicle>, report: &Report, ending: Option<&Ending>) -> String {
    let words = shell_line(&report.command);
    let mut title = words.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = title.char_indices().nth(LONGEST_TITLE) {
        title.replace_range(end.., "…");
    }
    let outcome = match ending {
        Some(ending) => format!("The run ended with {}.", ending.status),
        None => "The run had not ended when this page was written.".into(),
    };
    // The program waits while the chronicle is locked, so the page is laid out from a copy.
    let chronicle = chronicle.lock().clone();
    chronicle.story(&title, &outcome.replace("status: ", "status ")).html()
}
