//! The examples at the end of each `--help`.

pub const PROGRAM: &str = "\
Examples:
  rdma-emu demo                 # see it work
  rdma-emu run -- ibv_devinfo   # give a program a device
  rdma-emu run --help           # faults, captures, checks and profiles";

pub const RUN: &str = "\
Examples:
  # A server and its client, on one host
  rdma-emu run -- sh -c 'ib_write_bw & sleep 1; ib_write_bw localhost; wait'
  # Lose packets, and capture the recovery
  rdma-emu run --fault drop=2% --pcap run.pcapng -- ./my-test
  # Look for hidden mistakes, within a ConnectX's limits
  rdma-emu run --check --profile mlx5 -- ./my-test
  # In CI: explain a hang, and write a report
  rdma-emu run --check --timeout 10m --junit rdma.xml -- make test
  # Hunt for a loss that the program does not survive
  rdma-emu run --fault drop=1% --seeds 1..20 -- ./my-test
  # Add a program to a running host
  rdma-emu run --join 127.0.0.9 -- ibv_devinfo";

pub const CLUSTER: &str = "\
Examples:
  # On node1; the ranks spread over the nodes
  rdma-emu cluster --nodes 4 -- mpirun -np 8 ./program
  # On every node
  rdma-emu cluster --nodes 3 --each -- ./member
  # A script that uses on, partition, heal and node
  rdma-emu cluster --nodes 3 --pcap all.pcapng -- ./failover-test.sh";

pub const ON: &str = "\
Examples:
  rdma-emu on node2 -- rping -s &
  rdma-emu on node2 'ibv_devinfo | head'   # with no --, a shell reads it";

pub const PARTITION: &str = "\
Examples:
  rdma-emu partition node3
  rdma-emu partition node1,node2   # these two still reach each other
  rdma-emu heal";

pub const NODE: &str = "\
Examples:
  rdma-emu node node2 crash
  rdma-emu node node2 start";

pub const STATUS: &str = "\
Examples:
  rdma-emu status                           # inside a run
  rdma-emu status --addr 127.0.0.9 --json   # from outside
  rdma-emu status --node node2              # one node of a cluster";

pub const PORT: &str = "\
Examples:
  rdma-emu port emu0 down
  rdma-emu port emu0 speed 1x qdr
  rdma-emu port --addr 127.0.0.9 emu0:1 up   # from outside the run";

pub const FAULT: &str = "\
Examples:
  rdma-emu fault drop=1% delay=2ms,op=ack
  rdma-emu fault remove drop=1%
  rdma-emu fault --addr 127.0.0.9 clear   # from outside the run
  rdma-emu fault --node node2 drop,peer=node3";

pub const LEARN: &str = "\
Examples:
  rdma-emu learn                          # list the lessons
  rdma-emu learn rnr --set rnr_retry=0    # run one, with a value changed
  rdma-emu learn rnr --source > my.toml   # start a scenario from it";

pub const SIM: &str = "\
Examples:
  rdma-emu sim my.toml --pcap run.pcapng --html run.html";

pub const SHOW: &str = "\
Examples:
  rdma-emu show run.pcapng
  rdma-emu show roce.pcap --qp 0x11 --from 2s --to 2.1s";

pub const CONFORM: &str = "\
Examples:
  rdma-emu conform                            # judge rdma-emu's own device
  rdma-emu conform --addr 192.0.2.1 --agent 'ssh box rdma-emu agent --device mlx5_0 --gid 3'
  rdma-emu conform --agent ./my-agent.py --only 'rnr.*' --junit out.xml
  rdma-emu conform --list";

pub const AGENT: &str = "\
`rdma-emu conform` starts it:
  rdma-emu conform --agent 'ssh box rdma-emu agent --device rxe0'";

pub const SERVE: &str = "\
Examples:
  rdma-emu serve lost-packet --addr 127.0.0.2 --html run.html";

pub const COMPLETIONS: &str = "\
Examples:
  rdma-emu completions bash > rdma-emu.bash   # source it from ~/.bashrc
  rdma-emu completions zsh > _rdma-emu        # put it in a directory of $fpath
  rdma-emu completions fish > rdma-emu.fish   # put it in ~/.config/fish/completions";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::Cli;

    #[test]
    fn every_example_is_a_valid_command_line() {
        let program = Cli::command();
        let pages = program.get_subcommands().chain([&program]);
        let text: String =
            pages.filter_map(|page| Some(format!("{}\n", page.get_after_help()?))).collect();
        let examples: Vec<_> = text.lines().filter(|line| line.starts_with("  rdma-emu")).collect();
        assert!(examples.len() > 10, "{text}");
        for example in examples {
            let words = shlex::split(example).unwrap().into_iter().take_while(|word| word != ">");
            if let Err(error) = Cli::try_parse_from(words) {
                assert!(!error.use_stderr(), "{example}: {error}");
            }
        }
    }
}
