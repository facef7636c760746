//! Listing the objects that a program leaves at its exit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::message::Stack;
use emu_transport::os::call_site::Site;
use emu_transport::os::fork::{Generation, Lock};
use emu_transport::shared::view::HostView;

use crate::Check;

/// The objects that exist, of the hosts that look for leaks.
static LIVE: Lock<BTreeMap<u64, Origin>> = Lock::new(BTreeMap::new());

/// Keeps an object on the list until it is dropped.
#[derive(Default)]
pub(crate) struct LeakRecord(Option<u64>);

impl LeakRecord {
    /// Does nothing unless the host looks for leaks.
    pub fn new(view: &Arc<HostView>, noun: &'static str) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(view.site_for(Check::Leaks).map(|site| {
            let serial = NEXT.fetch_add(1, Relaxed);
            LIVE.lock().insert(
                serial,
                Origin { view: view.clone(), noun, site, generation: Generation::current() },
            );
            serial
        }))
    }
}

impl Drop for LeakRecord {
    fn drop(&mut self) {
        if let Some(serial) = self.0 {
            LIVE.lock().remove(&serial);
        }
    }
}

/// Where an object was made.
struct Origin {
    view: Arc<HostView>,
    noun: &'static str,
    site: Site,
    generation: Generation,
}

impl Origin {
    /// librdmacm keeps a context and a domain for each device, which no program can free.
    fn is_the_programs(&self) -> bool {
        let is_kept = ["context", "protection domain"].contains(&self.noun)
            && self.site.callers().next().is_some_and(|file| file.starts_with("librdmacm.so"));
        !is_kept && !self.generation.is_inherited()
    }
}

/// This runs after the program's exit handlers, and after the destructors of libraries that use us.
#[used]
#[allow(unsafe_code, reason = "std has no exit handlers")]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = list;

extern "C" fn list() {
    // `exit` may have been called by a signal handler, in a thread that holds the lock.
    let Some(live) = LIVE.try_lock() else { return };
    let mut hosts = HashMap::<_, (_, HashMap<_, usize>)>::new();
    for origin in live.values().filter(|origin| origin.is_the_programs()) {
        let host = hosts.entry(origin.view.info.id);
        let (_, groups) = host.or_insert_with(|| (origin.view.clone(), HashMap::new()));
        *groups.entry((origin.noun, origin.site)).or_default() += 1;
    }
    drop(live);
    for (view, groups) in hosts.into_values() {
        // Stacks may differ only beyond the calls that have names.
        let mut places = BTreeMap::<_, usize>::new();
        for ((noun, site), count) in groups {
            *places.entry((noun, site.resolve("").frames)).or_default() += count;
        }
        let leak = |((noun, frames), count)| {
            let what = format!("{count} {noun}{} made", if count == 1 { "" } else { "s" });
            (count, Stack { what, frames })
        };
        view.warn_of_leaks(places.into_iter().map(leak).collect());
    }
}
