//! Annotations, which GitHub Actions reads from a step's output as workflow commands.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use emu_verbs::{Frame, Message, MessageKind};

use super::{Ending, Reason};

fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape(text).replace(':', "%3A").replace(',', "%2C")
}

/// The properties of the innermost call whose source is in the repository.
fn source_of(message: &Message, workspace: &Path) -> Option<String> {
    message.stacks.iter().flat_map(|stack| &stack.frames).find_map(
        |Frame { file, line, .. }| {
            let file = Path::new(file.as_ref()?).strip_prefix(workspace).ok()?;
            Some(format!(",file={},line={}", escape_property(file.to_str()?), (*line)?))
        },
    )
}

fn annotation(level: &str, check: &str, source: Option<String>, text: &str) -> String {
    let title = escape_property(&format!("rdma-emu {check}"));
    format!("::{level} title={title}{}::{}\n", source.unwrap_or_default(), escape(text))
}

/// Does nothing outside GitHub Actions. A run that has passed gets none for its explanations.
pub fn annotate(messages: &[Message], ending: &Ending) {
    if std::env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    let workspace = std::env::var_os("GITHUB_WORKSPACE");
    let of_message = |message: &Message| {
        let level = match message.kind {
            _ if message.suppressed => return None,
            MessageKind::Finding => "error",
            MessageKind::Warning => "warning",
            _ if ending.status.success() => return None,
            _ => "notice",
        };
        let source =
            workspace.as_ref().and_then(|workspace| source_of(message, workspace.as_ref()));
        Some(annotation(level, &message.check, source, &message.to_string()))
    };
    let failures = ending
        .failures
        .iter()
        .filter(|(reason, _)| matches!(reason, Reason::Timeout | Reason::Traffic));
    let failures = failures.map(|(reason, text)| annotation("error", reason.name(), None, text));
    let mut seen = BTreeSet::new();
    let text: String = messages
        .iter()
        .filter_map(of_message)
        .chain(failures)
        .filter(|line| seen.insert(line.clone()))
        .collect();
    if !text.is_empty() {
        // A command must start its line, and the program's last line may lack its end.
        let _ = std::io::stderr().write_all(format!("\n{text}").as_bytes());
    }
}
