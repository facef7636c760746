//! Functions that exist so that programs load, and that fail with `EOPNOTSUPP`.

mod provider;
mod public;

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
            $crate::errno::set(libc::EOPNOTSUPP);
            $failure
        }
    )*};
}
use refuse;
