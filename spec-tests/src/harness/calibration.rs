//! Running perftest again when it has failed to time the CPU.
//!
//! Before each report it fits the cycle counter to the clock, and losing its core between two readings
//! spoils the fit. A bandwidth test without `-F` then exits. The others go on, with void figures.

use std::cell::Cell;
use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Output;

const RETRIES: u32 = 2;

/// What an attempt's jobs printed, from the least to the most decisive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Nothing,
    BadFit,
    GaveUp,
    Panic,
}

const SIGNS: [(&str, Sign); 3] = [
    ("Correlation coefficient r^2", Sign::BadFit),
    ("Can't produce a report", Sign::GaveUp),
    ("panicked at", Sign::Panic),
];

thread_local! {
    static SEEN: Cell<Sign> = const { Cell::new(Sign::Nothing) };
}

/// Looks at a job's last output.
pub(super) fn note(output: &Output) {
    for (words, sign) in SIGNS {
        if output.stderr.contains(words) || output.stdout.contains(words) {
            SEEN.set(SEEN.get().max(sign));
        }
    }
}

/// Runs `attempt`, and again if perftest gave up its report or passed with void figures.
///
/// A failure stands if perftest only warned, or if anything that the attempt ran panicked.
pub fn calibrated<T>(attempt: impl Fn() -> T) -> T {
    for _ in 0..RETRIES {
        SEEN.set(Sign::Nothing);
        match (catch_unwind(AssertUnwindSafe(&attempt)), SEEN.get()) {
            (_, Sign::GaveUp) | (Ok(_), Sign::BadFit) => {}
            (Ok(value), _) => return value,
            (Err(panic), _) => resume_unwind(panic),
        }
        // Not `eprintln!`, which a passing test would hide.
        let thread = std::thread::current();
        let name = thread.name().unwrap_or("a test");
        let _ = writeln!(stderr(), "{name} runs again: perftest could not time the CPU");
    }
    attempt()
}
