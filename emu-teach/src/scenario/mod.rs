//! Scenario files: two hosts, their QPs, what is done to them, and what should come of it.

mod expect;
mod fact;
mod fields;
mod setup;
mod step;
mod tree;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use emu_verbs::Service;

use crate::units::grouped;
use crate::{Error, Result, Side};
pub(crate) use expect::{Difference, Expectation, first_difference};
pub(crate) use fact::{Details, Event, Fact, Topic, status_name};
use fields::{Fields, words};
pub(crate) use setup::{Attributes, HostSetup, QpPair};
pub(crate) use step::{Operation, PortChange, Step, StepAction, Work};
use tree::Node;

/// Raised only for a change that an older release would misread.
const FORMAT: u64 = 1;
const MOST_TEXT: usize = 1 << 18;
/// Of steps, and of expectations.
const MOST_ENTRIES: usize = 1024;
/// The packets that a scenario's work may need, if none is lost.
const MOST_PLANNED: u64 = 16_384;

const SIDES: [(&str, Side); 2] =
    [(Side::Requester.name(), Side::Requester), (Side::Responder.name(), Side::Responder)];

/// A scenario that has been read and checked.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) title: String,
    pub(crate) about: String,
    /// A value for `--set`, and what it is good for.
    suggestion: Option<(String, String)>,
    pub(crate) changes: Vec<String>,
    pub(crate) seed: u64,
    pub(crate) delay: Duration,
    pub(crate) until: Duration,
    pub(crate) hosts: [HostSetup; 2],
    pub(crate) pairs: Vec<QpPair>,
    /// In the order of their times.
    pub(crate) steps: Vec<Step>,
    pub(crate) expectations: Vec<Expectation>,
}

impl Scenario {
    /// Reads a file, and applies changes such as `rnr_retry=0`.
    pub fn read(path: &Path, changes: &[String]) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MOST_TEXT as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::Input(format!("cannot read {name}: {error}")))?;
        check_size(&name, bytes.len())?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            Error::Input(format!(
                "{name}, line {line}: this is not UTF-8 text, as a scenario must be"
            ))
        })?;
        Self::parse(&name, &text, changes)
    }

    /// The same, from text. Messages call it `name`.
    pub fn parse(name: &str, text: &str, changes: &[String]) -> Result<Self> {
        check_size(name, text.len())?;
        let mut root = Node::parse(name, text.trim_start_matches('\u{feff}'))?;
        changes.iter().try_for_each(|change| root.set(change))?;
        let mut top = Fields::of(root, "a scenario")?;
        top.read("format", |word| match crate::parse_number(word) {
            Some(FORMAT) => Ok(()),
            _ => Err(format!(
                "this rdma-emu reads format {FORMAT}: a later one needs a newer release"
            )),
        })?;
        let (hosts, pairs) = read_setup(&mut top)?;
        let (steps, expectations) =
            (top.tables("step", MOST_ENTRIES)?, top.tables("expect", MOST_ENTRIES)?);
        let mut scenario = Self {
            title: top.text("title")?.unwrap_or_else(|| name.into()),
            about: top.text("about")?.unwrap_or_default(),
            suggestion: top.table("try")?.map(read_suggestion).transpose()?,
            changes: changes.into(),
            seed: top.number("seed", 0..=u64::MAX)?.unwrap_or(0),
            delay: top.time("delay")?.unwrap_or(Duration::from_micros(5)),
            until: top.time("until")?.unwrap_or(Duration::from_secs(60)),
            hosts,
            pairs,
            steps: Vec::new(),
            expectations: Vec::new(),
        };
        let origin = top.origin.clone();
        top.finish()?;
        for fields in steps {
            let previous = scenario.steps.last().map_or(Duration::ZERO, |step| step.at);
            scenario.steps.push(Step::read(fields, &scenario.pairs, previous)?);
        }
        if scenario.steps.is_empty() {
            return Err(origin
                .blame("there is nothing to do: add a step, such as step = [{ do = \"write\" }]"));
        }
        scenario.check_load()?;
        scenario.steps.sort_by_key(|step| step.at);
        for fields in expectations {
            scenario.expectations.push(Expectation::read(fields, &scenario.pairs)?);
        }
        Ok(scenario)
    }

    /// Its title, or else its file's name.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// A change that its author suggests, and the words that follow "to" in saying why.
    pub fn suggestion(&self) -> Option<(&str, &str)> {
        self.suggestion.as_ref().map(|(change, purpose)| (&**change, &**purpose))
    }

    /// Refuses work beyond the limits, before any of it is done.
    fn check_load(&self) -> Result<()> {
        let (mut requests, mut packets) = (0, 0);
        for (step, work) in self.steps.iter().filter_map(|step| Some((step, step.work()?))) {
            let mtu = self.pairs[step.pair].ends[step.side as usize].mtu;
            requests += u64::from(work.count);
            packets += u64::from(step.sends())
                * u64::from(work.count)
                * u64::from(mtu.packets(work.bytes));
            for (count, most, what) in [
                (requests, step::MOST_REQUESTS.into(), "work requests"),
                (packets, MOST_PLANNED, "packets"),
            ] {
                if count > most {
                    let (count, most) = (grouped(count), grouped(most));
                    return Err(step
                        .origin
                        .blame(format!("this makes {count} {what}, and the limit is {most}")));
                }
            }
        }
        Ok(())
    }
}

fn check_size(name: &str, size: usize) -> Result<()> {
    match size > MOST_TEXT {
        true => Err(Error::Input(format!("{name}: a scenario is at most {} KiB", MOST_TEXT >> 10))),
        false => Ok(()),
    }
}

fn read_suggestion(mut fields: Fields) -> Result<(String, String)> {
    let (change, purpose) = (fields.text("set")?, fields.text("to")?);
    let origin = fields.origin.clone();
    fields.finish()?;
    change.zip(purpose).ok_or_else(|| origin.blame("try needs both `set` and `to`"))
}

fn read_setup(top: &mut Fields) -> Result<([HostSetup; 2], Vec<QpPair>)> {
    let service = QpPair::service(top)?.unwrap_or(Service::Rc);
    let ends = [Attributes::DEFAULT.with(top)?; 2];
    let host = HostSetup::new(top.origin.clone()).with(top)?;
    let mut hosts = [host.clone(), host];
    let mut usual = QpPair { origin: top.origin.clone(), name: "1".into(), service, ends };
    for ((side, host), end) in Side::BOTH.into_iter().zip(&mut hosts).zip(&mut usual.ends) {
        if let Some(mut fields) = top.table(side.name())? {
            (*end, *host) = (end.with(&mut fields)?, host.clone().with(&mut fields)?);
            fields.finish()?;
        }
    }
    let mut pairs = Vec::new();
    for fields in top.tables("qp", setup::MOST_PAIRS)? {
        pairs.push(usual.with(fields, &pairs)?);
    }
    Ok((hosts, if pairs.is_empty() { vec![usual] } else { pairs }))
}
