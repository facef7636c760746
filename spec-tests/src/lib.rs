//! Conformance tests, runs of stock programs and benchmarks for rdma-emu.

pub mod harness;
pub mod manual;
pub mod series;

#[cfg(doctest)]
#[doc = include_str!("../first-release/rust.md")]
struct FirstRelease;
