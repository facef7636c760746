//! The programs on a scenario's hosts. Each flow WRITEs zeros that no memory holds, to a region that keeps nothing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use emu_core::qp::Transmitted;
use emu_verbs::{
    Capacity, CompletionQueue, ConnectOptions, Host, MemoryRegion, Mtu, NodeId, ProtectionDomain,
    Psn, QpInit, QueuePair, SendRequest, Service, Simulation, Status,
};

use crate::outcome::{FlowOutcome, UNFINISHED, nanos};
use crate::scenario::network::{Flow, NetworkScenario};
use crate::scenario::status_name;
use crate::{Error, Result};

/// The bytes in one message. A longer flow has several.
const MESSAGE: u64 = 1 << 30;

pub(super) fn failed(error: emu_verbs::Error) -> Error {
    Error::Input(format!("the simulator refuses this scenario: {error}"))
}

fn messages(flow: &Flow) -> u32 {
    flow.bytes.div_ceil(MESSAGE) as u32
}

/// One host.
struct Program {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    sink: MemoryRegion,
}

/// A flow's QPs, as they were last observed.
pub(super) struct Connection {
    sender: QueuePair,
    receiver: QueuePair,
    expected: Psn,
    /// The packets that the receiver has taken.
    pub delivered: u64,
    pub sent: Transmitted,
    /// The messages that have yet to complete.
    left: u32,
    /// The time of its last completion, or of its first failure.
    pub ending: Option<(Duration, Status)>,
}

pub(super) struct Hosts<'a> {
    scenario: &'a NetworkScenario,
    /// By flow.
    pub connections: Vec<Connection>,
    programs: HashMap<NodeId, Program>,
    /// The flows that have not started, the next one last.
    waiting: Vec<usize>,
}

impl Connection {
    /// The bytes of its flow that the receiver has taken.
    pub fn bytes(&self, flow: &Flow, mtu: Mtu) -> u64 {
        flow.bytes.min(self.delivered * u64::from(mtu.bytes()))
    }
}

impl Program {
    fn start(
        scenario: &NetworkScenario,
        node: NodeId,
        simulation: &Simulation,
    ) -> emu_verbs::Result<Self> {
        let own = scenario
            .layout
            .faults
            .iter()
            .filter(|(host, _)| *host == node)
            .flat_map(|(_, rules)| rules);
        let builder = Host::builder().dcqcn(scenario.dcqcn).explain(false);
        let builder = scenario
            .faults
            .iter()
            .chain(own)
            .fold(builder, |builder, rule| builder.fault(rule.clone()));
        let context = builder.start_in(simulation)?.open(0)?;
        let completions: u32 =
            scenario.flows.iter().filter(|flow| flow.from == node).map(messages).sum();
        let pd = context.alloc_pd()?;
        Ok(Self { cq: context.create_cq(completions.max(1))?, sink: pd.register_sink()?, pd })
    }

    fn create_qp(&self, sends: u32) -> emu_verbs::Result<QueuePair> {
        let mut init = QpInit::new(Service::Rc, &self.cq);
        init.capacity = Capacity::default()
            .max_send_wr(sends)
            .max_recv_wr(1)
            .max_send_sge(1)
            .max_inline_data(0);
        self.pd.create_qp(&init)
    }
}

impl<'a> Hosts<'a> {
    pub fn new(scenario: &'a NetworkScenario, simulation: &Simulation) -> Result<Self> {
        let start = |node| Ok((node, Program::start(scenario, node, simulation)?));
        let programs: HashMap<_, _> = scenario
            .layout
            .topology
            .hosts()
            .map(start)
            .collect::<emu_verbs::Result<_>>()
            .map_err(failed)?;
        let connect = |flow: &Flow| {
            let (sender, receiver) =
                (programs[&flow.from].create_qp(messages(flow))?, programs[&flow.to].create_qp(1)?);
            let mut options = ConnectOptions::default()
                .path_mtu(scenario.mtu)
                .timeout(scenario.timeout)
                .retry_cnt(scenario.retry_cnt);
            (options.traffic_class, options.flow_label) = (flow.priority << 5, flow.label);
            sender.connect_with(&receiver.endpoint(), &options)?;
            receiver.connect_with(&sender.endpoint(), &options)?;
            let (expected, sent) = (sender.endpoint().psn, Transmitted::default());
            Ok(Connection {
                sender,
                receiver,
                expected,
                delivered: 0,
                sent,
                left: messages(flow),
                ending: None,
            })
        };
        let connections =
            scenario.flows.iter().map(connect).collect::<emu_verbs::Result<_>>().map_err(failed)?;
        let mut waiting: Vec<_> = (0..scenario.flows.len()).collect();
        waiting.sort_by_key(|&index| Reverse((scenario.flows[index].start, index)));
        Ok(Self { scenario, connections, programs, waiting })
    }

    pub fn next_start(&self) -> Option<Duration> {
        self.waiting.last().map(|&index| self.scenario.flows[index].start)
    }

    pub fn start_due(&mut self, now: Duration) -> Result<()> {
        while let Some(index) =
            self.waiting.pop_if(|index| self.scenario.flows[*index].start <= now)
        {
            let flow = &self.scenario.flows[index];
            let (zeros, target) =
                (&self.programs[&flow.from].sink, self.programs[&flow.to].sink.remote(0));
            for offset in (0..flow.bytes).step_by(MESSAGE as usize) {
                let bytes = [zeros.sge(0..(flow.bytes - offset).min(MESSAGE) as usize)];
                let request = SendRequest::write(index as u64, target).sges(&bytes);
                self.connections[index].sender.post_send(&request).map_err(failed)?;
            }
        }
        Ok(())
    }

    /// Brings the connections up to date.
    pub fn observe(&mut self) -> Result<()> {
        for each in self.connections.iter_mut().filter(|each| each.ending.is_none()) {
            let expected = each.receiver.query().map_err(failed)?.rq_psn;
            each.delivered +=
                u64::from(expected.get().wrapping_sub(each.expected.get()) & 0xff_ffff);
            let sent = each.sender.transmitted().map_err(failed)?;
            (each.expected, each.sent) =
                (expected, Transmitted { resent: sent.resent.max(each.sent.resent), ..sent });
        }
        for program in self.programs.values() {
            while let Ok(completion) = program.cq.wait(Duration::ZERO) {
                let each = &mut self.connections[completion.wr_id as usize];
                each.left -= 1;
                if each.left == 0 || completion.status() != Status::Success {
                    each.ending.get_or_insert((completion.timestamp, completion.status()));
                }
            }
        }
        Ok(())
    }

    /// The packets that all flows have delivered, and those that they have sent again.
    pub fn totals(&self) -> (u64, u64) {
        let all = || self.connections.iter();
        (all().map(|each| each.delivered).sum(), all().map(|each| each.sent.resent).sum())
    }

    pub fn outcomes(&self, now: Duration) -> Vec<FlowOutcome> {
        let NetworkScenario { layout, mtu, flows, .. } = self.scenario;
        let outcome = |(flow, each): (&Flow, &Connection)| {
            let (end, status) = each
                .ending
                .map_or((now, UNFINISHED.into()), |(time, status)| (time, status_name(status)));
            FlowOutcome {
                name: flow.name.clone(),
                from: layout.topology.name(flow.from).into(),
                to: layout.topology.name(flow.to).into(),
                bytes: flow.bytes,
                delivered_bytes: Some(each.bytes(flow, *mtu)),
                start_ns: nanos(flow.start),
                resent: each.sent.resent,
                status,
                end,
                ..FlowOutcome::default()
            }
        };
        flows.iter().zip(&self.connections).map(outcome).map(FlowOutcome::settled).collect()
    }
}
