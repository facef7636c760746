//! libibverbs and librdmacm, loaded at run time so that rdma-emu starts on a machine without them.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::NonNull;

use emu_abi::*;
use libc::sockaddr;

macro_rules! library {
    ($name:ident $file:literal { $($function:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $name {
            /// The library is never unloaded, so its functions stay valid.
            pub fn load() -> Result<&'static Self, libloading::Error> {
                // SAFETY: its initializers are those that any RDMA program runs, and each type
                // is that of the function's declaration in its header.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new($file)?));
                    let functions = Self { $($function: *library.get(stringify!($function))?,)* };
                    Ok(Box::leak(Box::new(functions)))
                }
            }
        }
    };
}

library!(Verbs "libibverbs.so.1" {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    ibv_destroy_ah(*mut ibv_ah) -> c_int;
});

library!(Rdmacm "librdmacm.so.1" {
    rdma_create_event_channel() -> *mut rdma_event_channel;
    rdma_create_id(*mut rdma_event_channel, *mut *mut c_void, *mut c_void, c_int) -> c_int;
    rdma_destroy_id(*mut c_void) -> c_int;
    rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
    rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
    rdma_bind_addr(*mut c_void, *const sockaddr) -> c_int;
    rdma_get_src_port(*mut c_void) -> u16;
    rdma_listen(*mut c_void, c_int) -> c_int;
    rdma_resolve_addr(*mut c_void, *const sockaddr, *const sockaddr, c_int) -> c_int;
    rdma_resolve_route(*mut c_void, c_int) -> c_int;
    rdma_init_qp_attr(*mut c_void, *mut ibv_qp_attr, *mut c_int) -> c_int;
    rdma_connect(*mut c_void, *mut rdma_conn_param) -> c_int;
    rdma_accept(*mut c_void, *mut rdma_conn_param) -> c_int;
    rdma_establish(*mut c_void) -> c_int;
    rdma_reject(*mut c_void, *const c_void, u8) -> c_int;
    rdma_disconnect(*mut c_void) -> c_int;
});

/// The result of a call that returns an error number, or -1 and sets `errno`.
pub fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.abs())),
    }
}

/// The result of a call that makes an object.
pub fn made<T>(object: *mut T) -> io::Result<*mut T> {
    NonNull::new(object).map(NonNull::as_ptr).ok_or_else(io::Error::last_os_error)
}

/// A function of a context's table, which a provider may leave out.
pub fn offered<F>(function: Option<F>) -> io::Result<F> {
    function.ok_or_else(|| io::Error::from_raw_os_error(libc::EOPNOTSUPP))
}

/// Has reads of a library's descriptor return at once.
pub fn set_nonblocking(fd: c_int) -> io::Result<()> {
    // SAFETY: the library keeps it open for as long as the agent runs.
    Ok(rustix::io::ioctl_fionbio(unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) }, true)?)
}
