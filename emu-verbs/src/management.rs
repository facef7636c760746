//! A port's management agents, reached directly.

use emu_core::mad::{EXTENDED_SPEEDS, MadHeader, PERMISSIVE_LID, PORT_INFO, Smp, class, method};
use emu_transport::host::{Answer, Order};

use crate::{Error, Port, PortInfo, Result};

impl Port {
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
