//! Turning a fault in the program's memory into a result.
//!
//! A handler for SIGSEGV and SIGBUS resumes the faulting thread after its attempt. It passes every
//! other fault on to whatever handled it before.

#![allow(unsafe_code, reason = "it handles signals")]

#[cfg(target_arch = "x86_64")]
pub(crate) use handler::{attempt, install};

/// Where there is no handler, each attempt asks the kernel first.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn attempt(range: std::ops::Range<usize>, writes: bool, mut work: impl FnMut()) -> bool {
    crate::pipeline::check_mapped(range.start, range.len(), writes).map(|()| work()).is_ok()
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn install() {}

#[cfg(target_arch = "x86_64")]
mod handler {
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::ops::Range;
    use std::sync::OnceLock;
    use std::{mem, ptr};

    use crate::fork::NoFork;

    const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

    /// Where a thread goes on after a fault between `start` and `end`.
    #[repr(C)]
    struct Landing {
        stack: Cell<usize>,
        resume: Cell<usize>,
        start: Cell<usize>,
        end: Cell<usize>,
        unblocked: Cell<bool>,
    }

    thread_local! {
        static LANDING: Landing = const {
            Landing { stack: Cell::new(0), resume: Cell::new(0), start: Cell::new(0), end: Cell::new(0), unblocked: Cell::new(false) }
        };
    }

    /// What the program had asked for, by signal.
    static BEFORE: [OnceLock<libc::sigaction>; 2] = [const { OnceLock::new() }; 2];

    /// Runs `work`, and returns false if it faulted within `range`. It is then abandoned, so it
    /// must own nothing and must not panic.
    #[inline]
    pub(crate) fn attempt<F: FnMut()>(range: Range<usize>, _writes: bool, mut work: F) -> bool {
        extern "C" fn call<F: FnMut()>(work: &mut F) {
            work();
        }
        LANDING.with(|landing| {
            if !landing.unblocked.replace(true) {
                unblock();
            }
            landing.start.set(range.start);
            landing.end.set(range.end);
            let finished: u32;
            // SAFETY: this is a C call. At the landing every register that the callee may have
            // been holding is restored from the stack or is declared lost.
            unsafe {
                std::arch::asm!(
                    "push rbx",
                    "push rbp",
                    "mov [rsi], rsp",
                    "lea rax, [rip + 2f]",
                    "mov [rsi + 8], rax",
                    "call rdx",
                    "mov eax, 1",
                    "2:",
                    "pop rbp",
                    "pop rbx",
                    in("rdi") &raw mut work,
                    in("rsi") ptr::from_ref(landing),
                    in("rdx") call::<F> as extern "C" fn(&mut F),
                    out("eax") finished,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                    clobber_abi("C"),
                );
            }
            landing.end.set(0);
            finished != 0
        })
    }

    /// A fault in a thread that blocks its signal kills the process.
    #[cold]
    fn unblock() {
        // SAFETY: a signal set is plain bits, and each call gets valid pointers.
        unsafe {
            let mut set = mem::zeroed();
            SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        }
    }

    /// Installs the handler, once. A program that installs its own later may call ours in turn, so
    /// stepping in front of it again could make a loop.
    pub(crate) fn install() {
        let _no_fork = NoFork::new();
        for (signal, before) in SIGNALS.into_iter().zip(&BEFORE) {
            // SAFETY: the structs are plain data, and the handler is in code that is never unloaded.
            before.get_or_init(|| unsafe {
                let mut theirs: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut theirs);
                let mut ours = theirs;
                ours.sa_sigaction = on_fault as extern "C" fn(_, _, _) as usize;
                ours.sa_flags = theirs.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
                libc::sigaction(signal, &ours, ptr::null_mut());
                theirs
            });
        }
    }

    extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel, or a handler that passes on its arguments, gives both pointers.
        unsafe {
            let (is_fault, address) =
                info.as_ref().map_or((false, 0), |info| (info.si_code > 0, info.si_addr().addr()));
            let landing = LANDING.with(|landing| {
                let ours = is_fault && (landing.start.get()..landing.end.get()).contains(&address);
                ours.then(|| (landing.stack.get(), landing.resume.get()))
            });
            let Some((stack, resume)) = landing else {
                return pass_on(signal, info, context, is_fault);
            };
            let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
            for (register, value) in
                [(libc::REG_RSP, stack), (libc::REG_RIP, resume), (libc::REG_RAX, 0)]
            {
                registers[register as usize] = value as _;
            }
        }
    }

    /// # Safety
    /// The arguments must be those of a signal handler.
    unsafe fn pass_on(
        signal: c_int,
        info: *mut libc::siginfo_t,
        context: *mut c_void,
        is_fault: bool,
    ) {
        let before = BEFORE[usize::from(signal == SIGNALS[1])].get();
        let (handler, flags) =
            before.map_or((libc::SIG_DFL, 0), |before| (before.sa_sigaction, before.sa_flags));
        // SAFETY: the program gave the handler, and its flags say which signature it has.
        unsafe {
            match handler {
                libc::SIG_IGN if !is_fault => {}
                libc::SIG_DFL | libc::SIG_IGN => {
                    // A fault comes again on return, and then ends the process at its true place.
                    libc::signal(signal, libc::SIG_DFL);
                    if !is_fault {
                        libc::raise(signal);
                    }
                }
                _ => {
                    if flags & libc::SA_RESETHAND != 0 {
                        libc::signal(signal, libc::SIG_DFL);
                    }
                    // One that takes only the number ignores the other registers.
                    mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(
                        handler,
                    )(signal, info, context);
                }
            }
        }
    }
}
