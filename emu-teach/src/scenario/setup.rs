//! A scenario's hosts and QPs. A value holds for all that it stands above, unless one lower down
//! replaces it: first the file's, then a side's, then a QP's.

use emu_transport::host::MAX_FAULTS;
use emu_verbs::{Access, FaultRule, Mtu, Profile, Psn, QKey, Service};

use super::fields::{Fields, choose, name, update};
use super::tree::Origin;
use crate::Result;

/// The most bytes in a message, and in a QP's memory.
pub(super) const MOST_BYTES: u32 = 1 << 24;
pub(super) const MOST_PAIRS: usize = 16;

const SERVICES: [(&str, Service); 3] =
    [("rc", Service::Rc), ("uc", Service::Uc), ("ud", Service::Ud)];
pub(super) const MTUS: [(&str, Mtu); 5] = [
    ("256", Mtu::Mtu256),
    ("512", Mtu::Mtu512),
    ("1024", Mtu::Mtu1024),
    ("2048", Mtu::Mtu2048),
    ("4096", Mtu::Mtu4096),
];
const RIGHTS: [(&str, Access); 3] = [
    ("write", Access::REMOTE_WRITE),
    ("read", Access::REMOTE_READ),
    ("atomic", Access::REMOTE_ATOMIC),
];

pub(super) fn faults(fields: &mut Fields) -> Result<Option<Vec<FaultRule>>> {
    fields.list("faults", MAX_FAULTS, |text| {
        text.parse::<FaultRule>().map_err(|error| error.to_string())
    })
}

#[derive(Clone, Debug)]
pub(crate) struct HostSetup {
    pub origin: Origin,
    pub profile: Profile,
    pub manager: bool,
    pub faults: Vec<FaultRule>,
}

impl HostSetup {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, profile: Profile::default(), manager: true, faults: Vec::new() }
    }

    pub(super) fn with(mut self, fields: &mut Fields) -> Result<Self> {
        self.origin = fields.origin.clone();
        // A LID reaches only the ports of its own host.
        let profiles = Profile::ALL.iter().filter(|&&profile| profile != Profile::InfiniBand);
        let profiles: Vec<_> = profiles.map(|&profile| (profile.into(), profile)).collect();
        update(&mut self.profile, fields.choice("profile", &profiles)?);
        update(&mut self.manager, fields.flag("manager")?);
        update(&mut self.faults, faults(fields)?);
        Ok(self)
    }
}

/// One end of a pair. The defaults are part of the format, so they are given here and not borrowed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes {
    /// Whether it starts in RTS, and not in RESET.
    pub ready: bool,
    pub mtu: Mtu,
    pub psn: Psn,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub qkey: QKey,
    /// What the peer may do to its memory.
    pub access: Access,
    pub memory: u32,
    pub udma_mask: Option<u8>,
    pub alternate: bool,
}

impl Attributes {
    pub(super) const DEFAULT: Self = Self {
        ready: true,
        mtu: Mtu::Mtu1024,
        psn: Psn::new(0),
        timeout: 14,
        retry_cnt: 7,
        rnr_retry: 7,
        min_rnr_timer: 12,
        max_rd_atomic: 4,
        max_dest_rd_atomic: 4,
        qkey: QKey(0x1111_1111),
        access: Access::FULL,
        memory: 1 << 20,
        udma_mask: None,
        alternate: false,
    };

    pub(super) fn with(mut self, fields: &mut Fields) -> Result<Self> {
        update(&mut self.ready, fields.choice("start", &[("rts", true), ("reset", false)])?);
        update(&mut self.mtu, fields.choice("mtu", &MTUS)?);
        update(&mut self.psn, fields.number("psn", 0..=0xff_ffff)?.map(Psn::new));
        for (key, field, most) in [
            ("timeout", &mut self.timeout, 31),
            ("retry_cnt", &mut self.retry_cnt, 7),
            ("rnr_retry", &mut self.rnr_retry, 7),
            ("min_rnr_timer", &mut self.min_rnr_timer, 31),
            ("max_rd_atomic", &mut self.max_rd_atomic, 16),
            ("max_dest_rd_atomic", &mut self.max_dest_rd_atomic, 16),
        ] {
            update(field, fields.number(key, 0..=most)?);
        }
        update(&mut self.qkey, fields.number("qkey", 0..=0x7fff_ffff)?.map(QKey));
        let rights = fields.list("access", RIGHTS.len(), |word| choose(&RIGHTS, word))?;
        update(
            &mut self.access,
            rights.map(|rights| rights.into_iter().fold(Access::LOCAL_WRITE, Access::union)),
        );
        update(&mut self.memory, fields.size("memory", 8..=MOST_BYTES)?);
        self.udma_mask = fields.number("udma_mask", 0..=3)?.or(self.udma_mask);
        update(&mut self.alternate, fields.flag("alternate")?);
        Ok(self)
    }
}

/// A QP on each side, and each the other's peer.
#[derive(Clone, Debug)]
pub(crate) struct QpPair {
    pub origin: Origin,
    pub name: String,
    pub service: Service,
    pub ends: [Attributes; 2],
}

impl QpPair {
    pub(super) fn service(fields: &mut Fields) -> Result<Option<Service>> {
        fields.choice("service", &SERVICES)
    }

    /// Reads a `[[qp]]` table, which follows those of `earlier`.
    pub(super) fn with(&self, mut fields: Fields, earlier: &[Self]) -> Result<Self> {
        let name = fields.read("name", name)?;
        let name = name.unwrap_or_else(|| (earlier.len() + 1).to_string());
        if earlier.iter().any(|pair| super::words(&pair.name) == super::words(&name)) {
            return Err(fields.origin.blame(format!("an earlier QP is named {name:?}")));
        }
        let service = Self::service(&mut fields)?.unwrap_or(self.service);
        let mut again = fields.clone();
        let ends = [self.ends[0].with(&mut fields)?, self.ends[1].with(&mut again)?];
        let origin = fields.origin.clone();
        fields.finish().map(|()| Self { origin, name, service, ends })
    }

    /// Reads the key by which a step or an expectation picks one of `pairs`.
    pub(super) fn pick(pairs: &[Self], fields: &mut Fields) -> Result<Option<usize>> {
        let names: Vec<_> = pairs.iter().map(|pair| pair.name.as_str()).zip(0..).collect();
        fields.choice("qp", &names)
    }
}
