//! The place where one test's commands run.

use std::env;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::network::Network;
use super::pair::quote;
use super::{CM_LISTENS, Job, Output, SocketTables, c_program, stage};

pub(super) const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
pub(super) const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const NOBODY: u32 = 65534;
const WAITS: &str = r#"
eventually() { until eval "$1"; do sleep 0.02; done; }
fails() { if eval "$1"; then echo "this should have failed: $1" >&2; exit 1; fi; }
listening() { eventually "${2:+rdma-emu on $2 --} ss -Hltn sport = :$1 | grep -q ."; }
freeze() { kill -STOP $1; eventually "! cat /proc/$1/task/*/stat 2>/dev/null | grep -qv ') T '"; }
"#;

/// A temporary directory that holds `rdma-emu` and a test's own programs, and is first on `PATH`.
///
/// Under root, commands run as `nobody`, who may be unable to read the checkout: hence the copies.
/// Each lab has a network namespace of its own, so tests run side by side. Where namespaces are refused,
/// one lab exists at a time, and a thread that makes a second while it holds the first waits for ever.
pub struct Lab {
    directory: TempDir,
    user: Option<u32>,
    launcher: String,
    run_flags: String,
    quiet: bool,
    deadline: Duration,
    perftest: Option<TempDir>,
    network: Network,
}

impl Lab {
    /// Stages `$RDMA_EMU_BIN`, or else `target/release/rdma-emu`.
    #[expect(clippy::new_without_default, reason = "a default value should not block or do I/O")]
    pub fn new() -> Self {
        let directory = TempDir::with_prefix("spec-tests-").expect("create a temporary directory");
        let is_root = fs::metadata(&directory).expect("read the directory's owner").uid() == 0;
        let user = is_root.then_some(NOBODY);
        chown(&directory, user, user).expect("give the directory to the test user");

        let lab = Self {
            directory,
            user,
            launcher: String::new(),
            run_flags: String::new(),
            quiet: false,
            deadline: Duration::from_secs(90),
            perftest: Some(stage::uncalibrated_perftest()),
            network: Network::new(is_root),
        };
        let program = env::var_os("RDMA_EMU_BIN")
            .map_or_else(|| Path::new(SOURCES).join("../target/release/rdma-emu"), PathBuf::from);
        stage::link_or_copy(&program, &lab.path("rdma-emu"));
        lab
    }

    /// Builds and stages `programs/NAME.c`, or `programs/NAME/` with `programs/common/`.
    pub fn with_c_program(self, name: &str) -> Self {
        self.with_c_flags(name, "-Wl,--as-needed -libverbs -libmad -lrdmacm")
    }

    /// Builds `programs/NAME.c` as a library, and preloads it into every run and its command.
    pub fn with_preloaded(self, name: &str) -> Self {
        self.with_c_flags(name, "-shared -fPIC").with_launcher(&format!("env LD_PRELOAD=./{name}"))
    }

    /// Like [`Lab::with_c_program`], with the headers and these libraries of rdma-core 65.
    pub fn with_c_program_for_65(self, name: &str, libraries: &str) -> Self {
        let prefix = c_program::rdma_core_65();
        self.with_c_flags(
            name,
            &format!(
                "-isystem {prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib {libraries}"
            ),
        )
    }

    /// The same, with Open MPI.
    pub fn with_mpi_program(self, name: &str) -> Self {
        let flags = Command::new("pkg-config")
            .args(["--cflags", "--libs", "ompi-c"])
            .output()
            .expect("start pkg-config");
        self.with_c_flags(name, &String::from_utf8_lossy(&flags.stdout))
    }

    /// Has commands run as root, to make network namespaces.
    pub fn with_root(mut self) -> Self {
        assert!(self.user.take().is_some(), "this test needs root");
        self
    }

    /// Builds and stages a program with these flags for the compiler.
    pub fn with_c_flags(self, name: &str, flags: &str) -> Self {
        self.install(name, &c_program::build(name, flags));
        self
    }

    /// Stages a file, given by its full path or that within `spec-tests`, under its last component.
    pub fn with_file(self, path: &str) -> Self {
        let bytes = fs::read(Path::new(SOURCES).join(path))
            .unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
        self.install(path.rsplit_once('/').map_or(path, |(_, name)| name), &bytes);
        self
    }

    /// Stages the example RC stack, as the folder `rc-stack`.
    pub fn with_example_stack(self) -> Self {
        let mut copy = Command::new("cp");
        copy.args(["-R", "--no-preserve=ownership"])
            .arg(Path::new(SOURCES).join("../examples/rc-stack"));
        assert!(
            copy.arg(self.path("")).status().expect("start cp").success(),
            "copy the example stack"
        );
        self
    }

    /// Stages a program of `examples/`. `cargo test` builds those, unless it is given `--test`.
    pub fn with_example(self, name: &str) -> Self {
        let test = env::current_exe().expect("find the test program");
        self.with_file(&test.with_file_name("../examples").join(name).to_string_lossy())
    }

    /// Lets perftest time the CPU, for a benchmark. That fails now and then, so give it `-F`.
    pub fn with_calibration(self) -> Self {
        Self { perftest: None, ..self }
    }

    /// For the manual's commands, which give a server a second to start. `sleep` then returns as soon as
    /// something listens, through the connection manager or on the stock programs' default TCP port.
    pub fn with_sleep_until_listening(self) -> Self {
        let listens =
            format!("ss -Hltn sport = :18515 | grep -q . || {{ {CM_LISTENS}; }} 2>/dev/null");
        let script = format!("#!/bin/sh\nuntil {listens}; do /bin/sleep 0.02; done\n");
        self.install("sleep", script.as_bytes());
        self
    }

    /// Gives these flags to every `rdma-emu run`.
    pub fn with_run_flags(mut self, flags: &str) -> Self {
        self.run_flags = flags.to_owned();
        self
    }

    /// Turns explanations off, for programs whose calls fail on purpose or at their own teardown.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Starts every `rdma-emu run` through this command, which gets it as its last arguments.
    pub fn with_launcher(mut self, launcher: &str) -> Self {
        self.launcher = launcher.to_owned();
        self
    }

    /// Changes the time that each job has to finish, from the default of 90 seconds.
    pub fn with_deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// A path in the commands' working directory, which they can write to.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The sockets of the commands' network.
    pub fn sockets(&self) -> SocketTables {
        self.network.tables()
    }

    /// Starts a shell script as the test user, with no `rdma-emu run` around it.
    pub fn spawn_shell(&self, script: &str) -> Job {
        let home = self.directory.path();
        let mut command = self.network.enter(self.user);
        command.args(["/bin/sh", "-c", script]).current_dir(home).env_clear();
        command.env("PATH", self.search_path());
        command.env("HOME", home).env("TMPDIR", home).env("RUST_BACKTRACE", "1");
        Job::start(command, script, self.deadline, self.sockets())
    }

    /// Starts one command under `rdma-emu run`. It is split into words by shell rules.
    pub fn spawn(&self, command: &str) -> Job {
        self.spawn_with("", command)
    }

    pub(super) fn spawn_with(&self, flags: &str, command: &str) -> Job {
        self.spawn_shell(&format!(
            "exec {} rdma-emu run {} {} {flags} -- {command}",
            self.launcher,
            if self.quiet { "--quiet" } else { "" },
            self.run_flags
        ))
    }

    /// Runs one command under `rdma-emu run`, and asserts that the run was [clean](Output::clean).
    #[track_caller]
    pub fn run(&self, command: &str) -> Output {
        self.spawn(command).wait().clean()
    }

    /// Starts a shell script under `rdma-emu run`. It ends at the first command that fails, and has
    /// `eventually CONDITION` and `listening TCP_PORT [NODE]` to wait with, and `fails COMMAND`, since `!` ends no script. `freeze PID` returns once every thread
    /// of that process has stopped: after a bare SIGSTOP, they all run on until one gets a core to take it.
    pub fn spawn_script(&self, script: &str) -> Job {
        self.spawn(&format!("sh -ec {}", quote(&format!("{WAITS}{script}"))))
    }

    /// Starts such a script under `rdma-emu cluster`, with these flags.
    pub fn spawn_cluster(&self, flags: &str, script: &str) -> Job {
        let script = quote(&format!("{WAITS}{script}"));
        self.spawn_shell(&format!(
            "exec {} rdma-emu cluster {flags} -- sh -ec {script}",
            self.launcher
        ))
    }

    /// Runs such a script, and asserts that the run was [clean](Output::clean).
    #[track_caller]
    pub fn script(&self, script: &str) -> Output {
        self.spawn_script(script).wait().clean()
    }

    /// A counter of emu0's first port, after a run with `--stats run.json`.
    pub fn counter(&self, name: &str) -> u64 {
        counter_of(&self.json("run.json"), name)
    }

    /// The same, of a cluster's node.
    pub fn node_counter(&self, node: u8, name: &str) -> u64 {
        counter_of(&self.json("run.json")["nodes"][format!("node{node}")], name)
    }

    /// A JSON file that a command has written.
    #[track_caller]
    pub fn json(&self, name: &str) -> serde_json::Value {
        let text =
            fs::read(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"));
        serde_json::from_slice(&text).unwrap_or_else(|error| panic!("cannot parse {name}: {error}"))
    }

    /// Stages a program.
    pub fn install(&self, name: &str, bytes: &[u8]) {
        stage::write(&self.path(name), bytes);
    }

    /// `$MENDED_PROGRAMS` has later releases of the stock programs that race.
    fn search_path(&self) -> String {
        let own = [Some(&self.directory), self.perftest.as_ref()].into_iter().flatten();
        let mut folders: Vec<_> = own.map(|folder| folder.path().display().to_string()).collect();
        folders.extend(env::var("MENDED_PROGRAMS"));
        format!("{}:{SYSTEM_PATH}", folders.join(":"))
    }
}

fn counter_of(stats: &serde_json::Value, name: &str) -> u64 {
    let port = &stats["devices"]["emu0"]["ports"]["1"];
    let value = port["counters"][name].as_u64().or(port["hw_counters"][name].as_u64());
    value.unwrap_or_else(|| panic!("no {name} in {stats}"))
}
