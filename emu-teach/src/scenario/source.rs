//! A scenario's text, and the keys that every kind of scenario has.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::MOST_ENTRIES;
use super::fields::Fields;
use super::tree::Node;
use crate::story::{Remark, Tone};
use crate::{Error, Result};

/// Raised only for a change that an older release would misread.
const FORMAT: u64 = 1;
const MOST_TEXT: usize = 1 << 18;
const SWEEP_FLAG: &str = "--sweep";
/// The most values in a sweep.
const MOST_RUNS: usize = 64;

/// A scenario's text with the user's changes, before its values are checked.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    root: Node,
    changes: Vec<String>,
    /// The key and the value of its run in a sweep, and whether that sweep is the user's.
    swept: Option<(String, String, bool)>,
    is_explored: bool,
}

fn check_size(name: &str, size: usize) -> Result<()> {
    match size > MOST_TEXT {
        true => Err(Error::Input(format!("{name}: a scenario is at most {} KiB", MOST_TEXT >> 10))),
        false => Ok(()),
    }
}

impl Source {
    /// Reads a file, and applies changes such as `rnr_retry=0`.
    pub fn read(path: &Path, changes: &[String]) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MOST_TEXT as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
        check_size(&name, bytes.len())?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            Error::Input(format!(
                "{name}, line {line}: this is not UTF-8 text, as a scenario must be"
            ))
        })?;
        Self::parse(&name, &text, changes)
    }

    /// The same, from text. Messages call it `name`.
    pub fn parse(name: &str, text: &str, changes: &[String]) -> Result<Self> {
        check_size(name, text.len())?;
        let mut root = Node::parse(name, text.trim_start_matches('\u{feff}'))?;
        changes.iter().try_for_each(|change| root.set("--set", change))?;
        Ok(Self {
            name: name.into(),
            root,
            changes: changes.into(),
            swept: None,
            is_explored: false,
        })
    }

    /// The same, with one value of a sweep.
    pub(crate) fn with(&self, Sweep { key, place, .. }: &Sweep, value: &str) -> Result<Self> {
        let mut source =
            Self { swept: Some((key.clone(), value.into(), place == SWEEP_FLAG)), ..self.clone() };
        source.root.set(place, &format!("{key}={value}")).map(|()| source)
    }

    /// Takes the changes for the run's purpose. The file's expectations then give way to those of its suggestion, and
    /// the story ends with what has come of the change.
    #[must_use]
    pub fn explored(self) -> Self {
        Self { is_explored: true, ..self }
    }

    /// The keys that a change or a sweep has set, each with its value. The last holds.
    pub(super) fn settings(&self) -> Vec<(String, String)> {
        let changes = self.changes.iter().filter_map(|change| change.split_once('='));
        let swept = self.swept.iter().map(|(key, value, _)| (&**key, &**value));
        changes
            .chain(swept)
            .map(|(key, value)| (plain(key), value.trim().trim_matches(['"', '\'']).into()))
            .collect()
    }

    fn fields(&self) -> Result<Fields> {
        Fields::of(self.root.clone(), "a scenario")
    }

    /// Whether it has flows among many hosts, and not the steps of two.
    pub(crate) fn is_network(&self) -> bool {
        let has = |top: Fields| {
            ["flow", "topology", "link"].iter().any(|key| top.has(key)) && !top.has("step")
        };
        self.fields().is_ok_and(has)
    }

    pub(super) fn own_sweep(&self) -> Result<Option<Sweep>> {
        let mut top = self.fields()?;
        let place = format!("{}: sweep", top.origin_of(&["sweep"]));
        Ok(top.read("sweep", Sweep::read)?.flatten().map(|sweep| Sweep { place, ..sweep }))
    }

    /// Its own sweep, unless a change has fixed that key.
    pub(crate) fn sweep(&self) -> Result<Option<Sweep>> {
        let is_fixed = |sweep: &Sweep| {
            self.changes.iter().any(|change| plain(change).starts_with(&format!("{}=", sweep.key)))
        };
        Ok(self.own_sweep()?.filter(|sweep| !is_fixed(sweep)))
    }

    /// Reads the common keys, and gives those that are left, and the expectations that suit the changes.
    pub(super) fn open(&self) -> Result<(Preface, Fields, Vec<Fields>)> {
        let mut top = self.fields()?;
        top.read("format", |word| match crate::parse_number(word) {
            Some(FORMAT) => Ok(()),
            _ => Err(format!(
                "this rdma-emu reads format {FORMAT}: a later one needs a newer release"
            )),
        })?;
        let (title, about) = (top.text("title")?, top.text("about")?);
        let (suggestion, tried) = top.table("try")?.map(Suggestion::read).transpose()?.unzip();
        top.read("sweep", Sweep::read)?;
        let preface = Preface {
            title: title.unwrap_or_else(|| self.name.clone()),
            about: about.unwrap_or_default(),
            suggestion,
            changes: self.changes.clone(),
            is_explored: self.is_explored,
            is_swept: self.swept.as_ref().is_some_and(|(.., is_users)| *is_users),
            seed: top.number("seed", 0..=u64::MAX)?.unwrap_or(0),
            until: top.time("until")?.unwrap_or(Duration::from_secs(60)),
        };
        let usual = top.tables("expect", MOST_ENTRIES)?;
        let tried = tried.filter(|_| preface.tried().is_some()).unwrap_or_default();
        Ok((preface, top, if self.is_explored { tried } else { usual }))
    }
}

/// A change without its spaces and its letter case.
fn plain(change: &str) -> String {
    change.split_whitespace().collect::<String>().to_lowercase()
}

/// One key, and a value of it for each run.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub(crate) key: String,
    pub(crate) values: Vec<String>,
    /// Where it was given.
    place: String,
}

impl Sweep {
    /// An empty text is no sweep.
    fn read(text: &str) -> std::result::Result<Option<Self>, String> {
        (!text.trim().is_empty()).then(|| text.parse()).transpose()
    }
}

/// Reads `KEY=A,B,C`.
impl std::str::FromStr for Sweep {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (key, values) = text.split_once('=').unwrap_or_default();
        let values: Vec<_> = values.split(',').map(|value| value.trim().to_owned()).collect();
        if key.trim().is_empty() || values.iter().any(String::is_empty) {
            return Err("give KEY=A,B,C, such as delay=1us,2us,5us".into());
        } else if values.len() > MOST_RUNS {
            return Err(format!("this has {} values, and the limit is {MOST_RUNS}", values.len()));
        }
        Ok(Self { key: plain(key), values, place: SWEEP_FLAG.into() })
    }
}

/// A change that a lesson's author suggests.
#[derive(Clone, Debug)]
pub struct Suggestion {
    /// A value for `--set`.
    pub change: String,
    /// The words that follow "to" in saying why.
    pub purpose: String,
    /// What comes of it.
    pub(crate) outcome: String,
}

impl Suggestion {
    /// It comes with the expectations that hold after the change.
    fn read(mut fields: Fields) -> Result<(Self, Vec<Fields>)> {
        let (change, purpose, outcome) =
            (fields.text("set")?, fields.text("to")?, fields.text("then")?);
        let (expected, origin) = (fields.tables("expect", MOST_ENTRIES)?, fields.origin.clone());
        fields.finish()?;
        let (change, purpose) =
            change.zip(purpose).ok_or_else(|| origin.blame("try needs both `set` and `to`"))?;
        Ok((Self { change, purpose, outcome: outcome.unwrap_or_default() }, expected))
    }
}

/// What every scenario has.
#[derive(Clone, Debug)]
pub(crate) struct Preface {
    pub title: String,
    about: String,
    pub suggestion: Option<Suggestion>,
    pub changes: Vec<String>,
    pub is_explored: bool,
    /// The user has asked for a sweep.
    is_swept: bool,
    pub seed: u64,
    pub until: Duration,
}

pub(crate) fn paragraphs(text: &str) -> Vec<Remark> {
    let text = text.replace('\r', "");
    let paragraphs =
        text.split("\n\n").map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    paragraphs.filter(|text| !text.is_empty()).map(|text| Remark::new(Tone::Plain, text)).collect()
}

impl Preface {
    pub fn opening(&self) -> Vec<Remark> {
        paragraphs(&self.about)
    }

    /// The suggestion, if it is the one change that has been made.
    pub fn tried(&self) -> Option<&Suggestion> {
        let is_made = |suggestion: &&Suggestion| matches!(&*self.changes, [only] if plain(only) == plain(&suggestion.change));
        self.suggestion.as_ref().filter(is_made).filter(|_| !self.is_swept)
    }

    /// The last sentence of a "Setting" line.
    pub fn changed(&self) -> String {
        match self.changes.is_empty() {
            true => String::new(),
            false => format!(" Changed: {}.", self.changes.join(" and ")),
        }
    }
}
