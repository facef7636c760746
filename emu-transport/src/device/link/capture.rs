//! A wrapper that records a link's packets, if the host has a capture.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use emu_core::fault::corrupt;
use emu_core::qp::excuses::Fate;
use emu_core::types::{Gid, Time};
use emu_core::wire::icrc::Flow;

use super::{
    Arrival, CreditMark, DEFAULT_HOP_LIMIT, Fill, Hold, Origin, Receive, Refused, Target, Transmit,
};
use crate::device::pcap::Recorder;
use crate::device::runtime::Runtime;
use crate::shared::SocketState;
use crate::shared::view::{HostView, Snapshot};

pub(crate) struct Capture<L> {
    /// The wrapped link. A packet that is sent straight to it is not recorded.
    pub inner: L,
    recording: Option<Recording>,
    /// Where the packet that was started last is going.
    target: Target,
}

struct Recording {
    recorder: Arc<dyn Recorder>,
    runtime: Arc<dyn Runtime>,
    host_started: Time,
    /// The addresses of the device's ports.
    gids: Vec<Gid>,
}

impl Recording {
    /// Gives `bytes` the ICRC that the capture shows.
    fn record(
        &self,
        (target, bytes): (&Target, &mut [u8]),
        damage: Option<u64>,
        comment: &str,
        time: Time,
    ) {
        let Target { port, gid, traffic_class, hop_limit, .. } = *target;
        let own = self.gids[usize::from(port) - 1];
        let source = if gid.ip().is_ipv4() { own.ip() } else { Ipv6Addr::from(own.0).into() };
        let flow =
            Flow { source: SocketAddr::new(source, target.source_port()), destination: gid.ip() };
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        let origin = Origin::new(port, flow, traffic_class, hop_limit);
        origin.sealer.seal(0, bytes);
        if let Some(random) = damage {
            corrupt(bytes, random);
        }
        self.recorder.record(&Arrival::new(&origin, 0, bytes), time - self.host_started, comment);
    }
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
        let host_started = view.info.started;
        let recording =
            recorder.map(|recorder| Recording { recorder, runtime, host_started, gids });
        Self { inner, recording, target: Target::default() }
    }

    /// Records a packet that leaves at `time`, or would have. The ICRC in `bytes` is ignored.
    pub fn record(
        &self,
        (target, bytes): (&Target, &[u8]),
        damage: Option<u64>,
        comment: &str,
        time: Time,
    ) {
        if let Some(recording) = &self.recording {
            recording.record((target, &mut bytes.to_vec()), damage, comment, time);
        }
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
        if self.recording.is_some() {
            self.target = *target;
        }
        self.inner.start(target, length, urgent)
    }

    #[inline]
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        if let Some(recording) = &self.recording {
            debug_assert!(damage.is_none(), "a packet that is damaged is recorded by its fault");
            recording.record(
                (&self.target, self.inner.started()),
                None,
                "",
                recording.runtime.now(),
            );
        }
        self.inner.commit(damage)
    }

    #[inline]
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        if self.recording.is_some() { None } else { self.inner.repeat(most, fill) }
    }

    /// An ACK that was held would leave later than its record says.
    fn hold_ack(&mut self, why: Hold) -> bool {
        self.recording.is_none() && self.inner.hold_ack(why)
    }

    forward!(started, flush, deadline, peers, fate, follow);
}

impl<L: Receive> Receive for Capture<L> {
    /// While it records, it hands packets over one at a time.
    #[inline]
    fn peek(&self) -> Option<Arrival<'_>> {
        let mut arrival = self.inner.peek()?;
        if self.recording.is_some() {
            arrival.followers = &[];
        }
        Some(arrival)
    }

    #[inline]
    fn consume(&mut self, followers: usize) {
        if let Some(Recording { recorder, runtime, host_started, .. }) = &self.recording
            && let Some(arrival) = self.inner.peek()
        {
            debug_assert_eq!(followers, 0);
            recorder.record_arrival(&arrival, runtime.now() - *host_started);
        }
        self.inner.consume(followers);
    }

    forward!(fetch, credit, set_interrupts);
}
