//! The figures that perftest cannot give, through the Rust API in this process.

use std::time::{Duration, Instant};

use emu_verbs::{
    Access, CompletionQueue, Context, Counter, Host, MemoryRegion, ProtectionDomain, QpInit,
    QueuePair, Result, SendRequest, Service, Simulation, Speed, Width,
};

const LENGTH: usize = 1 << 16;
const IN_FLIGHT: u64 = 16;
const SPAN: Duration = Duration::from_millis(600);

/// Two connected QPs, each with a region, on the pipelines of a mask in their contexts.
struct Stream {
    ends: [(QueuePair, MemoryRegion, CompletionQueue); 2],
    domains: [ProtectionDomain; 2],
}

impl Stream {
    fn new(contexts: &[Context; 2], mask: u8) -> Result<Self> {
        let domains = [contexts[0].alloc_pd()?, contexts[1].alloc_pd()?];
        let end = |index: usize| -> Result<_> {
            let (pd, cq) = (&domains[index], contexts[index].create_cq(IN_FLIGHT as u32)?);
            pd.set_udma_mask(mask)?;
            Ok((
                pd.create_qp(&QpInit::new(Service::Rc, &cq))?,
                pd.register(LENGTH, Access::FULL)?,
                cq,
            ))
        };
        let ends = [end(0)?, end(1)?];
        ends[0].0.connect(&ends[1].0.endpoint())?;
        ends[1].0.connect(&ends[0].0.endpoint())?;
        Ok(Self { ends, domains })
    }

    /// Connects this many more QPs beside each end.
    fn crowd(&self, count: usize) -> Result<Vec<[QueuePair; 2]>> {
        let qp = |index: usize| {
            let mut init = QpInit::new(Service::Rc, &self.ends[index].2);
            (init.capacity.max_send_wr, init.capacity.max_recv_wr) = (1, 1);
            self.domains[index].create_qp(&init)
        };
        let pair = |_| {
            let [a, b] = [qp(0)?, qp(1)?];
            a.connect(&b.endpoint()).and(b.connect(&a.endpoint())).map(|()| [a, b])
        };
        (0..count).map(pair).collect()
    }

    /// WRITEs of `length` bytes for a while, and gives the Gb/s.
    fn run(&self, length: usize) -> Result<f64> {
        let ([(qp, memory, cq), (_, target, _)], start) = (&self.ends, Instant::now());
        let (sges, mut done) = ([memory.sge(..length)], 0);
        let post = || qp.post_send(&SendRequest::write(0, target.remote(0)).sges(&sges));
        (0..IN_FLIGHT).try_for_each(|_| post())?;
        while start.elapsed() < SPAN {
            if let Some(completion) = cq.poll()? {
                completion.check()?;
                done += 1;
                post()?;
            }
        }
        Ok((8 * done * length) as f64 / start.elapsed().as_secs_f64() / 1e9)
    }
}

/// A quick machine reaches the rate of the default port.
fn fast_host() -> Result<Host> {
    Host::builder().link(Width::X4, Speed::Ndr).start()
}

fn contexts(host: &Host) -> Result<[Context; 2]> {
    Ok([host.open(0)?, host.open(0)?])
}

fn measure(work: impl FnOnce() -> Result<f64>) -> f64 {
    work().unwrap_or_else(|error| panic!("a verb failed: {error}"))
}

/// One QP's bandwidth, with this many idle ones on its pipeline and on its peer's.
pub fn among_idle(count: usize) -> f64 {
    measure(|| {
        let stream = Stream::new(&contexts(&fast_host()?)?, 1)?;
        let _idle = stream.crowd(count)?;
        stream.run(LENGTH)
    })
}

/// The sum of two threads, each with a QP on the pipeline of its mask.
pub fn two_threads(masks: [u8; 2]) -> f64 {
    measure(|| {
        let contexts = contexts(&fast_host()?)?;
        let [first, second] =
            [Stream::new(&contexts, masks[0])?, Stream::new(&contexts, masks[1])?];
        std::thread::scope(|scope| {
            let other = scope.spawn(|| second.run(LENGTH));
            Ok(first.run(LENGTH)? + other.join().expect("the other thread")?)
        })
    })
}

/// Millions a second, of WRITEs of 64 bytes and their ACKs.
pub fn simulated_packets() -> f64 {
    measure(|| {
        let host = Simulation::new(1).add_host()?;
        let (stream, start) = (Stream::new(&contexts(&host)?, 1)?, Instant::now());
        stream.run(64)?;
        Ok(host.devices()[0].counters()[Counter::PacketsSent] as f64
            / start.elapsed().as_secs_f64()
            / 1e6)
    })
}
