//! Arbitrary input for each parser, and for what acts on its result.
//!
//! The seed is fixed. `PROPTEST_CASES` runs more cases, and `PROPTEST_RNG_SEED` others.

mod connections;
mod control;
mod mads;
mod packets;
mod rules;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(4791);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Bytes to overwrite.
type Damage = Vec<(Index, u8)>;

/// Often none, so that most input gets past the first check.
fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![any::<u8>(), select(&[0, 1, 0x80, 0xff][..])];
    prop_oneof![2 => Just(Vec::new()), 1 => prop::collection::vec((any::<Index>(), byte), 1..6)]
}

fn harm(bytes: &mut [u8], damage: &Damage) {
    damage.iter().for_each(|(place, byte)| *place.get_mut(bytes) = *byte);
}
