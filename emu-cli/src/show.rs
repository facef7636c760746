//! `rdma-emu show`: the story of a capture.

use crate::message::{Failure, print};
use crate::outputs::{Output, identity, style};
use clap::Args;
use emu_teach::{Story, Viewing, parse_duration, parse_number};
use indicatif::{ProgressBar, ProgressStyle};
use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Args)]
pub struct Options {
    /// A pcap or pcapng file, which may be gzipped, or - for standard input
    capture: PathBuf,
    /// Only the connections of this QP number. Give it again for more
    #[arg(long, value_name = "NUMBER", value_parser = qp_number, value_delimiter = ',')]
    qp: Vec<u32>,
    /// Only the packets from this time on, counted from the first frame, as in 1.5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Only the packets up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
    /// Save a report to open in a browser
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    html: Option<PathBuf>,
    /// Print every connection, with no stretch folded
    #[arg(long)]
    all: bool,
}

fn qp_number(text: &str) -> Result<u32, &'static str> {
    let number = parse_number(text).filter(|&number| number < 1 << 24);
    number.map(|number| number as u32).ok_or("give a number of 24 bits, such as 17 or 0x11")
}

fn open(path: &Path) -> Result<(String, File), Failure> {
    let (name, file) = match path == Path::new("-") {
        true => ("standard input".into(), stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (path.display().to_string(), File::open(path)),
    };
    match file {
        Ok(file) if file.is_terminal() => {
            Err(Failure::Usage(format!("{name} is a terminal, not a capture")))
        }
        Ok(file) => Ok((name, file)),
        Err(error) => Err(Failure::Usage(format!("cannot read {name}: {error}"))),
    }
}

/// It draws only on a terminal. A pipe has no length to measure against.
fn progress(file: &File) -> ProgressBar {
    let (bar, template) = match file.metadata().ok().filter(|about| about.is_file()) {
        Some(about) => {
            (ProgressBar::new(about.len()), "reading {wide_bar} {percent:>3}% of {total_bytes}")
        }
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

pub fn run(Options { capture, qp, from, to, html, all }: Options) -> Result<(), Failure> {
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Failure::Usage("--from is later than --to".into()));
    }
    let mut viewing = Viewing::default();
    (viewing.qps, viewing.from, viewing.to, viewing.unfolded) = (qp, from, to, all);
    let (name, file) = open(&capture)?;
    let html = Output::open("--html", html.as_deref(), &mut vec![identity(file.metadata())])?;
    let bar = progress(&file);
    let story = Story::of_capture(&name, bar.wrap_read(file), &viewing);
    bar.finish_and_clear();
    let story = story?;
    print(&story.text(&style(stdout(), all)))?;
    html.map_or(Ok(()), |html| html.write(story.html().as_bytes()))
}
