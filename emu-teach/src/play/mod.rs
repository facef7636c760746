//! Running a scenario on the real engine, and telling what it did.

mod flows;
mod manager;
mod narrator;
mod player;
mod setting;
mod stage;
pub(crate) mod words;

use crate::outcome::Outcome;
use crate::run::{Trial, Verdict};
use crate::scenario::{Fact, Topic, first_difference};
use crate::story::{Diagram, Flight, Plot, Reel, Remark, Tone, What};
use crate::units::{grouped, moment, rate, span};
use crate::{Result, Run, Scenario, Side, Story, Telling};
pub(crate) use narrator::Line;
pub(crate) use player::Card;
pub(crate) use setting::{rules, timeout};
pub(crate) use stage::Stage;

pub(crate) fn facts(lines: &[Line]) -> Vec<Fact> {
    lines.iter().filter_map(|line| line.fact.clone()).collect()
}

impl Scenario {
    /// Runs it to its end in the simulator.
    pub(crate) fn perform(&self) -> Result<(Stage, Vec<Line>)> {
        self.perform_on(Stage::new(self, None)?)
    }

    pub(crate) fn perform_on(&self, mut stage: Stage) -> Result<(Stage, Vec<Line>)> {
        stage.open(self)?;
        stage.advance(self.preface.until);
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
        Ok(self.attempt(telling)?.conclude(&self.preface))
    }

    pub(crate) fn attempt(&self, telling: Telling) -> Result<Trial> {
        let (stage, lines) = self.perform()?;
        let verdict = Verdict {
            checked: vec![true; self.expectations.len()],
            difference: first_difference(&self.expectations, &facts(&lines)),
        };
        let outcome = Outcome { flows: self.flows(&lines), ..Outcome::default() };
        let ends = Side::BOTH.map(|side| side.name().to_owned());
        let mut story = self.tell(lines, ends, telling.unfolded);
        let rates = Side::BOTH.map(|side| self.rate.unwrap_or_else(|| stage.port_rate(side)));
        let mut named = rates.map(|each| rate(each as f64)).to_vec();
        named.dedup();
        let link = format!(", {} and {} each way", named.join(" out, back at "), span(self.delay));
        story.opening.push(Remark::new(Tone::Plain, self.setting(&link)));
        story.flight = Some(Flight { delay: self.delay, rates });
        story.closing.extend(self.cut_short(&stage));
        Ok(Trial { story, outcome, verdict, simulation: stage.simulation.clone() })
    }

    /// Says why a run has ended with something left to happen.
    pub(crate) fn cut_short(&self, stage: &Stage) -> Option<Remark> {
        let why = match stage.next_time()? {
            _ if stage.is_full() => {
                format!("the limit of {} packets", grouped(stage::MOST_PACKETS as u64))
            }
            next if next > self.preface.until => {
                format!("`until`, which is {}", span(self.preface.until))
            }
            _ => return None,
        };
        let last = moment(stage.simulation.now());
        Some(Remark::new(
            Tone::Warning,
            format!("There is more to come after {last}: the run was ended by {why}."),
        ))
    }

    pub(crate) fn tell(&self, lines: Vec<Line>, ends: [String; 2], unfolded: bool) -> Story {
        let mut plots = vec![Plot::default(); 2 * self.pairs.len()];
        let mut reel = Reel::new(unfolded);
        for line in lines {
            if let (Some(pair), Some(_)) = (line.pair, line.seen().and_then(|seen| seen.kind())) {
                let asker = line.row.asker();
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
        Story {
            title: self.preface.title.clone(),
            opening: self.preface.opening(),
            diagrams: vec![Diagram { heading: String::new(), ends, rows: reel.finish(), plots }],
            ..Story::default()
        }
    }
}
