//! The C face of rdma-emu: the ABI of `libibverbs.so.1` and `libionic.so.1`, and the kernel's files.
//!
//! The crate builds as an archive, which emu-cli's build script links with `libibverbs.map`.
//! A `no_mangle` name gets the version that the script gives it, or none if it is not listed.
//!
//! Every process under a `run` loads the library, so nothing here happens before the first call.

#![allow(unsafe_code, reason = "the whole crate is a boundary with C")]

mod abi;
mod boundary;
mod closing;
mod cm;
mod errno;
mod files;
mod helpers;
mod message;
mod netlink;
mod refused;
mod rlimit;
mod unmapping;
mod verbs;
