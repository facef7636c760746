//! The libibverbs ABI on rdma-emu's device.
