//! One side of a scenario on real UDP, as a target for someone else's implementation.
//!
//! The engine stays in the simulator, so that it can be traced. Its clock follows the real one,
//! and a raw port carries its packets to and from a socket.

mod breaches;
mod cards;
mod inlet;
mod verdict;

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use emu_core::types::Time;
use emu_core::wire::UDP_PORT;
use emu_transport::net::udp::PlainSocket;
use emu_transport::sim::Delivery;

use crate::judge::{Offence, check_address, check_peer};
use crate::play::{Line, Stage};
use crate::scenario::{Step, StepAction};
use crate::units::span;
use crate::{Error, Result, Run, Scenario, Side, Telling};
use inlet::Inlet;

/// The longest that the target sleeps without looking whether it has been told to stop.
const NAP: Duration = Duration::from_millis(10);

/// How long a target waits for its peer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timeouts {
    /// For a first packet, where the peer has the first move.
    pub first: Duration,
    /// For another, once the target has nothing left to do and the peer's timers have run out.
    pub quiet: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { first: Duration::from_secs(60), quiet: Duration::from_secs(2) }
    }
}

/// One side of a scenario, bound to its address and waiting to learn of its peer.
pub struct Target {
    scenario: Scenario,
    side: Side,
    address: IpAddr,
    socket: PlainSocket,
    /// No packet can have come before this.
    bound: Instant,
    stage: Stage,
    /// The whole scenario, as it goes in the simulator.
    model: Vec<Line>,
}

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Target").field("address", &self.address).finish_non_exhaustive()
    }
}

/// Refuses what takes more than one socket and an exchange of JSON.
fn check_servable(scenario: &Scenario, peer: Side) -> Result<()> {
    let is_managed = |action| {
        matches!(action, StepAction::Listen(_) | StepAction::Connect(_) | StepAction::Disconnect)
    };
    if let Some(step) = scenario.steps.iter().find(|step| is_managed(step.action)) {
        return Err(step
            .origin
            .blame("serve has no connection manager: test yours against `rdma-emu run -- rping`"));
    }
    if let Some(pair) = scenario.pairs.iter().find(|pair| pair.ends.iter().any(|end| end.alternate))
    {
        return Err(pair.origin.blame("serve has one address, and so no alternate path"));
    }
    let host = &scenario.hosts[peer as usize];
    let sets_port =
        |step: &&Step| step.side == peer && matches!(step.action, StepAction::SetPort(..));
    let origin = scenario.steps.iter().find(sets_port).map(|step| &step.origin);
    if let Some(origin) = origin.or((!host.manager).then_some(&host.origin)) {
        let why = "serve cannot see or change the state of the peer's port";
        return Err(origin.blame(format!("{why}: try --side {}", peer.name())));
    }
    match inlet::rules(host).iter().find(|installed| !installed.touches_packets()) {
        Some(installed) => {
            Err(host.origin.blame(format!("serve cannot cause {} inside the peer", installed.rule)))
        }
        None => Ok(()),
    }
}

impl Target {
    /// Takes UDP port 4791 of `address`, and makes the QPs of `side`.
    pub fn bind(scenario: Scenario, side: Side, address: IpAddr) -> Result<Self> {
        let address = address.to_canonical();
        check_address(address).map_err(|why| Error::Input(format!("the target's {why}")))?;
        check_servable(&scenario, side.other())?;
        let (_, model) = scenario.perform()?;
        let bound = Instant::now();
        let socket = PlainSocket::bind(address)
            .map_err(Error::io(format!("bind {}", SocketAddr::new(address, UDP_PORT))))?;
        let mut stage = Stage::new(&scenario, Some((side, address)))?;
        stage.pace(side, &model);
        stage.narrator.keeps_payloads = true;
        Ok(Self { scenario, side, address, socket, bound, stage, model })
    }

    /// One line of JSON with what the peer needs to know: addresses, QP numbers, PSNs and keys.
    pub fn card(&self) -> String {
        cards::write(&self.scenario, self.side, &self.stage.narrator.cards[self.side as usize])
    }

    /// Connects the QPs to those of the peer's JSON, and gives its address.
    fn meet(&mut self, json: &str) -> Result<IpAddr> {
        let blame = |why: String| Error::Input(format!("the peer's JSON: {why}"));
        let cards = cards::read(&self.scenario, self.side.other(), json).map_err(blame)?;
        let (ours, theirs) = (self.address, cards[0].addresses[0]);
        check_address(theirs).map_err(|why| Error::Input(format!("the peer's {why}")))?;
        check_peer(ours, theirs).map_err(blame)?;
        self.stage.network().add_raw_port_at(theirs).map_err(|error| blame(error.to_string()))?;
        self.stage.narrator.cards[self.side.other() as usize] = cards;
        self.stage.open(&self.scenario).map(|()| theirs)
    }

    /// Does all that is due by `now`, and sends what comes of it. Returns whether anything was sent.
    fn act(&mut self, now: Duration, peer: IpAddr) -> Result<bool> {
        self.stage.advance(now);
        let mut has_sent = false;
        while let Some(Delivery { bytes, traffic_class, .. }) = self.stage.network().take_raw(peer)
        {
            let sent = self.socket.send(peer, traffic_class, &bytes);
            sent.map_err(Error::io(format!("send {} bytes to {peer}", bytes.len())))?;
            has_sent = true;
        }
        Ok(has_sent)
    }

    /// How long the peer's timers may take over a resend that it owes by now.
    fn resend_wait(&self) -> Duration {
        let (narrator, peer) = (&self.stage.narrator, self.side.other());
        let mut lines = narrator.lines.clone();
        lines.sort_by_key(|line| line.row.time);
        let found = breaches::find(&self.scenario, peer, &narrator.cards, &lines, &self.model);
        found.resend_wait.unwrap_or_default()
    }

    /// Plays against the peer that `json` describes, until that falls silent or `stop` is set.
    /// Gives the run, and its verdict as one line of JSON.
    pub fn play(
        mut self,
        json: &str,
        timeouts: Timeouts,
        stop: &AtomicBool,
        telling: Telling,
    ) -> Result<(Run, String)> {
        let peer = self.meet(json)?;
        let mut inlet = Inlet::new(&self.scenario, self.side.other(), &self.stage.narrator.cards);
        let senders = || self.model.iter().filter(|line| line.seen().is_some());
        // Where the peer moves first, the scenario's clock waits for that move.
        let cue =
            senders().next().filter(|line| line.row.side != self.side).map(|line| line.row.time);
        let is_expected = senders().any(|line| line.row.side != self.side);
        let (mut strays, mut has_heard) = (Vec::new(), false);
        let (base, began, bound) = (cue.unwrap_or_default(), Instant::now(), self.bound);
        let (mut start, mut last_packet) = (cue.is_none().then_some(began), began);
        let clock =
            |start: Option<Instant>| base + start.map(|start| start.elapsed()).unwrap_or_default();
        // It is worked out once for each long silence.
        let mut resend_wait = None;
        self.act(base, peer)?;

        while !self.stage.is_full() && clock(start) <= self.scenario.preface.until {
            let next = start.and(self.stage.next_time());
            let allowed = if start.is_some() { timeouts.quiet } else { timeouts.first };
            let overdue = last_packet.elapsed().checked_sub(allowed).filter(|_| next.is_none());
            let is_ending = stop.load(Ordering::Relaxed)
                || overdue.is_some_and(|overdue| {
                    overdue >= *resend_wait.get_or_insert_with(|| self.resend_wait())
                });
            let nap = next.map_or(NAP, |next| next.saturating_sub(clock(start)).min(NAP));
            let received = self.socket.receive(if is_ending { Duration::ZERO } else { nap }, bound);
            match received.map_err(Error::io("receive"))? {
                Some(packet) if packet.flow.source.ip() == peer => {
                    // The kernel's time counts, so that a target that is slow to read wrongs no one.
                    let arrival = bound + (packet.time - Time(0));
                    let now =
                        base + arrival.saturating_duration_since(*start.get_or_insert(arrival));
                    self.act(now, peer)?;
                    inlet.admit(self.stage.network(), Delivery { time: Time(0) + now, ..packet });
                    self.act(now.max(self.stage.simulation.now()), peer)?;
                    // A packet that a fault has lost causes no event, at which it would be noticed.
                    self.stage.listen();
                    (has_heard, last_packet, resend_wait) = (true, Instant::now(), None);
                    continue;
                }
                Some(packet) if strays.is_empty() => {
                    let source = packet.flow.source.ip();
                    let text = format!("a packet came from {source}, and the peer is {peer}");
                    strays.extend(Offence::Misaddressed.because(text));
                }
                _ if is_ending => break,
                _ => {}
            }
            inlet.release(self.stage.network(), Time(0) + clock(start));
            if self.act(clock(start), peer)? {
                (last_packet, resend_wait) = (Instant::now(), None);
            }
        }
        if is_expected && !has_heard {
            let text = format!("no packet came from {peer} in {}", span(began.elapsed()));
            strays.extend(Offence::Silence.because(text));
        }
        Ok(self.verdict(strays, last_packet.elapsed(), telling.unfolded))
    }
}
