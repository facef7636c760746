//! Running a scenario on the real engine, and telling what it did.

mod manager;
mod narrator;
mod player;
mod stage;
mod words;

use std::io::Write;

use emu_core::wire::Kind;
use emu_verbs::Simulation;

use crate::scenario::{Difference, Fact, Topic, first_difference};
use crate::story::{Diagram, Plot, Reel, Remark, Tone, What};
use crate::units::{counted, grouped, moment, span};
use crate::{Error, Result, Scenario, Side, Story};
pub(crate) use narrator::Line;
pub(crate) use player::Card;
pub(crate) use stage::Stage;

/// A scenario that has run.
#[derive(Debug)]
pub struct Run {
    pub(crate) story: Story,
    pub(crate) passed: bool,
    pub(crate) simulation: Simulation,
}

impl Run {
    /// What happened, and the verdict.
    pub fn story(&self) -> &Story {
        &self.story
    }

    /// Whether it went as the scenario expects.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// Writes its packets as pcapng.
    pub fn write_capture(&self, out: impl Write) -> Result<()> {
        let failed = |error| Error::io("write the capture")(std::io::Error::other(error));
        self.simulation.write_capture(out).map_err(failed)
    }
}

/// How to tell a run.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Telling {
    /// Leaves clean stretches unfolded.
    pub unfolded: bool,
    /// Takes a missed expectation for the purpose of a change, and not for a failure.
    pub exploring: bool,
}

pub(crate) fn facts(lines: &[Line]) -> Vec<Fact> {
    lines.iter().filter_map(|line| line.fact.clone()).collect()
}

impl Scenario {
    /// Runs it to its end in the simulator.
    pub(crate) fn perform(&self) -> Result<(Stage, Vec<Line>)> {
        let mut stage = Stage::new(self, None)?;
        stage.open(self)?;
        stage.advance(self.until);
        let lines = self.close(&mut stage);
        Ok((stage, lines))
    }

    pub(crate) fn close(&self, stage: &mut Stage) -> Vec<Line> {
        let wanted = |side| {
            let mut words = self.expectations.iter().filter(|each| each.topic == Topic::Word);
            words.any(|each| each.side.is_none_or(|only| only == side))
        };
        let mut lines = stage.close(Side::BOTH.map(wanted));
        let sent = lines.iter_mut().filter_map(|line| match &mut line.row.what {
            What::Packet(seen, _) if seen.frame > 0 => Some(seen),
            _ => None,
        });
        sent.zip(1..).for_each(|(seen, frame)| seen.frame = frame);
        lines
    }

    /// Runs it in the simulator, and holds it to its expectations.
    pub fn run(&self, telling: Telling) -> Result<Run> {
        let (stage, lines) = self.perform()?;
        let difference = first_difference(&self.expectations, &facts(&lines));
        let ends = Side::BOTH.map(|side| side.name().to_owned());
        let mut story = self.tell(lines, ends, telling.unfolded);
        story.opening.push(Remark::new(
            Tone::Plain,
            self.setting(&format!(", {} each way", span(self.delay))),
        ));
        story.closing.extend(self.cut_short(&stage));
        let passed = difference.is_none() || telling.exploring;
        match difference {
            Some(Difference { expected, found, .. }) if telling.exploring => {
                let text = format!(
                    "The first difference from the lesson: it has {expected}. This run has: {found}."
                );
                story.add_remark(&text);
            }
            Some(difference) => story.closing.extend(difference.remarks()),
            None if self.expectations.is_empty() => {}
            None => {
                let all = counted(self.expectations.len() as u64, "expectation");
                story.closing.push(Remark::new(Tone::Good, format!("{all} met.")));
            }
        }
        Ok(Run { story, passed, simulation: stage.simulation.clone() })
    }

    /// Says why a run has ended with something left to happen.
    pub(crate) fn cut_short(&self, stage: &Stage) -> Option<Remark> {
        let why = match stage.next_time()? {
            _ if stage.is_full() => {
                format!("the limit of {} packets", grouped(stage::MOST_PACKETS as u64))
            }
            next if next > self.until => format!("`until`, which is {}", span(self.until)),
            _ => return None,
        };
        let last = moment(stage.simulation.now());
        Some(Remark::new(
            Tone::Warning,
            format!("There is more to come after {last}: the run was ended by {why}."),
        ))
    }

    /// Its QPs, `link`, its faults and the changes made to it.
    pub(crate) fn setting(&self, link: &str) -> String {
        let mut kinds: Vec<_> = self.pairs.iter().map(|pair| pair.service.to_string()).collect();
        kinds.dedup();
        let mut text = format!("Setting: {}{link}.", kinds.join(", "));
        for (side, host) in
            Side::BOTH.into_iter().zip(&self.hosts).filter(|(_, host)| !host.faults.is_empty())
        {
            let rules: Vec<_> = host.faults.iter().map(ToString::to_string).collect();
            text += &format!(" Faults on the {}: {}.", side.name(), rules.join(" and "));
        }
        if !self.changes.is_empty() {
            text += &format!(" Changed: {}.", self.changes.join(" and "));
        }
        text
    }

    pub(crate) fn tell(&self, lines: Vec<Line>, ends: [String; 2], unfolded: bool) -> Story {
        let mut plots = vec![Plot::default(); 2 * self.pairs.len()];
        let mut reel = Reel::new(unfolded);
        for line in lines {
            if let (Some(pair), Some(kind)) = (line.pair, line.seen().and_then(|seen| seen.kind()))
            {
                let asker =
                    if Kind::is_response(kind) { line.row.side.other() } else { line.row.side };
                let plot = &mut plots[2 * pair + asker as usize];
                if plot.is_empty() {
                    let qp = line
                        .row
                        .qp
                        .as_ref()
                        .map(|name| format!(" on QP {name}"))
                        .unwrap_or_default();
                    plot.title = format!("the {}'s requests{qp}", asker.name());
                }
                plot.add(&line.row);
            }
            reel.push(line.row, usize::MAX);
        }
        plots.retain(|plot| !plot.is_empty());
        let about = self.about.replace('\r', "");
        let paragraphs =
            about.split("\n\n").map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
        Story {
            title: self.title.clone(),
            opening: paragraphs
                .filter(|text| !text.is_empty())
                .map(|text| Remark::new(Tone::Plain, text))
                .collect(),
            diagrams: vec![Diagram { heading: String::new(), ends, rows: reel.finish(), plots }],
            ..Story::default()
        }
    }
}
