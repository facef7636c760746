//! Keeping up with other processes: the ports and fault rules of the host, and what children destroy.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use emu_core::debugging::Topic;
use emu_core::fault::Installed;

use super::egress::Egress;
use super::qps::Qps;
use crate::device::destroy_log::{DestroyLog, Destroyed};
use crate::shared::ranges::index_of;
use crate::shared::view::HostView;

/// What the `stall` rules do to a pipeline at one moment.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    /// How much longer it is stalled for, if it is.
    pub left: Option<Duration>,
    /// The stall has begun or ended since the last look.
    pub changed: bool,
}

pub(super) struct Follower {
    view: Arc<HostView>,
    /// The device's place among its host's.
    device: usize,
    /// The version of the last snapshot that was applied.
    version: u64,
    destroy_log: Arc<DestroyLog>,
    /// How many entries of that log have been applied.
    destroyed: usize,
    /// The rules that do not act on packets, among which are those that stall.
    other_rules: Vec<Installed>,
    stalled: bool,
}

impl Follower {
    pub fn new(view: Arc<HostView>, device: usize, destroy_log: Arc<DestroyLog>) -> Self {
        Self {
            view,
            device,
            version: 0,
            destroy_log,
            destroyed: 0,
            other_rules: Vec::new(),
            stalled: false,
        }
    }

    pub fn device(&self) -> usize {
        self.device
    }

    #[inline]
    pub fn catch_up(&mut self, qps: &mut Qps, egress: &mut Egress) {
        let version = self.view.shared_memory.host_state().version();
        if std::mem::replace(&mut self.version, version) != version {
            self.apply_snapshot(qps, egress);
        }
        while let Some(object) = self.destroy_log.get(self.destroyed) {
            self.destroyed += 1;
            lose(qps, object);
        }
    }

    #[cold]
    fn apply_snapshot(&mut self, qps: &mut Qps, egress: &mut Egress) {
        let (device, snapshot) = (self.view.device(self.device), self.view.snapshot());
        self.other_rules =
            snapshot.faults.iter().filter(|rule| !rule.touches_packets()).cloned().collect();
        egress.follow(device.clone(), &snapshot);
        for slot in qps.table.iter_mut() {
            slot.qp.follow_ports(&device);
        }
        qps.context.device = device;
    }

    /// Applies the `stall` rules, if any can matter, and shows the result to the host's other processes.
    #[inline]
    pub fn check_stalls(&mut self, qps: &Qps) -> Option<Stall> {
        if !self.stalled && self.other_rules.is_empty() {
            return None;
        }
        let socket_states = &qps.context.socket_states;
        let (place, time) =
            ((self.device, socket_states.lane()), qps.now() - self.view.info.started);
        let left = self.other_rules.iter().filter_map(|rule| rule.stall(place, time)).max();
        let changed = std::mem::replace(&mut self.stalled, left.is_some()) != left.is_some();
        if changed {
            for socket_state in qps.context.own_sockets() {
                socket_state.stalled.store(self.stalled, Release);
            }
        }
        Some(Stall { left, changed })
    }
}

/// Takes away an object that a forked child has destroyed.
#[cold]
fn lose(qps: &mut Qps, object: Destroyed) {
    let subject = match object {
        Destroyed::Qp(qpn) => {
            let is_here = qps.table.get(index_of(qpn)).is_some_and(|slot| slot.qpn() == qpn);
            if !is_here || !qps.fail_fatally(index_of(qpn)) {
                return;
            }
            qps.reporter.name(qpn)
        }
        Destroyed::Region(lkey) => {
            let dma = &mut qps.context.dma;
            let Some((&region, true)) = dma.regions.recall(lkey.0) else { return };
            dma.land_stores();
            dma.regions.remove(region.keys);
            format!("the region with lkey {:#x}", lkey.0)
        }
    };
    qps.reporter.view().explain(Topic::Device, &[], || {
        format!(
            "{subject}: a forked child destroyed it, so its parent has lost it too\n\
             end a child with _exit, so that no exit handler or destructor runs there"
        )
    });
}
