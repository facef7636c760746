//! One QP on a simulated device, facing a scripted peer.

use std::cell::Cell;
pub use std::time::Duration;

pub use emu_verbs::Operation::*;
pub use emu_verbs::conformance::{Packet, Peer};
use emu_verbs::conformance::{expect_completion, expect_no_completion, take_events};
pub use emu_verbs::*;

/// The first PSN of the QP's requests, and of the peer's.
pub const OURS: u32 = 100;
pub const THEIRS: u32 = 500;
pub const MTU: usize = 256;
pub const MEMORY: usize = 1 << 14;
/// The ACK timeout for the default, 14.
pub const TIMEOUT: Duration = Duration::from_nanos(67_108_864);
pub const NOW: Duration = Duration::ZERO;
pub const AGES: Duration = Duration::from_secs(100);
pub const QKEY: QKey = QKey(0x1111);
/// A place in the peer's memory.
pub const FAR: RemoteAddress = RemoteAddress { address: 0x7000, rkey: Rkey(0xabc) };

pub fn far(offset: usize) -> RemoteAddress {
    RemoteAddress { address: FAR.address + offset as u64, ..FAR }
}

/// What the bench's memory holds at the start. No two packets' worth are alike.
pub fn ours(range: std::ops::Range<usize>) -> Vec<u8> {
    range.map(|index| (index % 251) as u8).collect()
}

thread_local! {
    static HAS_REAL_SETTINGS: Cell<bool> = const { Cell::new(false) };
}

/// Runs a rule with exact settings, and again with those of real runs.
pub fn with_both_settings(rule: fn()) {
    for is_real in [false, true] {
        HAS_REAL_SETTINGS.set(is_real);
        rule();
    }
}

/// After how many packets a long message asks for an ACK.
pub fn ack_interval() -> usize {
    if HAS_REAL_SETTINGS.get() { 256 } else { 16 }
}

pub fn simulation() -> SimulationBuilder {
    if HAS_REAL_SETTINGS.get() {
        Simulation::builder().real_settings()
    } else {
        Simulation::builder()
    }
}

pub struct Setup {
    pub service: Service,
    pub connection: ConnectOptions,
    pub theirs: u32,
    pub host: HostBuilder,
    pub srq: bool,
}

pub struct Bench {
    pub qp: QueuePair,
    pub srq: Option<SharedReceiveQueue>,
    pub memory: MemoryRegion,
    pub cq: CompletionQueue,
    pub pd: ProtectionDomain,
    pub context: Context,
    pub peer: Peer,
    pub simulation: Simulation,
    setup: Setup,
}

impl Bench {
    /// The QP is in RESET.
    pub fn reset(change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = Setup {
            service: Service::Rc,
            connection: ConnectOptions::default(),
            theirs: THEIRS,
            host: Host::builder(),
            srq: false,
        };
        (setup.connection.path_mtu, setup.connection.sq_psn) =
            (Some(Mtu::Mtu256), Some(Psn::new(OURS)));
        change(&mut setup);
        let simulation = simulation().delay(NOW).rate(0).start();
        let context = setup.host.clone().start_in(&simulation).unwrap().open(0).unwrap();
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(256).unwrap());
        let srq = setup.srq.then(|| pd.create_srq(16, 4).unwrap());
        let mut init = QpInit::new(setup.service, &cq);
        (
            init.srq,
            init.capacity.max_inline_data,
            init.capacity.max_recv_wr,
            init.capacity.max_send_sge,
        ) = (srq.as_ref(), 1024, 32_768, 32);
        let (qp, memory) =
            (pd.create_qp(&init).unwrap(), pd.register(MEMORY, Access::FULL).unwrap());
        memory.write(0, &ours(0..MEMORY)).unwrap();
        Self {
            peer: Peer::facing(&simulation, &qp).unwrap(),
            qp,
            srq,
            memory,
            cq,
            pd,
            context,
            simulation,
            setup,
        }
    }

    /// The QP is in RTS.
    pub fn with(change: impl FnOnce(&mut Setup)) -> Self {
        let bench = Self::reset(change);
        bench.bring_up();
        bench
    }

    pub fn rc() -> Self {
        Self::with(|_| {})
    }

    pub fn of(service: Service) -> Self {
        Self::with(|setup| setup.service = service)
    }

    pub fn bring_up(&self) {
        match self.setup.service {
            Service::Ud => self.qp.activate(QKEY),
            _ => self.qp.connect_with(
                &self.peer.endpoint(Psn::new(self.setup.theirs)),
                &self.setup.connection,
            ),
        }
        .unwrap();
    }

    /// Changes attributes that only SQD allows.
    pub fn change_in_sqd(&self, change: QpChange) {
        for change in [QpChange::to(QpState::Sqd), change, QpChange::to(QpState::Rts)] {
            self.qp.modify(&change).unwrap();
        }
    }

    /// Has the QP send so slowly that its second packet waits for milliseconds.
    pub fn slow_down(&self) {
        let mut path = self.qp.query().unwrap().path;
        path.static_rate_mbps = 1;
        self.change_in_sqd(QpChange::default().path(path));
    }

    /// Posts a request on the first `length` bytes of the memory.
    pub fn post(&self, request: SendRequest<'_>, length: usize) {
        self.qp.post_send(&request.sges(&[self.memory.sge(..length)])).unwrap();
    }

    pub fn send(&self, wr_id: u64, length: usize) {
        self.post(SendRequest::send(wr_id), length);
    }

    pub fn receive(&self, wr_id: u64, length: usize) {
        let sges = [self.memory.sge(..length)];
        self.srq
            .as_ref()
            .map_or_else(
                || self.qp.post_receive(wr_id, &sges),
                |srq| srq.post_receive(wr_id, &sges),
            )
            .unwrap();
    }

    /// Expects these packets, in order, and then no more for now.
    #[track_caller]
    pub fn sends(&self, packets: impl IntoIterator<Item = Packet>) {
        for packet in packets {
            self.peer.expect(packet);
        }
        self.peer.expect_silence(NOW);
    }

    /// The peer sends a packet, and these are all that the QP sends in return.
    #[track_caller]
    pub fn answers(&self, packet: Packet, answers: impl IntoIterator<Item = Packet>) {
        self.peer.send(packet);
        self.sends(answers);
    }

    /// Passes over whatever the QP has sent.
    pub fn skip(&self) -> usize {
        std::iter::from_fn(|| self.peer.receive(NOW)).count()
    }

    #[track_caller]
    pub fn completion(&self, wr_id: u64) -> Completion {
        expect_completion(&self.cq, wr_id, Status::Success)
    }

    /// Expects these completions, in order, and then no more.
    #[track_caller]
    pub fn completes(&self, completions: impl IntoIterator<Item = (u64, Status)>) {
        for (wr_id, status) in completions {
            expect_completion(&self.cq, wr_id, status);
        }
        expect_no_completion(&self.cq);
    }

    pub fn events(&self) -> Vec<QpEvent> {
        let on_qp = |event| match event {
            AsyncEvent::Qp(qpn, event) if qpn == self.qp.qpn() => event,
            other => panic!("{other:?} is not about the QP"),
        };
        take_events(&self.context).into_iter().map(on_qp).collect()
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.simulation.run_for(NOW);
        self.context.device().counters()[counter]
    }

    pub fn bytes(&self, range: std::ops::Range<usize>) -> Vec<u8> {
        self.simulation.run_for(NOW);
        self.memory.to_vec(range).unwrap()
    }

    /// The peer's WRITE of `bytes` to the start of the memory.
    pub fn their_write(&self, psn: u32, bytes: &[u8]) -> Packet {
        Packet::new(WriteOnly, psn).reth((self.memory.remote(0), bytes.len() as u32)).payload(bytes)
    }

    pub fn their_read(&self, psn: u32, offset: usize, length: usize) -> Packet {
        Packet::new(ReadRequest, psn).reth((self.memory.remote(offset), length as u32))
    }
}

pub fn full(operation: Operation, psn: u32, byte: u8) -> Packet {
    Packet::new(operation, psn).payload(&[byte; MTU])
}

pub fn only(psn: u32) -> Packet {
    Packet::new(SendOnly, psn)
}
