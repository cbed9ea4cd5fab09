//! Tells the kinds of iPXE image apart, and refuses what no firmware would run.
//!
//! Offsets are from Linux's `x86/boot.rst`, the PE format and the PCI Firmware Specification.

use std::path::Path;

use super::{GuestError, Result, read_at_most};
use crate::kit::Kit;

/// The most that a card's ROM BAR may hold; iPXE with every driver is about 1 MiB.
const MAX_MIB: u64 = 16;
const SECTOR: usize = 512;
const MELLANOX: usize = 0x15b3;

const BOOT_SETUP_SECTORS: usize = 0x1f1;
const BOOT_PARAGRAPHS: usize = 0x1f4;
const BOOT_SIGNATURE: usize = 0x202;
const BOOT_VERSION: usize = 0x206;
/// Linux has spoken this version of the boot protocol, or a later one, since 2008. iPXE does not.
const LINUX_BOOT_VERSION: usize = 0x208;

const PE_POINTER: usize = 0x3c;
const PE_MACHINE: usize = 4;
const PE_SECTION_COUNT: usize = 6;
const PE_OPTIONAL_LENGTH: usize = 20;
const PE_OPTIONAL: usize = 24;
const PE_SUBSYSTEM: usize = PE_OPTIONAL + 68;
const PE_SECTION_LENGTH: usize = 40;
const SECTION_FILE_LENGTH: usize = 16;
const SECTION_FILE_OFFSET: usize = 20;
const X86_64: usize = 0x8664;
const EFI_APPLICATION: usize = 10;

const ROM_SECTORS: usize = 2;
const ROM_EFI_MACHINE: usize = 0x0a;
const ROM_PCI_POINTER: usize = 0x18;
const PCI_VENDOR: usize = 4;
const PCI_DEVICE: usize = 6;
const PCI_SECTORS: usize = 0x10;
const PCI_CODE_TYPE: usize = 0x14;
const BIOS_CODE: usize = 0;
const EFI_CODE: usize = 3;

const CUT_SHORT: &str = "it is cut short";

/// A build of iPXE: a `.lkrn`, an option ROM for a BIOS or for UEFI, or an `.efi` application.
#[derive(Clone)]
pub struct IpxeImage {
    pub(super) kind: Kind,
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Lkrn,
    Efi,
    /// A BIOS runs this from a card only if the card has the PCI device ID.
    CardRom {
        device: usize,
    },
    /// It names no Mellanox card, as a build for a whole driver does not.
    SystemRom,
    EfiRom,
}

impl IpxeImage {
    /// Reads an image. Its content tells its kind, whatever its name.
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = read_at_most(path, MAX_MIB)?;
        let kind = kind_of(&bytes).map_err(|problem| {
            GuestError::BadInput(format!("cannot boot {} as iPXE: {problem}", path.display()))
        })?;
        Ok(Self { kind, bytes })
    }

    /// Debian's `ipxe.lkrn`.
    pub fn stock(kit: &Kit) -> Result<Self> {
        Self::open(&kit.tree().join("usr/lib/ipxe/ipxe.lkrn"))
    }

    /// Debian's `ipxe.efi`.
    pub fn stock_efi(kit: &Kit) -> Result<Self> {
        Self::open(&kit.tree().join("usr/lib/ipxe/ipxe.efi"))
    }
}

impl Kind {
    pub fn needs_uefi(self) -> bool {
        matches!(self, Self::Efi | Self::EfiRom)
    }
}

fn kind_of(bytes: &[u8]) -> Result<Kind, &'static str> {
    if bytes.is_empty() {
        Err("it is empty")
    } else if bytes.starts_with(&[0x55, 0xaa]) {
        rom(bytes)
    } else if bytes.get(BOOT_SIGNATURE..).is_some_and(|rest| rest.starts_with(b"HdrS")) {
        lkrn(bytes)
    } else if bytes.starts_with(b"MZ") {
        efi(bytes)
    } else if ib_protocol::text::decode(&bytes[..bytes.len().min(SECTOR)]).starts_with("#!") {
        Err("it is a script, not an image")
    } else {
        Err("it is not a .lkrn, an option ROM or an .efi application")
    }
}

fn lkrn(bytes: &[u8]) -> Result<Kind, &'static str> {
    if number::<2>(bytes, BOOT_VERSION)? >= LINUX_BOOT_VERSION {
        return Err("it is a Linux kernel");
    }
    let setup = (number::<1>(bytes, BOOT_SETUP_SECTORS)? + 1) * SECTOR;
    // The last paragraph of 16 bytes need not be whole.
    let payload = number::<4>(bytes, BOOT_PARAGRAPHS)?.saturating_sub(1) * 16;
    if bytes.len() < setup + payload { Err(CUT_SHORT) } else { Ok(Kind::Lkrn) }
}

fn efi(bytes: &[u8]) -> Result<Kind, &'static str> {
    let header = bytes.get(number::<4>(bytes, PE_POINTER)?..).ok_or(CUT_SHORT)?;
    if !header.starts_with(b"PE\0\0") {
        return Err("it is a DOS program");
    }
    if number::<2>(header, PE_MACHINE)? != X86_64 {
        return Err("it is not built for x86-64; build it in bin-x86_64-efi");
    }
    if number::<2>(header, PE_SUBSYSTEM)? != EFI_APPLICATION {
        return Err("it is not an EFI application; build an EFI driver as an .efirom");
    }
    let sections = PE_OPTIONAL + number::<2>(header, PE_OPTIONAL_LENGTH)?;
    for index in 0..number::<2>(header, PE_SECTION_COUNT)? {
        let field = |offset| number::<4>(header, sections + index * PE_SECTION_LENGTH + offset);
        if field(SECTION_FILE_OFFSET)? + field(SECTION_FILE_LENGTH)? > bytes.len() {
            return Err(CUT_SHORT);
        }
    }
    Ok(Kind::Efi)
}

/// A ROM may hold several images. A BIOS image comes first, so the first decides.
fn rom(bytes: &[u8]) -> Result<Kind, &'static str> {
    let pci = bytes.get(number::<2>(bytes, ROM_PCI_POINTER)?..).ok_or(CUT_SHORT)?;
    if !pci.starts_with(b"PCIR") {
        return Err("it is not the option ROM of a PCI card");
    }
    if number::<2>(pci, PCI_SECTORS)? * SECTOR > bytes.len() {
        return Err(CUT_SHORT);
    }
    match number::<1>(pci, PCI_CODE_TYPE)? {
        EFI_CODE if number::<2>(bytes, ROM_EFI_MACHINE)? == X86_64 => Ok(Kind::EfiRom),
        BIOS_CODE => {
            let summed = bytes.get(..number::<1>(bytes, ROM_SECTORS)? * SECTOR).ok_or(CUT_SHORT)?;
            if summed.iter().fold(0, |sum: u8, &byte| sum.wrapping_add(byte)) != 0 {
                Err("the option ROM's checksum is wrong")
            } else if number::<2>(pci, PCI_VENDOR)? == MELLANOX {
                Ok(Kind::CardRom { device: number::<2>(pci, PCI_DEVICE)? })
            } else {
                Ok(Kind::SystemRom)
            }
        }
        _ => Err("the option ROM is neither for a PC's BIOS nor for x86-64 UEFI"),
    }
}

/// A little-endian field of `N` bytes.
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Result<usize, &'static str> {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk::<N>).ok_or(CUT_SHORT)?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(mut bytes: Vec<u8>, fields: &[(usize, &[u8])]) -> Vec<u8> {
        for (offset, field) in fields {
            bytes[*offset..][..field.len()].copy_from_slice(field);
        }
        bytes
    }

    fn lkrn() -> Vec<u8> {
        with(vec![0; 2033], &[(0x1f1, &[1]), (0x1f4, &[64]), (0x202, b"HdrS\x07\x02")])
    }

    fn efi() -> Vec<u8> {
        let header: [(usize, &[u8]); 6] = [
            (0, b"MZ"),
            (0x3c, &[0x40]),
            (0x40, b"PE\0\0\x64\x86\x01"),
            (0x54, &[0xf0]),
            (0x9c, &[10]),
            (0x158, &[0, 2, 0, 0, 0, 2]),
        ];
        with(vec![0; 1024], &header)
    }

    fn rom(changes: &[(usize, &[u8])]) -> Vec<u8> {
        let header: [(usize, &[u8]); 4] =
            [(0, b"\x55\xaa\x02"), (0x18, &[0x20]), (0x20, b"PCIR\xb3\x15\x03\x10"), (0x30, &[2])];
        let mut rom = with(with(vec![0; 1024], &header), changes);
        rom[6] = rom.iter().fold(0, |sum: u8, &byte| sum.wrapping_sub(byte));
        rom
    }

    #[test]
    fn each_kind_is_known_whole_and_refused_when_cut_anywhere() {
        for (bytes, kind) in [
            (lkrn(), Kind::Lkrn),
            (efi(), Kind::Efi),
            (rom(&[]), Kind::CardRom { device: 0x1003 }),
            (rom(&[(0x24, &[0; 4])]), Kind::SystemRom),
            (rom(&[(0x34, &[3]), (0x0a, &[0x64, 0x86])]), Kind::EfiRom),
        ] {
            assert_eq!(kind_of(&bytes), Ok(kind));
            for length in 0..bytes.len() - 1 {
                assert!(kind_of(&bytes[..length]).is_err(), "{kind:?} cut at {length}");
            }
        }
    }

    #[test]
    fn a_near_miss_is_named() {
        for (bytes, problem) in [
            (with(lkrn(), &[(0, b"MZ"), (0x206, &[0x0f])]), "a Linux kernel"),
            (with(efi(), &[(0x44, &[0x64, 0xaa])]), "not built for x86-64"),
            (with(efi(), &[(0x9c, &[11])]), "as an .efirom"),
            (with(rom(&[]), &[(900, &[1])]), "checksum"),
            (rom(&[(0x34, &[3])]), "neither for"),
            (b"\xef\xbb\xbf#!ipxe\n".to_vec(), "a script"),
        ] {
            assert!(kind_of(&bytes).unwrap_err().contains(problem), "{problem}");
        }
    }
}
