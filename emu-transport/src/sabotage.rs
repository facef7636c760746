//! Applying the fault rules that act on what a program does.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Acquire;

use emu_core::fault::{Deed, Rule, Sabotage};
use emu_core::types::Qpn;

use crate::fabric::Fabric;
use crate::fork::Lock;
use crate::view::HostView;

/// How many of this process's deeds each rule has matched, by its serial number.
pub(crate) type Matches = Lock<HashMap<u64, u64>>;

impl HostView {
    /// Whether there are any such rules.
    #[inline]
    pub fn is_sabotaged(&self) -> bool {
        self.ledger.board().sabotaged.load(Acquire)
    }
}

/// Counts a deed on a device and QP against every rule, and returns what the first to act does.
#[cold]
pub fn judge(
    fabric: &dyn Fabric,
    deed: Deed,
    place: (Option<usize>, Option<Qpn>),
) -> Option<(Sabotage, Rule)> {
    let view = fabric.view();
    let (bulletin, time) = (view.bulletin(), fabric.now() - view.info.started);
    let mut matches = view.matches.lock();
    let verdicts = bulletin.faults.iter().filter_map(|fault| {
        let matches = matches.entry(fault.serial).or_default();
        Some((fault.sabotage(deed, place, (view.info.seed, time), matches)?, fault.rule.clone()))
    });
    verdicts.reduce(|first, _| first)
}
