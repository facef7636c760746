//! The C library's calls that end a program with no exit handlers. Each first lets the device send
//! what a NIC would have sent by then.

use std::ffi::{c_char, c_int};

use crate::files::umad;
use crate::next::next;

/// Signal handlers, and children of `vfork`, may call this.
pub extern "C" fn finish_sending() {
    emu_transport::device::exit::finish_sending();
    umad::finish_sending();
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn finish() {
        umad::finish_sending();
    }
    finish
};

/// Defines calls with one signature.
macro_rules! interpose {
    ($($($name:ident)+: $signature:tt;)*) => { $($(interpose!(@ $name $signature);)+)* };
    (@ $name:ident [($($argument:ident: $type:ty),*) -> $result:ty = $failure:expr]) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            finish_sending();
            // SAFETY: the C library's function has this signature, and the caller obeys its manual.
            unsafe { next!($name: unsafe extern "C" fn($($type),*) -> $result, else $failure)($($argument),*) }
        }
    };
}

type Text = *const c_char;
type Texts = *const Text;

interpose! {
    _exit _Exit quick_exit: [(status: c_int) -> c_int = -1];
    daemon: [(keeps_directory: c_int, keeps_files: c_int) -> c_int = -1];
    execv execvp: [(file: Text, arguments: Texts) -> c_int = -1];
    execve execvpe: [(file: Text, arguments: Texts, environment: Texts) -> c_int = -1];
    fexecve: [(fd: c_int, arguments: Texts, environment: Texts) -> c_int = -1];
    execveat: [(directory: c_int, file: Text, arguments: Texts, environment: Texts, flags: c_int) -> c_int = -1];
}

/// Defines calls that take any number of arguments, which Rust cannot pass on. So these keep the
/// registers and the stack as they are, and jump.
#[cfg(target_arch = "x86_64")]
macro_rules! interpose_variadic {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
                "call {prepare}",
                "mov r11, rax",
                "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
                "jmp r11",
                prepare = sym $name::prepare,
            )
        }

        mod $name {
            type Function = unsafe extern "C" fn() -> std::ffi::c_int;

            /// Returns the function to jump to.
            pub extern "C" fn prepare() -> Function {
                extern "C" fn fail() -> std::ffi::c_int {
                    -1
                }
                super::finish_sending();
                // SAFETY: the function is only jumped to, with its caller's arguments.
                unsafe { super::next!($name: Function, else fail) }
            }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
interpose_variadic!(execl execle execlp);
