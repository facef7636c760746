//! A C struct with its Rust object behind it, in one allocation.

use std::any::TypeId;
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use emu_transport::os::fork::{Generation, Lock};

use crate::abi::*;
use crate::boundary::{Errno, Outcome, argument};

#[repr(C)]
pub struct Object<C, R> {
    /// The program reads and writes this, so we never hold a reference into it.
    c: UnsafeCell<C>,
    rust: R,
}

/// An object that exists.
struct Listing {
    type_id: TypeId,
    /// The one that it was given.
    handle: u32,
    /// Tells it from others that have had its address.
    serial: u64,
}

/// The objects that exist, by address.
static LIVE: Lock<BTreeMap<usize, Listing>> = Lock::new(BTreeMap::new());

/// Finds an object again after a sleep, in which another thread may have destroyed it. It owns
/// nothing, so its thread may be cancelled.
pub struct Watch<T> {
    object: *const T,
    serial: u64,
}

impl<T> Watch<T> {
    /// Puts off the freeing of the object, unless it has been destroyed.
    pub fn hold(&self) -> Option<Arc<T>> {
        let live = LIVE.lock();
        live.get(&self.object.addr()).filter(|known| known.serial == self.serial)?;
        // SAFETY: it came from an `Arc`, whose first count lasts for as long as it is listed.
        unsafe {
            Arc::increment_strong_count(self.object);
            Some(Arc::from_raw(self.object))
        }
    }
}

/// A C struct, which may have a `handle` for the kernel to know it by.
pub trait Handled: 'static {
    /// What messages call it.
    const NOUN: &str;

    /// # Safety
    /// `this` must be valid to read.
    unsafe fn handle(_this: *const Self) -> u32 {
        0
    }
}

macro_rules! handled {
    ($($noun:literal $type:ty $([$($field:ident).+])?,)*) => {$(
        impl Handled for $type {
            const NOUN: &str = $noun;
            $(
            unsafe fn handle(this: *const Self) -> u32 {
                // SAFETY: `this` points to a live C struct.
                unsafe { (*this).$($field).+ }
            }
        )?}
    )*};
}

handled! {
    "device" ibv_device, "context" verbs_context, "completion channel" ibv_comp_channel,
    "thread domain" ibv_td, "XRC domain" ibv_xrcd, "protection domain" ibv_pd[handle],
    "memory region" ibv_mr[handle], "memory window" ibv_mw[handle],
    "device memory buffer" ibv_dm[handle], "address handle" ibv_ah[handle],
    "SRQ" ibv_srq[handle], "CQ" ibv_cq_ex[handle], "QP" ibv_qp_ex[qp_base.handle],
}

impl<C: Handled, R> Object<C, R> {
    /// The pointer is also one to the first member of `C`, which is how extended objects work.
    pub fn create(c: C, rust: R) -> *mut C {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Relaxed);
        // SAFETY: it is a local.
        let handle = unsafe { C::handle(&raw const c) };
        let pointer = Arc::into_raw(Arc::new(Self { c: UnsafeCell::new(c), rust })).cast_mut();
        LIVE.lock().insert(pointer.addr(), Listing { type_id: TypeId::of::<C>(), handle, serial });
        pointer.cast()
    }

    /// Refuses what is not a live object of this type, or has had its handle changed.
    ///
    /// # Safety
    /// No other thread may destroy the object while the result is in use.
    pub unsafe fn get<'a, P>(pointer: *mut P) -> Outcome<&'a Self> {
        // SAFETY: no other thread destroys the object while the result is in use.
        unsafe { Self::watch(pointer).map(|watch| &*watch.object) }
    }

    /// The same, for a call that sleeps.
    ///
    /// # Safety
    /// No other thread may be destroying an object that has a handle.
    pub unsafe fn watch<P>(pointer: *mut P) -> Outcome<Watch<Self>> {
        let known = LIVE
            .lock()
            .get(&pointer.addr())
            .filter(|known| known.type_id == TypeId::of::<C>())
            .map(|known| (known.handle, known.serial));
        let fault = match known {
            // SAFETY: it is listed, and so is an object of this type.
            Some((handle, serial)) if unsafe { C::handle(pointer.cast()) } == handle => {
                return Ok(Watch { object: pointer.cast(), serial });
            }
            Some(_) => "has had its handle overwritten",
            None if pointer.is_null() => "is NULL",
            None => "has been destroyed, or never was one",
        };
        Err(Errno::new(libc::EINVAL, format!("the {} {fault}", C::NOUN)))
    }

    /// The same, where null stands for none.
    ///
    /// # Safety
    /// As for [`Object::get`].
    pub unsafe fn optional<'a, P>(pointer: *mut P) -> Outcome<Option<&'a Self>> {
        // SAFETY: no other thread destroys the object while the result is in use.
        (!pointer.is_null()).then(|| unsafe { Self::get(pointer) }).transpose()
    }

    /// For the data path, which takes no lock, and which on hardware reads no handle.
    ///
    /// # Safety
    /// `pointer` must be null, or from [`Object::create`] for this type and not yet destroyed.
    pub unsafe fn trusted<'a, P>(pointer: *mut P) -> Outcome<&'a Self> {
        // SAFETY: the pointer is null or a live object of this type.
        unsafe { argument(pointer.cast::<Self>()) }
    }

    /// # Safety
    /// No other thread may be using the object.
    pub unsafe fn get_mut<'a>(pointer: *mut C) -> Outcome<&'a mut R> {
        // SAFETY: no other thread uses the object, and `get` checks that it is one of ours.
        unsafe { Self::get(pointer).map(drop).map(|()| &mut (*pointer.cast::<Self>()).rust) }
    }

    /// Frees the object, unless `may_go` fails.
    ///
    /// # Safety
    /// No other thread may be using the object.
    pub unsafe fn destroy<P>(pointer: *mut P, may_go: impl FnOnce(&Self) -> Outcome) -> Outcome {
        // SAFETY: the caller gives it up, and `get` has found it to be ours.
        unsafe {
            may_go(Self::get(pointer).map_err(|mut error| {
                error.code = if pointer.is_null() { libc::EINVAL } else { libc::ENOENT };
                error
            })?)?;
            LIVE.lock().remove(&pointer.addr());
            drop(Arc::from_raw(pointer.cast::<Self>()));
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

/// Refuses to destroy an object that is in use. `users` says what must go first.
pub fn unused(in_use: bool, users: &'static str) -> Outcome {
    if in_use {
        Err(Errno::new(libc::EBUSY, format!("it is still in use: first {users}")))
    } else {
        Ok(())
    }
}

/// Refuses to destroy an object that a forked child has destroyed already.
pub fn not_destroyed(is_destroyed: bool) -> Outcome {
    let reason = "a forked child has destroyed it already: end a child with _exit";
    if is_destroyed { Err(Errno::new(libc::ENOENT, reason)) } else { Ok(()) }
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
