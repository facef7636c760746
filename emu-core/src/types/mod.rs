//! The specification's small values, each as a type of its own.

mod gid;
mod keys;
mod mtu;
mod numbers;
mod time;

pub use gid::Gid;
pub use keys::{Lkey, PKey, QKey, Rkey};
pub use mtu::Mtu;
pub use numbers::{Msn, Psn, Qpn};
pub use time::Time;
