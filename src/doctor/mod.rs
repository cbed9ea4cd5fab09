//! `hcasim doctor`: what is missing on this machine, and how to get it.

mod checks;

use self::checks::Finding;
use crate::status::Status;

/// Fails only if guests cannot run: the rest serves single commands.
pub fn run() -> Status {
    let sections = [
        ("Guests (demo, exec, and scenarios with guests)", checks::guests()),
        ("Fabric tools on the host (tool, and the scenarios in tools/)", checks::host_tools()),
        ("Reading captures", checks::captures()),
        ("Building the fuzzing kernel (kit uml, fuzz driver)", checks::kernel_build()),
        ("Counting instructions (bench)", checks::programs(&[("valgrind", "valgrind")])),
    ];
    let mut packages = Vec::new();
    for (title, findings) in &sections {
        println!("{title}");
        for finding in findings {
            let (word, text) = match finding {
                Finding::Fine(text) => ("ok", text),
                Finding::Note(text) => ("note", text),
                Finding::Missing(text, cure) => {
                    packages.extend_from_slice(cure);
                    ("MISSING", text)
                }
            };
            println!("  {word:<8} {}", text.replace('\n', "\n           "));
        }
    }
    if !packages.is_empty() {
        println!("\nOn Debian or Ubuntu, run:");
        if packages.contains(&"opensm") {
            println!("  # The package would otherwise start OpenSM on this machine's real ports.");
            println!("  echo PORTS=NONE | sudo tee -a /etc/default/opensm");
        }
        println!("  sudo apt-get install {}", packages.join(" "));
    }
    if sections[0].1.iter().any(|finding| matches!(finding, Finding::Missing(..))) {
        println!("\nGuests cannot run yet. `hcasim run quick` needs none.");
        return Status::Failed;
    }
    println!("\nGuests can run: try `hcasim demo`.");
    Status::Success
}
