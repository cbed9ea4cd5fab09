//! All that the driver does to the lab: register accesses, and waiting.

use std::time::Duration;

use device_model::Region;

use crate::{Error, Host, Result};

const FIRST_PAUSE: Duration = Duration::from_micros(1);
const MAX_PAUSE: Duration = Duration::from_millis(100);

impl Host<'_> {
    /// Reads the card's configuration space or one of its BARs.
    pub fn read_register(&mut self, region: Region, offset: u64, into: &mut [u8]) {
        self.lab.read(self.driver.card, region, offset, into);
    }

    /// Writes the card's configuration space or one of its BARs.
    pub fn write_register(&mut self, region: Region, offset: u64, from: &[u8]) {
        self.lab.write(self.driver.card, region, offset, from);
    }

    /// Polls the card until `ready` has an answer. Time passes only if the card is slow.
    pub(crate) fn wait_for<T>(
        &mut self,
        what: &'static str,
        timeout: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T> {
        let (deadline, mut pause) = (self.lab.now() + timeout, FIRST_PAUSE);
        loop {
            match ready(self) {
                Some(answer) => return Ok(answer),
                None if self.lab.now() >= deadline => return Err(Error::TimedOut(what)),
                None => self.lab.run_for(pause),
            }
            pause = MAX_PAUSE.min(2 * pause);
        }
    }
}
