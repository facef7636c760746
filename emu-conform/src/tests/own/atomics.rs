//! Atomics.

use super::bench::*;

topic! { "Atomics"
    "atomics.local-buffer" local_buffer, "rxe_verbs.c; the status is Unchecked",
        "An atomic needs a local buffer of 8 bytes."
}

fn local_buffer() {
    for length in [0, 7, 9] {
        let bench = Bench::rc();
        bench.post(SendRequest::fetch_add(1, FAR, 5), length);
        bench.sends([]);
        bench.completes([(1, Status::LocalLength)]);
    }
}
