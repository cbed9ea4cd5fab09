//! Reads an input as a list of steps, and each step as a list of choices.
//!
//! Every input is valid, and zero bytes choose what is right. A step has a fixed size, so a change
//! to one leaves the others as they were.

use arbitrary::{Arbitrary, Unstructured};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) const STEP_BYTES: usize = 48;
const MAX_STEPS: usize = 160;

pub(crate) struct Choices<'a>(Unstructured<'a>);

/// The choices that set the scene, and then those of each step.
pub(crate) fn steps(input: &[u8]) -> (Choices<'_>, impl Iterator<Item = Choices<'_>>) {
    let mut steps = input.chunks(STEP_BYTES).map(Choices::new);
    (steps.next().unwrap_or_else(|| Choices::new(&[])), steps.take(MAX_STEPS))
}

pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Inputs of 8 to 64 random steps.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    (0..48).zip((1..=8).cycle()).map(|(seed, size)| noise(seed, 8 * size * STEP_BYTES)).collect()
}

/// A change to a byte, chosen before the bytes are known.
#[derive(Clone, Copy)]
pub(crate) struct Edit {
    at: u16,
    how: u8,
    value: u8,
}

impl Edit {
    pub fn apply(self, bytes: &mut [u8]) {
        // Most of what matters in a long block lies at its start.
        let reach = bytes.len().min([16, 64, 256, 4096][usize::from(self.how >> 6)]);
        let Some(at) = usize::from(self.at).checked_rem(reach) else { return };
        let end = bytes.len().min((at | 3) + 1);
        match self.how % 8 {
            0..=2 => bytes[at] ^= 1 << (self.value % 8),
            3 | 4 => bytes[at] = self.value,
            5 => bytes[at] = bytes[at].wrapping_add(self.value % 5).wrapping_sub(2),
            6 => bytes[at..end].fill(0),
            _ => bytes[at..end].fill(0xff),
        }
    }
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    pub fn below(&mut self, end: u8) -> u8 {
        self.any::<u8>() % end
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.0.choose_index(length).unwrap_or(0)
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.index(among.len())]
    }

    pub fn one_in(&mut self, times: u8) -> bool {
        self.below(times) == times - 1
    }

    /// A number that is small, near a power of two, or near the largest.
    pub fn wide(&mut self) -> u64 {
        let (shape, value) = (self.any::<u8>(), u64::from(self.any::<u8>()));
        match shape % 8 {
            0 | 1 => value % 4,
            2 | 3 => value,
            4 => value << (shape / 8),
            5 | 6 => (1_u64 << (value % 64)).wrapping_add(value / 64).wrapping_sub(2),
            _ => u64::MAX - value,
        }
    }

    /// The low half of [`Self::wide`].
    pub fn number(&mut self) -> u32 {
        u32::try_from(self.wide() & u64::from(u32::MAX)).unwrap_or_default()
    }

    /// The low quarter of [`Self::wide`].
    pub fn short(&mut self) -> u16 {
        u16::try_from(self.wide() & u64::from(u16::MAX)).unwrap_or_default()
    }

    /// Usually `right`, and otherwise what `wrong` chooses.
    pub fn mostly<T>(&mut self, right: T, wrong: impl FnOnce(&mut Self) -> T) -> T {
        if self.one_in(12) { wrong(self) } else { right }
    }

    pub fn edit(&mut self) -> Edit {
        Edit { at: self.any(), how: self.any(), value: self.any() }
    }

    /// Changes up to three bytes: what is nearly right gets past the first checks.
    pub fn spoil(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.pick(&[0, 1, 1, 2, 3]) {
            self.edit().apply(bytes);
        }
    }

    pub fn spoiled<const N: usize>(&mut self, mut bytes: [u8; N]) -> [u8; N] {
        self.spoil(&mut bytes);
        bytes
    }
}
