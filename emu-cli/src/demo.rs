//! `rdma-emu demo`: two hosts in this process, talking over UDP.

use crate::message::Failure;
use emu_verbs::{
    Access, Completion, CompletionQueue, Counter, Host, MemoryRegion, QpInit, QueuePair,
    SendRequest, Service,
};
use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

const BLOCK: usize = 1 << 20;
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long each measurement runs.
const MEASURE: Duration = Duration::from_millis(300);

struct Side {
    host: Host,
    cq: CompletionQueue,
    qp: QueuePair,
    memory: MemoryRegion,
}

impl Side {
    fn start() -> emu_verbs::Result<Self> {
        let host = Host::start()?;
        let context = host.open(0)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(256)?);
        let qp = pd.create_qp(&QpInit::new(Service::Rc, &cq))?;
        Ok(Self { host, cq, qp, memory: pd.register(BLOCK, Access::FULL)? })
    }

    fn completion(&self) -> emu_verbs::Result<Completion> {
        Ok(self.cq.wait(COMPLETION_TIMEOUT)?.check()?)
    }

    fn perform(&self, request: SendRequest<'_>) -> emu_verbs::Result<Completion> {
        self.qp.post_send(&request)?;
        self.completion()
    }
}

/// A reader that has gone, as under `| head`, is no failure of ours.
fn show(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn verdict(operation: &str, holds: bool, what: impl Display) -> Result<(), Failure> {
    if !holds {
        return Err(Failure::Setup(format!("the {operation} completed with the wrong data")));
    }
    show(format_args!("  ok  {operation:<10} {what}"));
    Ok(())
}

fn pattern(seed: u32) -> Vec<u8> {
    (0..BLOCK as u32).map(|index| ((index ^ seed).wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}

pub fn run() -> Result<(), Failure> {
    let (a, b) = (Side::start()?, Side::start()?);
    a.qp.connect(&b.qp.endpoint())?;
    b.qp.connect(&a.qp.endpoint())?;
    show("Two hosts, with one RC connection over RoCEv2 on UDP port 4791:");
    for (name, side) in [("A", &a), ("B", &b)] {
        show(format_args!("  {name}  {:<15}  QP {}", side.host.address(), side.qp.qpn()));
    }
    show("");
    verify(&a, &b)?;
    show("");
    measure(&a, &b)?;
    let counters = [&a, &b].map(|side| side.host.devices()[0].counters());
    let total = |counter| counters.iter().map(|counters| counters[counter]).sum::<u64>();
    show(format_args!(
        "  packets    {} received, {} with a wrong ICRC",
        total(Counter::PacketsReceived),
        total(Counter::IcrcErrors)
    ));
    show("\nNow run a program of your own:  rdma-emu run -- ibv_devinfo");
    show("Or see how the transport works:  rdma-emu learn");
    show("\nHere it recovers from a lost packet, on a virtual clock:\n");
    show(crate::sim::recovered_loss()?.trim_end());
    Ok(())
}

fn verify(a: &Side, b: &Side) -> Result<(), Failure> {
    let greeting = b"hello over RoCEv2";
    b.qp.post_receive(0, &[b.memory.sge(..)])?;
    a.perform(SendRequest::send(1).inline(greeting))?;
    let received = b.memory.to_vec(..b.completion()?.byte_len as usize)?;
    verdict(
        "SEND",
        received == greeting,
        format_args!("B received \"{}\"", received.escape_ascii()),
    )?;

    a.memory.write(0, &pattern(1))?;
    a.perform(SendRequest::write(2, b.memory.remote(0)).sges(&[a.memory.sge(..)]))?;
    verdict(
        "WRITE",
        b.memory.to_vec(..)? == pattern(1),
        "A put 1 MiB into B's memory, and every byte matches",
    )?;

    b.memory.write(0, &pattern(2))?;
    a.perform(SendRequest::read(3, b.memory.remote(0)).sges(&[a.memory.sge(..)]))?;
    verdict(
        "READ",
        a.memory.to_vec(..)? == pattern(2),
        "A got 1 MiB from B's memory, and every byte matches",
    )?;

    let (before, add) = (40u64, 2);
    b.memory.write(0, &before.to_ne_bytes())?;
    a.perform(SendRequest::fetch_add(4, b.memory.remote(0), add).sges(&[a.memory.sge(..8)]))?;
    let holds = a.memory.to_vec(..8)? == before.to_ne_bytes()
        && b.memory.to_vec(..8)? == (before + add).to_ne_bytes();
    verdict(
        "FETCH-ADD",
        holds,
        format_args!("A added {add} to B's {before}, got {before} back and left {}", before + add),
    )
}

/// The mean time of `step`.
fn time(mut step: impl FnMut() -> emu_verbs::Result<()>) -> emu_verbs::Result<Duration> {
    let (start, mut count) = (Instant::now(), 0);
    while count == 0 || start.elapsed() < MEASURE {
        step()?;
        count += 1;
    }
    Ok(start.elapsed() / count)
}

fn measure(a: &Side, b: &Side) -> emu_verbs::Result<()> {
    let (block, word) = ([a.memory.sge(..)], [a.memory.sge(..8)]);
    let write = SendRequest::write(5, b.memory.remote(0)).sges(&block);
    // One stays in flight while the next is posted.
    a.qp.post_send(&write)?;
    let per_block = time(|| a.perform(write).map(drop))?;
    a.completion()?;
    show(format_args!(
        "  bandwidth  {:.1} Gb/s, in WRITEs of 1 MiB",
        BLOCK as f64 * 8e-9 / per_block.as_secs_f64()
    ));

    let round_trip =
        time(|| a.perform(SendRequest::read(6, b.memory.remote(0)).sges(&word)).map(drop))?;
    show(format_args!(
        "  round trip {:.1} µs, for a READ of 8 bytes",
        round_trip.as_secs_f64() * 1e6
    ));
    Ok(())
}
