//! Holds the `rxe` profile against Linux, with the random series of calls that `programs/series` makes.

mod differences;
mod transcript;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::harness::{AS_NOBODY, Guest, Lab};
pub use differences::{Comparison, Difference, KnownDifferences};
pub use transcript::Transcript;

/// Soft-RoCE's transcripts of [`RECORDED_SERIES`].
pub const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/transcripts/soft-roce.txt.gz");
/// The series that are compared with no guest.
pub const RECORDED_SERIES: &[&str] = &["verbs:1-300", "cm:1-100"];

/// A lab that has the program. Each of its jobs may take until the deadline.
pub fn lab(deadline: Duration) -> Lab {
    Lab::new()
        .with_deadline(deadline)
        .with_c_program_for_65("series", "-libverbs -lrdmacm")
        .with_run_flags("--profile rxe")
        .quiet()
}

/// Runs the named series under `rdma-emu`.
pub fn on_our_device(lab: &Lab, names: &[impl AsRef<str>]) -> Vec<Transcript> {
    write_names(lab, names);
    lab.run("sh -c 'xargs series <names >ours'");
    Transcript::parse(&fs::read_to_string(lab.path("ours")).expect("read our transcripts"))
}

fn write_names(lab: &Lab, names: &[impl AsRef<str>]) {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    fs::write(lab.path("names"), names.join("\n")).expect("write the names of the series");
}

/// Reads a file that [`save`] wrote.
pub fn load(path: impl AsRef<Path>) -> io::Result<Vec<Transcript>> {
    Ok(Transcript::parse(&io::read_to_string(GzDecoder::new(File::open(path)?))?))
}

/// Writes transcripts as the program prints them, compressed.
pub fn save(path: impl AsRef<Path>, transcripts: &[Transcript]) -> io::Result<()> {
    let mut file = GzEncoder::new(File::create(path)?, Compression::best());
    for transcript in transcripts {
        file.write_all(transcript.to_string().as_bytes())?;
    }
    file.finish().map(drop)
}

/// Soft-RoCE in a guest, and a lab beside it.
pub struct BothDevices {
    guest: Guest,
    /// For [`on_our_device`].
    pub lab: Lab,
}

impl BothDevices {
    /// Boots the guest, in a [`lab`].
    pub fn boot(lab: Lab) -> Self {
        let (mut guest, lab) = Guest::boot(lab);
        // The port then has the MTU that ours has on loopback.
        guest.run("ip link set eth0 mtu 9000 && cp /mnt/series /tmp");
        Self { guest, lab }
    }

    /// Runs the named series on Soft-RoCE.
    pub fn on_linux(&mut self, names: &[impl AsRef<str>]) -> Vec<Transcript> {
        write_names(&self.lab, names);
        // Soft-RoCE logs each failed request, and the console is slow.
        self.guest.run(&format!(
            "dmesg -n 1; LD_BIND_NOW=1 {AS_NOBODY} xargs /tmp/series --kernel </mnt/names >/mnt/linux"
        ));
        Transcript::parse(
            &fs::read_to_string(self.lab.path("linux")).expect("read the guest's file"),
        )
    }

    /// Runs them on both.
    pub fn compare(&mut self, names: &[impl AsRef<str>], known: &KnownDifferences) -> Comparison {
        known.compare(&self.on_linux(names), &on_our_device(&self.lab, names))
    }

    /// Leaves out every step that a difference does not need.
    pub fn shrink(&mut self, difference: Difference, known: &KnownDifferences) -> Difference {
        shrink(difference, |names| self.compare(names, known).unlisted)
    }
}

/// Tries leaving out runs of steps, from half of them down to one. `differences` runs the named series.
fn shrink(
    mut difference: Difference,
    mut differences: impl FnMut(&[String]) -> Vec<Difference>,
) -> Difference {
    let (series, last) = (difference.linux.series().to_owned(), difference.step);
    let name = |steps: &[u32]| {
        let steps: Vec<_> = steps.iter().chain([&last]).map(u32::to_string).collect();
        format!("{series}:{}", steps.join(","))
    };
    let mut steps: Vec<u32> = (1..last).collect();
    let mut run = steps.len().div_ceil(2);
    while run > 0 && !steps.is_empty() {
        let without =
            |start: usize| [&steps[..start], &steps[steps.len().min(start + run)..]].concat();
        let candidates: Vec<_> = (0..steps.len()).step_by(run).map(without).collect();
        let names: Vec<_> = candidates.iter().map(|steps| name(steps)).collect();
        match differences(&names).into_iter().find(|found| found.step == last) {
            Some(found) => {
                let index = names.iter().position(|name| *name == found.linux.name);
                steps = candidates[index.expect("only those series ran")].clone();
                difference = found;
            }
            None => run /= 2,
        }
    }
    difference
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_shrinks_to_the_steps_that_it_needs() {
        let differs = |name: &String| {
            let steps: Vec<_> = name.rsplit(':').next().unwrap().split(',').collect();
            let [linux, ours] = ["ok", "EINVAL"]
                .map(|result| Transcript::parse(&format!("# {name}\n40 {result}\n")).remove(0));
            (steps.contains(&"3") && steps.contains(&"28")).then_some(Difference {
                linux,
                ours,
                step: 40,
                rest: [1, 1],
            })
        };
        let whole = differs(&"verbs:7:1,2,3,28,40".to_owned()).unwrap();
        let shrunk = shrink(whole, |names| names.iter().filter_map(differs).collect());
        assert_eq!(shrunk.linux.name, "verbs:7:3,28,40");
    }
}
