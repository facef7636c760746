//! The pipelines, links and host that drive rdma-emu's protocol core.
