//! The register accesses that come with the kernel's news, laid out as `virtio_pcidev_msg`.

use lab::{Lab, Region};

use super::CARD;

const CONFIG_READ: u8 = 1;
const CONFIG_WRITE: u8 = 2;
const BAR_READ: u8 = 3;
const BAR_WRITE: u8 = 4;
const BAR_FILL: u8 = 5;
const HEADER_BYTES: usize = 16;
/// Only a fill can be this long.
const MAX_SIZE: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Access<'a> {
    operation: u8,
    region: Option<Region>,
    address: u64,
    size: usize,
    data: &'a [u8],
}

impl<'a> Access<'a> {
    /// Takes the first one off `bytes`, or gives `None` if they make no sense.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let [operation, bar, l0, l1, s0, s1, s2, s3, address @ ..] = *header;
        let (data, rest) = rest.split_at_checked(u16::from_ne_bytes([l0, l1]).into())?;
        let size = u32::from_ne_bytes([s0, s1, s2, s3]) as usize;
        let data = match operation {
            CONFIG_READ | BAR_READ => &data[..0],
            CONFIG_WRITE | BAR_WRITE => data.get(..size)?,
            BAR_FILL => data.get(..1)?,
            _ => return None,
        };
        let region = match (operation, bar) {
            (CONFIG_READ | CONFIG_WRITE, _) => Some(Region::Config),
            (_, 0) => Some(Region::Bar0),
            (_, 2) => Some(Region::Bar2),
            _ => None,
        };
        *bytes = rest;
        let address = u64::from_ne_bytes(address);
        (size <= MAX_SIZE).then_some(Self { operation, region, address, size, data })
    }

    /// A read leaves its bytes in `answer`.
    pub fn carry_out(&self, lab: &mut Lab, answer: &mut Vec<u8>) {
        let is_read = matches!(self.operation, CONFIG_READ | BAR_READ);
        answer.clear();
        if is_read {
            answer.resize(self.size, 0xff);
        }
        match self.region {
            Some(region) if is_read => lab.read(CARD, region, self.address, answer),
            Some(region) if self.operation == BAR_FILL => {
                lab.write(CARD, region, self.address, &self.data.repeat(self.size));
            }
            Some(region) => lab.write(CARD, region, self.address, self.data),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(operation: u8, size: u32, data: &[u8]) -> Vec<u8> {
        let following = u16::try_from(data.len()).unwrap().to_ne_bytes();
        [&[operation, 0][..], &following, &size.to_ne_bytes(), &0_u64.to_ne_bytes(), data].concat()
    }

    #[test]
    fn accesses_follow_each_other_and_a_spoilt_one_is_refused() {
        let mut lab = Lab::new(&lab::LabOptions::star(1).unwrap()).unwrap();
        let both = [message(CONFIG_WRITE, 2, &[0; 8]), message(CONFIG_READ, 2, &[])].concat();
        let (mut rest, mut answer) = (&both[..], Vec::new());
        while !rest.is_empty() {
            Access::take(&mut rest).unwrap().carry_out(&mut lab, &mut answer);
        }
        assert_eq!(answer, [0xb3, 0x15]);

        let whole = message(BAR_WRITE, 4, &[0; 4]);
        for mut spoilt in [
            &whole[..whole.len() - 1],
            &whole[..3],
            &message(BAR_WRITE, 8, &[0; 4]),
            &message(BAR_FILL, u32::MAX, &[0]),
            &message(9, 0, &[]),
        ] {
            assert_eq!(Access::take(&mut spoilt), None);
        }
    }
}
