//! Scenario files. One kind has two hosts, their QPs, what is done to them, and what should come of it.
//! The other, in [`network`], has flows among many.

mod expect;
mod fact;
mod fields;
pub(crate) mod network;
mod setup;
mod source;
mod step;
mod tree;

use std::time::Duration;

use emu_verbs::Service;

use crate::units::grouped;
use crate::{Result, Side};
pub(crate) use expect::{Difference, Expectation, first_difference};
pub(crate) use fact::{Details, Event, Fact, Topic, status_name};
use fields::{Fields, words};
pub(crate) use setup::{Attributes, HostSetup, QpPair};
pub(crate) use source::{Preface, paragraphs};
pub use source::{Source, Suggestion, Sweep};
pub(crate) use step::{Operation, PortChange, Step, StepAction, Work};

/// Of steps, of entries in a list of flows, and of expectations.
const MOST_ENTRIES: usize = 1024;
/// The packets that a scenario's work may need, if none is lost.
const MOST_PLANNED: u64 = 16_384;

const SIDES: [(&str, Side); 2] =
    [(Side::Requester.name(), Side::Requester), (Side::Responder.name(), Side::Responder)];

/// A scenario of two hosts that has been read and checked.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) preface: Preface,
    pub(crate) delay: Duration,
    /// In bits a second, in place of the ports' own.
    pub(crate) rate: Option<u64>,
    pub(crate) hosts: [HostSetup; 2],
    pub(crate) pairs: Vec<QpPair>,
    /// In the order of their times.
    pub(crate) steps: Vec<Step>,
    pub(crate) expectations: Vec<Expectation>,
}

impl Scenario {
    /// Reads a text, and applies changes such as `rnr_retry=0`. Messages call it `name`.
    pub fn parse(name: &str, text: &str, changes: &[String]) -> Result<Self> {
        Self::of(&Source::parse(name, text, changes)?)
    }

    /// Checks a source.
    pub fn of(source: &Source) -> Result<Self> {
        let (preface, mut top, expectations) = source.open()?;
        if source.is_network() {
            return Err(top.origin.blame("this has flows among many hosts, which only `sim` runs"));
        }
        let (hosts, pairs) = read_setup(&mut top)?;
        let steps = top.tables("step", MOST_ENTRIES)?;
        let mut scenario = Self {
            preface,
            delay: top.time("delay")?.unwrap_or(Duration::from_micros(5)),
            rate: top.rate("rate")?,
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
