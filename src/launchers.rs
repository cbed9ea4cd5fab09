//! Which kind of machine each guest is, and the launcher for each kind.

use anyhow::ensure;
use qemu_glue::Transport;
use qemu_glue::guest::{GuestOptions, Launcher};

pub struct Launchers {
    /// User-Mode Linux's comes first, if there is one, and QEMU's last.
    kinds: Vec<Launcher>,
    uml: Vec<usize>,
}

impl Launchers {
    /// Of `hosts` nodes, those in `uml` are User-Mode Linux. Builds whatever the kit lacks.
    pub fn new(mut options: GuestOptions, uml: &[usize], hosts: usize) -> anyhow::Result<Self> {
        let has_qemu = (1..=hosts).any(|node| !uml.contains(&node));
        let for_qemu = [
            ("--modules", options.modules.is_some()),
            ("--cpus", options.cpus > 1),
            ("--qemu-arg", !options.qemu_arguments.is_empty()),
        ];
        for (option, is_given) in for_qemu {
            ensure!(
                has_qemu || !is_given,
                "{option} is for QEMU, and every guest is User-Mode Linux"
            );
        }
        let mut kinds = Vec::new();
        if !uml.is_empty() {
            let kernel = crate::kit::uml_kernel(options.kernel.as_deref())?;
            kinds.push(Launcher::user_mode(crate::kit::open()?, kernel, options.clone())?);
            let is_unbuilt =
                |tree: &mut std::path::PathBuf| !tree.join("arch/x86/boot/bzImage").exists();
            if let Some(tree) = options.kernel.take_if(is_unbuilt)
                && has_qemu
            {
                eprintln!(
                    "hcasim: {} has no bzImage, so QEMU boots the kit's kernel",
                    tree.display()
                );
            }
        }
        if has_qemu {
            kinds.push(Launcher::new(crate::kit::open()?, options)?);
        }
        for warning in kinds.iter().flat_map(Launcher::warnings) {
            eprintln!("hcasim: {warning}");
        }
        Ok(Self { kinds, uml: uml.to_vec() })
    }

    pub fn of(&self, node: usize) -> &Launcher {
        &self.kinds[if self.uml.contains(&node) { 0 } else { self.kinds.len() - 1 }]
    }

    pub fn transport(&self, node: usize) -> Transport {
        if self.uml.contains(&node) { Transport::VhostUser } else { Transport::VfioUser }
    }
}
