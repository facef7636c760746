//! Compares `--profile rxe` with Soft-RoCE on random series of calls. `spec-tests/run series` starts it.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use spec_tests::series::{self, BothDevices, Comparison, KnownDifferences};

const USAGE: &str = "\
usage: spec-tests/run series live NAME...          compare in the guest, and shrink the first differences
       spec-tests/run series record [FILE NAME...]  save Soft-RoCE's transcripts
       spec-tests/run series compare [FILE]         compare with saved ones, with no guest
A name is KIND:SEED, KIND:FIRST-LAST or KIND:SEED:STEP,... The kinds are verbs and cm.
With no FILE, it is the recording that the tests use.";
const DEADLINE: Duration = Duration::from_secs(24 * 3600);
const MOST_SHRUNK: usize = 3;

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["live", _, ..] => Ok(live(&arguments[1..])),
        ["record"] => record(series::RECORDING, series::RECORDED_SERIES),
        ["record", file, _, ..] => record(file, &arguments[2..]),
        ["compare"] => compare(series::RECORDING),
        ["compare", file] => compare(file),
        _ => {
            eprintln!("{USAGE}");
            Ok(ExitCode::from(2))
        }
    }
}

fn live(names: &[&str]) -> ExitCode {
    let (mut devices, known) =
        (BothDevices::boot(series::lab(DEADLINE)), KnownDifferences::committed());
    let mut comparison = devices.compare(names, &known);
    for difference in comparison.unlisted.iter_mut().take(MOST_SHRUNK) {
        *difference = devices.shrink(difference.clone(), &known);
    }
    report(&comparison)
}

fn record(file: &str, names: &[&str]) -> io::Result<ExitCode> {
    series::save(file, &BothDevices::boot(series::lab(DEADLINE)).on_linux(names))?;
    Ok(ExitCode::SUCCESS)
}

fn compare(file: &str) -> io::Result<ExitCode> {
    let linux = series::load(file)?;
    let names: Vec<_> = linux.iter().map(|transcript| &transcript.name).collect();
    let ours = series::on_our_device(&series::lab(DEADLINE), &names);
    Ok(report(&KnownDifferences::committed().compare(&linux, &ours)))
}

fn report(comparison: &Comparison) -> ExitCode {
    for difference in &comparison.unlisted {
        println!("{difference}");
    }
    print!("{comparison}");
    if comparison.unlisted.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
