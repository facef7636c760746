//! Pinned pages. Hardware holds on to the pages that were registered, and not to their addresses.
//!
//! Each registered page has a frame that says where it is now, and a region's [`Pin`] lists its
//! frames. The C library's wrappers announce each change of the address space, and `changes` moves
//! the pages out of its way. Transfers reach them through `access`.

pub mod access;
pub mod changes;
mod check;
mod frames;
mod in_use;
pub mod maps;
pub mod memlock;
mod pin;
mod protected;

pub use check::{BadPage, PageFault, check_mapped, check_pages};
pub(crate) use in_use::SlotSource;
pub use in_use::register_membarrier;
pub use pin::Pin;
pub(crate) use pin::Reached;

/// Frees what other threads held at the moment of a fork. Only the new child may call this.
pub(crate) fn start_child() {
    frames::start_child();
    in_use::clear();
    protected::start_child();
}
