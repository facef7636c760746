//! Reading a table's values. A mistake gets its line and the valid choices.

use std::ops::RangeInclusive;
use std::time::Duration;

use emu_core::switch::{MAX_RATE, MIN_RATE};

use super::tree::{Node, Origin, Value};
use crate::Result;
use crate::parse_duration;
use crate::units::{parse_number, parse_rate, parse_size, span};

/// No time in a scenario is later than this.
const LONGEST: Duration = Duration::from_secs(1_000_000);

/// What a word means, or what it should have been.
pub(super) type Reading<T> = std::result::Result<T, String>;

/// A name's words, whatever their case and whatever stands between them.
pub(crate) fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

pub(super) fn not_a_choice<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> String {
    format!("{word:?} is not one of {}", choices.collect::<Vec<_>>().join(", "))
}

pub(super) fn choose<T: Clone>(choices: &[(&str, T)], word: &str) -> Reading<T> {
    let found = choices.iter().find(|(name, _)| words(name) == words(word));
    found
        .map(|(_, value)| value.clone())
        .ok_or_else(|| not_a_choice(word, choices.iter().map(|(name, _)| *name)))
}

/// Reads the name of a QP, a node or a flow.
pub(super) fn name(word: &str) -> Reading<String> {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let is_valid = is_plain && (1..=12).contains(&word.len()) && !words(word).is_empty();
    is_valid.then(|| word.to_owned()).ok_or("give 1 to 12 letters, digits, - or _".into())
}

/// Sets a field if the table has a value for it.
pub(super) fn update<T>(field: &mut T, value: Option<T>) {
    value.into_iter().for_each(|value| *field = value);
}

#[derive(Clone)]
pub(super) struct Fields {
    pub origin: Origin,
    /// Those that have not been read.
    entries: Vec<(String, Node)>,
    /// Every key that has been asked for.
    known: Vec<&'static str>,
}

impl Fields {
    pub fn of(node: Node, what: &str) -> Result<Self> {
        match node.value {
            Value::Table(entries) => Ok(Self { origin: node.origin, entries, known: Vec::new() }),
            _ => Err(node.origin.blame(format!("{what} is a table of NAME = VALUE"))),
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Node> {
        self.known.push(key);
        let index = self.entries.iter().position(|(name, _)| name == key)?;
        Some(self.entries.remove(index).1)
    }

    fn word<T>(key: &str, node: &Node, read: impl Fn(&str) -> Reading<T>) -> Result<T> {
        let reading = match &node.value {
            Value::Word(word) => read(word),
            _ => Err("give one value, not a list or a table".into()),
        };
        reading.map_err(|why| node.origin.blame(format!("{key}: {why}")))
    }

    pub fn read<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&str) -> Reading<T>,
    ) -> Result<Option<T>> {
        self.take(key).map(|node| Self::word(key, &node, read)).transpose()
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.read(key, |word| Ok(word.trim().into()))
    }

    pub fn number<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: TryFrom<u64> + PartialOrd + std::fmt::Display,
    {
        self.read(key, |word| {
            let number = parse_number(word).and_then(|number| T::try_from(number).ok());
            number.filter(|number| range.contains(number)).ok_or_else(|| {
                format!("{word:?} is not a whole number from {} to {}", range.start(), range.end())
            })
        })
    }

    pub fn size<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: TryFrom<u64> + PartialOrd + std::fmt::Display,
    {
        self.read(key, |word| {
            let bytes = parse_size(word).and_then(|bytes| T::try_from(bytes).ok());
            bytes.filter(|bytes| range.contains(bytes)).ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                format!(
                    "{word:?} is not a size from {least} to {most} bytes, such as 4096 or \"2MB\""
                )
            })
        })
    }

    /// In bits a second.
    pub fn rate(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.read(key, |word| match parse_rate(word)? {
            rate @ MIN_RATE..=MAX_RATE => Ok(rate),
            _ => Err(format!("{word:?} is not from 1 Mb/s to 3,200 Gb/s")),
        })
    }

    pub fn time(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.read(key, |word| match parse_duration(word)? {
            time if time > LONGEST => {
                Err(format!("{word:?} is over the limit of {}", span(LONGEST)))
            }
            time => Ok(time),
        })
    }

    pub fn choice<T: Clone>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        self.read(key, |word| choose(choices, word))
    }

    pub fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// A list's items. One value alone is a list of one, and an empty string a list of none.
    fn items(&mut self, key: &'static str, most: usize) -> Result<Option<Vec<Node>>> {
        let Some(node) = self.take(key) else { return Ok(None) };
        let items = match node.value {
            Value::List(items) => items,
            Value::Word(word) if word.is_empty() => Vec::new(),
            _ => vec![node],
        };
        match items.get(most) {
            Some(extra) => Err(extra.origin.blame(format!("{key}: the limit is {most} of these"))),
            None => Ok(Some(items)),
        }
    }

    pub fn list<T>(
        &mut self,
        key: &'static str,
        most: usize,
        read: impl Fn(&str) -> Reading<T>,
    ) -> Result<Option<Vec<T>>> {
        let each =
            |items: Vec<Node>| items.iter().map(|item| Self::word(key, item, &read)).collect();
        self.items(key, most)?.map(each).transpose()
    }

    pub fn tables(&mut self, key: &'static str, most: usize) -> Result<Vec<Self>> {
        self.items(key, most)?.into_iter().flatten().map(|item| Self::of(item, key)).collect()
    }

    /// The same, where an item that is no table is short for one with only the key `short`.
    pub fn tables_or(&mut self, key: &'static str, most: usize, short: &str) -> Result<Vec<Self>> {
        let table = |item: Node| match item.value {
            Value::Table(_) => item,
            _ => Node {
                origin: item.origin.clone(),
                value: Value::Table(vec![(short.into(), item)]),
            },
        };
        self.items(key, most)?
            .into_iter()
            .flatten()
            .map(|item| Self::of(table(item), key))
            .collect()
    }

    /// Where the first of these keys that it has stands, or else where it does itself.
    pub fn origin_of(&self, keys: &[&str]) -> Origin {
        let entry = keys.iter().find_map(|key| self.entries.iter().find(|(name, _)| name == key));
        entry.map_or(&self.origin, |(_, node)| &node.origin).clone()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name == key)
    }

    pub fn table(&mut self, key: &'static str) -> Result<Option<Self>> {
        Ok(self.tables(key, 1)?.pop())
    }

    /// Complains that `key` is missing, unless another key is likelier to be the mistake.
    pub fn lacks(&self, key: &str, advice: &str) -> crate::Error {
        let others: Vec<_> = self.entries.iter().map(|(name, _)| name.as_str()).collect();
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" (it has {})", others.join(", "))
        };
        self.origin.blame(format!("this needs `{key}`{others}: {advice}"))
    }

    /// Refuses any key that no one asked for.
    pub fn finish(self) -> Result<()> {
        let Some((key, node)) = self.entries.first() else { return Ok(()) };
        Err(node.origin.blame(match self.known.contains(&key.as_str()) {
            true => format!("{key} is given twice"),
            false => format!("{key:?} means nothing here: the keys are {}", self.known.join(", ")),
        }))
    }
}
