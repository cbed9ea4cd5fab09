//! How the working copy differs from its source. No edit touches a driver.

use crate::kit::recipe;

/// The options, laid over `allnoconfig`.
pub(super) const CONFIG: (&str, &str) = ("hcasim.config", include_str!("config"));

/// Line numbers everywhere, and a call to the agent in each basic block of mlx4 and mlx5.
pub(super) const COMPILER_FLAGS: &str =
    "CFLAGS_KERNEL=-g1 $(if $(findstring /mlx,$(obj)),-fsanitize-coverage=trace-pc)";

macro_rules! agent {
    ($name:literal) => {
        (concat!("drivers/hcasim/", $name), include_str!(concat!("agent/", $name)))
    };
}

pub(super) const NEW_FILES: &[(&str, &str)] = &[
    CONFIG,
    agent!("Kbuild"),
    agent!("agent.h"),
    agent!("copies.c"),
    agent!("coverage.c"),
    agent!("interrupts.c"),
    agent!("ipoib.c"),
    agent!("link.c"),
    agent!("steps.c"),
    agent!("verbs.c"),
];

pub(super) struct Edit {
    /// Its names in the releases of Linux. The first that exists is meant.
    pub file: &'static [&'static str],
    /// What `text` replaces. If it is empty, `text` is appended.
    pub anchor: &'static str,
    pub text: &'static str,
    /// Whether a tree may do without it.
    pub optional: bool,
}

pub(super) const EDITS: &[Edit] = &[
    Edit { file: &["drivers/Makefile"], anchor: "", text: "\nobj-y += hcasim/\n", optional: false },
    // It hides every hardware driver from User-Mode Linux.
    Edit {
        file: &["drivers/infiniband/Kconfig"],
        anchor: "\nif !UML\n",
        text: "\nif y\n",
        optional: true,
    },
    // Older releases pad SET_MEM_TABLE to two regions, which the vhost crate refuses.
    Edit {
        file: &["arch/um/drivers/virtio_uml.c"],
        anchor: ".header.size = sizeof(msg.payload.mem_regions),",
        text: ".header.size = offsetof(struct vhost_user_mem_regions, regions[1]),",
        optional: true,
    },
    // KASAN takes a stack trace at each allocation. Going from frame to frame, rather than trying
    // every word between, saves a fifth of the fuzzer's time.
    Edit {
        file: &["arch/um/kernel/stacktrace.c"],
        anchor: "\t\taddr = READ_ONCE_NOCHECK(*sp);\n",
        text: "\t\tif (bp > (unsigned long)sp && ((bp + sizeof(long)) ^ (unsigned long)sp) < THREAD_SIZE)
\t\t\tsp = (unsigned long *)bp + 1;
\t\taddr = READ_ONCE_NOCHECK(*sp);
",
        optional: true,
    },
    // A report from an interrupt handler, and a fault such as a division by zero, need a stack too.
    Edit {
        file: &["arch/um/kernel/sysrq.c"],
        anchor: "if (!segv_regs && os_is_signal_stack())",
        text: "if (false)",
        optional: true,
    },
    Edit {
        file: &["arch/um/os-Linux/signal.c"],
        anchor: "\tif (sig == SIGSEGV) {\n",
        text: "\tif (sig == SIGSEGV || sig == SIGFPE || sig == SIGILL) {\n",
        optional: true,
    },
    // A fault's handler turns interrupts on, even for the faults that map vmalloc's pages in. If the
    // driver had them off, lockdep would blame it.
    Edit {
        file: &["arch/um/os-Linux/signal.c"],
        anchor: "\tif ((sig != SIGIO) && (sig != SIGWINCH)",
        text: "\textern _Bool hcasim_in_step(void);
\tif (!hcasim_in_step() && (sig != SIGIO) && (sig != SIGWINCH)",
        optional: true,
    },
    // KASAN spends a fifth of the kernel's time on lockdep's own tables. A lock in freed memory is
    // still reported, by the lock's own code.
    Edit {
        file: &["kernel/locking/Makefile"],
        anchor: "",
        text: "\nKASAN_SANITIZE_lockdep.o := n\nUBSAN_SANITIZE_lockdep.o := n\n",
        optional: false,
    },
    // Huge pages for KASAN's shadow save a boot thousands of page faults. 14 is MADV_HUGEPAGE.
    Edit {
        file: &["arch/um/kernel/mem.c"],
        anchor: "\tinit_task.kasan_depth = 0;\n",
        text: "\textern int madvise(void *, size_t, int);
\tmadvise((void *)KASAN_SHADOW_START, KASAN_SHADOW_SIZE, 14);
\tinit_task.kasan_depth = 0;
",
        optional: true,
    },
    Edit {
        file: &["arch/um/kernel/irq.c"],
        anchor: "\t_sigio_handler(regs, irqs_suspended);\n",
        text: "\textern void hcasim_take_interrupts(void *);
\thcasim_take_interrupts(regs);
\t_sigio_handler(regs, irqs_suspended);
",
        optional: false,
    },
    Edit {
        file: &["arch/um/kernel/trap.c"],
        anchor: "\t\tpanic(\"Kernel mode signal",
        text: "\t\tcurrent->thread.segv_regs = container_of(regs, struct pt_regs, regs);
\t\tshow_regs(current->thread.segv_regs);
\t\tpanic(\"Kernel mode signal",
        optional: true,
    },
    // In lock step, the agent carries each access. Otherwise an access keeps interrupts off for as
    // long as it holds the one buffer that all share: a handler's would overwrite it.
    Edit {
        file: &["arch/um/drivers/virtio_pcidev.c", "arch/um/drivers/virt-pci.c"],
        anchor: "\tswitch (cmd->op) {\n",
        text: "\textern bool hcasim_in_step(void);
\textern int hcasim_access(const void *, unsigned int, const void *, unsigned int, void *,
\t\t\t\t unsigned int);
\tif (hcasim_in_step())
\t\treturn hcasim_access(cmd, cmd_size, extra, extra_size, out, out_size);
\tguard(irqsave)();
#undef get_cpu_var
#undef put_cpu_var
#define get_cpu_var(buffer) buffer; guard(irqsave)()
#define put_cpu_var(buffer) (void)0
\tswitch (cmd->op) {
",
        optional: false,
    },
];

impl Edit {
    /// The edited file, or `None` if it lacks an anchor that is needed.
    pub fn apply(&self, file: &str) -> Option<String> {
        if self.anchor.is_empty() {
            return Some(format!("{file}{}", self.text));
        }
        (self.optional || file.contains(self.anchor))
            .then(|| file.replacen(self.anchor, self.text, 1))
    }
}

/// Changes with anything here.
pub(super) fn digest() -> String {
    let mut parts = vec![recipe::SUITE, COMPILER_FLAGS];
    parts.extend(NEW_FILES.iter().flat_map(|&(name, text)| [name, text]));
    parts.extend(EDITS.iter().flat_map(|edit| [edit.anchor, edit.text]));
    super::digest(parts.join("\0").as_bytes())
}
