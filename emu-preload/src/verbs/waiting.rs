//! Sleeping on the descriptor of a completion channel or a context.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::object::Watch;
use crate::boundary::{Outcome, blocks, control, quietly, wait_in_vain};

unsafe extern "C-unwind" {
    fn read(fd: c_int, buffer: *mut c_void, size: usize) -> isize;
}

/// What a look for an event found.
#[derive(Clone, Copy)]
enum Look {
    Taken,
    Empty { fd: RawFd, blocks: bool },
    Destroyed,
}

/// Calls `take` until it has an event, blocking on the object's descriptor in between.
///
/// A plain `read` gives the program what it would get from the kernel: `O_NONBLOCK`, `SA_RESTART`
/// and cancellation. Cancelling unwinds this frame, so it owns nothing.
pub fn wait_for_event<T>(
    name: &str,
    watch: impl FnOnce() -> Outcome<Watch<T>>,
    descriptor: fn(&T) -> BorrowedFd<'_>,
    take: impl Fn(&T) -> Outcome<bool> + Copy,
) -> c_int {
    let Some(watch) = control(name, watch).ok() else { return -1 };
    let (mut token, mut sleeps) = (0u64, false);
    loop {
        let look = || {
            let Some(object) = watch.hold() else { return Ok(Look::Destroyed) };
            let fd = descriptor(&object);
            if token != 0 {
                // The token goes back, for `take` to find with its event.
                rustix::io::write(fd, &token.to_ne_bytes())?;
            }
            Ok(match take(&object)? {
                true => Look::Taken,
                false => Look::Empty { fd: fd.as_raw_fd(), blocks: blocks(fd) },
            })
        };
        let found = control(name, look).ok();
        match found {
            None => return -1,
            Some(Look::Taken) => return 0,
            Some(Look::Destroyed) => break,
            Some(Look::Empty { fd, blocks }) => {
                sleeps = blocks;
                // SAFETY: the buffer is a local of the size given.
                if unsafe { read(fd, (&raw mut token).cast(), 8) } == 8 {
                    continue;
                }
                if crate::errno::get() == libc::EINTR
                    || quietly(|| watch.hold().map(drop)).is_some()
                {
                    return -1;
                }
                break;
            }
        }
    }
    wait_in_vain(sleeps);
    -1
}
