//! `hcasim ctl events --follow`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use lab::control::Command;
use runtime::control::{Client, ClientError, Followed};
use serde_json::Value;

use super::table;

/// How much text may wait here for a slow reader. The rest waits in the lab, while that lasts.
const MAX_WAITING: usize = 256 << 20;
const PAUSE: Duration = Duration::from_millis(20);

enum Line {
    Events(String),
    Dropped(u64),
}

/// Prints events until the lab stops, or standard output fails.
pub fn follow(client: Client, command: Command, as_json: bool) -> Result<(), ClientError> {
    let mut follower = client.follow(&command)?;
    let (waiting, (sender, lines)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let queued = Arc::clone(&waiting);
    std::thread::spawn(move || {
        loop {
            while queued.load(Ordering::Relaxed) > MAX_WAITING {
                std::thread::sleep(PAUSE);
            }
            let line = follower.wait().map(|news| match news {
                Followed::Dropped(count) => Line::Dropped(count),
                Followed::Events(events) => {
                    let text = show(&command, events, as_json);
                    queued.fetch_add(text.len(), Ordering::Relaxed);
                    Line::Events(text)
                }
            });
            let is_last = line.is_err();
            if sender.send(line).is_err() || is_last {
                return;
            }
        }
    });
    for line in lines {
        match line? {
            Line::Dropped(count) => {
                eprintln!("hcasim: {count} events are missing here: the lab no longer has them");
            }
            Line::Events(text) => {
                print!("{text}");
                waiting.fetch_sub(text.len(), Ordering::Relaxed);
            }
        }
        if crate::output::has_failed() {
            break;
        }
    }
    Ok(())
}

fn show(command: &Command, events: Vec<Value>, as_json: bool) -> String {
    match as_json {
        true => events.iter().map(|event| event.to_string() + "\n").collect(),
        false => table::show(command, &events.into()),
    }
}
