//! The specification's small values, each as a type of its own.

mod choice;
mod gid;
mod keys;
mod mtu;
mod numbers;
mod time;

pub(crate) use choice::choices;
pub use choice::{ChoiceError, Word};
pub use gid::Gid;
pub use keys::{Lkey, PKey, QKey, Rkey};
pub use mtu::Mtu;
pub use numbers::{Msn, Psn, Qpn};
pub use time::{TIME_UNITS, Time, parse_duration};

/// Has a number's type show it in hexadecimal.
macro_rules! in_hex {
    ($name:ident) => {
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}

use in_hex;
