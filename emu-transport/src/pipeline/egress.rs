//! The way out: the core's [`Wire`], on a [`Link`].

use emu_core::counter::Counter;
use emu_core::nic::{Paused, Wire};
use emu_core::qp::AddressVector;
use emu_core::reason::{Dropped, Note};
use emu_core::wire::{BTH_LEN, Bth, Header, ICRC_LEN, Kind};

use crate::ledger::Accounts;
use crate::link::{Bottleneck, Link, Receipt, Refused, Target};

/// The window where flow control covers the path. It only bounds what one loss makes us resend.
const LOSSLESS_WINDOW: u32 = 1024;

/// The packet that was started last.
#[derive(Default)]
struct Started {
    port: u8,
    length: usize,
    lost: Option<Dropped>,
    bth: [u8; BTH_LEN],
}

pub(super) struct Egress {
    pub link: Box<dyn Link>,
    accounts: Accounts,
    started: Started,
    /// Takes the payload of a packet that goes nowhere.
    void: Vec<u8>,
    /// How many packets have been committed.
    pub packets: u64,
    /// For the last of them.
    pub receipt: Option<Receipt>,
    /// What last refused a packet, and whether that was an ACK.
    pub blocked: (Bottleneck, bool),
    /// How many QPs share the window to other hosts.
    pub senders: u32,
}

impl Egress {
    pub fn new(link: Box<dyn Link>, accounts: Accounts) -> Self {
        Self {
            link,
            accounts,
            started: Started::default(),
            void: Vec::new(),
            packets: 0,
            receipt: None,
            blocked: (Bottleneck(0), false),
            senders: 0,
        }
    }

    fn count(&mut self, port: u8, packets: u64, length: usize) {
        let account = self.accounts.on(port);
        account.add(Counter::PacketsSent, packets);
        account.add(Counter::BytesSent, packets * length as u64);
        self.packets += packets;
    }
}

impl Wire for Egress {
    fn start(
        &mut self,
        path: &AddressVector,
        header: &Header,
        payload: usize,
    ) -> Result<&mut [u8], Paused> {
        let target = Target {
            port: path.port,
            gid: path.dgid,
            range: crate::range_of(header.bth.dest_qp),
            traffic_class: path.traffic_class,
            hop_limit: path.hop_limit,
        };
        let (length, urgent) = (header.packet_len(payload), header.operation().kind() == Kind::Ack);
        self.started = Started { port: path.port, length, lost: None, bth: header.bth.to_bytes(0) };
        match self.link.start(&target, length, urgent) {
            Ok(packet) => Ok(header.emit(payload, packet)),
            Err(Refused::Lost(reason)) => {
                self.started.lost = Some(reason);
                self.void.resize(payload, 0);
                Ok(&mut self.void)
            }
            Err(Refused::Full(bottleneck)) => {
                self.blocked = (bottleneck, urgent);
                Err(Paused)
            }
        }
    }

    fn commit(&mut self) {
        let Started { port, length, lost, .. } = self.started;
        self.receipt = None;
        if let Some(reason) = lost {
            self.packets += 1;
            return self.accounts.note(port, Note::Dropped(reason));
        }
        self.receipt = self.link.commit();
        self.count(port, 1, length);
    }

    fn repeat(&mut self, most: u32, mut fill: impl FnMut(&mut [u8]) -> Option<bool>) -> u32 {
        let Started { port, length, lost: None, mut bth } = self.started else { return 0 };
        let mut count = 0;
        let receipt = self.link.repeat(most, &mut |packet| {
            let Some(ack_request) = fill(&mut packet[BTH_LEN..length - ICRC_LEN]) else {
                return false;
            };
            Bth::step(&mut bth, ack_request);
            packet[..BTH_LEN].copy_from_slice(&bth);
            count += 1;
            true
        });
        self.receipt = receipt.or(self.receipt);
        self.count(port, count.into(), length);
        count
    }

    fn window(&self, path: &AddressVector) -> u32 {
        let shared = self.link.window(path.port, path.dgid);
        shared.map_or(LOSSLESS_WINDOW, |window| (window / self.senders.max(1)).max(2))
    }

    fn read_limit(&self, path: &AddressVector) -> u32 {
        self.link.window(path.port, path.dgid).map_or(u32::MAX, |window| window / 2)
    }
}
