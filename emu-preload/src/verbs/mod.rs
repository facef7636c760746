//! The verbs that work on a device: each translates its arguments for `emu-verbs`.
//!
//! They share one safety contract, which is that of their manual pages: an object pointer is
//! null or came from this library and is not yet destroyed, and any other pointer is null or
//! valid for what the manual says. Off the data path, an object pointer is checked all the same.

mod address;
mod buffer;
mod capabilities;
mod context;
mod cq;
mod cq_ex;
mod device;
mod device_memory;
mod domain;
mod events;
mod ionic;
mod memory;
mod multicast;
mod object;
mod ordering;
mod port;
mod post;
mod qp;
mod qp_attr;
mod qp_ex;
mod srq;
mod values;
mod waiting;
mod window;
mod xrc;

pub use capabilities::device_cap_flags;
pub use device::{host, joined};
