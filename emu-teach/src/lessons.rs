//! The scenarios that are built in.

use crate::{Error, Result, Scenario, Source};

/// A scenario that explains one thing.
#[derive(Clone, Copy, Debug)]
pub struct Lesson {
    name: &'static str,
    source: &'static str,
}

macro_rules! lessons {
    ($($name:literal)*) => {
        &[$(Lesson { name: $name, source: include_str!(concat!("../lessons/", $name, ".toml")) }),*]
    };
}

impl Lesson {
    /// Every lesson, in the order to read them.
    pub const ALL: &[Self] = lessons![
        "bring-up" "segmentation" "send-write-read" "lost-packet" "lost-ack" "lost-read-response"
        "duplicate-atomic" "rnr" "retries" "psn-wrap" "access-error" "rc-uc-ud" "drain" "migration"
        "cm" "congestion" "port-info" "udma" "goodput-vs-loss" "incast" "pfc" "victim-flow" "dcqcn"
        "pfc-deadlock"
    ];

    /// The lesson with this name, in any letter case.
    pub fn named(name: &str) -> Result<Self> {
        let found = Self::ALL
            .iter()
            .find(|lesson| lesson.name.eq_ignore_ascii_case(&name.replace('_', "-")));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|lesson| lesson.name).collect();
            Error::Input(format!(
                "there is no lesson {name:?}: the lessons are {}",
                names.join(", ")
            ))
        })
    }

    /// What to call it on the command line.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its scenario file.
    pub fn source(&self) -> &'static str {
        self.source
    }

    /// The same, with changes such as `rnr_retry=0`.
    pub fn with(&self, changes: &[String]) -> Result<Source> {
        Source::parse(&format!("lesson {}", self.name), self.source, changes)
    }

    /// Its scenario, if that has two hosts.
    pub fn scenario(&self, changes: &[String]) -> Result<Scenario> {
        Scenario::of(&self.with(changes)?)
    }
}
