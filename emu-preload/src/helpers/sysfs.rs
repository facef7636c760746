//! Reading attributes from sysfs.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads `directory/file` as a C string without its final newline. Returns its length, or -1.
///
/// # Safety
/// The names must be C strings, and `buffer` must have room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    buffer: *mut c_char,
    size: usize,
) -> c_int {
    if directory.is_null() || file.is_null() || buffer.is_null() {
        crate::errno::set(libc::EINVAL);
        return -1;
    }
    // SAFETY: the caller passes C strings.
    let (directory, file) = unsafe { (CStr::from_ptr(directory), CStr::from_ptr(file)) };
    match read_attribute(directory, file, size.min(c_int::MAX as usize)) {
        Ok(text) => {
            // SAFETY: the text is shorter than `size`, which leaves room for the terminator.
            unsafe {
                buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
                buffer.add(text.len()).write(0);
            }
            text.len() as c_int
        }
        Err(error) => {
            crate::errno::set(error.raw_os_error().unwrap_or(libc::EIO));
            -1
        }
    }
}

/// The text of an attribute, if it is shorter than `size`.
fn read_attribute(directory: &CStr, file: &CStr, size: usize) -> io::Result<Vec<u8>> {
    // A device with no place in sysfs has an empty path, which must not mean the root directory.
    if directory.is_empty() {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let path = [directory.to_bytes(), b"/", file.to_bytes()].concat();
    let mut text = Vec::new();
    File::open(OsStr::from_bytes(&path))?.take(size as u64).read_to_end(&mut text)?;
    text.pop_if(|last| *last == b'\n');
    if text.len() < size { Ok(text) } else { Err(io::Error::from_raw_os_error(libc::EOVERFLOW)) }
}
