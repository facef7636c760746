//! Listing the objects that a program leaves at its exit.

use emu_transport::fork::Generation;
use emu_transport::log;
use emu_transport::sanitizer::Site;
use emu_verbs::Check;

use super::object::LIVE;

/// The most places that are listed.
const LISTED: usize = 10;

/// Where an object was made.
pub struct Origin {
    noun: &'static str,
    site: Site,
    generation: Generation,
}

impl Origin {
    /// There is none unless the host looks for leaks.
    pub fn here(noun: &'static str) -> Option<Box<Self>> {
        let site = super::joined()?.host_client().view().site_for(Check::Leaks)?;
        Some(Box::new(Self { noun, site, generation: Generation::current() }))
    }

    /// librdmacm keeps a context and a domain for each device, which no program can free.
    fn is_the_programs(&self) -> bool {
        let is_kept = ["context", "protection domain"].contains(&self.noun)
            && self.site.caller().is_some_and(|file| file.starts_with("librdmacm.so"));
        !is_kept && !self.generation.is_inherited()
    }
}

/// This runs after the program's exit handlers, and after the destructors of libraries that use us.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = list;

extern "C" fn list() {
    // `exit` may have been called by a signal handler, in a thread that holds the lock.
    let Some(live) = LIVE.try_lock() else { return };
    let mut groups = std::collections::HashMap::<_, usize>::new();
    for origin in live
        .values()
        .filter_map(|listing| listing.origin.as_deref())
        .filter(|origin| origin.is_the_programs())
    {
        *groups.entry((origin.noun, origin.site)).or_default() += 1;
    }
    drop(live);
    if groups.is_empty() {
        return;
    }
    let total: usize = groups.values().sum();
    // Stacks may differ only beyond the calls that are shown.
    let mut lines = std::collections::BTreeMap::<_, usize>::new();
    for ((noun, site), count) in groups {
        *lines.entry((noun, site.describe())).or_default() += count;
    }
    let mut message = format!("warning: objects were not destroyed before exit, {total} in all");
    for ((noun, place), count) in lines.iter().take(LISTED) {
        message += &format!("\n{count} {noun}{} made {place}", if *count == 1 { "" } else { "s" });
    }
    if lines.len() > LISTED {
        message += &format!("\nand those of {} more places", lines.len() - LISTED);
    }
    log::write(&message);
}
