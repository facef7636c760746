//! The rules that run over the wire, a file for each topic.
//!
//! A rule demands only what its source does. What it checks within `ours` or `counts` is a choice of
//! our own device, to which no other is held.

use emu_agent::protocol::Feature;

use crate::bench::{Bench, Outcome};

/// Why a rule is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// These files or pages hold it. `docs/conformance.md` says where they are from.
    In(&'static str),
    /// The first of these holds it and the second does not, so it is advice.
    Disputed(&'static str),
    /// No source has confirmed it, so it is advice.
    Unchecked,
}

/// One thing that a RoCEv2 implementation must do.
#[derive(Clone, Copy)]
pub struct Rule {
    /// Its topic, a dot and its name. It never changes.
    pub id: &'static str,
    /// What it demands.
    pub sentence: &'static str,
    pub(crate) source: Source,
    /// The device must have one feature of each group.
    needs: &'static [&'static [Feature]],
    /// It waits for one of the device's timers.
    pub(crate) is_timed: bool,
    pub(crate) run: fn(&mut Bench<'_>) -> Outcome,
}

pub(crate) struct Topic {
    pub title: &'static str,
    pub rules: &'static [Rule],
}

/// A topic's table. Each row has an id, a function, what the rule needs, its source and its sentence.
/// `Write|Send` needs either.
macro_rules! topic {
    ($title:literal $($id:literal $run:ident [$($($need:ident)|+)*] $($timing:ident)?, $source:expr, $sentence:literal)*) => {
        pub(super) const TOPIC: super::Topic = super::Topic {
            title: $title,
            rules: &[$(super::Rule {
                id: $id,
                sentence: $sentence,
                source: $source,
                needs: &[$(&[$(Feature::$need),+]),*],
                is_timed: !stringify!($($timing)?).is_empty(),
                run: $run,
            }),*],
        };
    };
}

macro_rules! topics {
    ($($module:ident)*) => {
        pub(crate) const TOPICS: &[Topic] = &[$($module::TOPIC),*];
    };
}

mod acks;
mod atomics;
mod carrier;
mod cm;
mod congestion;
mod credits;
mod draining;
mod packet;
mod placement;
mod prelude;
mod protection;
mod reads;
mod refusals;
mod retries;
mod rnr;
mod segmentation;
mod sequence;
mod srq;
mod states;
mod unreliable;
mod windows;

topics! {
    packet segmentation acks retries rnr sequence reads atomics refusals protection credits congestion
    unreliable states draining srq windows placement cm
}

impl Rule {
    /// Every rule, by topic.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TOPICS.iter().flat_map(|topic| topic.rules)
    }

    /// The part of its id before the dot.
    pub fn topic(&self) -> &'static str {
        self.id.split('.').next().unwrap_or_default()
    }

    /// Where it is from.
    pub fn source(&self) -> &'static str {
        match self.source {
            Source::In(places) | Source::Disputed(places) => places,
            Source::Unchecked => "Unchecked",
        }
    }

    /// Whether a device that differs from it still passes.
    pub(crate) fn is_advice(&self) -> bool {
        !matches!(self.source, Source::In(_))
    }

    /// An agent must declare one feature of each of these groups. A rule that names no other
    /// service is about RC.
    pub(crate) fn features(&self) -> impl Iterator<Item = &'static [Feature]> {
        let is_rc = !self.needs.iter().any(|need| matches!(need, [Feature::Uc | Feature::Ud]));
        is_rc.then_some(&[Feature::Rc][..]).into_iter().chain(self.needs.iter().copied())
    }

    /// The names of the groups of which none is offered.
    pub(crate) fn lacking(&self, offered: &[Feature]) -> Vec<String> {
        let lacking = self.features().filter(|group| !group.iter().any(|it| offered.contains(it)));
        lacking.map(|group| Vec::from_iter(group.iter().map(|it| it.name())).join(" or ")).collect()
    }

    /// The names of all groups, and `timing` if it waits for a timer.
    pub fn needs(&self) -> Vec<String> {
        self.lacking(&[]).into_iter().chain(self.is_timed.then(|| "timing".into())).collect()
    }
}

impl std::fmt::Debug for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.id)
    }
}
