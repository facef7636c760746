//! A wrapper that records a link's packets, if the host has a capture.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use emu_core::fault::corrupt;
use emu_core::qp::excuses::Fate;
use emu_core::types::{Gid, Time};
use emu_core::wire::UDP_PORT;
use emu_core::wire::icrc::Flow;

use super::{
    Arrival, CreditMark, DEFAULT_HOP_LIMIT, Fill, Origin, Receive, Refused, Target, Transmit,
};
use crate::device::pcap::{Record, Recorder, frame};
use crate::device::runtime::Runtime;
use crate::shared::view::{HostView, Snapshot};

pub(crate) struct Capture<L> {
    /// What is sent straight to this is not recorded.
    pub inner: L,
    recorder: Option<Arc<dyn Recorder>>,
    runtime: Arc<dyn Runtime>,
    host_started: Time,
    /// The addresses of the device's ports.
    gids: Vec<Gid>,
    /// That of the packet that was started last.
    target: Target,
}

impl<L> Capture<L> {
    /// Wraps a link of the device with this index.
    pub fn new(
        inner: L,
        recorder: Option<Arc<dyn Recorder>>,
        runtime: Arc<dyn Runtime>,
        (view, device): (&HostView, usize),
    ) -> Self {
        let gids = view.info.devices[device].ports.iter().map(|port| port.address.into()).collect();
        let (host_started, target) = (view.info.started, Target::default());
        Self { inner, recorder, runtime, host_started, gids, target }
    }

    /// Records a packet that leaves at `time`, or would have. The ICRC in `bytes` is ignored.
    pub fn record(
        &self,
        (target, bytes): (&Target, &[u8]),
        damage: Option<u64>,
        comment: &str,
        time: Time,
    ) {
        let Some(recorder) = &self.recorder else { return };
        let Target { port, gid, traffic_class, hop_limit, .. } = *target;
        let own = self.gids[usize::from(port) - 1];
        let source = if gid.ip().is_ipv4() { own.ip() } else { Ipv6Addr::from(own.0).into() };
        let flow = Flow { source: SocketAddr::new(source, UDP_PORT), destination: gid.ip() };
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        let (origin, mut bytes) =
            (Origin::new(port, flow, traffic_class, hop_limit), bytes.to_vec());
        origin.sealer.seal(0, &mut bytes);
        if let Some(random) = damage {
            corrupt(&mut bytes, random);
        }
        let frame = frame(&Arrival::new(&origin, 0, &bytes));
        recorder.record(Record { time: time - self.host_started, comment: comment.into(), frame });
    }
}

impl<L: Transmit> Transmit for Capture<L> {
    #[inline]
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        if self.recorder.is_some() {
            self.target = *target;
        }
        self.inner.start(target, length, urgent)
    }

    #[inline]
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        if self.recorder.is_some() {
            let bytes = self.inner.started().to_vec();
            self.record((&self.target, &bytes), damage, "", self.runtime.now());
        }
        self.inner.commit(damage)
    }

    #[inline]
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        if self.recorder.is_some() { None } else { self.inner.repeat(most, fill) }
    }

    /// An ACK that was held would leave later than its record says.
    fn hold_ack(&mut self) -> bool {
        self.recorder.is_none() && self.inner.hold_ack()
    }

    forward!(started, flush, deadline, window, fate, follow);
}

impl<L: Receive> Receive for Capture<L> {
    /// While it records, it hands packets over one at a time.
    #[inline]
    fn peek(&self) -> Option<Arrival<'_>> {
        let mut arrival = self.inner.peek()?;
        if self.recorder.is_some() {
            arrival.followers = &[];
        }
        Some(arrival)
    }

    #[inline]
    fn consume(&mut self, followers: usize) {
        if let Some(recorder) = &self.recorder
            && let Some(arrival) = self.inner.peek()
        {
            debug_assert_eq!(followers, 0);
            recorder.record_arrival(&arrival, self.runtime.now() - self.host_started);
        }
        self.inner.consume(followers);
    }

    forward!(fetch, credit, set_interrupts);
}
