//! Places in the program.

#![allow(unsafe_code, reason = "it walks the stack and asks the loader")]

use std::ffi::{CStr, c_void};
use std::path::Path;

use crate::os::fork::NoFork;
use crate::os::thread::NoCancel;

/// Our own frames take up to half of these.
const FRAMES: usize = 20;
/// The program's own calls that are shown.
const SHOWN: usize = 3;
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
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The program's calls at an address, innermost first: an inlined one has no frame of its own.
fn calls_at(address: usize) -> Vec<String> {
    let (module, offset) = module_of(address).unwrap_or_default();
    let module = last_part(module.as_ref());
    if module == OUR_FILE {
        return Vec::new();
    }
    let (mut calls, mut named) = (Vec::new(), false);
    backtrace::resolve(address as *mut c_void, |symbol| {
        let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
        named = true;
        let is_ours = OURS.iter().any(|start| name.trim_start_matches('<').starts_with(start))
            || symbol.filename().is_some_and(|file| {
                OUR_SOURCES.iter().any(|part| file.to_string_lossy().contains(part))
            });
        calls.extend((!is_ours).then(|| match symbol.filename().zip(symbol.lineno()) {
            Some((file, line)) => format!("{name} ({}:{line})", last_part(file)),
            None => format!("{name} ({module}+{offset:#x})"),
        }));
    });
    if named { calls } else { vec![format!("{module}+{offset:#x}")] }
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

    /// The name of the program or library that called ours.
    pub fn caller(&self) -> Option<String> {
        let mut files = self.0.iter().map_while(|&address| module_of(address));
        files.find_map(|(file, _)| Some(last_part(file.as_ref())).filter(|file| file != OUR_FILE))
    }

    /// "in post (main.c:12), from main (main.c:40)". This reads the program's files.
    pub fn describe(&self) -> String {
        let (_no_fork, _no_cancel) = (NoFork::new(), NoCancel::begin());
        let mut calls = Vec::<String>::new();
        for call in self.0.into_iter().take_while(|&address| address != 0).flat_map(calls_at) {
            let is_start = |call: &String| {
                ["start_thread", "__libc_start", "libc.so"]
                    .iter()
                    .any(|name| call.starts_with(name))
            };
            if calls.len() == SHOWN
                || calls.last().is_some_and(|last| last.starts_with("main "))
                || is_start(&call)
            {
                break;
            }
            calls.push(call);
        }

        if calls.is_empty() {
            "at an unknown place".into()
        } else {
            format!("in {}", calls.join(", from "))
        }
    }
}
