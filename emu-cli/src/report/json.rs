//! `--report`

use emu_verbs::{Message, Stack};
use serde_json::{Value, json};

use super::{Ending, Messages, Report};

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

fn frames(stack: &Stack) -> impl Iterator<Item = Value> {
    stack.frames.iter().enumerate().map(|(depth, frame)| {
        json!({
            "place": stack.what,
            "depth": depth,
            "function": frame.function,
            "file": frame.file,
            "line": frame.line,
            "library": frame.library,
            "offset": frame.offset,
        })
    })
}

fn message(message: &Message) -> Value {
    let mut process = json!({ "pid": message.pid, "program": message.program });
    if let Some(node) = message.node {
        process["node"] = node.to_string().into();
    }
    json!({
        "kind": message.kind,
        "check": message.check,
        "message": message.text,
        "count": message.count,
        "process": process,
        "stack": message.stacks.iter().flat_map(frames).collect::<Value>(),
        "suppressions": message.suppressions,
    })
}

/// There is no ending while the command runs.
pub fn render(report: &Report, ending: Option<&Ending>) -> String {
    let Messages { shown, suppressed, omitted } = report.messages();
    let failures = ending.iter().flat_map(|ending| &ending.failures);
    let report = json!({
        "format": FORMAT,
        "command": report.command,
        "seed": report.hosts.any().seed(),
        "exit_code": ending.and_then(Ending::exit_code),
        "failures": failures.map(|(reason, text)| json!({ "reason": reason.name(), "message": text })).collect::<Value>(),
        "messages": shown.iter().map(message).collect::<Value>(),
        "suppressed": suppressed,
        "omitted": omitted,
    });
    format!("{report:#}\n")
}
