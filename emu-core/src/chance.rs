//! Seeded decisions. Each is a hash of what it is about, so no race can change it.

/// The finaliser of SplitMix64, folded over the words.
pub fn mix(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |state, word| {
        let x = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

/// Whether a result of [`mix`] falls within a chance from 0 to 1.
pub fn happens(random: u64, chance: f64) -> bool {
    ((random >> 11) as f64) < chance * (1u64 << 53) as f64
}
