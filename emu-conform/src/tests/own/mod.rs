//! The rules that only the simulator can run: our own choices, and what no order of an agent reaches.
//!
//! They use the Rust API, and each time is exact.

/// What the manual says of one.
pub struct OwnRule {
    pub id: &'static str,
    pub source: &'static str,
    pub sentence: &'static str,
}

pub struct OwnTopic {
    pub title: &'static str,
    pub rules: &'static [OwnRule],
}

/// A topic's table, and a test for each row. A row has an id, a function, a source and a sentence.
macro_rules! topic {
    ($title:literal $($id:literal $run:ident, $source:literal, $sentence:literal)*) => {
        pub const TOPIC: super::OwnTopic = super::OwnTopic {
            title: $title,
            rules: &[$(super::OwnRule { id: $id, source: $source, sentence: $sentence }),*],
        };

        mod holds {
            $(
                #[test]
                fn $run() {
                    super::with_both_settings(super::$run);
                }
            )*
        }
    };
}

mod acks;
mod atomics;
mod bench;
mod congestion;
mod credits;
mod draining;
mod migration;
mod partitions;
mod placement;
mod protection;
mod queues;
mod reads;
mod refusals;
mod regions;
mod retries;
mod rnr;
mod segmentation;
mod sequence;
mod sharing;
mod states;
mod unreliable;
mod windows;
mod xrc;

pub const TOPICS: &[OwnTopic] = &[
    segmentation::TOPIC,
    acks::TOPIC,
    retries::TOPIC,
    rnr::TOPIC,
    sequence::TOPIC,
    reads::TOPIC,
    atomics::TOPIC,
    refusals::TOPIC,
    protection::TOPIC,
    credits::TOPIC,
    congestion::TOPIC,
    unreliable::TOPIC,
    states::TOPIC,
    draining::TOPIC,
    windows::TOPIC,
    placement::TOPIC,
    partitions::TOPIC,
    migration::TOPIC,
    sharing::TOPIC,
    xrc::TOPIC,
    queues::TOPIC,
    regions::TOPIC,
];
