//! A port's management agents, reached directly.

use std::time::Duration;

use emu_core::mad::{EXTENDED_SPEEDS, MadHeader, PERMISSIVE_LID, PORT_INFO, Smp, class, method};
use emu_core::types::Time;
use emu_transport::device::host_client::{Answer, Order};
use emu_transport::device::runtime::Runtime;

use crate::{Error, Port, PortInfo, Result};

/// Sends management datagrams from a port, and gives back each one's response or its timeout, as an
/// agent of Linux's `ib_umad` does. `T` tells the requests apart.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Error, Simulation};
///
/// let simulation = Simulation::new(0);
/// let mut agent = simulation.add_host()?.devices()[0].port(1)?.mad_agent();
/// agent.send("to no one", 77, &[0; 256], Duration::from_millis(100), 2);
/// assert!(agent.poll().is_none());
/// assert!(matches!(agent.wait(), Some(("to no one", Err(Error::TimedOut)))));
/// assert_eq!(simulation.now(), Duration::from_millis(300));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct MadAgent<T> {
    port: Port,
    /// In the order that they were sent.
    pending: Vec<Pending<T>>,
}

#[derive(Debug)]
struct Pending<T> {
    tag: T,
    due: Time,
    response: Option<[u8; 256]>,
}

impl<T> MadAgent<T> {
    fn runtime(&self) -> &dyn Runtime {
        &**self.port.device.host.host_client.runtime()
    }

    /// Sends a MAD to a LID of the host. With no response it times out after `timeout`, once and then for
    /// each of its `retries`. As in Linux, a MAD with a zero timeout awaits no response.
    pub fn send(&mut self, tag: T, lid: u16, mad: &[u8; 256], timeout: Duration, retries: u32) {
        // A host that has ended answers nothing.
        let response = self.port.exchange_mad(lid, mad).unwrap_or(None);
        let wait = match response {
            Some(_) => Duration::ZERO,
            None => timeout.saturating_mul(retries.saturating_add(1)),
        };
        if !timeout.is_zero() {
            self.pending.push(Pending { tag, due: self.runtime().now() + wait, response });
        }
    }

    /// How long it is until a request ends, if any is pending.
    pub fn time_to_next(&self) -> Option<Duration> {
        Some(self.pending.iter().map(|pending| pending.due).min()? - self.runtime().now())
    }

    /// Takes a request that has ended, with its response or [`Error::TimedOut`].
    pub fn poll(&mut self) -> Option<(T, Result<[u8; 256]>)> {
        let now = self.runtime().now();
        let ended = self.pending.iter().position(|pending| pending.due <= now)?;
        let Pending { tag, response, .. } = self.pending.remove(ended);
        Some((tag, response.ok_or(Error::TimedOut)))
    }

    /// The same, but sleeps until one ends. There is no result if none is pending.
    pub fn wait(&mut self) -> Option<(T, Result<[u8; 256]>)> {
        self.runtime().sleep(self.time_to_next()?);
        self.poll()
    }
}

impl Port {
    /// Makes an agent, for requests with timeouts.
    pub fn mad_agent<T>(&self) -> MadAgent<T> {
        MadAgent { port: self.clone(), pending: Vec::new() }
    }

    /// Sends a management datagram from this port to a LID of its host, and returns the response
    /// if there is one. LID 0 is the port itself, as is a directed route with no hops.
    pub fn exchange_mad(&self, lid: u16, mad: &[u8; 256]) -> Result<Option<[u8; 256]>> {
        Ok(match self.order(Order::Mad(self.index(), lid, mad.into()))? {
            Answer::Mad(response) => response.try_into().ok(),
            _ => None,
        })
    }

    /// Gets its PortInfo, with the extended speeds. The key is 0 unless a Set has given it one.
    pub fn port_info(&self, m_key: u64) -> Result<PortInfo> {
        self.ask(method::GET, m_key, &PortInfo::default())
    }

    /// Sets its PortInfo, and returns the result. Start from [`Port::port_info`]: zero the two
    /// states that are not to change, and give both LIDs a value.
    ///
    /// As on hardware, the valid fields take effect even if the status reports an invalid one.
    pub fn set_port_info(&self, m_key: u64, info: &PortInfo) -> Result<PortInfo> {
        self.ask(method::SET, m_key, info)
    }

    fn ask(&self, method: u8, m_key: u64, info: &PortInfo) -> Result<PortInfo> {
        let header = MadHeader {
            base_version: 1,
            class: class::SMI,
            class_version: 1,
            method,
            attribute: PORT_INFO,
            modifier: EXTENDED_SPEEDS,
            ..MadHeader::default()
        };
        let request = Smp { header: header.to_bytes(), m_key, data: info.to_bytes() };
        let response = self.exchange_mad(PERMISSIVE_LID, &request.to_bytes())?;
        let response = Smp::from_bytes(&response.ok_or(Error::WrongMKey)?);
        match MadHeader::from_bytes(&response.header).status {
            0 => Ok(PortInfo::from_bytes(&response.data)),
            status => Err(Error::MadStatus(status)),
        }
    }
}
