//! `hcasim completions` and `hcasim man`, both made from the definitions of the arguments.

use std::path::Path;

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;

use crate::status::Status;

pub fn completions(shell: Shell, mut command: Command) -> anyhow::Result<Status> {
    // The generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "hcasim", &mut script);
    print!("{}", String::from_utf8(script)?);
    Ok(Status::Success)
}

pub fn man(folder: Option<&Path>, command: Command) -> anyhow::Result<Status> {
    if let Some(folder) = folder {
        let made = std::fs::create_dir_all(folder);
        made.with_context(|| format!("cannot write into {}", folder.display()))?;
        let mut command = command.disable_help_subcommand(true);
        command.build();
        save_pages(&command, folder)?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command.disable_help_subcommand(true)).render(&mut page)?;
        print!("{}", String::from_utf8(page)?);
    }
    Ok(Status::Success)
}

fn save_pages(command: &Command, folder: &Path) -> anyhow::Result<()> {
    let (manual, mut page) = (clap_mangen::Man::new(command.clone()), Vec::new());
    manual.render(&mut page)?;
    crate::files::save(&folder.join(manual.get_filename()), &page)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| save_pages(command, folder))
}
