//! The numbers of a scenario with two hosts. A flow is all that one side sends on one QP.

use std::collections::{BTreeMap, HashMap};

use super::Line;
use crate::Scenario;
use crate::outcome::{FlowOutcome, SUCCESS, UNFINISHED, nanos};
use crate::scenario::Topic;
use crate::story::What;

impl Scenario {
    pub(super) fn flows(&self, lines: &[Line]) -> Vec<FlowOutcome> {
        let facts = lines
            .iter()
            .filter_map(|line| line.fact.as_ref())
            .filter(|fact| fact.topic == Topic::Completion);
        let completions: HashMap<_, _> =
            facts.map(|fact| ((fact.side, fact.details.id), fact)).collect();
        let last = lines.last().map(|line| line.row.time).unwrap_or_default();
        let (mut flows, mut posted) = (BTreeMap::new(), [0; 2]);
        for (step, work) in self.steps.iter().filter_map(|step| Some((step, step.work()?))) {
            let first = posted[step.side as usize] + 1;
            posted[step.side as usize] += u64::from(work.count);
            for id in (first..=posted[step.side as usize]).filter(|_| step.sends()) {
                let flow =
                    flows.entry((step.pair, step.side as usize)).or_insert_with(|| FlowOutcome {
                        name: self.pairs[step.pair].name.clone(),
                        from: step.side.name().into(),
                        to: step.side.other().name().into(),
                        start_ns: nanos(step.at),
                        status: SUCCESS.into(),
                        delivered_bytes: self.pairs[step.pair].service.is_reliable().then_some(0),
                        ..FlowOutcome::default()
                    });
                let completion = completions.get(&(step.side, Some(id)));
                let (status, time) =
                    completion.map_or((UNFINISHED, last), |fact| (&fact.name, fact.time));
                flow.bytes += u64::from(work.bytes);
                let delivered = if status == SUCCESS { work.bytes.into() } else { 0 };
                flow.delivered_bytes = flow.delivered_bytes.map(|bytes| bytes + delivered);
                if flow.status == SUCCESS {
                    (flow.status, flow.end) = (status.into(), flow.end.max(time));
                }
            }
        }
        for line in lines {
            let What::Packet(seen, true) = &line.row.what else { continue };
            let Some((pair, kind)) =
                line.pair.zip(seen.kind()).filter(|_| !seen.met_fault("duplicate"))
            else {
                continue;
            };
            // A READ's data is in its responses.
            let counts = !kind.is_response() || seen.payload > 0;
            flows
                .get_mut(&(pair, line.row.asker() as usize))
                .into_iter()
                .for_each(|flow| flow.resent += u64::from(counts));
        }
        flows.into_values().map(FlowOutcome::settled).collect()
    }
}
