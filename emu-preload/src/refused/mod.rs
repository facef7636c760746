//! Functions that exist so that programs load, and that fail with `EOPNOTSUPP`.

mod provider;
mod public;

use crate::boundary::{Errno, fast, unsupported};

/// Exports functions that set `errno` and return the failure named first.
///
/// They declare no parameters. In the C calling conventions of Linux the caller clears its own
/// arguments away, so a function may ignore them.
macro_rules! refuse {
    (errno: $($name:ident,)*) => { refuse!(@ std::ffi::c_int = libc::EOPNOTSUPP; $($name)*); };
    (minus_one: $($name:ident,)*) => { refuse!(@ std::ffi::c_int = -1; $($name)*); };
    (null: $($name:ident,)*) => {
        refuse!(@ *mut std::ffi::c_void = std::ptr::null_mut(); $($name)*);
    };
    (nothing: $($name:ident,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() {}
    )*};
    (@ $result:ty = $failure:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $crate::refused::fail(stringify!($name));
            $failure
        }
    )*};
}
use refuse;

/// Libraries call these to learn what a device can do, so a refusal is an answer and no mistake.
const PROBES: [&str; 3] = ["ibv_query_ece", "ibv_set_ece", "ibv_reg_dmabuf_mr"];

fn fail(name: &str) {
    let refusal = match name.starts_with("ibv_") && !PROBES.contains(&name) {
        true => unsupported("the device does not offer it: docs/device.md lists what it does"),
        false => Errno::bare(libc::EOPNOTSUPP),
    };
    let _ = fast::<()>(name, || Err(refusal));
}
