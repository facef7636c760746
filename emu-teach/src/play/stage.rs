//! Taking a scenario's steps at their times, between the simulator's events.

use std::net::IpAddr;
use std::time::Duration;

use emu_core::types::Time;
use emu_transport::sim::Network;
use emu_verbs::{AsyncEvent, PortEvent, QpState, Simulation, SimulationBuilder};

use super::manager::{Caller, explain};
use super::narrator::{Line, Narrator, Who};
use super::player::{Card, Player};
use super::words;
use crate::scenario::{Details, Event, Operation, PortChange, Step, StepAction, Topic};
use crate::story::Tone;
use crate::{Result, Scenario, Side};

/// A run ends after this many packets, since RNR retries can go on for ever.
pub(crate) const MOST_PACKETS: usize = 50_000;

pub(crate) struct Stage {
    pub simulation: Simulation,
    /// None for a side that a real peer plays.
    players: [Option<Player>; 2],
    callers: [Vec<Caller>; 2],
    /// Those still to take, the last first, each with the milestones that it waits for.
    steps: Vec<(Step, usize)>,
    /// How many each side has passed.
    milestones: [usize; 2],
    pub narrator: Narrator,
}

impl Stage {
    /// Makes the hosts and QPs: of both sides, or else of one at its address, on a network that
    /// takes no time.
    pub fn new(scenario: &Scenario, alone: Option<(Side, IpAddr)>) -> Result<Self> {
        let builder = Simulation::builder().seed(scenario.preface.seed).capture();
        let simulation = match alone {
            Some(_) => builder.delay(Duration::ZERO).rate(0).start(),
            None => scenario
                .rate
                .into_iter()
                .fold(builder, SimulationBuilder::rate)
                .delay(scenario.delay)
                .start(),
        };
        let (first, address) =
            alone.map_or((Side::Requester, None), |(side, address)| (side, Some(address)));
        let host = Player::start_host(scenario, first, address, &simulation)?;
        simulation.network().start_trace();
        let mut players = [None, None];
        players[first as usize] = Some(Player::new(scenario, first, host)?);
        if alone.is_none() {
            let host = Player::start_host(scenario, first.other(), None, &simulation)?;
            players[first.other() as usize] = Some(Player::new(scenario, first.other(), host)?);
        }
        let cards =
            players.each_ref().map(|player| player.as_ref().map(Player::cards).unwrap_or_default());
        let steps =
            scenario.steps.iter().rev().filter(|step| players[step.side as usize].is_some());
        Ok(Self {
            simulation,
            callers: [(); 2].map(|()| scenario.pairs.iter().map(|_| Caller::default()).collect()),
            steps: steps.map(|step| (step.clone(), 0)).collect(),
            milestones: [0; 2],
            players,
            narrator: Narrator::new(&scenario.pairs, cards),
        })
    }

    /// Holds each step of `side` until that side has got as far as it had by then in `model`.
    /// A real peer is slower than a simulated one, and the steps would run ahead of its answers.
    pub fn pace(&mut self, side: Side, model: &[Line]) {
        let passed = model.iter().filter(|line| line.row.side == side && line.is_milestone());
        let times: Vec<_> = passed.map(|line| line.row.time).collect();
        for (step, gate) in self.steps.iter_mut().filter(|(step, _)| step.side == side) {
            *gate = times.partition_point(|&time| time < step.at);
        }
    }

    pub fn network(&self) -> &Network {
        self.simulation.network()
    }

    /// The bits a second of a side's first port.
    pub fn port_rate(&self, side: Side) -> u64 {
        let player = self.players[side as usize].as_ref();
        player
            .and_then(|player| player.context.query_port(1).ok())
            .map_or(0, |port| port.active_speed.data_mbps(port.active_width) * 1_000_000)
    }

    fn players(&self) -> impl Iterator<Item = (Side, &Player)> {
        Side::BOTH
            .into_iter()
            .zip(&self.players)
            .filter_map(|(side, player)| Some((side, player.as_ref()?)))
    }

    fn peer(&self, side: Side, pair: usize) -> Card {
        self.narrator.cards[side.other() as usize][pair]
    }

    /// Connects the QPs that start in RTS. The diagram begins after this.
    pub fn open(&mut self, scenario: &Scenario) -> Result<()> {
        let mut remarks = Vec::new();
        for (side, player) in self.players() {
            for (pair, end) in player.ends.iter().enumerate() {
                for state in [QpState::Init, QpState::Rtr, QpState::Rts]
                    .into_iter()
                    .filter(|_| end.attributes.ready)
                {
                    player.modify(pair, state, &self.peer(side, pair)).map_err(|error| {
                        let reason =
                            format!("the {}'s QP cannot reach {state}: {error}", side.name());
                        scenario.pairs[pair].origin.blame(reason)
                    })?;
                }
                let place = |mask| {
                    format!("UDMA mask {mask:#04b} puts the QP on pipeline {}", end.qp.udma_index())
                };
                remarks
                    .extend(end.attributes.udma_mask.map(|mask| ((side, Some(pair)), place(mask))));
            }
            if !scenario.hosts[side as usize].manager {
                remarks.push(((side, None), port_state(player, 1)));
            }
        }
        self.listen();
        self.narrator.lines.clear();
        for (who, text) in remarks {
            self.say(who, Tone::Plain, text);
        }
        Ok(())
    }

    fn say(&mut self, who: Who, tone: Tone, text: impl Into<String>) {
        self.narrator.say(self.simulation.now(), who, tone, text);
    }

    fn announce(&mut self, who: Who, event: Event, tone: Tone, text: String) {
        self.say(who, tone, text);
        self.narrator.attest(Topic::Event, event.name(), Details::default());
    }

    /// Tells what the engine has done since the last call, and takes the completions.
    pub fn listen(&mut self) {
        let first = self.narrator.lines.len();
        for entry in self.network().take_trace() {
            self.narrator.hear(entry);
        }
        for line in self.narrator.lines[first..].iter().filter(|line| line.is_milestone()) {
            self.milestones[line.row.side as usize] += 1;
        }
        let is_completion =
            |line: &&Line| line.fact.as_ref().is_some_and(|fact| fact.topic == Topic::Completion);
        for line in self.narrator.lines[first..].iter().filter(is_completion) {
            let player = self.players[line.row.side as usize].as_ref();
            // A device is patient with a program that leaves its completions unread.
            let _ = player
                .zip(line.pair)
                .map(|(player, pair)| player.ends[pair].cq.wait(Duration::ZERO));
        }
        for side in Side::BOTH {
            while let Some(event) = self.players[side as usize]
                .as_ref()
                .and_then(|player| player.context.wait_event(Duration::ZERO).ok())
            {
                let (event, tone, text) = match event {
                    AsyncEvent::Port(port, PortEvent::Active) => {
                        (Event::PortActive, Tone::Good, (port, "is active"))
                    }
                    AsyncEvent::Port(port, PortEvent::Error) => {
                        (Event::PortError, Tone::Bad, (port, "is no longer active"))
                    }
                    _ => continue,
                };
                self.announce(
                    (side, None),
                    event,
                    tone,
                    format!("event: port {} {}", text.0, text.1),
                );
            }
        }
    }

    /// Has the programs answer the connection manager.
    fn answer_events(&mut self) {
        for side in Side::BOTH {
            for pair in 0..self.callers[side as usize].len() {
                while let Some(event) = self.callers[side as usize][pair].event() {
                    self.listen();
                    if let Some((known, tone, text)) = explain(&event) {
                        self.announce((side, Some(pair)), known, tone, format!("CM event: {text}"));
                    }
                    let Some(player) = &self.players[side as usize] else { continue };
                    if let Err(error) =
                        self.callers[side as usize][pair].answer(&player.ends[pair], event)
                    {
                        self.say((side, Some(pair)), Tone::Bad, format!("refused: {error}"));
                    }
                }
            }
        }
    }

    fn take(&mut self, step: &Step) {
        let Step { side, pair, action, .. } = *step;
        let (peer, time) = (self.peer(side, pair), self.simulation.now());
        let Some(player) = &mut self.players[side as usize] else { return };
        let (caller, mut who) = (&mut self.callers[side as usize][pair], (side, Some(pair)));
        let mut sequel = None;
        let (text, outcome) = match action {
            StepAction::Post(work) => {
                let mut ids = player.requests + 1..=player.requests + u64::from(work.count);
                player.requests = *ids.end();
                let waits = work.operation != Operation::Receive
                    && player.ends[pair].qp.state() == QpState::Sqd;
                sequel = waits.then(|| "that waits, as the QP is in SQD".into());
                (
                    words::posting(&work, *ids.start()),
                    ids.try_for_each(|id| player.post(pair, id, &work, &peer)),
                )
            }
            StepAction::Modify(state) => {
                (format!("modifies the QP to {state}"), player.modify(pair, state, &peer))
            }
            StepAction::SetPort(port, change) => {
                let field = match change {
                    PortChange::Logical(state) => format!("PortState to {state}"),
                    PortChange::Physical(state) => format!("PortPhysicalState to {state}"),
                };
                let outcome = player.set_port(port, change);
                (who.1, sequel) = (None, Some(port_state(player, port)));
                (format!("sets port {port}'s {field}"), outcome)
            }
            StepAction::Listen(port) => {
                (format!("listens on port {port}"), caller.listen(player, &player.ends[pair], port))
            }
            StepAction::Connect(port) => {
                let to = (peer.addresses[0], port).into();
                (format!("connects to {to}"), caller.connect(player, &player.ends[pair], to))
            }
            StepAction::Disconnect => ("disconnects".into(), caller.disconnect(&player.ends[pair])),
        };
        // What the call has set off is still in the trace, so it follows these lines.
        self.narrator.say(time, who, Tone::Plain, text);
        if let Err(error) = outcome {
            self.say(who, Tone::Bad, format!("refused: {error}"));
            self.narrator.attest(Topic::Refused, step.verb, Details::default());
        } else if let Some(text) = sequel {
            self.say(who, Tone::Plain, text);
        }
    }

    /// When the next event or step is due.
    pub fn next_time(&self) -> Option<Duration> {
        let event = self.network().next_event().map(|time| time - Time(0));
        let step =
            self.steps.last().filter(|(step, gate)| self.milestones[step.side as usize] >= *gate);
        event.into_iter().chain(step.map(|(step, _)| step.at)).min()
    }

    pub fn is_full(&self) -> bool {
        self.narrator.packets >= MOST_PACKETS
    }

    /// Does all that is due by `limit`. The clock stays at the last of it.
    pub fn advance(&mut self, limit: Duration) {
        while let Some(time) = self.next_time().filter(|&time| time <= limit && !self.is_full()) {
            if !self.network().step(Some(Time(0) + time))
                && let Some((step, _)) = self.steps.pop()
            {
                self.take(&step);
            }
            self.listen();
            self.answer_events();
            self.listen();
        }
    }

    /// Ends the run, and gives all that happened in the order of time. Some sides show their words.
    pub fn close(&mut self, shows_words: [bool; 2]) -> Vec<Line> {
        let mut lines = std::mem::take(&mut self.narrator.lines);
        // A delayed packet is told of before it leaves.
        lines.sort_by_key(|line| line.row.time);
        let end = lines.last().map_or(Duration::ZERO, |line| line.row.time);
        let words: Vec<_> = (self.players().filter(|(side, _)| shows_words[*side as usize]))
            .flat_map(|(side, player)| {
                (0..).zip(&player.ends).map(move |(pair, end)| (side, pair, end.word()))
            })
            .collect();
        for (side, pair, word) in words {
            let Some(word) = word else { continue };
            self.narrator.say(
                end,
                (side, Some(pair)),
                Tone::Plain,
                format!("the first word of its memory is {word}"),
            );
            self.narrator.attest(Topic::Word, word.to_string(), Details::default());
        }
        lines.append(&mut self.narrator.lines);
        lines
    }
}

fn port_state(player: &Player, port: u8) -> String {
    let states = player.context.query_port(port).map(|attr| (attr.port_state, attr.phys_state));
    states.map_or_else(
        |error| error.to_string(),
        |(state, physical)| format!("port {port} is {state} and {physical}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lesson;
    use crate::play::facts;
    use crate::scenario::{Expectation, first_difference};

    #[test]
    fn paced_steps_keep_their_place_when_the_peer_is_slow() {
        let (asks, answers) = (Side::Requester, Side::Responder);
        for (name, side) in
            [("segmentation", asks), ("send-write-read", asks), ("drain", asks), ("rnr", answers)]
        {
            let [usual, slow] = ["5us", "3ms"].map(|delay| {
                Lesson::named(name).unwrap().scenario(&[format!("delay={delay}")]).unwrap()
            });
            let expected: Vec<_> = usual.expectations.iter().map(Expectation::untimed).collect();
            let passes = |model: &[Line]| {
                let mut stage = Stage::new(&slow, None).unwrap();
                stage.pace(side, model);
                stage.open(&slow).unwrap();
                stage.advance(slow.preface.until);
                first_difference(&expected, &facts(&slow.close(&mut stage))).is_none()
            };
            assert!(passes(&usual.perform().unwrap().1) && !passes(&[]), "{name}");
        }
    }
}
