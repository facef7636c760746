//! `rdma-emu sim` and `rdma-emu learn`: a scenario in the simulator.

use crate::message::{Failure, print};
use crate::outputs::{Identity, Output, identity, style};
use clap::Args;
use emu_teach::{Experiment, Lesson, Run, Source, Sweep, Telling};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::stdout;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// The flags of every command that runs a scenario.
#[derive(Args)]
pub struct Common {
    /// Change one value, as in rnr_retry=0, responder.mtu=512 or step.2.bytes=4096
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Save the packets as pcapng
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pcap: Option<PathBuf>,
    /// Save a report to open in a browser
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    html: Option<PathBuf>,
    /// Print every row, with no stretch folded
    #[arg(long)]
    pub all: bool,
}

/// The flags of those that run it in the simulator.
#[derive(Args)]
struct Numbers {
    /// Run it once for each value, as in delay=1us,2us,5us, and compare the runs
    #[arg(long, value_name = "KEY=A,B,C")]
    sweep: Option<Sweep>,
    /// Save each flow's and each queue's numbers as JSON
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    json: Option<PathBuf>,
    /// The same, as CSV
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    csv: Option<PathBuf>,
}

#[derive(Args)]
pub struct SimOptions {
    /// A scenario file, or the name of a lesson
    scenario: PathBuf,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    numbers: Numbers,
}

#[derive(Args)]
pub struct LearnOptions {
    /// The lesson to run. Without one, they are listed
    name: Option<String>,
    /// Print its scenario file, to start one of your own from
    #[arg(long, requires = "name", conflicts_with_all = ["set", "pcap", "html", "all", "sweep", "json", "csv"])]
    source: bool,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    numbers: Numbers,
}

/// The files that a run is saved in.
pub struct Saves {
    pcap: Option<Output>,
    html: Option<Output>,
    json: Option<Output>,
    csv: Option<Output>,
    taken: Vec<Identity>,
}

impl Saves {
    pub fn write(self, run: &Run) -> Result<(), Failure> {
        if let Some(pcap) = self.pcap {
            let mut bytes = Vec::new();
            run.write_capture(&mut bytes)?;
            pcap.write(&bytes)?;
        }
        self.json.map_or(Ok(()), |json| json.write(run.results().json().as_bytes()))?;
        self.csv.map_or(Ok(()), |csv| csv.write(&run.results().csv()))?;
        self.html.map_or(Ok(()), |html| html.write(run.story().html().as_bytes()))
    }
}

impl Common {
    /// Reads a file, or the lesson of that name if there is no such file.
    pub fn source(&self, path: &Path) -> Result<Source, Failure> {
        let lesson =
            path.to_str().filter(|_| !path.is_file()).and_then(|name| Lesson::named(name).ok());
        Ok(lesson.map_or_else(|| Source::read(path, &self.set), |lesson| lesson.with(&self.set))?)
    }

    pub fn saves(&self, input: Identity) -> Result<Saves, Failure> {
        let mut taken = vec![input];
        let pcap = Output::open("--pcap", self.pcap.as_deref(), &mut taken)?;
        let html = Output::open("--html", self.html.as_deref(), &mut taken)?;
        Ok(Saves { pcap, html, json: None, csv: None, taken })
    }

    pub fn telling(&self) -> Telling {
        let mut telling = Telling::default();
        (telling.unfolded, telling.capturing) = (self.all, self.pcap.is_some());
        telling
    }
}

pub fn verdict(run: &Run) -> ExitCode {
    if run.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Numbers {
    /// Checks a source, and opens the files for its run.
    fn prepare(
        &self,
        source: &Source,
        common: &Common,
        input: Identity,
    ) -> Result<(Experiment, Saves), Failure> {
        let experiment = Experiment::new(source, self.sweep.clone())?;
        if experiment.is_sweep() && common.pcap.is_some() {
            return Err(Failure::Usage(
                "--pcap is for one run: pick a value of the sweep with --set".into(),
            ));
        }
        let mut saves = common.saves(input)?;
        saves.json = Output::open("--json", self.json.as_deref(), &mut saves.taken)?;
        saves.csv = Output::open("--csv", self.csv.as_deref(), &mut saves.taken)?;
        Ok((experiment, saves))
    }
}

/// A terminal sees a bar, once the run has taken a moment.
fn run_with_progress(experiment: &Experiment, telling: Telling) -> Result<Run, Failure> {
    let look = ProgressStyle::with_template("simulating {wide_bar} {percent:>3}% {elapsed}");
    let (bar, began) =
        (ProgressBar::new(1000).with_style(look.expect("the template is valid")), Instant::now());
    let run = experiment.run(telling, &|share| {
        if began.elapsed() > Duration::from_millis(500) {
            bar.set_position((1000.0 * share) as u64);
        }
    });
    bar.finish_and_clear();
    Ok(run?)
}

pub fn sim(
    SimOptions { scenario: path, common, numbers }: SimOptions,
) -> Result<ExitCode, Failure> {
    let (experiment, saves) =
        numbers.prepare(&common.source(&path)?, &common, identity(path.metadata()))?;
    let run = run_with_progress(&experiment, common.telling())?;
    print(&run.story().text(&style(stdout(), common.all)))?;
    saves.write(&run).map(|()| verdict(&run))
}

fn list() -> Result<ExitCode, Failure> {
    let mut text = String::from("Each lesson runs on the real engine, in virtual time.\n\n");
    for lesson in Lesson::ALL {
        text += &format!(
            "  {:<20}{}\n",
            lesson.name(),
            Experiment::new(&lesson.with(&[])?, None)?.title()
        );
    }
    print(&format!("{text}\nStart with:  rdma-emu learn {}\n", Lesson::ALL[0].name()))
        .map(|()| ExitCode::SUCCESS)
}

pub fn learn(
    LearnOptions { name, source, common, numbers }: LearnOptions,
) -> Result<ExitCode, Failure> {
    let Some(name) = name else {
        let files = [&common.pcap, &common.html, &numbers.json, &numbers.csv];
        if !common.set.is_empty()
            || numbers.sweep.is_some()
            || files.iter().any(|file| file.is_some())
        {
            return Err(Failure::Usage(
                "name the lesson to run: `rdma-emu learn` lists them".into(),
            ));
        }
        return list();
    };
    let lesson = Lesson::named(&name)?;
    if source {
        return print(lesson.source()).map(|()| ExitCode::SUCCESS);
    }
    let (source, is_changed) =
        (lesson.with(&common.set)?, !common.set.is_empty() || numbers.sweep.is_some());
    let source = if is_changed { source.explored() } else { source };
    let (experiment, saves) = numbers.prepare(&source, &common, None)?;
    let (run, name) = (run_with_progress(&experiment, common.telling())?, lesson.name());
    let mut story = run.story().clone();
    let suggestion = experiment.suggestion().filter(|_| !is_changed);
    suggestion.inspect(|it| story.add_remark(&format!("Try this, to {}:", it.purpose)));
    let mut text = story.text(&style(stdout(), common.all));
    text.extend(suggestion.map(|it| format!("  rdma-emu learn {name} --set {}\n", it.change)));
    let next = Lesson::ALL.iter().skip_while(|other| other.name() != name).nth(1);
    text.extend(next.map(|next| format!("\nNext:  rdma-emu learn {}\n", next.name())));
    print(&text)?;
    saves.write(&run).map(|()| verdict(&run))
}

/// The diagram that ends the demo.
pub fn recovered_loss() -> Result<String, Failure> {
    let run = Lesson::named("lost-packet")?.scenario(&[])?.run(Telling::default())?;
    Ok(run.story().clone().bare().text(&style(stdout(), false)))
}
