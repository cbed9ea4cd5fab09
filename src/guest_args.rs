//! The GUEST options, which say how guests are made.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use qemu_glue::guest::GuestOptions;

const MEMORY_MIB: std::ops::RangeInclusive<u64> = 128..=1 << 20;

#[derive(Args, Clone)]
#[command(next_help_heading = "Guest")]
pub struct GuestArgs {
    /// Boot this bzImage or vmlinux, or the kernel and modules in this build folder
    #[arg(long, value_name = "IMAGE|BUILD_DIR")]
    kernel: Option<PathBuf>,
    /// The kernel's installed modules, or loose .ko files that replace some of them
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// Add to the kernel's command line, as in mlx4_core.debug_level=1
    #[arg(long, value_name = "TEXT")]
    append: Vec<String>,
    /// Memory of each guest, as in 512M or 2G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u64>,
    /// CPUs of each guest [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    cpus: Option<u32>,
    /// Show this folder in each guest, writable, at /share; commands start there
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// As --share, but no guest can change the folder
    #[arg(long, value_name = "DIR", conflicts_with = "share")]
    share_ro: Option<PathBuf>,
    /// Write each guest's console to DIR/nodeN.log
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Give each guest a socket for gdb, with the kernel's symbols, and set no limit on the boot
    #[arg(long)]
    pub gdb: bool,
    /// With --gdb, do without the symbols of the kit's kernel if they are yet to be fetched
    #[arg(long, requires = "gdb")]
    pub no_fetch: bool,
    /// Add one argument to QEMU's command line
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    qemu_arg: Vec<OsString>,
    /// Give up on a guest that has not loaded its drivers by then [default: 180]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    boot_timeout: Option<Duration>,
}

impl GuestArgs {
    pub fn options(&self) -> GuestOptions {
        let mut options = GuestOptions::default();
        options.kernel = self.kernel.clone();
        options.modules = self.modules.clone();
        options.append = self.append.join(" ");
        options.memory_mib = self.memory.unwrap_or(options.memory_mib);
        options.cpus = self.cpus.unwrap_or(options.cpus);
        options.share = self.share.clone().or_else(|| self.share_ro.clone());
        options.share_is_read_only = self.share_ro.is_some();
        options.logs = self.logs.clone();
        options.gdb = self.gdb;
        options.qemu_arguments = self.qemu_arg.clone();
        options.boot_timeout = self.boot_timeout.or(options.boot_timeout.filter(|_| !self.gdb));
        options
    }

    /// Whether gdb needs the symbols of the kit's kernel, and they may be downloaded.
    pub fn fetches_symbols(&self) -> bool {
        self.gdb && self.kernel.is_none() && !self.no_fetch
    }

    /// The options that change what a guest does, as a command line gives them.
    pub fn words(&self) -> Vec<String> {
        let paths = [
            ("kernel", &self.kernel),
            ("modules", &self.modules),
            ("share", &self.share),
            ("share-ro", &self.share_ro),
        ];
        let paths = paths.into_iter().filter_map(|(name, path)| {
            path.as_ref().map(|path| format!("--{name}={}", path.display()))
        });
        paths
            .chain(self.append.iter().map(|text| format!("--append={text}")))
            .chain(self.memory.map(|size| format!("--memory={size}M")))
            .chain(self.cpus.map(|count| format!("--cpus={count}")))
            .chain(self.qemu_arg.iter().map(|word| format!("--qemu-arg={}", word.display())))
            .chain(self.boot_timeout.map(|time| format!("--boot-timeout={}", time.as_secs_f64())))
            .collect()
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0".to_owned())
}

/// Reads a size as QEMU's `-m` does: a bare number is MiB.
pub fn mebibytes(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.to_ascii_uppercase().as_str() {
        "" | "M" | "MB" | "MIB" => Some(1),
        "G" | "GB" | "GIB" => Some(1024),
        _ => None,
    };
    let size = digits.parse::<u64>().ok().zip(factor).and_then(|(n, factor)| n.checked_mul(factor));
    size.filter(|size| MEMORY_MIB.contains(size))
        .ok_or("expected a whole number of M or G, from 128M to 1024G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, size) in [("512", 512), ("512m", 512), ("2G", 2048), ("1GiB", 1024)] {
            assert_eq!(mebibytes(text), Ok(size));
        }
        for text in ["", "G", "1", "1.5G", "-1G", "2T", "99999999999999999G", "1é"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }
}
