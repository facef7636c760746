//! Choosing the pipeline that serves a queue, by the rules of AMD Pensando's ionic driver.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use emu_transport::shared::ranges::PIPELINES;

use crate::error::require;
use crate::{Context, Error, Features, ProtectionDomain, Result};

/// The mask of every pipeline.
pub(crate) const ALL_PIPELINES: u8 = (1 << PIPELINES) - 1;

/// Whether a queue is to lie in the controller's memory. It is kept and checked as ionic does, and
/// has no other effect: all our memory is the host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cmb {
    /// Use that memory. Without this, the others are cleared.
    pub enable: bool,
    /// Use express doorbells. It is cleared if the device has none.
    pub express: bool,
    /// Insist on what is asked for.
    pub require: bool,
}

impl Cmb {
    fn bits(self) -> u8 {
        u8::from(self.enable) | u8::from(self.require) << 1 | u8::from(self.express) << 2
    }

    fn from_bits(bits: u8) -> Self {
        Self { enable: bits & 1 != 0, require: bits & 2 != 0, express: bits & 4 != 0 }
    }
}

/// Where a domain's future queues go.
pub(crate) struct Placement {
    mask: AtomicU8,
    /// For send queues and for receive queues.
    cmb: [AtomicU8; 2],
}

impl Placement {
    pub fn new(features: &Features) -> Self {
        let cmb = Cmb { enable: true, express: features.express_doorbells, require: false };
        Self { mask: ALL_PIPELINES.into(), cmb: [cmb.bits(); 2].map(AtomicU8::new) }
    }

    pub fn mask(&self) -> u8 {
        self.mask.load(Relaxed)
    }

    /// The pipelines that a QP may take, given the masks of its CQs.
    pub fn candidates(&self, cqs: [u8; 2]) -> Result<u8> {
        let own = Some(self.mask()).filter(|&mask| mask != 0).unwrap_or(ALL_PIPELINES);
        let candidates = own & cqs[0] & cqs[1];
        require(
            candidates != 0,
            "the UDMA masks of the QP's domain and CQs have no pipeline in common",
        )?;
        Ok(candidates)
    }
}

impl Clone for Placement {
    fn clone(&self) -> Self {
        Self {
            mask: self.mask().into(),
            cmb: self.cmb.each_ref().map(|cmb| cmb.load(Relaxed).into()),
        }
    }
}

fn check_ionic(features: &Features) -> Result<()> {
    if features.udma { Ok(()) } else { Err(Error::NoUdma) }
}

impl Context {
    /// How many pipelines its queues can be placed on.
    pub fn udma_count(&self) -> Result<u8> {
        check_ionic(&self.device().features()).map(|()| PIPELINES as u8)
    }

    /// A bit for each of those.
    pub fn udma_mask(&self) -> Result<u8> {
        check_ionic(&self.device().features()).map(|()| ALL_PIPELINES)
    }
}

impl ProtectionDomain {
    fn placement(&self) -> Result<&Placement> {
        check_ionic(&self.context().traits().features).map(|()| &self.0.placement)
    }

    /// The pipelines that its new queues may take.
    pub fn udma_mask(&self) -> Result<u8> {
        Ok(self.placement()?.mask())
    }

    /// Restricts its future queues to some pipelines. With 0, a QP takes any and a CQ is refused.
    pub fn set_udma_mask(&self, mask: u8) -> Result<()> {
        let placement = self.placement()?;
        require(
            mask & !ALL_PIPELINES == 0,
            "a UDMA mask has only bits 0 and 1, one for each pipeline",
        )?;
        placement.mask.store(mask, Relaxed);
        Ok(())
    }

    /// Where its future send queues are to lie.
    pub fn send_cmb(&self) -> Result<Cmb> {
        Ok(Cmb::from_bits(self.placement()?.cmb[0].load(Relaxed)))
    }

    /// Where its future receive queues are to lie.
    pub fn receive_cmb(&self) -> Result<Cmb> {
        Ok(Cmb::from_bits(self.placement()?.cmb[1].load(Relaxed)))
    }

    /// Says where its future send queues are to lie.
    pub fn set_send_cmb(&self, cmb: Cmb) -> Result<()> {
        self.set_cmb(0, cmb)
    }

    /// Says where its future receive queues are to lie.
    pub fn set_receive_cmb(&self, cmb: Cmb) -> Result<()> {
        self.set_cmb(1, cmb)
    }

    fn set_cmb(&self, queue: usize, wanted: Cmb) -> Result<()> {
        let (placement, has_express) =
            (self.placement()?, self.context().traits().features.express_doorbells);
        let wanted = if wanted.enable { wanted } else { Cmb::default() };
        require(
            has_express || !(wanted.express && wanted.require),
            "the device has no express doorbells",
        )?;
        placement.cmb[queue]
            .store(Cmb { express: wanted.express && has_express, ..wanted }.bits(), Relaxed);
        Ok(())
    }
}
