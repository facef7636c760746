//! A C struct with its Rust object behind it, in one allocation.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use emu_transport::fork::Generation;

use crate::boundary::{BUSY, Outcome, argument, ensure};

#[repr(C)]
pub struct Object<C, R> {
    /// The program reads and writes this, so we never hold a reference into it.
    c: UnsafeCell<C>,
    rust: R,
}

impl<C, R> Object<C, R> {
    /// The pointer is also one to the first member of `C`, which is how extended objects work.
    pub fn create(c: C, rust: R) -> *mut C {
        Box::into_raw(Box::new(Self { c: UnsafeCell::new(c), rust })).cast()
    }

    /// # Safety
    /// `pointer` must be null, or from [`Object::create`] for this type and not yet destroyed.
    pub unsafe fn get<'a, P>(pointer: *mut P) -> Outcome<&'a Self> {
        // SAFETY: the caller vouches for it.
        unsafe { argument(pointer.cast::<Self>()) }
    }

    /// Frees the object, unless it is `in_use`.
    ///
    /// # Safety
    /// As for [`Object::get`], and no other thread may be using the object.
    pub unsafe fn destroy<P>(pointer: *mut P, in_use: impl FnOnce(&Self) -> bool) -> Outcome {
        // SAFETY: the caller vouches for it, and gives it up.
        unsafe {
            ensure(!in_use(Self::get(pointer)?), BUSY)?;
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
