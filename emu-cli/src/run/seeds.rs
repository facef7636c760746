//! `--seeds`: hunting for a seed under which the command fails.

use std::ffi::OsString;
use std::ops::RangeInclusive;

pub type Seeds = RangeInclusive<u64>;

/// Reads `1..20`, which includes both.
pub fn parse(text: &str) -> Result<Seeds, &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    let range =
        text.split_once("..").and_then(|(first, last)| Some(number(first)?..=number(last)?));
    range.filter(|range| !range.is_empty()).ok_or("give the first seed and the last, as in 1..20")
}

/// Our own command line, for a shell, with one seed in place of the range. Its last `command_words`
/// words are the command's.
pub fn command_line(
    arguments: impl Iterator<Item = OsString>,
    command_words: usize,
    seed: u64,
) -> String {
    let mut words: Vec<_> = arguments.map(|word| word.to_string_lossy().into_owned()).collect();
    let ours = &words[..words.len().saturating_sub(command_words)];
    if let Some(at) = ours.iter().position(|word| word == "--seeds" || word.starts_with("--seeds="))
    {
        let last = at + usize::from(words[at] == "--seeds");
        words.splice(at..=last, ["--seed".into(), seed.to_string()]);
    }
    shell_line(&words)
}

/// Words as a shell would read them back.
pub fn shell_line(words: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "%=,+-_./:@".contains(c))
    };
    // Quoting fails only for a zero byte, which no argument has.
    let quote = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            shlex::try_quote(word).unwrap_or_default().into()
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_range_becomes_the_seed() {
        for range in [&["--seeds", "1..9"][..], &["--seeds=1..9"]] {
            let words =
                [&["rdma-emu", "run"], range, &["--fault", "drop=1%", "sh", "--seeds", "a $b"]]
                    .concat();
            let line = command_line(words.iter().map(OsString::from), 3, 7);
            assert_eq!(line, "rdma-emu run --seed 7 --fault drop=1% sh --seeds 'a $b'");
        }
    }
}
