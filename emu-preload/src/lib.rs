//! The C face of rdma-emu: the ABI of `libibverbs.so.1` and `libionic.so.1`, and the kernel's files.
//!
//! The crate builds as an archive, which emu-cli's build script links with `libibverbs.map`.
//! A `no_mangle` name gets the version that the script gives it, or none if it is not listed.
//!
//! Every process under a `run` loads the library, so loading it only looks up symbols and installs
//! fork handlers.

#![allow(unsafe_code, reason = "the whole crate is a boundary with C")]

mod acks;
mod boundary;
mod cm;
mod descriptors;
mod errno;
mod files;
mod forking;
mod helpers;
mod leaving;
mod memory;
mod message;
mod netlink;
mod next;
mod refused;
mod rlimit;
mod signals;
mod verbs;

use emu_abi as abi;
