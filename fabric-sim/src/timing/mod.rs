//! What any network with time needs, whatever its flow control: a clock, a queue of events, lines
//! and output queues.

mod calendar;
mod clock;
mod line;
mod pool;
mod queues;
mod settings;

pub(crate) use calendar::Calendar;
pub(crate) use clock::{Clock, NANO, NEVER, Picos};
pub(crate) use line::{Line, Pace};
pub(crate) use pool::{NONE, Pool};
pub(crate) use queues::InputQueues;
pub use settings::{Ecn, HostTiming, Links, Timing};
