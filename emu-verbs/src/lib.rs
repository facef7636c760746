//! Safe Rust verbs on a software RoCEv2 device.
