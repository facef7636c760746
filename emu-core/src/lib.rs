//! The RoCEv2 protocol of rdma-emu, as plain state machines.
