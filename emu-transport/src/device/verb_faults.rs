//! Applying the fault rules that act on what a program does.

use emu_core::fault::{Rule, VerbFault, VerbUse};
use emu_core::types::Qpn;

use super::host_client::HostClient;

/// Returns the fault to inject into this call or post, if a rule matches. Every rule counts it.
#[cold]
pub fn find_fault(
    host_client: &dyn HostClient,
    verb_use: VerbUse,
    place: (Option<usize>, Option<Qpn>),
) -> Option<(VerbFault, Rule)> {
    let view = host_client.view();
    let (snapshot, time) = (view.snapshot(), host_client.runtime().now() - view.info.started);
    let mut matches = view.matches.lock();
    let verdicts = snapshot.faults.iter().filter_map(|fault| {
        let matches = matches.entry(fault.serial).or_default();
        Some((
            fault.verb_fault(verb_use, place, (view.info.own_seed(), time), matches)?,
            fault.rule.clone(),
        ))
    });
    verdicts.reduce(|first, _| first)
}
