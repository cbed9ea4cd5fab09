//! Room in a QP's memory for the data of its requests.

use std::collections::BTreeMap;

const ALIGNMENT: u64 = 8;

/// Keeps the gaps rather than what is taken: requests end in order, so there are few.
pub(crate) struct Room {
    size: u64,
    /// From each gap's start to its end.
    gaps: BTreeMap<u64, u64>,
}

impl Room {
    pub fn new(size: u32) -> Self {
        Self { size: size.into(), gaps: BTreeMap::from([(0, size.into())]) }
    }

    /// The offset of the first gap that is long enough.
    pub fn take(&mut self, length: u32) -> Option<u32> {
        if length == 0 {
            return Some(0);
        }
        let (&start, &end) = self.gaps.iter().find(|&(start, end)| end - start >= length.into())?;
        let rest = self.end_of(start, length);
        self.gaps.remove(&start);
        self.gaps.extend((rest < end).then_some((rest, end)));
        start.try_into().ok()
    }

    pub fn give_back(&mut self, offset: u32, length: u32) {
        if length == 0 {
            return;
        }
        let (start, end) = (offset.into(), self.end_of(offset.into(), length));
        let end = self.gaps.remove(&end).unwrap_or(end);
        let before = self.gaps.range(..start).next_back().filter(|gap| *gap.1 == start);
        self.gaps.insert(before.map_or(start, |gap| *gap.0), end);
    }

    fn end_of(&self, start: u64, length: u32) -> u64 {
        self.size.min((start + u64::from(length)).next_multiple_of(ALIGNMENT))
    }
}

#[test]
fn a_deep_queue_leaves_few_gaps_to_search_and_all_room_comes_back() {
    const SIZE: u32 = (1 << 20) + 3;
    let (mut room, mut queue) = (Room::new(SIZE), std::collections::VecDeque::new());
    for turn in 0..30_000 {
        let offset = room.take(100).unwrap();
        assert_eq!(offset, turn % 8001 * 104);
        queue.push_back(offset);
        if queue.len() > 8000 {
            room.give_back(queue.pop_front().unwrap(), 100);
        }
        assert!(room.gaps.len() <= 2);
    }
    assert_eq!(room.take(SIZE / 2), None);
    queue.into_iter().for_each(|offset| room.give_back(offset, 100));
    assert_eq!([room.take(SIZE), room.take(1), room.take(0)], [Some(0), None, Some(0)]);
}
