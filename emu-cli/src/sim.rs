//! `rdma-emu sim` and `rdma-emu learn`: a scenario in the simulator.

use crate::message::{Failure, print};
use crate::outputs::{Identity, Output, identity, style};
use clap::Args;
use emu_teach::{Lesson, Run, Scenario, Telling};
use std::io::stdout;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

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

#[derive(Args)]
pub struct SimOptions {
    /// A scenario file, or the name of a lesson
    scenario: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct LearnOptions {
    /// The lesson to run. Without one, they are listed
    name: Option<String>,
    /// Print its scenario file, to start one of your own from
    #[arg(long, requires = "name", conflicts_with_all = ["set", "pcap", "html", "all"])]
    source: bool,
    #[command(flatten)]
    common: Common,
}

/// The files that a run is saved in.
pub struct Saves {
    pcap: Option<Output>,
    html: Option<Output>,
}

impl Saves {
    pub fn write(self, run: &Run) -> Result<(), Failure> {
        if let Some(pcap) = self.pcap {
            let mut bytes = Vec::new();
            run.write_capture(&mut bytes)?;
            pcap.write(&bytes)?;
        }
        self.html.map_or(Ok(()), |html| html.write(run.story().html().as_bytes()))
    }
}

impl Common {
    /// Reads a file, or the lesson of that name if there is no such file.
    pub fn scenario(&self, path: &Path) -> Result<Scenario, Failure> {
        let lesson =
            path.to_str().filter(|_| !path.is_file()).and_then(|name| Lesson::named(name).ok());
        Ok(lesson
            .map_or_else(|| Scenario::read(path, &self.set), |lesson| lesson.scenario(&self.set))?)
    }

    pub fn saves(&self, input: Identity) -> Result<Saves, Failure> {
        let mut taken = vec![input];
        let pcap = Output::open("--pcap", self.pcap.as_deref(), &mut taken)?;
        Ok(Saves { pcap, html: Output::open("--html", self.html.as_deref(), &mut taken)? })
    }

    pub fn telling(&self) -> Telling {
        let mut telling = Telling::default();
        telling.unfolded = self.all;
        telling
    }
}

pub fn verdict(run: &Run) -> ExitCode {
    if run.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn sim(SimOptions { scenario: path, common }: SimOptions) -> Result<ExitCode, Failure> {
    let (scenario, saves) = (common.scenario(&path)?, common.saves(identity(path.metadata()))?);
    let run = scenario.run(common.telling())?;
    print(&run.story().text(&style(stdout(), common.all)))?;
    saves.write(&run).map(|()| verdict(&run))
}

fn list() -> Result<ExitCode, Failure> {
    let mut text = String::from("Each lesson runs on the real engine, in virtual time.\n\n");
    for lesson in Lesson::ALL {
        text += &format!("  {:<20}{}\n", lesson.name(), lesson.scenario(&[])?.title());
    }
    print(&format!("{text}\nStart with:  rdma-emu learn {}\n", Lesson::ALL[0].name()))
        .map(|()| ExitCode::SUCCESS)
}

pub fn learn(LearnOptions { name, source, common }: LearnOptions) -> Result<ExitCode, Failure> {
    let Some(name) = name else {
        if !common.set.is_empty() || common.pcap.is_some() || common.html.is_some() {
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
    let (scenario, saves, mut telling) =
        (lesson.scenario(&common.set)?, common.saves(None)?, common.telling());
    telling.exploring = !common.set.is_empty();
    let (run, name) = (scenario.run(telling)?, lesson.name());
    let mut story = run.story().clone();
    let suggestion = scenario.suggestion().filter(|_| common.set.is_empty());
    suggestion.inspect(|(_, purpose)| story.add_remark(&format!("Try this, to {purpose}:")));
    let mut text = story.text(&style(stdout(), common.all));
    text.extend(suggestion.map(|(change, _)| format!("  rdma-emu learn {name} --set {change}\n")));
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
