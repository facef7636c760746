//! Keeping up with other processes: the ports and fault rules of the host, and what children destroy.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use emu_core::fault::Installed;

use super::engine::{Engine, index_of};
use super::schedule::Half;
use crate::destroy_log::Destroyed;
use crate::view::HostView;

pub(super) struct Follower {
    pub view: Arc<HostView>,
    /// The device's place among its host's.
    pub device: usize,
    /// The version of the last snapshot that was applied.
    version: u64,
    /// How many entries of the destroy log have been applied.
    destroyed: usize,
    stalls: Vec<Installed>,
    stalled: bool,
}

impl Follower {
    pub fn new(view: Arc<HostView>, device: usize) -> Self {
        Self { view, device, version: 0, destroyed: 0, stalls: Vec::new(), stalled: false }
    }
}

impl Engine {
    #[inline]
    pub(super) fn follow_host(&mut self) {
        let version = self.follower.view.shared_memory.host_state().version();
        if std::mem::replace(&mut self.follower.version, version) != version {
            self.apply_snapshot();
        }
    }

    #[inline]
    pub(super) fn follow_children(&mut self) {
        while let Some(object) = self.health.destroy_log.get(self.follower.destroyed) {
            self.follower.destroyed += 1;
            self.lose(object);
        }
    }

    #[cold]
    fn lose(&mut self, object: Destroyed) {
        let subject = match object {
            Destroyed::Qp(qpn) => {
                let is_here =
                    self.slots.peek(index_of(qpn)).is_some_and(|slot| slot.qp.setup().qpn == qpn);
                if !is_here || !self.fail_fatally(index_of(qpn)) {
                    return;
                }
                self.follower.name(qpn)
            }
            Destroyed::Region(lkey) => {
                let dma = &mut self.qp_context.dma;
                let Some((&region, true)) = dma.regions.recall(lkey.0) else { return };
                dma.land_stores();
                dma.regions.remove(region.keys);
                format!("the region with lkey {:#x}", lkey.0)
            }
        };
        self.follower.view.explain(|| {
            format!(
                "{subject}: a forked child destroyed it, so its parent has lost it too\n\
                 end a child with _exit, so that no exit handler or destructor runs there"
            )
        });
    }

    fn apply_snapshot(&mut self) {
        let Follower { view, device: index, stalls, .. } = &mut self.follower;
        let (device, rules) = (view.device(*index), view.snapshot().faults.clone());
        let rules = rules.iter().cloned().partition(Installed::touches_packets);
        *stalls = rules.1;
        self.egress.follow(device.clone(), rules.0, view.snapshot().members.clone());
        for slot in self.slots.0.iter_mut().flatten() {
            slot.qp.follow_ports(&device);
        }
        self.qp_context.device = device;
    }

    /// Whether a fault rule has stopped the pipeline. It then reads, sends and times nothing.
    #[inline]
    pub(super) fn is_stalled(&mut self) -> bool {
        (self.follower.stalled || !self.follower.stalls.is_empty()) && self.check_stalls()
    }

    fn check_stalls(&mut self) -> bool {
        let (follower, now) = (&mut self.follower, self.qp_context.now);
        let (place, time) = ((follower.device, self.lane), now - follower.view.info.started);
        let left = follower.stalls.iter().filter_map(|rule| rule.stall(place, time)).max();
        if std::mem::replace(&mut follower.stalled, left.is_some()) != left.is_some() {
            for port in 1..=self.qp_context.device.ports().len() as u8 {
                self.qp_context.socket_states.on(port).stalled.store(left.is_some(), Release);
            }
            // What was acknowledged before the stall must not be left unsaid.
            self.read_clock();
            self.transmit(Half::Respond);
            self.flush();
            self.ingress.expect_more();
        }
        if let Some(left) = left {
            self.publish();
            self.signals.poll_mode.store(false, Relaxed);
            self.egress.link.wake_at(now, Some(now + left).filter(|end| end.0 != u64::MAX));
        }
        left.is_some()
    }
}
