//! What QPs do, as records that travel among a capture's packets.

use std::collections::HashMap;

use emu_core::qp::Vitals;
use emu_core::types::{Gid, Qpn, Time};
use emu_core::wire::Header;
use serde::{Deserialize, Serialize};

use crate::device::trace::Act;
use crate::os::lineage::name_of;
use crate::shared::view::HostInfo;

/// One act of a QP.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traced {
    /// The address of its device's first port.
    pub device: Gid,
    /// Its number.
    pub qpn: Qpn,
    /// What it did.
    pub act: Act,
    /// The ID and the name of its process, when it is made. A post to an SRQ has the ID.
    pub process: Option<(u32, String)>,
}

/// Is told all that a capture gathers, in order of time.
pub trait Listener: Send {
    /// The records of this host follow.
    fn host(&mut self, host: &HostInfo);
    /// An Ethernet frame, and the faults that touched it.
    fn packet(&mut self, time: Time, comment: &str, frame: &[u8]);
    /// An act. [`Act::Arrived`] comes only before a note, and [`Act::Settled`] only with news.
    fn act(&mut self, time: Time, traced: Traced);
}

/// What has been sent of one QP.
#[derive(Default)]
struct Told {
    vitals: Vitals,
    /// The packet that it is acting on, which matters only if it takes a note.
    arrived: Option<Header>,
    /// It has done something since it last settled.
    has_acted: bool,
}

/// Leaves out the acts that tell nothing, which are most.
#[derive(Default)]
pub(super) struct Filter(HashMap<Qpn, Told>);

impl Filter {
    /// The records to send for an act.
    pub fn pass(
        &mut self,
        device: Gid,
        qpn: Qpn,
        act: Act,
    ) -> impl Iterator<Item = Traced> + use<> {
        let (mut cause, mut process, mut is_news) = (None, None, true);
        match (act, self.0.get_mut(&qpn)) {
            (Act::Created(..), _) => {
                self.0.insert(qpn, Told::default());
                process = Some((std::process::id(), name_of(std::process::id())));
            }
            (Act::Posted(post), _) if post.srq.is_some() => {
                process = Some((std::process::id(), String::new()));
            }
            (Act::Destroyed, _) => drop(self.0.remove(&qpn)),
            (Act::Arrived(header), Some(told)) => (told.arrived, is_news) = (Some(header), false),
            (Act::Settled(vitals), Some(told)) => {
                is_news = told.has_acted || told.vitals != vitals;
                *told = Told { vitals, ..Told::default() };
            }
            (Act::Noted(_), Some(told)) => (cause, told.has_acted) = (told.arrived, true),
            (Act::Completed(done), Some(told)) => told.has_acted |= done.failure.is_some(),
            _ => {}
        }
        let acts = cause.map(Act::Arrived).into_iter().chain(is_news.then_some(act));
        acts.map(move |act| Traced { device, qpn, act, process: process.take() })
    }
}
