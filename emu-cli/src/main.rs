//! The `rdma-emu` program.

fn main() {}
