//! The ranges that are registered, and the holes that have been made in them.
//!
//! [`unmapped`] runs inside `munmap` and `free`, and [`has_hole`] in pipelines, so neither takes a
//! lock or allocates.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::fork::Lock;
use crate::sanitizer::Site;

/// The holes that one region remembers. Later ones are left to the guard.
const HOLES: usize = 3;
const CHUNK: usize = 256;
const CHUNKS: usize = 1 << 14;

#[derive(Default)]
struct Bounds {
    start: AtomicUsize,
    /// It is 0 while there are none.
    end: AtomicUsize,
}

impl Bounds {
    fn set(&self, range: &Range<usize>) {
        self.start.store(range.start, Relaxed);
        self.end.store(range.end, Release);
    }

    fn get(&self) -> Range<usize> {
        let end = self.end.load(Acquire);
        self.start.load(Relaxed)..end
    }

    fn overlaps(&self, range: &Range<usize>) -> bool {
        let own = self.get();
        own.start.max(range.start) < own.end.min(range.end)
    }
}

#[derive(Default)]
struct Entry {
    region: Bounds,
    made: AtomicUsize,
    holes: [Bounds; HOLES],
    site: Lock<Option<Box<Site>>>,
}

struct Chunk {
    /// It covers every region that has been here since the chunk was last empty, so that most are passed over.
    hull: Bounds,
    /// This and the hull change only under [`FREE`].
    live: AtomicUsize,
    entries: Box<[Entry]>,
}

static TABLE: [OnceLock<Chunk>; CHUNKS] = [const { OnceLock::new() }; CHUNKS];
/// How many entries have ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
static FREE: Lock<Vec<u32>> = Lock::new(Vec::new());

#[inline]
fn entry(number: u32) -> Option<&'static Entry> {
    TABLE.get(number as usize / CHUNK)?.get()?.entries.get(number as usize % CHUNK)
}

/// Has a range watched, while it lives.
#[derive(Debug)]
pub struct Watch(u32);

impl Watch {
    /// `site` is where the range is being registered.
    pub fn new(range: Range<usize>, site: Option<Site>) -> Self {
        super::guard::install();
        let mut free = FREE.lock();
        let number = free.pop().unwrap_or_else(|| USED.fetch_add(1, AcqRel) as u32);
        if let Some(chunk) = TABLE.get(number as usize / CHUNK) {
            let Chunk { hull, live, .. } = chunk.get_or_init(|| Chunk {
                hull: Bounds::default(),
                live: AtomicUsize::new(0),
                entries: std::iter::repeat_with(Entry::default).take(CHUNK).collect(),
            });
            let old = if live.fetch_add(1, Relaxed) == 0 { range.clone() } else { hull.get() };
            hull.set(&(old.start.min(range.start)..old.end.max(range.end)));
        }
        if let Some(entry) = entry(number) {
            *entry.site.lock() = site.map(Box::new);
            entry.holes.iter().for_each(|hole| hole.set(&(0..0)));
            entry.made.store(0, Release);
            entry.region.set(&range);
        }
        Self(number)
    }

    /// The number by which a region names it.
    pub fn number(&self) -> u32 {
        self.0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        entry(self.0).inspect(|entry| entry.region.end.store(0, Release));
        let (mut free, chunk) =
            (FREE.lock(), TABLE.get(self.0 as usize / CHUNK).and_then(OnceLock::get));
        chunk
            .filter(|chunk| chunk.live.fetch_sub(1, Relaxed) == 1)
            .inspect(|chunk| chunk.hull.end.store(0, Release));
        free.push(self.0);
    }
}

/// Whether this process has ever registered memory of its own.
#[inline]
pub fn is_watching() -> bool {
    USED.load(Relaxed) > 0
}

/// Records that these addresses no longer hold the pages that they did.
pub fn unmapped(range: Range<usize>) {
    let chunks = TABLE.iter().map_while(OnceLock::get).filter(|chunk| chunk.hull.overlaps(&range));
    let entries = chunks.flat_map(|chunk| &chunk.entries);
    for entry in entries.filter(|entry| entry.region.overlaps(&range)) {
        let joins = |hole: &&Bounds| {
            hole.get().end > 0
                && hole.overlaps(&(range.start.saturating_sub(1)..range.end.saturating_add(1)))
        };
        match entry.holes.iter().find(joins) {
            Some(hole) => {
                hole.start.fetch_min(range.start, AcqRel);
                hole.end.fetch_max(range.end, AcqRel);
            }
            None => entry
                .holes
                .get(entry.made.fetch_add(1, AcqRel))
                .into_iter()
                .for_each(|hole| hole.set(&range)),
        }
    }
}

/// Whether some of a range has been unmapped since a watch began.
#[inline]
pub(crate) fn has_hole(number: u32, range: Range<usize>) -> bool {
    entry(number).is_some_and(|entry| {
        entry.made.load(Acquire) > 0 && entry.holes.iter().any(|hole| hole.overlaps(&range))
    })
}

/// Where a watched range was registered.
pub(crate) fn site_of(number: u32) -> Option<Site> {
    entry(number)?.site.lock().as_deref().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_unmapped_under_a_watch_is_stale() {
        let old = Watch::new(0x1000..0x9000, None);
        (2..7).for_each(|page| unmapped(page << 12..(page + 1) << 12));
        let new = Watch::new(0x1000..0x9000, None);
        assert!(has_hole(old.number(), 0x6fff..0x7000));
        assert!(!has_hole(old.number(), 0x1000..0x2000) && !has_hole(old.number(), 0x7000..0x9000));
        assert!(!has_hole(new.number(), 0x1000..0x9000));
    }
}
