//! The requests of `RDMA_NL_NLDEV` that read, and those that add and delete a link.

use std::ffi::c_int;

use emu_verbs::{Device, Host, Port, Topic};
use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_MULTIPART, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NetlinkHeader,
};

use super::attributes::{Attr, Attributes, emit, handle};
use super::devices;
use super::resources::{self, Entry, Kind};

/// A message's type has its client, `RDMA_NL_NLDEV`, above ten bits of command.
const NLDEV: u16 = 5 << 10;

/// `RDMA_NLDEV_CMD_*`
const GET: u16 = 1;
const NEWLINK: u16 = 3;
const DELLINK: u16 = 4;
const PORT_GET: u16 = 5;
const SYS_GET: u16 = 6;
const RES_GET: u16 = 9;
const STAT_GET: u16 = 17;
const STAT_GET_STATUS: u16 = 24;
const RESOURCE_GETS: [(u16, Kind); 7] = [
    (10, Kind::Qp),
    (11, Kind::CmId),
    (12, Kind::Cq),
    (13, Kind::Mr),
    (14, Kind::Pd),
    (22, Kind::Context),
    (23, Kind::Srq),
];

/// The attributes of each message of an answer, or its errno.
type Answer = Result<Vec<Attributes>, c_int>;

struct Request<'a> {
    /// Without its host a process sees no devices.
    host: Option<&'a Host>,
    is_dump: bool,
    arguments: &'a [u8],
}

impl Request<'_> {
    /// Answers for the device that it names. With `all`, a dump is of every device.
    fn on_devices(&self, all: bool, answer: impl Fn(&Device) -> Answer) -> Answer {
        let (devices, wanted) = (
            self.host.map(Host::devices).unwrap_or_default(),
            Attr::DevIndex.number_in(self.arguments),
        );
        let mut devices = devices.iter();
        match all && self.is_dump {
            true => Ok(devices.map(answer).collect::<Result<Vec<_>, _>>()?.concat()),
            false => {
                answer(devices.find(|device| Some(device.serial()) == wanted).ok_or(libc::EINVAL)?)
            }
        }
    }

    fn on_ports(&self, describe: impl Fn(&Device, &Port) -> Attributes) -> Answer {
        self.on_devices(false, |device| {
            let (ports, wanted) = (device.ports(), Attr::PortIndex.number_in(self.arguments));
            let chosen =
                ports.iter().filter(|port| self.is_dump || Some(port.number().into()) == wanted);
            let found: Vec<_> = chosen.map(|port| describe(device, port)).collect();
            if found.is_empty() { Err(libc::EINVAL) } else { Ok(found) }
        })
    }

    fn entries(&self, device: &Device) -> Result<Vec<Entry>, c_int> {
        let survey = self.host.ok_or(libc::EINVAL)?.survey().map_err(|error| error.errno())?;
        Ok(resources::entries(&survey, device.place()))
    }

    /// Lists a kind of object, or gives the one that it names. `trim` changes what is said of each.
    fn resources(&self, kind: Kind, trim: impl Fn(Entry) -> Attributes) -> Answer {
        let ([table, row, number], port) =
            (kind.attributes(), Attr::PortIndex.number_in(self.arguments));
        self.on_devices(false, |device| {
            let is_on_port = |entry: &Entry| {
                port.is_none()
                    || ![Kind::Qp, Kind::CmId].contains(&kind)
                    || entry.port.map(u32::from) == port
            };
            let mut entries = self
                .entries(device)?
                .into_iter()
                .filter(|entry| entry.kind == kind)
                .filter(is_on_port);
            let about_device = |attributes| [handle(device), attributes].concat();
            if self.is_dump {
                return Ok(entries
                    .map(|entry| about_device(vec![table.nest([row.nest(trim(entry))])]))
                    .collect());
            }
            let wanted = number.number_in(self.arguments).ok_or(libc::EINVAL)?;
            Ok(vec![about_device(trim(
                entries.find(|entry| entry.number == wanted).ok_or(libc::ENOENT)?,
            ))])
        })
    }

    /// The device has no counters for single objects, and none that can be switched on, like Soft-RoCE.
    fn statistics(&self) -> Answer {
        match Attr::StatRes.number_in(self.arguments) {
            None => self.on_ports(devices::counters),
            Some(objects) if objects == Attr::ResMr as u32 => {
                self.resources(Kind::Mr, |entry| vec![Attr::ResMrn.u32(entry.number)])
            }
            Some(_) if self.is_dump => self.on_devices(false, |_| Ok(Vec::new())),
            Some(_) => self.on_ports(|device, port| {
                [devices::port_handle(device, port), vec![Attr::StatMode.u32(0)]].concat()
            }),
        }
    }

    /// Scripts for Soft-RoCE ask for its type, whatever the device's profile.
    fn add_link(&self) -> Answer {
        let text = |attribute: Attr| attribute.text_in(self.arguments).ok_or(libc::EINVAL);
        let (host, name) = (self.host.ok_or(libc::EINVAL)?, text(Attr::DevName)?);
        if !["rxe", "emu"].contains(&&*text(Attr::LinkType)?) {
            return Err(libc::EINVAL);
        }
        host.plug(&name, &text(Attr::NdevName)?).map(|_| Vec::new()).map_err(|error| {
            host.explain(Topic::FailedCall, || format!("rdma link add: {error}"));
            error.errno()
        })
    }

    fn answer(&self, message_type: u16) -> Answer {
        match message_type.wrapping_sub(NLDEV) {
            GET => self.on_devices(true, |device| Ok(vec![devices::device(device)])),
            NEWLINK => self.add_link(),
            DELLINK => self.on_devices(false, |device| {
                device.unplug().map_err(|_| libc::EINVAL)?;
                device.await_removal();
                Ok(Vec::new())
            }),
            PORT_GET => self.on_ports(devices::port),
            SYS_GET => Ok(vec![vec![Attr::SysNetnsMode.with([1]), Attr::SysCopyOnFork.with([1])]]),
            RES_GET => self.on_devices(true, |device| {
                Ok(vec![
                    [handle(device), vec![resources::summary(&self.entries(device)?)]].concat(),
                ])
            }),
            STAT_GET => self.statistics(),
            STAT_GET_STATUS => self.on_ports(|device, port| {
                [devices::port_handle(device, port), vec![Attr::StatHwcounters.nest([])]].concat()
            }),
            command => {
                let (_, kind) = RESOURCE_GETS
                    .iter()
                    .find(|(its, _)| *its == command)
                    .ok_or(libc::EOPNOTSUPP)?;
                self.resources(*kind, |entry| entry.attributes)
            }
        }
    }
}

/// The datagrams that answer a request from the socket `port_id`. A malformed one has none.
pub fn answer(host: Option<&Host>, request: &[u8], port_id: u32) -> Option<Vec<Vec<u8>>> {
    let parsed = NetlinkBuffer::new_checked(&request).ok()?;
    let (command, is_dump) = (parsed.message_type(), parsed.flags() & NLM_F_DUMP == NLM_F_DUMP);
    let message = |message_type, flags, payload: &[u8]| {
        let mut header = NetlinkHeader::default();
        header.length = (header.buffer_len() + payload.len()) as u32;
        (header.message_type, header.flags) = (message_type, flags);
        (header.sequence_number, header.port_number) = (parsed.sequence_number(), port_id);
        [&emit(header), payload].concat()
    };
    let status =
        |errno: c_int| message(NLMSG_ERROR, 0, &[&(-errno).to_ne_bytes(), request].concat());
    let objects = match (Request { host, is_dump, arguments: parsed.payload() }).answer(command) {
        Ok(objects) => objects,
        Err(errno) => return Some(vec![status(errno)]),
    };
    let flags = if is_dump { NLM_F_MULTIPART } else { 0 };
    let mut messages: Vec<_> =
        objects.iter().map(|attributes| message(command, flags, &emit(&attributes[..]))).collect();
    if is_dump {
        messages.push(message(NLMSG_DONE, flags, &[0; 4]));
    } else if parsed.flags() & NLM_F_ACK != 0 {
        messages.push(status(0));
    }
    Some(messages)
}
