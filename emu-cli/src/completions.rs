//! `rdma-emu completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::message::{Failure, print};

#[derive(clap::Args)]
pub struct Options {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(options: Options) -> Result<(), Failure> {
    // Given standard output, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "rdma-emu", &mut script);
    // For bash, clap_complete 4.6 spells the hyphen of our name in two ways, and so finds no flags.
    print(&String::from_utf8_lossy(&script).replace("rdma__subcmd__emu", "rdma__emu"))
}
