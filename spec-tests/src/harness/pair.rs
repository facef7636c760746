//! A server and its client.

use super::{Lab, Output, free_port};

/// Runs the server in `$1` and the client in `$2`, which starts when a line comes in.
/// The failure of either ends the script at once, since the other would wait for ever.
const BOTH_SIDES: &str = r#"
exec 3<&0
{ read -r _ <&3 && eval "$2" || { echo "the client failed with status $?" >&2; kill $$; }; } &
eval "$1" >&2 && wait $!
"#;

/// Where the two sides of a pair run.
#[derive(Clone, Copy, Debug)]
pub enum Hosts {
    /// Under one `rdma-emu run`.
    One,
    /// Each under its own.
    Two,
}

impl Lab {
    /// Runs `COMMAND -p PORT` as the server and `COMMAND -p PORT 127.0.0.1` as its client.
    ///
    /// Asserts that both are [clean](Output::clean). The result's `stdout` is the client's.
    pub fn pair(&self, hosts: Hosts, command: &str) -> Output {
        self.pair_with(hosts, "", command)
    }

    /// The same, with more flags for `rdma-emu run`.
    pub fn pair_with(&self, hosts: Hosts, flags: &str, command: &str) -> Output {
        let port = free_port();
        let server = format!("{command} -p {port}");
        let client = format!("{server} 127.0.0.1");
        match hosts {
            Hosts::One => {
                let [script, server, client] = [BOTH_SIDES, &server, &client].map(quote);
                let mut both =
                    self.spawn_with(flags, &format!("sh -c {script} pair {server} {client}"));
                both.wait_for_listener(port);
                both.send_line("");
                both.wait().clean()
            }
            Hosts::Two => {
                let mut server = self.spawn_with(flags, &server);
                server.wait_for_listener(port);
                let output = self.spawn_with(flags, &client).wait().clean();
                server.wait().clean();
                output
            }
        }
    }
}

pub(super) fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
