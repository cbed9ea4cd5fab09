//! Tells the host who makes each QP.
//!
//! A process may be gone by the time that its QP is diagnosed, so nobody can ask then. Kprobe events
//! record the owner as the QP is made, in a trace buffer of our own. They find their fields through
//! BTF. A kernel that lacks any of this refuses them, and its QPs go unnamed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{Mutex, OnceLock};
use std::thread;

use crate::protocol::Message;
use crate::{Host, system};

const TRACING: &str = "/sys/kernel/tracing";
const ENABLE: &str = "events/hcasim/qp/enable";
/// Each new QP of a process passes the first, and only the kernel's own pass the second.
const FUNCTIONS: [&str; 2] = ["ib_qp_usecnt_inc", "ib_modify_qp"];
/// The process's name comes last, as it can hold anything.
const FIELDS: &str = "guid=qp->device->node_guid:u64 qpn=qp->qp_num:u32 \
    module=qp->res.kern_name:string pid=qp->res.task->tgid:u32 \
    name=qp->res.task->group_leader->comm:string";

struct Trace {
    pipe: File,
    /// The start of a line whose end has not been read.
    unread: Mutex<Vec<u8>>,
    host: Host,
}

static TRACE: OnceLock<Trace> = OnceLock::new();

/// Sets the probes, once for each time that `ib_core` has been loaded.
pub fn watch(host: &Host) {
    static PROBED: Mutex<Option<u64>> = Mutex::new(None);
    let mut probed = PROBED.lock().expect("a panic aborts");
    let Ok(class) = fs::metadata("/sys/class/infiniband") else { return };
    if probed.replace(class.ino()) != Some(class.ino())
        && let Ok(pipe) = start_trace()
    {
        TRACE.get_or_init(|| {
            host.send(&Message::TellsOwners);
            thread::spawn(follow);
            Trace { pipe, unread: Mutex::default(), host: host.clone() }
        });
    }
}

fn start_trace() -> io::Result<File> {
    let instance = format!("{TRACING}/instances/hcasim");
    let set = |setting, value| fs::write(format!("{instance}/{setting}"), value);
    // Opening it to write anew would remove other people's probes.
    let mut probes = File::options().append(true).open(format!("{TRACING}/kprobe_events"))?;
    // Those of an earlier `ib_core` died with it.
    if set(ENABLE, "0").is_ok() {
        probes.write_all(b"-:hcasim/qp\n")?;
    }
    for function in FUNCTIONS {
        probes.write_all(format!("p:hcasim/qp {function} {FIELDS}\n").as_bytes())?;
    }
    fs::create_dir_all(&instance)?;
    set("buffer_percent", "0")?;
    set("options/context-info", "0")?;
    set(ENABLE, "1")?;
    File::options()
        .read(true)
        .custom_flags(system::O_NONBLOCK)
        .open(format!("{instance}/trace_pipe"))
}

fn follow() {
    let trace = TRACE.wait();
    // So a name is nearly always on its way before its QP can be used.
    system::run_ahead_of_others();
    loop {
        system::readable(&[trace.pipe.as_fd()], true);
        // Another reader may have come between, but this thread must never spin.
        if !catch_up() {
            thread::sleep(crate::RETRY);
        }
    }
}

/// Tells the host of each QP so far. Returns whether there was anything to read.
pub fn catch_up() -> bool {
    let Some(Trace { pipe, unread, host }) = TRACE.get() else { return false };
    let mut unread = unread.lock().expect("a panic aborts");
    let known = unread.len();
    // It ends with an error once the buffer is empty.
    let _ = pipe.take(1 << 22).read_to_end(&mut unread);
    let has_read = unread.len() > known;
    let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let lines = String::from_utf8_lossy(&unread[..whole]).into_owned();
    unread.drain(..whole);
    lines.lines().filter_map(parse).for_each(|message| host.send(&message));
    has_read
}

fn parse(line: &str) -> Option<Message> {
    let (fields, name) = line.split_once(" name=")?;
    let field = |key| fields.split(' ').find_map(|pair| pair.strip_prefix(key));
    // A string that is not there reads `(fault)`, with no quotes.
    let owner = match (field("module=")?.strip_prefix('"'), name.strip_prefix('"')) {
        (Some(module), _) => format!("the kernel's {}", module.trim_end_matches('"')),
        (None, name) => {
            format!("{} (pid {})", name?.strip_suffix('"').or(name)?, field("pid=")?)
        }
    };
    let guid = u64::from_be(field("guid=")?.parse().ok()?);
    Some(Message::Owner { guid, qpn: field("qpn=")?.parse().ok()?, owner })
}
