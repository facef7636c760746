//! Running perftest again when it has failed to time the CPU.
//!
//! Before each report it fits the cycle counter to the clock. Losing its core between two readings
//! spoils the fit, and it then gives up, whatever the device did. No flag turns that off.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Output;

const COMPLAINT: &str = "Correlation coefficient r^2";
const RETRIES: u32 = 2;

thread_local! {
    static SPOILED: Cell<bool> = const { Cell::new(false) };
}

/// Looks at a job's last output. A guest's console is on standard output.
pub(super) fn note(output: &Output) {
    if output.stderr.contains(COMPLAINT) || output.stdout.contains(COMPLAINT) {
        SPOILED.set(true);
    }
}

/// Runs `attempt`, and again if one of the jobs that it ended had that complaint. Any other failure stands.
pub fn calibrated<T>(attempt: impl Fn() -> T) -> T {
    for _ in 0..RETRIES {
        SPOILED.set(false);
        let outcome = catch_unwind(AssertUnwindSafe(&attempt));
        if !SPOILED.take() {
            return outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
        eprintln!("perftest could not time the CPU, so this runs again");
    }
    attempt()
}
