//! What stands in for pinned pages. Hardware holds on to the pages that were registered, so a
//! program that unmaps them survives. We cannot hold them, so we notice that they have gone:
//! `watch` is told of the calls that unmap, and `guard` catches what is left.

mod check;
pub(crate) mod guard;
pub mod maps;
pub mod memlock;
mod watch;

pub use check::{BadPage, PageFault, check_pages};
pub use watch::{Watch, is_watching, unmapped};
pub(crate) use watch::{has_hole, site_of};
