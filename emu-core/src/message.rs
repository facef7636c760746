//! What a process tells the user, as its host keeps it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cluster::Node;

/// The calls of a stack that a message's text shows.
const SHOWN_FRAMES: usize = 3;

/// How much a message weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MessageKind {
    /// A check has found a mistake, which fails the run.
    Finding,
    /// A check has found something doubtful.
    Warning,
    /// Something has failed, and the program has been told so.
    Explanation,
    /// A library's call has failed in a way that libraries try on purpose.
    Probe,
}

/// One call in a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// The function, if it has a symbol.
    pub function: Option<String>,
    /// The path of its source, if there is debug information.
    pub file: Option<String>,
    /// The line there.
    pub line: Option<u32>,
    /// The file name of the program or library.
    pub library: String,
    /// The code's offset in that.
    pub offset: usize,
}

impl Frame {
    /// "libucp.so.0+0x1f3a"
    pub fn address(&self) -> String {
        format!("{}+{:#x}", self.library, self.offset)
    }

    /// "main.c:12"
    pub fn source(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?.rsplit('/').next()?, self.line?))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => {
                write!(f, "{function} ({})", self.source().unwrap_or_else(|| self.address()))
            }
            None => f.write_str(&self.address()),
        }
    }
}

/// A place in a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// What happened there, such as "posted".
    pub what: String,
    /// The program's calls, innermost first.
    pub frames: Vec<Frame>,
}

/// "posted in post (main.c:12), from main (main.c:40)"
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls: Vec<_> = self.frames.iter().take(SHOWN_FRAMES).map(Frame::to_string).collect();
        match calls.is_empty() {
            true => write!(f, "{} at an unknown place", self.what),
            false => write!(f, "{} in {}", self.what, calls.join(", from ")),
        }
    }
}

/// A finding, a warning or an explanation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// How much it weighs.
    pub kind: MessageKind,
    /// The name of its [check](crate::debugging::Check) or [topic](crate::debugging::Topic).
    pub check: String,
    /// What happened, and then the cause and the advice on lines of their own.
    pub text: String,
    /// In a cluster, the process's node.
    pub node: Option<Node>,
    /// The process.
    pub pid: u32,
    /// The file name of that process's program.
    pub program: String,
    /// The places that it is about.
    pub stacks: Vec<Stack>,
    /// The lines of a suppression file that silence it.
    pub suppressions: Vec<String>,
    /// Whether a suppression has.
    pub suppressed: bool,
    /// How often it, or one like it, has come in that process.
    pub count: u64,
    /// For a probe, the call.
    pub call: Option<String>,
    /// The device and inode of the file that the process wrote it to, if it did.
    pub written_to: Option<(u64, u64)>,
    /// The directory of the `rdma-emu run` that started the process.
    pub run: Option<String>,
}

impl Message {
    /// One that has come once, and has not been written.
    pub fn new(
        kind: MessageKind,
        check: &str,
        text: String,
        (pid, program): (u32, String),
    ) -> Self {
        Self {
            kind,
            check: check.into(),
            text,
            node: None,
            pid,
            program,
            stacks: Vec::new(),
            suppressions: Vec::new(),
            suppressed: false,
            count: 1,
            call: None,
            written_to: None,
            run: None,
        }
    }

    /// The first line of its text, with its node and its kind.
    pub fn headline(&self) -> String {
        let first = self.text.lines().next().unwrap_or_default();
        let node = self.node.map(|node| format!("{node}: ")).unwrap_or_default();
        match self.kind {
            MessageKind::Finding => format!("{node}check {}: {first}", self.check),
            MessageKind::Warning => format!("{node}warning: {first}"),
            MessageKind::Explanation | MessageKind::Probe => node + first,
        }
    }
}

/// As standard error has it.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        self.text.lines().skip(1).try_for_each(|line| write!(f, "\n{line}"))?;
        self.stacks.iter().try_for_each(|stack| write!(f, "\n{stack}"))?;
        self.suppressions.iter().try_for_each(|line| write!(f, "\nto suppress: {line}"))
    }
}

/// Replaces the characters of a program's own text that could end a line or move a terminal's cursor.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}
