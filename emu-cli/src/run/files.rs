//! The files that a run writes: `--stats`, `--report`, `--junit` and `--html`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use emu_teach::Chronicle;
use emu_transport::net::CaptureOutputs;
use parking_lot::Mutex;

use super::{Options, page};
use crate::live_file::{self, LiveFile};
use crate::message::Failure;
use crate::outputs::identity;
use crate::report::{Ending, Report, json, junit};
use crate::stats;

/// Counters change all the time, and messages seldom.
const STATS_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
const PAGE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum Format {
    Stats,
    Json,
    Junit,
    Html(Arc<Mutex<Chronicle>>),
}

impl Format {
    fn render(&self, report: &Report, ending: Option<&Ending>) -> String {
        match self {
            Self::Stats => stats::text(&report.hosts),
            Self::Json => json::render(report, ending),
            Self::Junit => junit::render(report, ending),
            Self::Html(chronicle) => page::render(chronicle, report, ending),
        }
    }
}

pub struct Files(Vec<(Format, LiveFile)>);

/// The same, while a command runs.
pub struct Following(Vec<(Format, live_file::Following)>);

impl Files {
    /// Finds a bad path before anything runs.
    pub fn open(options: &Options) -> Result<Self, Failure> {
        let wanted = [
            ("--stats", "the counters", &options.stats, Format::Stats),
            ("--report", "the report", &options.report, Format::Json),
            ("--junit", "the JUnit report", &options.junit, Format::Junit),
            ("--html", "the page", &options.html, Format::Html(Arc::default())),
        ];
        let inputs = options.inputs().map(|path| ("an input", path));
        let mut taken: Vec<(&str, &PathBuf)> =
            inputs.chain(options.pcap.iter().map(|path| ("--pcap", path))).collect();
        let mut files = Vec::new();
        for (flag, what, path, format) in wanted {
            let Some(path) = path else { continue };
            files.push((format, LiveFile::open(what, path)?));
            let own = identity(path.metadata());
            if let Some((other, _)) =
                taken.iter().find(|(_, other)| own.is_some() && identity(other.metadata()) == own)
            {
                return Err(Failure::Usage(format!("{other} and {flag} name the same file")));
            }
            taken.push((flag, path));
        }
        // A run that cannot start must not leave a report that says it has passed.
        files
            .iter()
            .filter(|(format, _)| !matches!(format, Format::Stats))
            .for_each(|(_, file)| file.clear());
        Ok(Self(files))
    }

    /// Where the capture of the next run goes, if it has one. The page forgets any run before it.
    pub fn start_capture(&self, options: &Options) -> Option<CaptureOutputs> {
        let listener = self.0.iter().find_map(|(format, _)| {
            let Format::Html(chronicle) = format else { return None };
            *chronicle.lock() = Chronicle::new(options.pcap.is_some());
            Some(chronicle.clone() as _)
        });
        let path = options.pcap.clone();
        (path.is_some() || listener.is_some()).then_some(CaptureOutputs { path, listener })
    }

    pub fn follow(&self, report: &Report) -> Result<Following, Failure> {
        let follow = |(own, file): &(Format, LiveFile)| {
            let (format, report, mut seen) = (own.clone(), report.clone(), None);
            let following = match own {
                Format::Stats => {
                    file.follow(STATS_INTERVAL, move || Some(format.render(&report, None)))
                }
                Format::Html(_) => {
                    file.follow(PAGE_INTERVAL, move || Some(format.render(&report, None)))
                }
                Format::Json | Format::Junit => file.follow(REPORT_INTERVAL, move || {
                    let version = Some(report.hosts.sum(|host| host.view().messages_version()));
                    (std::mem::replace(&mut seen, version) != version)
                        .then(|| format.render(&report, None))
                }),
            };
            Ok((own.clone(), following?))
        };
        self.0.iter().map(follow).collect::<Result<_, _>>().map(Following)
    }
}

impl Following {
    /// Writes each file's final text, even after one has failed.
    pub fn finish(self, report: &Report, ending: &Ending) -> Result<(), Failure> {
        let finished = self
            .0
            .into_iter()
            .map(|(format, file)| file.finish(&format.render(report, Some(ending))));
        finished.collect::<Vec<_>>().into_iter().collect()
    }
}
