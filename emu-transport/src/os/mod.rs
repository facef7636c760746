//! Living inside a program's process: fork, descriptors, threads, signals, the state of other
//! processes, and access to the program's memory.

pub mod call_site;
pub mod clock;
pub mod cluster;
pub mod fd_guard;
pub mod file_claim;
pub mod fork;
pub(crate) mod futex;
pub mod lineage;
pub mod log;
pub(crate) mod mapping;
pub mod pinning;
pub mod privilege;
pub mod refusal;
pub mod scheduling;
pub mod signals;
pub mod thread;
pub mod tsan;

/// The environment variable in which a run names the directory for its emulated files.
pub const ROOT_VARIABLE: &str = "RDMA_EMU_ROOT";

/// Where, in that directory, the processes of one user keep theirs.
pub fn user_directory(run: &std::path::Path, user: u32) -> std::path::PathBuf {
    run.join(format!("user-{user}"))
}
