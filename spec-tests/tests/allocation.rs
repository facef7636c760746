//! The steady data path allocates nothing, on any thread.
//!
//! The count is the whole process's, so this program has one test.

#![allow(unsafe_code, reason = "an allocator is unsafe to implement")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emu_verbs::*;

struct Counting;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work. The provided methods come through `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the layout is not empty, as `GlobalAlloc` requires.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` gave this memory, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The requests that are posted before any is polled.
const DEPTH: usize = 48;
/// The bursts of that many in a stretch that must allocate nothing.
const STRETCH: usize = 50;
/// Buffers grow to the most that they have held, which depends on timing. So early stretches may.
const TRIES: usize = 20;
const LONG: usize = 9000;
const QKEY: QKey = QKey(1);

struct Side {
    qp: QueuePair,
    srq: Option<SharedReceiveQueue>,
    cq: CompletionQueue,
    channel: CompletionChannel,
    memory: MemoryRegion,
    pd: ProtectionDomain,
}

impl Side {
    fn new(host: &Host, service: Service, shared: bool) -> Result<Self> {
        let context = host.open(0)?;
        let (pd, channel) = (context.alloc_pd()?, context.create_channel()?);
        let cq = context.create_cq_on(DEPTH as u32, &channel)?;
        let srq = shared.then(|| pd.create_srq(DEPTH as u32, 4)).transpose()?;
        let mut init = QpInit::new(service, &cq);
        init.srq = srq.as_ref();
        let (qp, memory) = (pd.create_qp(&init)?, pd.register(LONG + GRH_LEN, Access::FULL)?);
        Ok(Self { qp, srq, cq, channel, memory, pd })
    }

    fn post_receive(&self) -> Result<()> {
        let sges = [self.memory.sge(..8), self.memory.sge(8..16), self.memory.sge(16..)];
        match &self.srq {
            Some(srq) => srq.post_receive(0, &sges),
            None => self.qp.post_receive(0, &sges),
        }
    }

    /// Takes a burst's completions, and the event if it was armed.
    fn reap(&self) -> Result<()> {
        let (start, mut left) = (Instant::now(), DEPTH);
        while left > 0 {
            left -= self.cq.poll_many(left, |completion| assert_eq!(completion.failure, None))?;
            assert!(start.elapsed() < Duration::from_secs(60), "{left} completions never came");
        }
        self.channel.poll_event();
        Ok(())
    }
}

#[track_caller]
fn assert_settles(what: &str, mut burst: impl FnMut() -> Result<()>) {
    let mut counts = Vec::with_capacity(TRIES);
    while counts.last() != Some(&0) {
        assert!(counts.len() < TRIES, "{what} keeps allocating: {counts:?}");
        let before = ALLOCATIONS.load(Relaxed);
        (0..STRETCH).for_each(|_| burst().unwrap());
        counts.push(ALLOCATIONS.load(Relaxed) - before);
    }
}

fn check_each_operation(hosts: [&Host; 2], service: Service, shared: bool) -> Result<()> {
    let (a, b) = (Side::new(hosts[0], service, false)?, Side::new(hosts[1], service, shared)?);
    for (side, peer) in [(&a, &b), (&b, &a)] {
        match service {
            Service::Ud => side.qp.activate(QKEY)?,
            _ => side.qp.connect(&peer.qp.endpoint())?,
        }
    }
    let address = a.pd.create_ah(&AddressVector::new(b.qp.endpoint().gid))?;
    let (mut send, far) = (SendRequest::send(0), b.memory.remote(0));
    if service == Service::Ud {
        send = send.to(&address, b.qp.qpn(), QKEY);
    }
    let (word, long) = ([a.memory.sge(..8)], [a.memory.sge(..LONG)]);
    let gathered = [0, 1, 2, 3].map(|piece| a.memory.sge(piece * 100..piece * 100 + 50));
    // Each service offers more of these than the one before.
    let operations = [
        ("an inline SEND", send.inline(&[7; 100]), true),
        ("a gathered SEND", send.sges(&gathered), true),
        ("a long SEND", send.sges(&long), true),
        ("a WRITE with immediate data", SendRequest::write(0, far).sges(&long).immediate(1), true),
        ("a WRITE", SendRequest::write(0, far).sges(&word), false),
        ("a READ", SendRequest::read(0, far).sges(&long), false),
        ("an atomic", SendRequest::fetch_add(0, far, 1).sges(&word), false),
    ];
    let offered = match service {
        Service::Ud => 2,
        Service::Uc => 4,
        _ => operations.len(),
    };
    for (name, request, received) in &operations[..offered] {
        // An armed queue leaves the reading to the pipeline's thread.
        for armed in [false, true] {
            let what = format!("{name} on {service:?}, armed: {armed}, SRQ: {shared}, {hosts:?}");
            assert_settles(&what, || {
                if armed {
                    [&a, &b].iter().try_for_each(|side| side.cq.arm(Arm::Any))?;
                }
                for _ in 0..DEPTH {
                    received.then(|| b.post_receive()).transpose()?;
                    a.qp.post_send(request)?;
                }
                a.reap()?;
                received.then(|| b.reap()).transpose().map(drop)
            });
        }
    }
    Ok(())
}

#[test]
fn posting_polling_and_packets_allocate_nothing_once_warm() -> Result<()> {
    let (host, other) = (Host::start()?, Host::builder().local_link(LocalLink::Udp).start()?);
    assert!(ALLOCATIONS.load(Relaxed) > 0, "the allocator is not counting");
    for service in [Service::Rc, Service::Uc, Service::Ud] {
        check_each_operation([&host, &host], service, false)?;
        check_each_operation([&other, &other], service, false)?;
    }
    check_each_operation([&host, &other], Service::Rc, true)
}
