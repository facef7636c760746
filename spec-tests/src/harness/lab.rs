//! The place where one test's commands run.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::pair::quote;
use super::{Job, Output, c_program};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const NOBODY: u32 = 65534;
const WAITS: &str = r#"
eventually() { until eval "$1"; do sleep 0.02; done; }
listening() { eventually "ss -Hltn sport = :$1 | grep -q ."; }
freeze() { kill -STOP $1; eventually "! cat /proc/$1/task/*/stat 2>/dev/null | grep -qv ') T '"; }
"#;

/// Where commands find stock programs. `$MENDED_PROGRAMS` has later releases of those that race.
fn search_path() -> String {
    let mended = env::var("MENDED_PROGRAMS").map(|directory| directory + ":").unwrap_or_default();
    format!("{mended}/usr/bin:/bin:/usr/sbin:/sbin")
}

/// A temporary directory that holds `rdma-emu` and a test's own programs, and is first on `PATH`.
///
/// Under root, commands run as `nobody`, who may be unable to read the checkout: hence the copies.
/// Verbs programs spin and CI machines have few cores, so one lab exists at a time, even across
/// test processes. A thread that makes a second one while it holds the first waits for ever.
pub struct Lab {
    directory: TempDir,
    user: Option<u32>,
    launcher: String,
    run_flags: String,
    quiet: bool,
    deadline: Duration,
    _turn: File,
}

impl Lab {
    /// Waits for its turn, then stages `$RDMA_EMU_BIN`, or else `target/release/rdma-emu`.
    #[expect(clippy::new_without_default, reason = "a default value should not block or do I/O")]
    pub fn new() -> Self {
        let turn = File::open(SOURCES).expect("open the spec-tests directory");
        turn.lock().expect("lock the spec-tests directory");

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
            _turn: turn,
        };
        let program = env::var_os("RDMA_EMU_BIN")
            .map_or_else(|| Path::new(SOURCES).join("../target/release/rdma-emu"), PathBuf::from);
        let bytes = fs::read(&program).unwrap_or_else(|error| {
            panic!("cannot read {}: {error}; spec-tests/run builds it", program.display())
        });
        lab.install("rdma-emu", &bytes);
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
        self.install(name, &c_program::build(&Path::new(SOURCES).join("programs"), name, flags));
        self
    }

    /// Stages a file, given by its full path or that within `spec-tests`, under its last component.
    pub fn with_file(self, path: &str) -> Self {
        let bytes = fs::read(Path::new(SOURCES).join(path))
            .unwrap_or_else(|error| panic!("cannot read {path}: {error}"));
        self.install(path.rsplit_once('/').map_or(path, |(_, name)| name), &bytes);
        self
    }

    /// Stages a program of `examples/`. `cargo test` builds those, unless it is given `--test`.
    pub fn with_example(self, name: &str) -> Self {
        let test = env::current_exe().expect("find the test program");
        self.with_file(&test.with_file_name("../examples").join(name).to_string_lossy())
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

    /// Starts a shell script as the test user, with no `rdma-emu run` around it.
    pub fn spawn_shell(&self, script: &str) -> Job {
        let home = self.directory.path();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(home).env_clear();
        command.env("PATH", format!("{}:{}", home.display(), search_path()));
        command.env("HOME", home).env("TMPDIR", home).env("RUST_BACKTRACE", "1");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        Job::start(command, script, self.deadline)
    }

    /// Starts one command under `rdma-emu run`. It is split into words by shell rules.
    pub fn spawn(&self, command: &str) -> Job {
        self.spawn_shell(&format!(
            "exec {} rdma-emu run {} {} -- {command}",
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
    /// `eventually CONDITION` and `listening TCP_PORT` to wait with. `freeze PID` returns once every thread
    /// of that process has stopped: after a bare SIGSTOP, they all run on until one gets a core to take it.
    pub fn spawn_script(&self, script: &str) -> Job {
        self.spawn(&format!("sh -ec {}", quote(&format!("{WAITS}{script}"))))
    }

    /// Runs such a script, and asserts that the run was [clean](Output::clean).
    #[track_caller]
    pub fn script(&self, script: &str) -> Output {
        self.spawn_script(script).wait().clean()
    }

    /// A counter of emu0's first port, after a run with `--stats run.json`.
    pub fn counter(&self, name: &str) -> u64 {
        let text = fs::read(self.path("run.json")).expect("read the counter file");
        let stats: serde_json::Value =
            serde_json::from_slice(&text).expect("parse the counter file");
        let port = &stats["devices"]["emu0"]["ports"]["1"];
        let value = port["counters"][name].as_u64().or(port["hw_counters"][name].as_u64());
        value.unwrap_or_else(|| panic!("no {name} in {stats}"))
    }

    fn install(&self, name: &str, bytes: &[u8]) {
        let path = self.path(name);
        fs::write(&path, bytes)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
            .unwrap_or_else(|error| panic!("cannot stage {name}: {error}"));
    }
}
