//! Buffers that the library allocates, and `ibv_reg_mr_ex`. libibverbs gives both to every provider.

use std::ffi::{c_int, c_void};

use super::domain::Pd;
use super::memory::register;
use super::object::{Handled, Object};
use crate::abi::*;
use crate::boundary::*;

/// Page-aligned memory from the program's own allocator.
struct Allocation {
    pd: *mut ibv_pd,
    start: *mut c_void,
    size: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from `posix_memalign`, and is not used again.
        unsafe { libc::free(self.start) }
    }
}

/// A program only passes it back.
#[repr(C)]
struct ibv_buf(u8);

impl Handled for ibv_buf {
    const NOUN: &str = "buffer";
}

type Buffer = Object<ibv_buf, Allocation>;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_buf(
    pd: *mut ibv_pd,
    size: usize,
    buffer: *mut *mut ibv_buf,
) -> *mut c_void {
    // SAFETY: `buffer` is valid to write unless it is null, and no thread is destroying `pd`.
    pointer(control("ibv_alloc_buf", || unsafe {
        Pd::get(pd)?;
        ensure(!buffer.is_null(), NULL_ARGUMENT)?;
        let mut start = std::ptr::null_mut();
        let code = libc::posix_memalign(&mut start, rustix::param::page_size(), size);
        ensure(code == 0, Errno::new(code, "there is no memory for a buffer of that size"))?;
        buffer.write(Buffer::create(ibv_buf(0), Allocation { pd, start, size }));
        Ok(start)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_buf(buffer: *mut ibv_buf) {
    // SAFETY: no other thread is using the buffer. A failure has been explained, and has no result.
    let _ = control("ibv_free_buf", || unsafe { Buffer::destroy(buffer, |_| Ok(())) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_export_buf_dmabuf_fd(buffer: *mut ibv_buf) -> c_int {
    minus_one(control("ibv_export_buf_dmabuf_fd", || {
        // SAFETY: no other thread is freeing the buffer.
        unsafe { Buffer::get(buffer) }?;
        // This is how a program learns that a buffer is ordinary memory.
        Err(Errno::bare(libc::ENODATA))
    }))
}

/// # Safety
/// No other thread may be freeing the buffer.
unsafe fn check_inside(
    buffer: *mut c_void,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
) -> Outcome {
    // SAFETY: no other thread is freeing the buffer.
    let buffer = unsafe { Buffer::get(buffer) }?;
    ensure(buffer.pd == pd, invalid("the buffer was allocated with another protection domain"))?;
    let room = addr
        .addr()
        .checked_sub(buffer.start.addr())
        .and_then(|offset| buffer.size.checked_sub(offset));
    ensure(room >= Some(length), invalid("addr and length are not inside the buffer"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: *mut ibv_pd,
    buffer: *mut c_void,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> *mut ibv_mr {
    // SAFETY: the program keeps the buffer while it is registered.
    pointer(control("ibv_reg_buf_mr", || unsafe {
        check_inside(buffer, pd, addr, length)?;
        register(pd, addr, length, addr.addr() as u64, access)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_ex(pd: *mut ibv_pd, attr: *mut ibv_mr_init_attr) -> *mut ibv_mr {
    const DMA_BUF: u64 = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET | IBV_REG_MR_MASK_IOVA;
    const KNOWN: u64 = DMA_BUF | IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF;
    // SAFETY: a field is read only if `comp_mask` names it, since an older program's struct is
    // shorter. The program keeps the memory while it is registered.
    pointer(control("ibv_reg_mr_ex", || unsafe {
        ensure(!attr.is_null(), NULL_ARGUMENT)?;
        let mask = (*attr).comp_mask;
        ensure(
            mask & !KNOWN == 0,
            unsupported("the device has no DMA handles, nor any later option"),
        )?;
        // Libraries try this to learn whether there is dma-buf.
        ensure(mask != DMA_BUF, Errno::bare(libc::EOPNOTSUPP))?;
        ensure(
            mask & !(IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_BUF) == IBV_REG_MR_MASK_ADDR,
            invalid("comp_mask needs IBV_REG_MR_MASK_ADDR, and with it neither FD nor FD_OFFSET"),
        )?;
        let (addr, length) = ((*attr).addr, (*attr).length);
        if mask & IBV_REG_MR_MASK_BUF != 0 {
            check_inside((*attr).buf, pd, addr, length)?;
        }
        let iova = if mask & IBV_REG_MR_MASK_IOVA != 0 { (*attr).iova } else { addr.addr() as u64 };
        register(pd, addr, length, iova, (*attr).access)
    }))
}
