//! The Rust API on real sockets, with no `rdma-emu run` around it.

mod bad_packets;
mod connections;
mod explanations;
mod frozen;
mod hosts;
mod no_loss;
mod queues;
mod transfers;

use std::time::{Duration, Instant};

use emu_verbs::*;

/// Long enough that only a hang reaches it.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// One context with one QP.
struct Side {
    qp: QueuePair,
    cq: CompletionQueue,
    pd: ProtectionDomain,
    context: Context,
}

impl Side {
    fn new(host: &Host, service: Service) -> Self {
        let context = host.open(0).unwrap();
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(8192).unwrap());
        let mut init = QpInit::new(service, &cq);
        init.capacity.max_recv_wr = 4096;
        Self { qp: pd.create_qp(&init).unwrap(), cq, pd, context }
    }

    fn region(&self, bytes: &[u8]) -> MemoryRegion {
        let region = self.pd.register(bytes.len(), Access::FULL).unwrap();
        region.write(0, bytes).unwrap();
        region
    }

    fn completion(&self) -> Completion {
        self.cq.wait(HANG_TIMEOUT).unwrap()
    }

    #[track_caller]
    fn perform(&self, request: SendRequest<'_>) -> Completion {
        self.qp.post_send(&request).unwrap();
        self.completion().check().unwrap()
    }

    fn count(&self, counter: Counter) -> u64 {
        self.context.device().counters()[counter]
    }
}

fn connected(a: &Host, b: &Host, service: Service) -> (Side, Side) {
    let (a, b) = (Side::new(a, service), Side::new(b, service));
    a.qp.connect(&b.qp.endpoint()).unwrap();
    b.qp.connect(&a.qp.endpoint()).unwrap();
    (a, b)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length as u32).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG_TIMEOUT, "the condition never came to hold");
        std::thread::sleep(Duration::from_millis(1));
    }
}
