//! Protection, parent and thread domains.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::fault::Verb;
use emu_verbs::{ProtectionDomain, QueueAllocator, QueueKind, ThreadDomain};

use super::context::{inject_fault, opened};
use super::object::{Object, new_handle, unused};
use crate::abi::*;
use crate::boundary::*;

pub type Pd = Object<ibv_pd, ProtectionDomain>;
type Td = Object<ibv_td, ThreadDomain>;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    pointer(control("ibv_alloc_pd", || {
        // SAFETY: libibverbs requires `context` to be live.
        let pd = unsafe { opened(context) }?.context.alloc_pd()?;
        Ok(Pd::create(ibv_pd { context, handle: new_handle() }, pd))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: libibverbs requires `pd` to be live.
    status(control("ibv_dealloc_pd", || unsafe {
        Pd::destroy(pd, |pd| {
            inject_fault((*pd.c()).context, Verb::DeallocPd, None)?;
            unused(
                pd.is_in_use(),
                "destroy the regions, windows, QPs, SRQs, address handles and parent domains made in it",
            )
        })
    }))
}

pub unsafe extern "C" fn alloc_td(
    context: *mut ibv_context,
    attr: *mut ibv_td_init_attr,
) -> *mut ibv_td {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call.
    pointer(control("ibv_alloc_td", || unsafe {
        ensure(argument(attr)?.comp_mask == 0, UNKNOWN_MASK)?;
        let opened = &opened(context)?.context;
        ensure(
            opened.device().features().parent_domains,
            unsupported("the device's profile has no thread domains"),
        )?;
        Ok(Td::create(ibv_td { context }, opened.alloc_td()))
    }))
}

pub unsafe extern "C" fn dealloc_td(td: *mut ibv_td) -> c_int {
    // SAFETY: libibverbs requires `td` to be live.
    status(control("ibv_dealloc_td", || unsafe {
        Td::destroy(td, |td| unused(td.is_in_use(), "deallocate the parent domains that have it"))
    }))
}

/// A parent domain's allocator. Its `resource_type` is a [`QueueKind`], under driver ID 0.
struct Callbacks {
    alloc: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void,
    free: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64),
    pd: AtomicPtr<ibv_pd>,
    pd_context: AtomicPtr<c_void>,
}

// SAFETY: the manual asks as much of the callbacks.
unsafe impl QueueAllocator for Callbacks {
    fn allocate(&self, layout: Layout, kind: QueueKind) -> io::Result<Option<NonNull<u8>>> {
        // SAFETY: the program gave this function to its parent domain, with this signature.
        let memory = unsafe {
            (self.alloc)(
                self.pd.load(Relaxed),
                self.pd_context.load(Relaxed),
                layout.size(),
                layout.align(),
                kind as u64,
            )
        };
        match memory.addr() {
            0 => Err(io::Error::from_raw_os_error(libc::ENOMEM)),
            // `IBV_ALLOCATOR_USE_DEFAULT`
            usize::MAX => Ok(None),
            _ => Ok(NonNull::new(memory.cast())),
        }
    }

    unsafe fn free(&self, memory: NonNull<u8>, _: Layout, kind: QueueKind) {
        // SAFETY: the program gave this function too, and the memory came from its `alloc`.
        unsafe {
            (self.free)(
                self.pd.load(Relaxed),
                self.pd_context.load(Relaxed),
                memory.as_ptr().cast(),
                kind as u64,
            )
        }
    }
}

pub unsafe extern "C" fn alloc_parent_domain(
    context: *mut ibv_context,
    attr: *mut ibv_parent_domain_init_attr,
) -> *mut ibv_pd {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call. An
    // optional field is read only if the mask names it.
    pointer(control("ibv_alloc_parent_domain", || unsafe {
        ensure(!attr.is_null(), NULL_ARGUMENT)?;
        let has = |bits| (*attr).comp_mask & bits != 0;
        // The last only permits something, which no device needs outside a confidential guest.
        let known = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
            | IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
            | IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC;
        ensure(!has(!known), UNKNOWN_MASK)?;
        let (pd, thread) = (Pd::get((*attr).pd)?, Td::optional((*attr).td)?);
        ensure((*pd.c()).context == context, invalid("the domain belongs to another context"))?;
        let callbacks = match has(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
            false => None,
            true => Some(Arc::new(Callbacks {
                alloc: (*attr).alloc.ok_or(invalid("the alloc callback is NULL"))?,
                free: (*attr).free.ok_or(invalid("the free callback is NULL"))?,
                pd: AtomicPtr::default(),
                pd_context: if has(IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) {
                    (*attr).pd_context.into()
                } else {
                    AtomicPtr::default()
                },
            })),
        };
        let parent = pd.alloc_parent_domain_with(
            thread.map(|thread| &**thread),
            callbacks.clone().map(|callbacks| callbacks as _),
        )?;
        let parent = Pd::create(ibv_pd { context, handle: new_handle() }, parent);
        callbacks.inspect(|callbacks| callbacks.pd.store(parent, Relaxed));
        Ok(parent)
    }))
}
