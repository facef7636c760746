//! Gives our helpers and those of the system's libibverbs the same input, and compares.

use super::{fork::*, kernel_structs::*, names::*, rates::*, sysfs::*};
use crate::abi::*;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

/// The system's function of this name.
///
/// # Safety
/// `F` must be a pointer to a function of its signature.
unsafe fn stock<F: Copy>(name: &str, _ours: F) -> F {
    let name = CString::new(name).unwrap();
    // SAFETY: both names are C strings, and `F` is a pointer to a function of the symbol's signature.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "install libibverbs1");
        let function = libc::dlsym(library, name.as_ptr());
        assert!(!function.is_null(), "the system's libibverbs has no {name:?}");
        std::mem::transmute_copy(&function)
    }
}

/// Our function and its stock namesake, as pointers of one type.
macro_rules! both {
    ($function:ident: $type:ty) => {{
        let ours: $type = $function;
        // SAFETY: the two libraries implement one ABI.
        (ours, unsafe { stock(stringify!($function), ours) })
    }};
}

fn text(pointer: *const c_char) -> &'static CStr {
    // SAFETY: the functions under test return C strings that are never freed.
    unsafe { CStr::from_ptr(pointer) }
}

#[test]
fn names_match() {
    type Name = extern "C" fn(c_int) -> *const c_char;
    let too_new = IBV_EVENT_DEVICE_SPEED_CHANGE as c_int;
    for ((ours, theirs), except) in [
        (both!(ibv_wc_status_str: Name), None),
        (both!(ibv_event_type_str: Name), Some(too_new)),
        (both!(ibv_node_type_str: Name), None),
        (both!(ibv_port_state_str: Name), None),
    ] {
        for value in (-2..300).filter(|&value| Some(value) != except) {
            assert_eq!(text(ours(value)), text(theirs(value)), "value {value}");
        }
    }
}

#[test]
fn rates_match() {
    type FromCode = extern "C" fn(u32) -> c_int;
    type ToCode = extern "C" fn(c_int) -> u32;
    for (ours, theirs) in [both!(ibv_rate_to_mult: FromCode), both!(ibv_rate_to_mbps: FromCode)] {
        for code in 0..256 {
            assert_eq!(ours(code), theirs(code), "code {code}");
        }
    }
    for (ours, theirs) in [both!(mult_to_ibv_rate: ToCode), both!(mbps_to_ibv_rate: ToCode)] {
        for value in -2..1_300_000 {
            assert_eq!(ours(value), theirs(value), "value {value}");
        }
    }
}

type Convert<To, From> = unsafe extern "C" fn(*mut To, *const From);

/// Every source byte differs from the others and from the destination's, so any slip shows.
fn assert_same_conversion<To, From>((ours, theirs): (Convert<To, From>, Convert<To, From>)) {
    #[repr(align(8))]
    struct Bytes([u8; 200]);
    assert!(size_of::<To>().max(size_of::<From>()) <= size_of::<Bytes>());
    let source = Bytes(std::array::from_fn(|index| index as u8));
    let result_of = |convert: Convert<To, From>| {
        let mut result = Bytes([0xff; 200]);
        // SAFETY: both buffers are aligned and large enough, and the structs hold only integers.
        unsafe { convert((&raw mut result.0).cast(), (&raw const source.0).cast()) };
        result.0
    };
    assert_eq!(result_of(ours), result_of(theirs), "{}", std::any::type_name::<To>());
}

#[test]
fn kernel_structs_convert_alike() {
    assert_same_conversion(both!(ibv_copy_ah_attr_from_kern: Convert<_, _>));
    assert_same_conversion(both!(ibv_copy_qp_attr_from_kern: Convert<_, _>));
    assert_same_conversion(both!(ibv_copy_path_rec_from_kern: Convert<_, _>));
    assert_same_conversion(both!(ibv_copy_path_rec_to_kern: Convert<_, _>));
}

#[test]
fn sysfs_is_in_the_same_place() {
    let (ours, theirs) = both!(ibv_get_sysfs_path: extern "C" fn() -> *const c_char);
    assert_eq!(text(ours()), text(theirs()));
}

#[test]
fn sysfs_files_read_alike() {
    type Read = unsafe extern "C" fn(*const c_char, *const c_char, *mut c_char, usize) -> c_int;
    let (ours, theirs) = both!(ibv_read_sysfs_file: Read);
    let directory = tempfile::tempdir().unwrap();
    let path = CString::new(directory.path().as_os_str().as_bytes()).unwrap();
    let result_of = |read: Read, size| {
        let mut buffer = [0; 8];
        // SAFETY: the names are C strings, and no size is above the buffer's.
        let length = unsafe { read(path.as_ptr(), c"file".as_ptr(), buffer.as_mut_ptr(), size) };
        (length, (length >= 0).then_some(buffer))
    };
    assert_eq!(result_of(ours, 8), result_of(theirs, 8), "a missing file");
    for content in ["", "\n", "abc", "abc\n", "a\n\n", "a\nb\n", "longer than the buffer\n"] {
        std::fs::write(directory.path().join("file"), content).unwrap();
        for size in 1..=8 {
            assert_eq!(result_of(ours, size), result_of(theirs, size), "{content:?} into {size}");
        }
    }
}

#[test]
fn fork_protection_succeeds_alike() {
    type Range = extern "C" fn(*mut c_void, usize) -> c_int;
    // On a machine with no RDMA, the stock one is refused once a range has been named.
    let (ours, theirs) = both!(ibv_fork_init: extern "C" fn() -> c_int);
    assert_eq!(ours(), theirs());
    let mut memory = [0_u8; 64];
    let base = memory.as_mut_ptr().cast();
    for (ours, theirs) in [both!(ibv_dontfork_range: Range), both!(ibv_dofork_range: Range)] {
        assert_eq!(ours(base, memory.len()), theirs(base, memory.len()));
    }
}
