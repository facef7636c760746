//! `rdma-emu completions`: a shell's completion script.

use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use emu_teach::Lesson;
use emu_verbs::{Check, Profile};

use crate::Cli;
use crate::message::{Failure, print};

#[derive(clap::Args)]
pub struct Options {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Our own parsers read these arguments, so clap knows none of their values.
fn with_choices(program: Command, shell: Shell) -> Command {
    let offer = |command: Command, argument: &str, names: Vec<&'static str>| {
        // Unlike `mut_arg`, this keeps the order of the positional arguments.
        command.mut_args(|each| match each.get_id() == argument {
            true => each.value_parser(PossibleValuesParser::new(&names)),
            false => each,
        })
    };
    let checks = || Check::ALL.iter().map(|&check| check.into()).collect();
    program
        .mut_subcommand("run", |run| {
            let run =
                offer(run, "profile", Profile::ALL.iter().map(|&profile| profile.into()).collect());
            let run = offer(run, "spared", checks());
            // The script for bash would offer them after a space, and `--check` needs `=`.
            if shell == Shell::Bash { run } else { offer(run, "checks", checks()) }
        })
        .mut_subcommand("learn", |learn| {
            offer(learn, "name", Lesson::ALL.iter().map(Lesson::name).collect())
        })
}

pub fn run(options: Options) -> Result<(), Failure> {
    // Given standard output, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        options.shell,
        &mut with_choices(Cli::command(), options.shell),
        "rdma-emu",
        &mut script,
    );
    // For bash, clap_complete 4.6 spells the hyphen of our name in two ways, and so finds no flags.
    print(&String::from_utf8_lossy(&script).replace("rdma__subcmd__emu", "rdma__emu"))
}
