//! A server and a client that are different commands, and meet by the server's address.

use super::{Hosts, Lab, Output};

/// A shell condition: something listens through the connection manager.
pub const CM_LISTENS: &str = "rdma-emu status | grep -q ^listening";

impl Lab {
    /// Runs a server until the shell condition `ready` holds, and then a client, which finds the
    /// address to use in `$SERVER`. Asserts that both are [clean](Output::clean).
    ///
    /// The result's `stdout` is the client's, and [`Lab::counter`] then reads its host's counters.
    pub fn duet(&self, hosts: Hosts, (server, ready): (&str, &str), client: &str) -> Output {
        let start = format!("({server}) >&2 & eventually '{ready}'");
        let client = format!("{client}\nrdma-emu status --json >run.json");
        match hosts {
            Hosts::One => {
                self.script(&format!("{start}\nSERVER=$RDMA_EMU_ADDR\n{client}\nwait $!"))
            }
            Hosts::Two => {
                let mut server =
                    self.spawn_script(&format!("{start}\necho $RDMA_EMU_ADDR\nwait $!"));
                let told = server.wait_until("the server", |output| {
                    output.status.is_some() || output.stdout.ends_with('\n')
                });
                let output = self.script(&format!("SERVER={}{client}", told.stdout));
                server.wait().clean();
                output
            }
        }
    }
}
