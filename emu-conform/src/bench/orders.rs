//! Giving orders: memory, changes of state, and posts.

use std::ops::Range;

use emu_agent::protocol::{
    Attributes, Flag, Opcode, Order, Reply, Right, Sge, State, UNSUPPORTED, Work, pattern,
};
use emu_core::types::Rkey;
use emu_core::work::RemoteAddress;
use emu_teach::printable;

use super::{Bench, Outcome, Stop, breach, describe};
use crate::agent::name;

/// A place in the tester's memory. It needs more than 32 bits.
pub(crate) const FAR: RemoteAddress =
    RemoteAddress { address: 0x1234_0000_7000, rkey: Rkey(0x00ab_cdef) };

pub(crate) fn far(offset: usize) -> RemoteAddress {
    RemoteAddress { address: FAR.address + offset as u64, ..FAR }
}

/// Registered memory of the device's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Region {
    pub address: u64,
    pub length: usize,
    pub lkey: u32,
    pub rkey: u32,
}

impl Region {
    pub fn sge(self, range: Range<usize>) -> Sge {
        Sge {
            address: self.remote(range.start).address,
            length: range.len() as u32,
            lkey: self.lkey,
        }
    }

    pub fn remote(self, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.address.wrapping_add(offset as u64), rkey: Rkey(self.rkey) }
    }
}

/// Changes to a request that is about to be posted.
pub(crate) trait WorkExt {
    fn flag(self, flag: Flag) -> Self;
    fn unsignaled(self) -> Self;
    fn with_immediate(self, value: u32) -> Self;
    fn sges(self, list: &[Sge]) -> Self;
}

impl WorkExt for Work {
    fn flag(mut self, flag: Flag) -> Self {
        self.flags.push(flag);
        self
    }

    fn unsignaled(mut self) -> Self {
        self.flags.retain(|&flag| flag != Flag::Signaled);
        self
    }

    fn with_immediate(self, value: u32) -> Self {
        let opcode = if self.opcode == Opcode::Send {
            Opcode::SendImmediate
        } else {
            Opcode::WriteImmediate
        };
        Self { opcode, immediate: Some(value), ..self }
    }

    fn sges(self, list: &[Sge]) -> Self {
        Self { sg_list: list.into(), ..self }
    }
}

/// Whether the order asks for nothing that a device could lack, beyond what its agent has declared.
fn is_basic(order: &Order) -> bool {
    matches!(
        order,
        Order::Reset
            | Order::Load { .. }
            | Order::Store { .. }
            | Order::PostRecv { .. }
            | Order::Poll
    )
}

impl Bench<'_> {
    /// Gives an order that the device is free to refuse, and returns its reply or its error.
    pub fn attempt(&mut self, order: &Order) -> Outcome<Result<Reply, String>> {
        let time = self.now();
        if let (Order::PostSend { .. }, Some(judge)) = (order, &mut self.connection.judge) {
            judge.posted(time);
        }
        let mut reply = self.rig.device.order(order).map_err(Stop::Agent)?;
        let error =
            reply.error.take().map(|error| printable(&error.chars().take(200).collect::<String>()));
        if let Some(text) = describe::order(order) {
            self.note(time, if error.is_some() { format!("{text}: refused") } else { text });
        }
        Ok(error.map_or(Ok(reply), Err))
    }

    /// Gives an order that must be carried out.
    pub fn order(&mut self, order: Order) -> Outcome<Reply> {
        match self.attempt(&order)? {
            Ok(reply) => Ok(reply),
            Err(error) if error.starts_with(UNSUPPORTED) => {
                let why = format!("{} gives {error}", name(&order));
                Err(match is_basic(&order) {
                    true => Stop::Agent(format!("{why}, but an agent must carry that order out")),
                    false => Stop::Unsupported(why),
                })
            }
            Err(error) => {
                breach(format!("{} succeeds", name(&order)), format!("it is refused: {error}"))
            }
        }
    }

    /// Gives an order that must be refused.
    pub fn is_refused(&mut self, order: Order) -> Outcome {
        match self.attempt(&order)? {
            Ok(_) => breach(format!("{} is refused", name(&order)), "it succeeds"),
            Err(_) => Ok(()),
        }
    }

    /// Gives an order, and picks the part of its reply that `keys` name.
    pub fn ask<T>(
        &mut self,
        order: Order,
        keys: &str,
        pick: impl FnOnce(Reply) -> Option<T>,
    ) -> Outcome<T> {
        let lacking =
            Stop::Agent(format!("the agent's reply to {} lacks a valid {keys}", name(&order)));
        pick(self.order(order)?).ok_or(lacking)
    }

    pub fn register(&mut self, length: usize, access: &[Right], pd: u8) -> Outcome<Region> {
        let order = Order::RegMr { length: length as u32, access: access.into(), pd };
        self.ask(order, "address, lkey and rkey", |reply| {
            Some(Region { address: reply.address?, length, lkey: reply.lkey?, rkey: reply.rkey? })
        })
    }

    /// The rights of the bench's memory, but for one.
    pub fn rights_without(&self, right: Right) -> Vec<Right> {
        self.setup.rights.iter().copied().filter(|&each| each != right).collect()
    }

    pub fn store(&mut self, offset: usize, data: &[u8]) -> Outcome {
        self.order(Order::Store {
            lkey: self.memory.lkey,
            offset: offset as u32,
            data: data.into(),
        })
        .map(drop)
    }

    pub fn load(&mut self, region: Region, range: Range<usize>) -> Outcome<Vec<u8>> {
        let order = Order::Load {
            lkey: region.lkey,
            offset: range.start as u32,
            length: range.len() as u32,
        };
        self.ask(order, "data", |reply| reply.data.filter(|data| data.len() == range.len()))
    }

    /// Waits for a region to hold these bytes. An ACK may leave before the data is stored.
    pub fn region_holds(&mut self, region: Region, offset: usize, expected: &[u8]) -> Outcome {
        let (range, mut found) = (offset..offset + expected.len(), Vec::new());
        self.wait_for(self.deadline(std::time::Duration::ZERO), |b| {
            found = b.load(region, range.clone())?;
            Ok((found == expected).then_some(()))
        })?;
        match expected.iter().zip(&found).position(|(expected, found)| expected != found) {
            None => {
                self.has_evidence |= expected != pattern(range);
                Ok(())
            }
            Some(index) => {
                let place = offset + index;
                let remark = |byte| {
                    if [byte] == pattern(place..place + 1)[..] { ", as at the start" } else { "" }
                };
                let tell =
                    |byte: u8| format!("byte {place} of the memory is {byte:#04x}{}", remark(byte));
                breach(tell(expected[index]), tell(found[index]))
            }
        }
    }

    pub fn holds(&mut self, offset: usize, expected: &[u8]) -> Outcome {
        self.region_holds(self.memory, offset, expected)
    }

    /// These bytes of the memory are as they were at the start.
    pub fn untouched(&mut self, range: Range<usize>) -> Outcome {
        self.holds(range.start, &pattern(range))
    }

    pub fn modify(&mut self, attributes: Attributes) -> Outcome {
        self.order(Order::ModifyQp { qpn: self.qpn, attributes }).map(drop)
    }

    pub fn move_to(&mut self, state: State) -> Outcome {
        self.modify(Attributes { state: Some(state), ..Attributes::default() })
    }

    pub fn query(&mut self) -> Outcome<Attributes> {
        self.ask(Order::QueryQp { qpn: self.qpn }, "attributes", |reply| reply.attributes)
    }

    /// A signaled request on the first `length` bytes of the memory.
    pub fn work(&self, opcode: Opcode, wr_id: u64, length: usize) -> Work {
        let is_remote = !matches!(opcode, Opcode::Send | Opcode::Bind);
        Work {
            wr_id,
            opcode,
            flags: vec![Flag::Signaled],
            sg_list: (length > 0).then(|| self.memory.sge(0..length)).into_iter().collect(),
            remote_address: is_remote.then_some(FAR.address),
            rkey: is_remote.then_some(FAR.rkey.0),
            immediate: None,
            compare_add: None,
            swap: None,
            peer: None,
            remote_qpn: None,
            remote_qkey: None,
            access: None,
        }
    }

    pub fn post(&mut self, work: Work) -> Outcome {
        self.order(Order::PostSend { qpn: self.qpn, work }).map(drop)
    }

    pub fn post_write(&mut self, wr_id: u64, length: usize) -> Outcome {
        self.post(self.work(Opcode::Write, wr_id, length))
    }

    pub fn post_send(&mut self, wr_id: u64, length: usize) -> Outcome {
        self.post(self.work(Opcode::Send, wr_id, length))
    }

    pub fn post_read(&mut self, wr_id: u64, length: usize) -> Outcome {
        self.post(self.work(Opcode::Read, wr_id, length))
    }

    /// It goes to the SRQ, if there is one.
    pub fn post_scatter(&mut self, wr_id: u64, list: &[Sge]) -> Outcome {
        self.receives.push(wr_id);
        let qpn = self.setup.srq.is_none().then_some(self.qpn);
        self.order(Order::PostRecv { qpn, wr_id, sg_list: list.into() }).map(drop)
    }

    pub fn post_receive(&mut self, wr_id: u64, range: Range<usize>) -> Outcome {
        self.post_scatter(wr_id, &[self.memory.sge(range)])
    }
}
