//! The keys that were freed lately, so that one that is used too late does not read like one that
//! never was.

use std::collections::VecDeque;
use std::fmt::Write;
use std::ops::Range;

use ib_protocol::diagnosis::Object;
use ib_protocol::{Diagnosis, Qpn, Time};
use transport::Sge;

use crate::codes;

/// Of each of the two kinds.
const MAX_REMEMBERED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Deregistered,
    /// By a WQE of this QP.
    Invalidated(Qpn),
    /// By a send that came to this QP.
    InvalidatedByPeer(Qpn),
    /// A WQE of this QP gave its entry another key.
    Replaced(Qpn),
}

/// A key that was valid until now.
pub(crate) struct FreedKey {
    pub key: u32,
    /// The addresses that it answered to.
    pub extent: Range<u128>,
    pub ending: Ending,
}

/// Storage protocols invalidate a key for each request, so those are kept apart and push out no
/// region. Each has the latest first.
#[derive(Default)]
pub(crate) struct FreedKeys([VecDeque<(Time, FreedKey)>; 2]);

impl FreedKeys {
    pub fn remember(&mut self, freed: Option<FreedKey>, now: Time) {
        let Some(freed) = freed else { return };
        let latest = &mut self.0[usize::from(freed.ending == Ending::Deregistered)];
        latest.truncate(MAX_REMEMBERED - 1);
        latest.push_front((now, freed));
    }

    fn find(&self, key: u32) -> Option<&(Time, FreedKey)> {
        let latest = self.0.iter().filter_map(|list| list.iter().find(|it| it.1.key == key));
        latest.max_by_key(|it| it.0)
    }

    /// Adds what became of a key that is not valid.
    pub fn explain_bad_key(&self, diagnosis: &mut Diagnosis, now: Time) {
        let key = diagnosis.objects.iter().find_map(|object| match *object {
            Object::Key(key) if diagnosis.code == codes::BAD_KEY => Some(key),
            _ => None,
        });
        if let Some(found) = key.and_then(|key| self.find(key)) {
            tell(diagnosis, "this key", found, now);
        }
    }

    /// Linux's mlx5 driver gives a freed key to the next region. So this adds the earlier use of a
    /// valid key, if that would have covered an access that is now refused.
    #[cold]
    pub fn explain_reuse(
        &self,
        mut diagnosis: Box<Diagnosis>,
        sge: Sge,
        now: Time,
    ) -> Box<Diagnosis> {
        let (first, end) =
            (u128::from(sge.address), u128::from(sge.address) + u128::from(sge.length));
        if [codes::OUT_OF_BOUNDS, codes::WRONG_DOMAIN].contains(&diagnosis.code)
            && let Some(found @ (_, FreedKey { extent, .. })) = self.find(sge.key)
            && extent.start <= first
            && end <= extent.end
        {
            tell(&mut diagnosis, "an earlier key with this number", found, now);
        }
        diagnosis
    }
}

fn tell(diagnosis: &mut Diagnosis, subject: &str, (at, freed): &(Time, FreedKey), now: Time) {
    let how = match freed.ending {
        Ending::Deregistered => "deregistered".to_owned(),
        Ending::Invalidated(qpn) => format!("invalidated by QP {}", qpn.in_full()),
        Ending::InvalidatedByPeer(qpn) => {
            format!("invalidated by the peer of QP {}", qpn.in_full())
        }
        Ending::Replaced(qpn) => format!("replaced by QP {}", qpn.in_full()),
    };
    let (Range { start, end }, ago) = (&freed.extent, (now - *at).as_secs_f64());
    let _ = write!(
        diagnosis.message,
        "; {subject} was {how} {ago:.6} s ago, at {at}, and covered the {} bytes at {start:#x}..{end:#x}",
        end - start
    );
}
