//! A scenario with many hosts: a topology, flows, and bounds on what they measure.

mod bound;
mod layout;
mod traffic;

use emu_verbs::{Dcqcn, FaultRule, Mtu};

use super::fields::{Fields, update};
use super::setup::{self, Attributes, MTUS};
use super::{Preface, Source};
use crate::Result;
use crate::units::parse_share;
pub(crate) use bound::{Bound, Measure, Scope};
pub(crate) use layout::Layout;
pub(crate) use traffic::{Flow, MOST_PACKETS};

#[derive(Clone, Debug)]
pub(crate) struct NetworkScenario {
    pub preface: Preface,
    pub layout: Layout,
    pub mtu: Mtu,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub dcqcn: Dcqcn,
    /// The rules of every host.
    pub faults: Vec<FaultRule>,
    pub flows: Vec<Flow>,
    pub bounds: Vec<Bound>,
    /// What to say of the changes that can have no effect.
    pub warnings: Vec<String>,
}

impl NetworkScenario {
    pub fn of(source: &Source) -> Result<Self> {
        let (preface, mut top, bounds) = source.open()?;
        let usual = Attributes::DEFAULT;
        let mtu = top.choice("mtu", &MTUS)?.unwrap_or(usual.mtu);
        let timeout = top.number("timeout", 0..=31)?.unwrap_or(usual.timeout);
        let retry_cnt = top.number("retry_cnt", 0..=7)?.unwrap_or(usual.retry_cnt);
        let dcqcn = top.table("dcqcn")?.map(read_dcqcn).transpose()?.unwrap_or_default();
        let mut faults = setup::faults(&mut top)?.unwrap_or_default();
        faults.extend(top.read("loss", read_loss)?.flatten());
        let (entries, origin) = (top.tables("flow", super::MOST_ENTRIES)?, top.origin.clone());
        let layout = Layout::read(top)?;
        let flows = traffic::read(entries, &layout.topology, mtu, preface.seed)?;
        if flows.is_empty() {
            let example = "flow = [{ pattern = \"incast\", bytes = \"1MB\" }]";
            return Err(
                origin.blame(format!("there is nothing to do: add a flow, such as {example}"))
            );
        }
        let (sweep, settings) = (source.own_sweep()?, source.settings());
        let swept = sweep.as_ref().map_or(&[][..], |sweep| &sweep.values);
        let value =
            settings.iter().rfind(|(key, _)| sweep.as_ref().is_some_and(|sweep| sweep.key == *key));
        let read = |fields| {
            Bound::read(fields, (&layout.topology, &flows), swept, value.map(|(_, value)| &**value))
        };
        let bounds = bounds.into_iter().map(read).collect::<Result<_>>()?;
        let warnings = settings.iter().filter_map(|(key, _)| layout.why_idle(key)).collect();
        Ok(Self {
            preface,
            layout,
            mtu,
            timeout,
            retry_cnt,
            dcqcn,
            faults,
            flows,
            bounds,
            warnings,
        })
    }
}

fn read_loss(word: &str) -> std::result::Result<Option<FaultRule>, String> {
    let share = Some(parse_share(word)?).filter(|&share| share > 0.0);
    let rule =
        share.map(|share| format!("drop={}%", (share * 1e12).round() / 1e10).parse::<FaultRule>());
    rule.transpose().map_err(|error| error.to_string())
}

fn read_dcqcn(mut fields: Fields) -> Result<Dcqcn> {
    let mut dcqcn = Dcqcn::default();
    update(&mut dcqcn.cnp_interval, fields.time("cnp_interval")?);
    update(&mut dcqcn.alpha_period, fields.time("alpha_period")?);
    update(&mut dcqcn.increase_period, fields.time("increase_period")?);
    update(&mut dcqcn.increase_bytes, fields.size("increase_bytes", 8192..=1 << 40)?);
    update(&mut dcqcn.fast_recovery_steps, fields.number("fast_recovery_steps", 0..=1000)?);
    update(&mut dcqcn.additive_increase, fields.rate("additive_increase")?);
    update(&mut dcqcn.hyper_increase, fields.rate("hyper_increase")?);
    update(&mut dcqcn.min_rate, fields.rate("min_rate")?);
    update(&mut dcqcn.gain_divisor, fields.number("gain_divisor", 1..=1 << 20)?);
    let origin = fields.origin.clone();
    fields.finish()?;
    dcqcn.mistake().map_or(Ok(dcqcn), |mistake| Err(origin.blame(mistake)))
}
