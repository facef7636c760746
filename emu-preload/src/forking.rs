//! Getting our fork handlers installed before the program's, so that those can call verbs.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emu_transport::os::{fork, pinning, tsan};

use crate::next::next;

fn watch_forks() {
    // Doing so may start the allocator, which installs its own handlers.
    static BEGUN: AtomicBool = AtomicBool::new(false);
    if !BEGUN.swap(true, Relaxed) {
        fork::watch();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn start() {
        tsan::detect();
        watch_forks();
        pinning::register_membarrier();
    }
    start
};

/// Where the file that holds some code is loaded.
fn object_of(code: usize) -> *mut c_void {
    // SAFETY: the loader fills in the struct, and does not read the code.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(code as *const c_void, &mut info);
        info.dli_fbase
    }
}

/// `pthread_atfork` calls this, perhaps from a library that starts before ours.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: usize,
    parent: usize,
    child: usize,
    library: *mut c_void,
) -> c_int {
    type Function = unsafe extern "C" fn(usize, usize, usize, *mut c_void) -> c_int;
    // The allocator's handlers must stay inside ours.
    let is_allocators = || object_of(prepare) == object_of(libc::malloc as *const () as usize);
    if !fork::is_own_handler(prepare) && !is_allocators() {
        watch_forks();
    }
    // SAFETY: the C library's function has this signature.
    unsafe {
        next!(__register_atfork: Function, else libc::ENOSYS)(prepare, parent, child, library)
    }
}
