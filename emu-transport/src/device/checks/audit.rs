//! A record of each posted request, from its post until the program may reuse its buffers.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use emu_core::debugging::Check;
use emu_core::memory::{Region, Span};
use emu_core::types::{Lkey, Qpn};
use emu_core::work::{CompletionKind, Sge};

use crate::device::pipeline::checksum;
use crate::device::queues::SrqId;
use crate::os::call_site::Site;
use crate::os::fork::{Generation, Lock};
use crate::shared::view::HostView;

/// The queue that a request is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// One of this QP's.
    Qp(Qpn),
    /// A shared one.
    Srq(SrqId),
}

/// A request, as reports name it.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// Its queue.
    pub owner: Owner,
    /// Its identifier.
    pub wr_id: u64,
    /// What it asks for.
    pub kind: CompletionKind,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (wr_id {}) on ", self.kind, self.wr_id)?;
        match self.owner {
            Owner::Qp(qpn) => write!(f, "QP {qpn}"),
            Owner::Srq(_) => f.write_str("an SRQ"),
        }
    }
}

struct Record {
    work: Work,
    sges: Vec<Sge>,
    /// The bytes that it sends, and their checksum at the post.
    content: Option<(Vec<Span>, u32)>,
    /// How often a peer had been heard from when the device began to send it.
    heard_at_start: Option<u64>,
    /// The device has done with it, and its completion is yet to be polled.
    ended: bool,
    site: Site,
    generation: Generation,
}

#[derive(Default)]
struct Records {
    open: BTreeMap<NonZeroU32, Record>,
    last: u32,
}

/// Keeps the records of one context.
pub struct Auditor {
    view: Arc<HostView>,
    device: usize,
    records: Lock<Records>,
    /// Counts the messages from peers that the program could have seen.
    heard: AtomicU64,
}

impl Auditor {
    pub(crate) fn new(view: Arc<HostView>, device: usize) -> Self {
        Self { view, device, records: Lock::default(), heard: AtomicU64::new(0) }
    }

    /// Holding the records keeps a region from being deregistered meanwhile.
    #[allow(unsafe_code, reason = "it reads registered memory")]
    fn checksum(_held: &Records, spans: &[Span]) -> Option<u32> {
        let mut crc = crc32fast::Hasher::new();
        // SAFETY: `moving` takes the spans of a region out of every record.
        spans.iter().try_for_each(|span| unsafe { checksum(span, &mut crc) }).ok()?;
        Some(crc.finalize())
    }

    /// Starts a record. `sent` has the bytes that must not change.
    pub(crate) fn open(&self, work: Work, sges: &[Sge], sent: Option<Vec<Span>>) -> NonZeroU32 {
        let (site, generation, mut records) =
            (Site::here(), Generation::current(), self.records.lock());
        let content =
            sent.and_then(|spans| Self::checksum(&records, &spans).map(|sum| (spans, sum)));
        let number = NonZeroU32::new(records.last.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
        records.last = number.get();
        records.open.insert(
            number,
            Record {
                work,
                sges: sges.into(),
                content,
                heard_at_start: None,
                ended: false,
                site,
                generation,
            },
        );
        number
    }

    /// Drops a record unread.
    pub fn cancel(&self, number: NonZeroU32) {
        self.records.lock().open.remove(&number);
    }

    /// Drops those of a queue whose work has been discarded.
    pub fn forget(&self, owner: Owner) {
        self.records.lock().open.retain(|_, record| record.work.owner != owner);
    }

    /// Notes that a send has succeeded, and has a completion on its way.
    pub(crate) fn end(&self, number: NonZeroU32) {
        self.records.lock().open.entry(number).and_modify(|record| record.ended = true);
    }

    /// Notes a message from a peer, before the program can see it. It may be a reply, from which the
    /// program knows that the device has done with a buffer: UCX's UD transport reuses its own so.
    pub(crate) fn heard_from_peer(&self) {
        self.heard.fetch_add(1, SeqCst);
    }

    /// Notes that the device begins a send. Nothing can have freed its buffers yet.
    pub(crate) fn start(&self, number: NonZeroU32) {
        let mut records = self.records.lock();
        let Some(mut record) = records.open.remove(&number) else { return };
        record.heard_at_start = Some(self.heard.load(SeqCst));
        let changed = Self::has_changed(&records, &record)
            .then(|| (record.work, record.sges.clone(), record.site));
        record.content.take_if(|_| changed.is_some());
        records.open.insert(number, record);
        drop(records);
        if let Some((work, sges, site)) = changed {
            self.report_reuse(work, &sges, site);
        }
    }

    /// Closes the record of a send whose completion is being polled, or that has none and has ended.
    pub(crate) fn close(&self, number: NonZeroU32) {
        let mut records = self.records.lock();
        let Some(record) = records.open.remove(&number) else { return };
        // A reply may come while the checksum is being taken.
        let is_unanswered = || record.heard_at_start == Some(self.heard.load(SeqCst));
        let changed = is_unanswered() && Self::has_changed(&records, &record) && is_unanswered();
        drop(records);
        if changed {
            self.report_reuse(record.work, &record.sges, record.site);
        }
    }

    fn has_changed(records: &Records, record: &Record) -> bool {
        let differs = |(spans, sum): &(Vec<Span>, u32)| {
            Self::checksum(records, spans).is_some_and(|now| now != *sum)
        };
        record.content.as_ref().is_some_and(differs)
    }

    fn report_reuse(&self, work: Work, sges: &[Sge], site: Site) {
        self.view.find(Check::BufferReuse, &[("posted", Some(site))], || {
            let buffers: Vec<_> =
                sges.iter().map(|sge| format!("{:#x}+{}", sge.address, sge.length)).collect();
            format!(
                "{}: the buffer of {work} changed before its completion\n\
                     leave {} alone until the completion is polled, or send it inline",
                self.view.device_name(self.device),
                buffers.join(" and ")
            )
        });
    }

    /// Stops comparing the bytes of a region that is given other memory or rights.
    pub(crate) fn moving(&self, lkey: Lkey) {
        let mut records = self.records.lock();
        let affected = records
            .open
            .values_mut()
            .filter(|record| record.sges.iter().any(|sge| sge.lkey == lkey));
        affected.for_each(|record| record.content = None);
    }

    /// Looks for work that still needs a region.
    pub(crate) fn deregistering(&self, region: &Region) {
        let lkey = region.keys.lkey();
        self.moving(lkey);
        let needs_it = |record: &&Record| {
            !record.ended
                && !record.generation.is_inherited()
                && record.sges.iter().any(|sge| sge.lkey == lkey && sge.length > 0)
        };
        let pending: Vec<_> = self
            .records
            .lock()
            .open
            .values()
            .filter(needs_it)
            .map(|record| (record.work, record.site))
            .collect();
        let Some(&(work, posted)) = pending.first() else { return };
        let places =
            [("deregistered", self.view.site_for(Check::EarlyDereg)), ("posted", Some(posted))];
        self.view.find(Check::EarlyDereg, &places, || {
            let remedy = match work.owner {
                Owner::Qp(_) => "move the QP to ERR or destroy it",
                Owner::Srq(_) => "destroy the SRQ",
            };
            let others = if pending.len() > 1 {
                format!(", as do {} more", pending.len() - 1)
            } else {
                String::new()
            };
            format!(
                "{}: region {:#x}+{} was deregistered while {work} refers to it{others}\n\
                 wait for the completions, or first {remedy}",
                self.view.device_name(self.device),
                region.iova,
                region.length
            )
        });
    }
}
