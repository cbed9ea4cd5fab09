//! The oracle for time and memory.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// What one input may cost.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// The most heap held at once, the hosts' RAM included.
    heap_bytes: u64,
    /// The thread's own time, which a busy machine does not stretch.
    processor_time: Duration,
}

impl Bounds {
    pub const USUAL: Self = Self { heap_bytes: 64 << 20, processor_time: Duration::from_secs(5) };

    pub fn hold<T>(self, work: impl FnOnce() -> T) -> T {
        let (start, mut result) = (processor_time(), None);
        let held = allocation_counter::measure(|| result = Some(work())).bytes_max;
        let spent = processor_time() - start;
        assert!(held <= self.heap_bytes, "the input held {held} bytes of heap");
        assert!(spent <= self.processor_time, "the input took {spent:?} of processor time");
        result.expect("the work has run")
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a clock is not negative")
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    #[should_panic(expected = "bytes of heap")]
    fn memory_that_is_held_for_a_moment_is_noticed() {
        let bounds = Bounds { heap_bytes: 1 << 20, ..Bounds::USUAL };
        bounds.hold(|| drop(black_box(vec![1_u8; 2 << 20])));
    }

    #[test]
    #[should_panic(expected = "of processor time")]
    fn long_work_is_noticed() {
        let limit = Duration::from_millis(1);
        Bounds { processor_time: limit, ..Bounds::USUAL }.hold(|| {
            let end = processor_time() + 2 * limit;
            while processor_time() < end {}
        });
    }
}
