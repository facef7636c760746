//! The attributes of `<rdma/rdma_netlink.h>`.

use emu_verbs::Device;
use netlink_packet_core::{DefaultNla, Emitable, NlasIterator, parse_string, parse_u32};

pub type Attributes = Vec<DefaultNla>;

/// `RDMA_NLDEV_ATTR_*`
#[derive(Clone, Copy)]
pub enum Attr {
    DevIndex = 1,
    DevName = 2,
    PortIndex = 3,
    CapFlags = 4,
    FwVersion = 5,
    NodeGuid = 6,
    SysImageGuid = 7,
    SubnetPrefix = 8,
    Lid = 9,
    SmLid = 10,
    Lmc = 11,
    PortState = 12,
    PortPhysState = 13,
    DevNodeType = 14,
    ResSummary = 15,
    ResSummaryEntry = 16,
    ResSummaryEntryName = 17,
    ResSummaryEntryCurr = 18,
    ResQp = 19,
    ResQpEntry = 20,
    ResLqpn = 21,
    ResRqpn = 22,
    ResRqPsn = 23,
    ResSqPsn = 24,
    ResPathMigState = 25,
    ResType = 26,
    ResState = 27,
    ResPid = 28,
    ResCmId = 30,
    ResCmIdEntry = 31,
    ResPs = 32,
    ResSrcAddr = 33,
    ResDstAddr = 34,
    ResCq = 35,
    ResCqEntry = 36,
    ResCqe = 37,
    ResUsecnt = 38,
    ResMr = 40,
    ResMrEntry = 41,
    ResRkey = 42,
    ResLkey = 43,
    ResMrlen = 45,
    ResPd = 46,
    ResPdEntry = 47,
    ResLocalDmaLkey = 48,
    NdevIndex = 50,
    NdevName = 51,
    ResPdn = 60,
    ResCqn = 61,
    ResMrn = 62,
    ResCmIdn = 63,
    ResCtxn = 64,
    LinkType = 65,
    SysNetnsMode = 66,
    DevProtocol = 67,
    StatMode = 74,
    StatRes = 75,
    StatHwcounters = 80,
    StatHwcounterEntry = 81,
    StatHwcounterEntryName = 82,
    StatHwcounterEntryValue = 83,
    DevDim = 84,
    ResCtx = 86,
    ResCtxEntry = 87,
    ResSrq = 88,
    ResSrqEntry = 89,
    ResSrqn = 90,
    MinRange = 91,
    MaxRange = 92,
    SysCopyOnFork = 93,
}

impl Attr {
    pub fn with(self, value: impl Into<Vec<u8>>) -> DefaultNla {
        DefaultNla::new(self as u16, value.into())
    }

    pub fn u32(self, value: u32) -> DefaultNla {
        self.with(value.to_ne_bytes())
    }

    pub fn u64(self, value: u64) -> DefaultNla {
        self.with(value.to_ne_bytes())
    }

    pub fn text(self, value: &str) -> DefaultNla {
        self.with(format!("{value}\0"))
    }

    pub fn nest(self, attributes: impl IntoIterator<Item = DefaultNla>) -> DefaultNla {
        self.with(emit(&Vec::from_iter(attributes)[..]))
    }

    fn find_in<T>(self, attributes: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        let mut attributes = NlasIterator::new(attributes).map_while(Result::ok);
        parse(attributes.find(|attribute| attribute.kind() == self as u16)?.value())
    }

    pub fn number_in(self, attributes: &[u8]) -> Option<u32> {
        self.find_in(attributes, |value| parse_u32(value).ok())
    }

    pub fn text_in(self, attributes: &[u8]) -> Option<String> {
        self.find_in(attributes, |value| parse_string(value).ok())
    }
}

/// What every answer about a device starts with.
pub fn handle(device: &Device) -> Attributes {
    vec![Attr::DevIndex.u32(device.serial()), Attr::DevName.text(device.name())]
}

pub fn emit(value: impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}
