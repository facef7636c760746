//! The C library adds no allocation to the data path.

use spec_tests::harness::{Hosts, Lab};

#[test]
fn more_messages_take_no_more_allocations() {
    const MORE: u64 = 3000;
    let lab = Lab::new().with_preloaded("count-allocations");
    for command in [
        "ibv_rc_pingpong -g 0 --events",
        "ibv_rc_pingpong -g 0 --new_send --ts",
        "ib_write_bw -s 64 -I 64",
    ] {
        // The client's, and its host's.
        let count = |messages: u64| {
            let output = lab.pair(Hosts::Two, &format!("{command} -n {messages}"));
            let counts =
                output.stdout.lines().filter_map(|line| line.strip_prefix("allocations: "));
            counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>()
        };
        let (few, many) = (count(1000), count(1000 + MORE));
        // How far the buffers grow depends on timing.
        assert!(few > 0 && many < few + MORE / 10, "{command}: {few}, then {many}");
    }
}
