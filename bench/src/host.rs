//! The machine that hcasim runs on: its processor, its `memcpy`, and hcasim's share of its time.

use std::hint::black_box;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const PAGE: usize = 4096;

pub(crate) fn processor() -> String {
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = text.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or("an unknown processor", |(_, name)| name.trim()).to_owned()
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, Into::into)
}

/// What all of hcasim's threads have used. QEMU is another process.
pub(crate) fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The most memory that this process has had.
pub(crate) fn peak_kibibytes() -> std::io::Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    Ok(peak.unwrap_or_default().to_owned())
}

pub(crate) fn megabytes_a_second(bytes: u32, count: u32, time: Duration) -> f64 {
    f64::from(bytes) * f64::from(count) / 1e6 / time.as_secs_f64()
}

/// Copies one buffer to another `count` times, page by page as a guest's buffer lies. In MB/s.
pub(crate) fn memcpy(bytes: u32, count: u32) -> f64 {
    let [mut from, mut to] = [1_u8, 2].map(|fill| vec![fill; bytes as usize + PAGE]);
    let [from, to] = [&mut from, &mut to].map(|buffer| {
        let start = buffer.as_ptr().addr().wrapping_neg() % PAGE;
        &mut buffer[start..][..bytes as usize]
    });
    let start = Instant::now();
    for _ in 0..count {
        for (to, from) in to.chunks_mut(PAGE).zip(from.chunks(PAGE)) {
            black_box(to).copy_from_slice(black_box(from));
        }
    }
    megabytes_a_second(bytes, count, start.elapsed())
}
