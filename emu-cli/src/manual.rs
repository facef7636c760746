//! `rdma-emu manual`: the manual page, from the same text as `--help`.

use std::io;

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::Cli;
use crate::message::{Failure, print};

/// Keeps an example's lines as they are.
fn examples(command: &Command) -> Roff {
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []);
    for line in command.get_after_help().map(ToString::to_string).unwrap_or_default().lines() {
        roff.text([roman(line)]);
    }
    roff.control("fi", []);
    roff
}

fn render(page: &mut Vec<u8>) -> io::Result<()> {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let whole = Man::new(program.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    whole.render_synopsis_section(page)?;
    examples(&program).to_writer(page)?;
    for command in program.get_subcommands() {
        let mut heading = Roff::new();
        heading.control("SH", [&*format!("RDMA-EMU {}", command.get_name().to_uppercase())]);
        heading
            .text([roman(command.get_about().map(ToString::to_string).unwrap_or_default())])
            .to_writer(page)?;
        let (part, mut sections) = (Man::new(command.clone()), Vec::new());
        part.render_synopsis_section(&mut sections)?;
        part.render_options_section(&mut sections)?;
        page.extend(String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ").bytes());
        examples(command).to_writer(page)?;
    }
    Ok(())
}

pub fn run() -> Result<(), Failure> {
    let mut page = Vec::new();
    render(&mut page).expect("a vector has room");
    print(&String::from_utf8_lossy(&page))
}
