//! Places in the program.

#![allow(unsafe_code, reason = "it walks the stack and asks the loader")]

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

use emu_core::message::{Frame, Stack, printable};

use crate::os::fork::NoFork;
use crate::os::thread::NoCancel;

/// Our own frames take up to ten of these.
const FRAMES: usize = 32;
const OUR_FILE: &str = "libibverbs.so.1";
/// How the names of our functions start, and those that they call through.
const OURS: [&str; 8] = [
    "emu_core::",
    "emu_transport::",
    "emu_verbs::",
    "emu_preload::",
    "backtrace::",
    "core::",
    "std::",
    "alloc::",
];

/// The same by their files, since line tables alone give a function no path. The header has inline verbs.
const OUR_SOURCES: [&str; 5] =
    ["emu-transport/src/", "emu-verbs/src/", "/backtrace-", "/rustc/", "infiniband/verbs.h"];

/// The return addresses of a call. They are turned into names only for a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site([usize; FRAMES]);

/// The file that holds some code, and the code's offset in it.
fn module_of(address: usize) -> Option<(String, usize)> {
    // SAFETY: the loader fills in the struct, whose name lives as long as its module.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null()).then(
            || {
                (
                    CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned(),
                    address - info.dli_fbase.addr(),
                )
            },
        )
    }
}

fn last_part(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// The program's calls at an address, innermost first: an inlined one has no frame of its own.
fn calls_at(address: usize) -> Vec<Frame> {
    let (module, offset) = module_of(address).unwrap_or_default();
    let nameless = Frame { library: last_part(module.as_ref()), offset, ..Frame::default() };
    if nameless.library == OUR_FILE {
        return Vec::new();
    }
    let (mut calls, mut named) = (Vec::new(), false);
    backtrace::resolve(address as *mut c_void, |symbol| {
        let Some(name) = symbol.name().map(|name| printable(&format!("{name:#}"))) else { return };
        let file = symbol.filename().map(|file| printable(&file.to_string_lossy()));
        named = true;
        let is_ours = OURS.iter().any(|start| name.trim_start_matches('<').starts_with(start))
            || file.as_ref().is_some_and(|file| OUR_SOURCES.iter().any(|part| file.contains(part)));
        if !is_ours {
            calls.push(Frame {
                function: Some(name),
                file,
                line: symbol.lineno(),
                ..nameless.clone()
            });
        }
    });
    if named { calls } else { vec![nameless] }
}

/// Whether a call is the C library's, at the bottom of a thread's stack.
fn starts_thread(call: &Frame) -> bool {
    match &call.function {
        Some(name) => ["start_thread", "__libc_start"].iter().any(|start| name.starts_with(start)),
        None => call.library.starts_with("libc.so"),
    }
}

/// The file name of this process's program.
pub fn program() -> String {
    last_part(
        &std::env::args_os()
            .next()
            .map(PathBuf::from)
            .or_else(|| std::env::current_exe().ok())
            .unwrap_or_default(),
    )
}

impl Site {
    /// The calling thread's place.
    pub fn here() -> Self {
        let (mut frames, mut count) = ([0; FRAMES], 0);
        let _no_fork = NoFork::new();
        // SAFETY: the system's unwinder may be used by several threads at once.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                frames[count] = frame.ip().addr();
                count += 1;
                count < FRAMES
            });
        }
        Self(frames)
    }

    /// The file names of the programs and libraries that led to ours, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = String> {
        let files = self.0.iter().map_while(|&address| module_of(address));
        files.map(|(file, _)| last_part(file.as_ref())).filter(|file| file != OUR_FILE)
    }

    /// Names its calls, down to `main`. This reads the program's files.
    pub fn resolve(&self, what: &str) -> Stack {
        let (_no_fork, _no_cancel) = (NoFork::new(), NoCancel::begin());
        let mut frames = Vec::new();
        let calls = self.0.into_iter().take_while(|&address| address != 0).flat_map(calls_at);
        for call in calls.take_while(|call| !starts_thread(call)) {
            let is_main = call.function.as_deref() == Some("main");
            frames.push(call);
            if is_main {
                break;
            }
        }
        Stack { what: what.into(), frames }
    }
}
