//! Suppressions: lines that silence the messages of one check, in some code.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::debugging::{Check, Topic};
use crate::message::{Frame, Stack};
use crate::types::ChoiceError;

/// The calls of each stack that a suggested line names.
const NAMED_FRAMES: usize = 6;

/// A check, or `*`, and patterns that must each match some call of a message's stacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suppression {
    check: String,
    patterns: Vec<String>,
}

/// A C++ function's name without its parameters. Any other name is left whole.
fn short_function(function: &str) -> &str {
    let is_parameters = |&(at, _): &(usize, &str)| {
        at > 0 && !function[..at].ends_with("::") && !function[at..].starts_with("(anonymous")
    };
    function.match_indices('(').find(is_parameters).map_or(function, |(at, _)| &function[..at])
}

/// All that a pattern may call a frame.
fn names(frame: &Frame) -> impl Iterator<Item = String> {
    let functions = frame.function.iter().flat_map(|name| [name, short_function(name)]);
    let libraries = [&*frame.library].into_iter().chain(frame.library.split(".so").next());
    functions.chain(libraries).map(String::from).chain([frame.address()]).chain(frame.source())
}

impl Suppression {
    /// Reads one line of a file. A blank one, or a comment, has none.
    pub fn parse(line: &str) -> Result<Option<Self>, String> {
        let words = shlex::split(line).ok_or("a quotation mark is not closed")?;
        let Some((check, patterns)) = words.split_first() else { return Ok(None) };
        let checks = Check::ALL.iter().map(|&check| check.into());
        let topics = Topic::ALL.iter().map(|&topic| topic.into());
        let choices: Vec<&str> = checks.chain(topics).chain(["*"]).collect();
        if !choices.contains(&&*check.to_lowercase()) {
            return Err(ChoiceError::new(check, "a check", &choices).to_string());
        }
        if patterns.is_empty() || patterns.iter().any(String::is_empty) {
            return Err(format!("{check} needs a function or a library after it, or * for any"));
        }
        if let Some(path) = patterns.iter().find(|pattern| pattern.starts_with(['/', '.'])) {
            return Err(format!("{path:?} is a path: give only the library's file name"));
        }
        Ok(Some(Self { check: check.to_lowercase(), patterns: patterns.into() }))
    }

    /// Whether it silences a message of this check, from this program, about these places.
    pub fn matches(&self, check: &str, program: &str, stacks: &[Stack]) -> bool {
        let is_found = |pattern: &String| {
            let pattern = WildMatch::new(pattern);
            let mut names = stacks.iter().flat_map(|stack| &stack.frames).flat_map(names);
            pattern.matches(program) || names.any(|name| pattern.matches(&name))
        };
        [check, "*"].contains(&&*self.check) && self.patterns.iter().all(is_found)
    }

    /// The line that silences such a message, and as few others as it can.
    pub fn line_for(check: &str, program: &str, stacks: &[Stack]) -> String {
        let mut words = vec![check.to_owned()];
        for frame in stacks.iter().flat_map(|stack| stack.frames.iter().take(NAMED_FRAMES)) {
            let name = frame
                .function
                .as_deref()
                .map_or_else(|| frame.address(), |name| short_function(name).into());
            if !words[1..].contains(&name) && !name.starts_with('.') {
                words.push(name);
            }
        }
        if words.len() == 1 {
            words.push(if program.is_empty() {
                "*".into()
            } else {
                program.replacen('.', "?", program.starts_with('.').into())
            });
        }
        // It fails only for a zero byte, which no name has.
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    /// About how many bytes it takes in a message to the host.
    pub fn size(&self) -> usize {
        self.patterns
            .iter()
            .chain([&self.check])
            .map(|word| format!("{word:?},").len())
            .sum::<usize>()
            + 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(calls: &[(&str, &str)]) -> [Stack; 1] {
        let frame = |&(function, library): &(&str, &str)| Frame {
            function: Some(function.to_owned()).filter(|name| !name.is_empty()),
            library: library.into(),
            offset: 0x40,
            ..Frame::default()
        };
        [Stack { what: "posted".into(), frames: calls.iter().map(frame).collect() }]
    }

    fn silences(line: &str, stacks: &[Stack]) -> bool {
        Suppression::parse(line).unwrap().unwrap().matches("leaks", "server", stacks)
    }

    #[test]
    fn every_pattern_must_name_a_function_a_library_or_the_program() {
        let stacks = stack(&[("store::open(int)", "libstore.so.2"), ("main", "server")]);
        for line in
            ["leaks store::open", "LEAKS libstore", "* libst*.so.? main", "leaks server # ours"]
        {
            assert!(silences(line, &stacks), "{line}");
        }
        for line in
            ["unsignaled store::open", "leaks store", "leaks libstore other", "leaks client"]
        {
            assert!(!silences(line, &stacks), "{line}");
        }
    }

    #[test]
    fn a_suggested_line_silences_its_own_stack_whatever_the_names_are() {
        let other = stack(&[("other", "libother.so")]);
        for name in [
            "<T as Drop>::drop",
            "(anonymous namespace)::f(char*)",
            "a'b\"c #d",
            "operator()(int)",
            "",
        ] {
            let own = stack(&[(name, "lib own.so")]);
            let line = Suppression::line_for("leaks", "server", &own);
            assert!(silences(&line, &own) && !silences(&line, &other), "{line}");
        }
    }

    #[test]
    fn a_wrong_line_is_refused_with_its_cause() {
        for (line, cause) in [
            ("leeks main", "the choices are buffer-reuse"),
            ("leaks", "needs a function"),
            ("leaks 'main", "not closed"),
            ("leaks /usr/lib/libucp.so", "file name"),
        ] {
            assert!(Suppression::parse(line).unwrap_err().contains(cause), "{line}");
        }
        assert_eq!(Suppression::parse("  # a comment"), Ok(None));
    }
}
