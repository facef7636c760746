//! A C struct with its Rust object behind it, in one allocation.

use std::any::TypeId;
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use emu_transport::fork::{Generation, Lock};

use crate::abi::*;
use crate::boundary::{BUSY, Errno, INVALID, Outcome, argument, ensure};

#[repr(C)]
pub struct Object<C, R> {
    /// The program reads and writes this, so we never hold a reference into it.
    c: UnsafeCell<C>,
    rust: R,
}

/// The objects that exist, by address: each one's type, and the handle that it was given.
static LIVE: Lock<BTreeMap<usize, (TypeId, u32)>> = Lock::new(BTreeMap::new());

/// A C struct, which may have a `handle` for the kernel to know it by.
pub trait Handled: 'static {
    /// # Safety
    /// `this` must be valid to read.
    unsafe fn handle(_this: *const Self) -> u32 {
        0
    }
}

macro_rules! handled {
    ($($type:ty $([$($field:ident).+])?,)*) => {$(
        impl Handled for $type {$(
            unsafe fn handle(this: *const Self) -> u32 {
                // SAFETY: the caller vouches for it.
                unsafe { (*this).$($field).+ }
            }
        )?}
    )*};
}

handled! {
    ibv_device, verbs_context, ibv_comp_channel, ibv_td, ibv_xrcd,
    ibv_pd[handle], ibv_mr[handle], ibv_mw[handle], ibv_dm[handle], ibv_ah[handle], ibv_srq[handle],
    ibv_cq_ex[handle], ibv_qp_ex[qp_base.handle],
}

impl<C: Handled, R> Object<C, R> {
    /// The pointer is also one to the first member of `C`, which is how extended objects work.
    pub fn create(c: C, rust: R) -> *mut C {
        // SAFETY: it is a local.
        let handle = unsafe { C::handle(&raw const c) };
        let pointer = Box::into_raw(Box::new(Self { c: UnsafeCell::new(c), rust }));
        LIVE.lock().insert(pointer.addr(), (TypeId::of::<C>(), handle));
        pointer.cast()
    }

    /// Refuses what is not a live object of this type, or has had its handle changed.
    ///
    /// # Safety
    /// No other thread may destroy the object while the result is in use.
    pub unsafe fn get<'a, P>(pointer: *mut P) -> Outcome<&'a Self> {
        let known =
            LIVE.lock().get(&pointer.addr()).copied().filter(|known| known.0 == TypeId::of::<C>());
        // SAFETY: it is listed, and so is an object of this type.
        unsafe {
            ensure(known.is_some_and(|(_, handle)| C::handle(pointer.cast()) == handle), INVALID)?;
            Self::trusted(pointer)
        }
    }

    /// The same, where null stands for none.
    ///
    /// # Safety
    /// As for [`Object::get`].
    pub unsafe fn optional<'a, P>(pointer: *mut P) -> Outcome<Option<&'a Self>> {
        // SAFETY: the caller vouches for it.
        (!pointer.is_null()).then(|| unsafe { Self::get(pointer) }).transpose()
    }

    /// For the data path, which takes no lock, and which on hardware reads no handle.
    ///
    /// # Safety
    /// `pointer` must be null, or from [`Object::create`] for this type and not yet destroyed.
    pub unsafe fn trusted<'a, P>(pointer: *mut P) -> Outcome<&'a Self> {
        // SAFETY: the caller vouches for it.
        unsafe { argument(pointer.cast::<Self>()) }
    }

    /// # Safety
    /// No other thread may be using the object.
    pub unsafe fn get_mut<'a>(pointer: *mut C) -> Outcome<&'a mut R> {
        // SAFETY: the caller vouches for that, and `get` for the rest.
        unsafe { Self::get(pointer).map(drop).map(|()| &mut (*pointer.cast::<Self>()).rust) }
    }

    /// Frees the object, unless it is `in_use`.
    ///
    /// # Safety
    /// No other thread may be using the object.
    pub unsafe fn destroy<P>(pointer: *mut P, in_use: impl FnOnce(&Self) -> bool) -> Outcome {
        ensure(!pointer.is_null(), INVALID)?;
        // SAFETY: the caller gives it up, and `get` has found it to be ours.
        unsafe {
            ensure(!in_use(Self::get(pointer).map_err(|_| Errno(libc::ENOENT))?), BUSY)?;
            LIVE.lock().remove(&pointer.addr());
            drop(Box::from_raw(pointer.cast::<Self>()));
        }
        Ok(())
    }

    pub fn c(&self) -> *mut C {
        self.c.get()
    }
}

impl<C, R> Deref for Object<C, R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.rust
    }
}

/// A number for the `handle` field of a new object.
pub fn new_handle() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// State that one thread has from a start call to an end call, as `ibv_wr_start` and
/// `ibv_start_poll` promise.
pub struct Section<T> {
    entered: AtomicBool,
    generation: Generation,
    state: UnsafeCell<T>,
}

impl<T> Section<T> {
    pub fn new(state: T) -> Self {
        Self {
            entered: AtomicBool::new(false),
            generation: Generation::current(),
            state: UnsafeCell::new(state),
        }
    }

    /// Whether the object is a parent process's. One of its threads may have been inside.
    pub fn is_inherited(&self) -> bool {
        self.generation.is_inherited()
    }

    pub fn enter(&self) {
        while self.entered.swap(true, Acquire) && !self.is_inherited() {
            std::thread::yield_now();
        }
    }

    pub fn leave(&self) {
        self.entered.store(false, Release);
    }

    /// Does nothing in a forked child.
    ///
    /// # Safety
    /// The calling thread must have entered, and not yet left.
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: one thread is inside at a time.
        (!self.is_inherited()).then(|| work(unsafe { &mut *self.state.get() }))
    }
}
