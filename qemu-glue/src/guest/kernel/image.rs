//! Reads a kernel image: a bzImage, or an ELF vmlinux. Offsets are from Linux's `x86/boot.rst`.

use memchr::memmem;

use super::unpack::unpack;
use crate::kit::Kit;

const SETUP_SECTORS: usize = 0x1f1;
const SIGNATURE: usize = 0x202;
const VERSION_POINTER: usize = 0x20e;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const SECTOR: usize = 512;

pub(super) struct Image(pub Vec<u8>);

impl Image {
    pub fn is_elf(&self) -> bool {
        self.0.starts_with(b"\x7fELF")
    }

    /// What `uname -r` will say; `None` if this is not a kernel.
    pub fn release(&self) -> Option<String> {
        if self.is_elf() {
            const BANNER: &[u8] = b"Linux version ";
            let mut banners = memmem::find_iter(&self.0, BANNER);
            return banners.find_map(|start| release_at(&self.0[start + BANNER.len()..]));
        }
        if self.field(SIGNATURE)? != *b"HdrS" {
            return None;
        }
        let pointer = u16::from_le_bytes(self.field(VERSION_POINTER)?);
        release_at(self.0.get(SECTOR + usize::from(pointer)..)?)
    }

    /// The configuration that `CONFIG_IKCONFIG=y` puts into a kernel.
    pub fn embedded_config(&self, kit: &Kit) -> Option<String> {
        const START: &[u8] = b"IKCFG_ST\x1f\x8b";
        let kernel = self.unpacked(kit)?;
        let packed = &kernel[memmem::find(&kernel, START)? + START.len() - 2..];
        let packed = &packed[..memmem::find(packed, b"IKCFG_ED")?];
        String::from_utf8(unpack(kit, packed).ok()?).ok()
    }

    /// The kernel as an ELF file.
    pub fn unpacked(&self, kit: &Kit) -> Option<Vec<u8>> {
        unpack(kit, if self.is_elf() { &self.0 } else { self.payload()? }).ok()
    }

    fn payload(&self) -> Option<&[u8]> {
        let word = |offset| Some(u32::from_le_bytes(self.field(offset)?) as usize);
        let setup = (usize::from(*self.0.get(SETUP_SECTORS)?) + 1) * SECTOR;
        self.0.get(setup + word(PAYLOAD_OFFSET)?..)?.get(..word(PAYLOAD_LENGTH)?)
    }

    fn field<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }
}

fn release_at(text: &[u8]) -> Option<String> {
    let word = text.split(|&byte| byte == b' ' || byte == 0).next()?;
    // It becomes the name of a folder.
    let plain = word.iter().all(|&byte| byte.is_ascii_graphic() && byte != b'/');
    (plain && word.len() <= 64 && word.first()?.is_ascii_digit())
        .then(|| String::from_utf8_lossy(word).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_read_from_either_format_and_a_cut_image_has_none() {
        let mut bz_image = vec![0; 0x300];
        bz_image[SIGNATURE..][..4].copy_from_slice(b"HdrS");
        bz_image[VERSION_POINTER + 1] = 1;
        bz_image.extend(b"6.12.1-rc2+ (me@host) #1");
        assert_eq!(Image(bz_image.clone()).release().as_deref(), Some("6.12.1-rc2+"));
        for length in 0..=0x300 {
            assert_eq!(Image(bz_image[..length].to_vec()).release(), None);
        }
        let elf = b"\x7fELF Linux version %s\0Linux version 6.1.0 (me@host)".to_vec();
        assert_eq!(Image(elf).release().as_deref(), Some("6.1.0"));
    }
}
