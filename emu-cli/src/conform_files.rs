//! The files that `rdma-emu conform` leaves, whether it ends or is interrupted.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use emu_conform::{Judgement, Report, Rule, Verdict};

use crate::message::{Failure, counted, say};
use crate::outputs::{Identity, Output, identity};
use crate::signals;

/// Where the results go.
pub struct Files {
    pub json: Option<Output>,
    pub junit: Option<Output>,
    pub html: Option<Output>,
    /// The directory of the captures.
    pub out: Option<PathBuf>,
    /// The files that a capture must not replace.
    pub taken: Vec<Identity>,
}

struct Progress {
    files: Files,
    report: Report,
    captures: u64,
}

/// The results so far, which a second thread saves if a signal ends the run.
pub struct Recorder(Arc<Mutex<Progress>>);

impl Files {
    /// Writes a failure's capture, or removes the old one of a rule that now passes. Returns whether it wrote one.
    fn update_capture(&mut self, judgement: &Judgement) -> Result<bool, Failure> {
        let Some(out) = &self.out else { return Ok(false) };
        let path = out.join(format!("{}.pcapng", judgement.rule.id));
        if let Some(capture) = judgement.capture() {
            let file = Output::open("--out", Some(&path), &mut self.taken)?;
            return file.map_or(Ok(false), |file| file.write(&capture).map(|()| true));
        }
        let old = identity(path.metadata());
        if judgement.verdict == Verdict::Pass && old.is_some() && !self.taken.contains(&old) {
            fs::remove_file(&path).map_err(|error| {
                Failure::Setup(format!("cannot remove {}: {error}", path.display()))
            })?;
        }
        Ok(false)
    }

    fn write_reports(&mut self, report: &Report) -> Result<(), Failure> {
        self.json.take().map(|file| file.write(report.json().as_bytes())).transpose()?;
        self.junit.take().map(|file| file.write(report.junit().as_bytes())).transpose()?;
        self.html.take().map_or(Ok(()), |file| file.write(report.html().as_bytes()))
    }
}

impl Recorder {
    /// For a run of these rules. After a signal, `last_words` is given the report before the program ends.
    pub fn start(
        files: Files,
        rules: Vec<&'static Rule>,
        last_words: impl FnOnce(&Report) + Send + 'static,
    ) -> Result<Self, Failure> {
        let progress = Progress { files, report: Report::default(), captures: 0 };
        let recorder = Self(Arc::new(Mutex::new(progress)));
        let mut caught = signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])
            .map_err(|error| Failure::Setup(format!("cannot make a pipe: {error}")))?;
        // A run that fails must still drop its files, which removes the empty ones.
        let weak = Arc::downgrade(&recorder.0);
        std::thread::spawn(move || {
            let mut number = [0];
            let Ok(()) = caught.read_exact(&mut number) else { return };
            let signal = number[0].into();
            // A second signal ends the program at once.
            signals::set_ignored(signal, false);
            let recorder = weak.upgrade().map(Self);
            // The lock is held to the end, so that the run goes no further.
            let mut progress = recorder.as_ref().map(Self::lock);
            if let Some(Progress { files, report, .. }) = progress.as_deref_mut() {
                report.interrupt(&rules);
                files.write_reports(report).unwrap_or_else(say);
                last_words(report);
            }
            signals::send(std::process::id() as libc::pid_t, signal);
            // The first process of a container is not ended by its own signal.
            std::process::exit(128 + signal);
        });
        Ok(recorder)
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes note of the report's latest result.
    pub fn record(&self, report: &Report) -> Result<(), Failure> {
        let mut progress = self.lock();
        progress.report.catch_up(report);
        let Some(latest) = report.judgements().last() else { return Ok(()) };
        progress.captures += u64::from(progress.files.update_capture(latest)?);
        Ok(())
    }

    /// Writes the reports. Returns a line on the captures if there are any.
    pub fn finish(&self) -> Result<String, Failure> {
        let Progress { files, report, captures } = &mut *self.lock();
        files.write_reports(report)?;
        let tell = |out: &PathBuf| {
            format!("{} kept in {}.\n", counted(*captures, "capture"), out.display())
        };
        Ok(files.out.as_ref().filter(|_| *captures > 0).map(tell).unwrap_or_default())
    }
}
