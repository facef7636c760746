//! Conformance tests, runs of stock programs and benchmarks for rdma-emu.

pub mod harness;
pub mod manual;
pub mod series;
