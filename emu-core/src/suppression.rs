//! Suppressions: lines that silence the messages of one check, in some code.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::debugging::{Check, Topic};
use crate::message::{Frame, Stack};
use crate::types::ChoiceError;

/// The calls of each stack that a suggested line names.
const NAMED_FRAMES: usize = 6;

/// Between two patterns, it says that the second is the caller of the first.
const FROM: &str = "from";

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
        if let Some(path) = patterns
            .iter()
            .find(|pattern| ["/", "./", "../"].iter().any(|start| pattern.starts_with(start)))
        {
            return Err(format!("{path:?} is a path: give only the library's file name"));
        }
        let is_joint = |word: &String| word == FROM;
        if patterns.split(is_joint).any(<[_]>::is_empty) {
            return Err(format!("`{FROM}` needs a pattern on each side"));
        }
        Ok(Some(Self { check: check.to_lowercase(), patterns: patterns.into() }))
    }

    /// Whether it is for this check.
    pub fn covers(&self, check: &str) -> bool {
        [check, "*"].contains(&&*self.check)
    }

    /// Whether it silences a message of this check, from this program, about these places.
    pub fn matches(&self, check: &str, program: &str, stacks: &[Stack]) -> bool {
        let is_found = |chain: &[String]| {
            let chain: Vec<_> =
                chain.iter().step_by(2).map(|pattern| WildMatch::new(pattern)).collect();
            let fits = |calls: &[Frame]| {
                chain
                    .iter()
                    .zip(calls)
                    .all(|(pattern, call)| names(call).any(|name| pattern.matches(&name)))
            };
            matches!(&chain[..], [only] if only.matches(program))
                || stacks.iter().any(|stack| stack.frames.windows(chain.len()).any(fits))
        };
        self.covers(check)
            && self.patterns.chunk_by(|first, next| first == FROM || next == FROM).all(is_found)
    }

    /// The line that silences such a message, and as few others as it can.
    pub fn line_for(check: &str, program: &str, stacks: &[Stack]) -> String {
        let mut words = vec![check.to_owned()];
        for stack in stacks {
            for (depth, frame) in stack.frames.iter().take(NAMED_FRAMES).enumerate() {
                words.extend((depth > 0).then(|| FROM.into()));
                words.push(match frame.function.as_deref().map(short_function) {
                    Some(name) if name != FROM => name.into(),
                    _ => frame.address(),
                });
            }
        }
        if words.len() == 1 {
            words.push(if ["", FROM].contains(&program) { "*" } else { program }.into());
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
    fn a_suggested_line_spares_another_path_through_the_same_functions() {
        let line = Suppression::line_for("leaks", "server", &stack(&[("put", "a"), ("main", "a")]));
        assert_eq!(line, "leaks put from main");
        let longer = stack(&[("put", "a"), ("own_code", "a"), ("main", "a")]);
        assert!(!silences(&line, &longer) && silences("leaks put main", &longer));
    }

    #[test]
    fn a_wrong_line_is_refused_with_its_cause() {
        for (line, cause) in [
            ("leeks main", "the choices are buffer-reuse"),
            ("leaks put from", "each side"),
            ("leaks", "needs a function"),
            ("leaks 'main", "not closed"),
            ("leaks /usr/lib/libucp.so", "file name"),
        ] {
            assert!(Suppression::parse(line).unwrap_err().contains(cause), "{line}");
        }
        assert_eq!(Suppression::parse("  # a comment"), Ok(None));
    }
}
