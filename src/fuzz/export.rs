//! `hcasim fuzz export`: a finding as files that a maintainer can use.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::Args;
use driver_fuzz::Replayer;
use ib_protocol::text::{printable, shell_quoted};
use scenarios::{Script, Verdict};

use crate::files::claims::{self, Output};
use crate::files::save;
use crate::status::Status;

#[derive(Args)]
pub struct ExportArgs {
    /// A finding, which is run once more
    file: PathBuf,
    /// The folder for NAME.txt, NAME.config and NAME-stock.rhai
    #[arg(long, value_name = "DIR", default_value = "hcasim-export")]
    out: PathBuf,
    /// A Linux source tree, which is left unchanged [default: Debian's linux-source]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
}

pub fn run(args: &ExportArgs) -> anyhow::Result<Status> {
    let (script, replayer) = (Script::open(&args.file)?, Arc::new(Replayer::default()));
    let stem = printable(&args.file.file_stem().unwrap_or_default().to_string_lossy());
    let names = [".txt", ".config", "-stock.rhai"].map(|end| format!("{stem}{end}"));
    let [report, config, scenario] = names.each_ref().map(|name| args.out.join(name));
    claims::input(&args.file)?;
    [&report, &config, &scenario].into_iter().try_for_each(|path| Output::file(path).claim())?;

    let run = scenarios::run(&script, &super::replay_options(&replayer, args.kernel.as_deref()));
    let (failure, replays) = (run.failure.unwrap_or_default(), replayer.take());
    if run.verdict == Verdict::Invalid {
        bail!("{failure}");
    } else if run.verdict == Verdict::NeverBooted {
        eprintln!("hcasim: {failure}");
        return Ok(Status::NeverBooted);
    }
    let name = printable(script.name());
    ensure!(!replays.is_empty(), "{name} is no finding: it calls no `trial`");
    let scenario_name = shell_quoted(&names[2]);
    let Some(export) = replays.iter().find_map(|it| it.export(&names[1], &scenario_name)) else {
        eprintln!(
            "hcasim: {name} gives no report on {}; name the tree that it was found on with --kernel",
            replays[0].kernel
        );
        return Ok(Status::Failed);
    };
    let export = export?;

    std::fs::create_dir_all(&args.out)
        .with_context(|| format!("cannot make {}", args.out.display()))?;
    let script = export.scenario.iter().map(|text| (&scenario, text));
    for (path, text) in
        [(&report, &export.report), (&config, &export.config)].into_iter().chain(script)
    {
        save(path, text.as_bytes())?;
        println!("{}", printable(&path.to_string_lossy()));
    }
    if let Err(why) = &export.scenario {
        // An earlier export's would not be of this report.
        if scenario.is_file() {
            std::fs::remove_file(&scenario)
                .with_context(|| format!("cannot remove {}", scenario.display()))?;
        }
        eprintln!("hcasim: there is no scenario for a stock kernel, because {why}");
    }
    Ok(Status::Success)
}
