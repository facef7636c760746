//! The agent for libibverbs: it reads orders, and has the modules here carry them out.

#![allow(unsafe_code, reason = "it calls C libraries")]

mod attributes;
mod cm;
mod device;
mod libraries;
mod objects;
mod work;

use std::io::{self, BufRead, Write};

use serde::Serialize;

use crate::protocol::{Order, Reply, UNSUPPORTED};
use cm::Manager;
pub use device::Choice;
use device::Device;
use objects::Objects;

/// Why an agent cannot start, or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The machine has no such device, port or GID.
    #[error("{0}")]
    Choice(String),
    /// There is no libibverbs, or one from before rdma-core 32.
    #[error("cannot load libibverbs: {0}; install it, or use `rdma-emu run -- rdma-emu agent`")]
    Library(String),
    /// A call has failed.
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
}

struct Agent {
    objects: Objects,
    /// There is none without librdmacm.
    manager: Option<Manager>,
}

impl Agent {
    fn manager(&mut self) -> io::Result<&mut Manager> {
        libraries::offered(self.manager.as_mut())
    }

    fn carry_out(&mut self, order: Order) -> io::Result<Reply> {
        let (objects, mut reply) = (&mut self.objects, Reply::default());
        match order {
            Order::Reset => {
                self.manager.as_mut().map(Manager::reset).transpose()?;
                objects.reset()?;
            }
            Order::RegMr { length, access, pd } => return objects.register(length, &access, pd),
            Order::DeregMr { lkey } => objects.deregister(lkey)?,
            Order::Load { lkey, offset, length } => {
                reply.data = Some(objects.load(lkey, offset, length)?);
            }
            Order::Store { lkey, offset, data } => objects.store(lkey, offset, &data)?,
            Order::CreateQp { r#type, srq } => reply.qpn = Some(objects.create_qp(r#type, srq)?),
            Order::ModifyQp { qpn, attributes } => objects.qp(qpn)?.modify(&attributes)?,
            Order::QueryQp { qpn } => reply.attributes = Some(objects.qp(qpn)?.query()?),
            Order::PostSend { qpn, work } => reply.rkey = objects.post_send(qpn, &work)?,
            Order::PostRecv { qpn, wr_id, sg_list } => objects.post_recv(qpn, wr_id, &sg_list)?,
            Order::Poll => {
                reply.completions = Some(objects.poll()?);
                reply.events = Some(objects.device.take_events());
                reply.cm_events = self.manager.as_mut().map(Manager::poll).transpose()?;
            }
            Order::CreateSrq { pd } => objects.create_srq(pd)?,
            Order::ModifySrq { limit } => objects.set_srq_limit(limit)?,
            Order::AllocMw { r#type } => reply.rkey = Some(objects.alloc_window(r#type)?),
            Order::DeallocMw => objects.dealloc_window()?,
            Order::CmListen => reply.port = Some(self.manager()?.listen()?),
            Order::CmConnect { qpn, peer, port, private_data } => {
                let qp = objects.qp(qpn)?;
                self.manager()?.connect(qp, (peer, port).into(), &private_data)?;
            }
            Order::CmAccept { qpn, private_data } => {
                let qp = objects.qp(qpn)?;
                self.manager()?.accept(qp, &private_data)?;
            }
            Order::CmReject { private_data } => self.manager()?.reject(&private_data)?,
            Order::CmDisconnect => self.manager()?.disconnect()?,
        }
        Ok(reply)
    }

    fn answer(&mut self, line: &str) -> Reply {
        let order = match serde_json::from_str(line) {
            Ok(order) => order,
            // A later release may have orders that this one lacks.
            Err(why) if why.to_string().starts_with("unknown variant") => {
                return Reply::error(format!("{UNSUPPORTED}: {why}"));
            }
            Err(why) => return Reply::error(format!("that is no order: {why}")),
        };
        self.carry_out(order).unwrap_or_else(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::ENOSYS) => Reply::error(UNSUPPORTED),
            _ => Reply::error(error.to_string()),
        })
    }
}

fn write_line(output: &mut impl Write, value: &impl Serialize) -> Result<(), Error> {
    let line = serde_json::to_string(value).expect("it has only text for keys") + "\n";
    let written = output.write_all(line.as_bytes()).and_then(|()| output.flush());
    written.map_err(|error| Error::Io("write a reply", error))
}

/// Opens a device, says hello, and answers each line of `input` until that ends.
pub fn serve(choice: &Choice, input: impl BufRead, mut output: impl Write) -> Result<(), Error> {
    let device = Device::open(choice)?;
    let manager = Manager::open(device);
    let objects = Objects::new(device).map_err(|error| Error::Io("make a PD and a CQ", error))?;
    let mut agent = Agent { objects, manager };
    let hello = device.hello(&mut agent.objects, agent.manager.is_some());
    agent.objects.reset().map_err(|error| Error::Io("free its trial objects", error))?;
    write_line(&mut output, &hello)?;
    for line in input.lines() {
        let line = line.map_err(|error| Error::Io("read an order", error))?;
        if !line.trim().is_empty() {
            write_line(&mut output, &agent.answer(&line))?;
        }
    }
    agent.carry_out(Order::Reset).map(drop).map_err(|error| Error::Io("free its objects", error))
}
