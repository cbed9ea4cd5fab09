//! `hcasim completions` and `hcasim man`, both made from the definitions of the arguments.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::status::Status;

#[derive(Args)]
#[command(after_help = "Example: source <(hcasim completions bash)")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example: hcasim man --dir ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Write a page for each subcommand into this folder, and print none
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut command: Command) -> anyhow::Result<Status> {
    // The generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "hcasim", &mut script);
    print!("{}", String::from_utf8(script)?);
    Ok(Status::Success)
}

pub fn man(args: &ManArgs, command: Command) -> anyhow::Result<Status> {
    if let Some(folder) = &args.dir {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(command, folder))
            .with_context(|| format!("cannot write into {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command.disable_help_subcommand(true)).render(&mut page)?;
        print!("{}", String::from_utf8(page)?);
    }
    Ok(Status::Success)
}
