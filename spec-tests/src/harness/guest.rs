//! Linux's Soft-RoCE, in QEMU. Needs root.

use super::{Job, Lab};

/// Starts a command as `nobody`, here or in the guest.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A running guest with the device `rxe0`: see `networks/boot-guest` for its addresses.
///
/// It runs this machine's own programs, and has its lab's directory at `/mnt`, which is on its `PATH`.
pub struct Guest {
    console: Job,
    commands: u32,
    namespace: String,
}

impl Guest {
    /// Boots one that lives until the lab's deadline at most. The lab's runs then start in the guest's
    /// network, as `nobody`.
    pub fn boot(lab: Lab) -> (Self, Lab) {
        let image = std::env::var("SOFT_ROCE_GUEST").expect("spec-tests/run sets SOFT_ROCE_GUEST");
        let lab = lab.with_root().with_file("networks/boot-guest");
        let mut console = lab.spawn_shell(&format!("exec unshare --net boot-guest {image}"));
        let booted = console
            .wait_until("the guest", |output| {
                output.status.is_some() || output.stdout.contains("the guest is up")
            })
            .prints("the guest is up");
        let namespace = booted.stdout.split_whitespace().nth(3).expect("boot-guest names it");
        let mut guest = Self { console, commands: 0, namespace: namespace.into() };
        guest.run(
            "ip link set lo up && mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 lab /mnt \
             && PATH=/mnt:$PATH",
        );
        (guest, lab.with_launcher(&format!("nsenter --net={namespace} {AS_NOBODY}")))
    }

    /// A command that runs a line of shell as root on this side of the guest's network.
    pub fn beside(&self, line: &str) -> String {
        format!("nsenter --net={} sh -ec '{line}'", self.namespace)
    }

    /// Runs a line of shell as root, which must succeed, and returns what the console showed.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        self.commands += 1;
        let [start, end] = ["start", "end"].map(|word| format!("<{word} {}>", self.commands));
        self.console.send_line(&format!("echo '{start}'; {command}; echo \"<status $?>\" '{end}'"));
        let console = self
            .console
            .wait_until(command, |output| output.status.is_some() || output.stdout.contains(&end))
            .stdout;
        let shown = console.rsplit(&start).next().unwrap_or_default();
        assert!(shown.contains(&format!("<status 0> {end}")), "in the guest: {command}");
        shown.to_owned()
    }
}
