//! The functions of libibverbs that need no device.

mod fork;
mod kernel_structs;
mod names;
pub mod rates;
#[cfg(all(test, feature = "stock"))]
mod stock_check;
mod sysfs;
