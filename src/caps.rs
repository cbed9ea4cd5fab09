//! `hcasim caps`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use lab::Profile;
use serde::Serializer;

use crate::lab_args::load_profile;
use crate::status::Status;

#[derive(Args)]
pub struct CapsArgs {
    /// The model of the card, or a TOML file that describes one
    #[arg(long, value_name = "NAME|FILE", default_value = Profile::DEFAULT_NAME)]
    profile: PathBuf,

    /// Print one flat JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &CapsArgs) -> anyhow::Result<Status> {
    let properties = load_profile(&args.profile)?.capabilities();
    let mut text = Vec::new();
    if args.json {
        serde_json::Serializer::pretty(&mut text).collect_map(properties)?;
        writeln!(text)?;
    } else {
        let width = properties.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, value) in properties {
            writeln!(text, "{name:width$}  {value}")?;
        }
    }
    print!("{}", String::from_utf8(text)?);
    Ok(Status::Success)
}
