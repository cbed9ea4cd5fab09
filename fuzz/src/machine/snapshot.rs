//! The memory of a booted kernel, to put back for each copy of it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

pub(super) struct Snapshot {
    file: Arc<File>,
    part: Range<u64>,
    /// What lies between the holes, by its offset. Most of the file has never been touched.
    extents: Vec<(u64, Vec<u8>)>,
}

impl Snapshot {
    pub fn take(file: Arc<File>, part: Range<u64>) -> io::Result<Self> {
        let (mut extents, mut at) = (Vec::new(), part.start);
        loop {
            let start = match seek(&file, SeekFrom::Data(at)) {
                Ok(start) if start < part.end => start,
                Ok(_) | Err(Errno::NXIO) => return Ok(Self { file, part, extents }),
                Err(errno) => return Err(errno.into()),
            };
            at = seek(&file, SeekFrom::Hole(start))?.min(part.end);
            let mut bytes = vec![0; usize::try_from(at - start).map_err(io::Error::other)?];
            file.read_exact_at(&mut bytes, start)?;
            extents.push((start, bytes));
        }
    }

    /// Free pages are put back too, so that a read of uninitialised memory does the same each time.
    pub fn put_back(&self) -> io::Result<()> {
        let mut at = self.part.start;
        for (start, bytes) in &self.extents {
            self.punch(at..*start)?;
            self.file.write_all_at(bytes, *start)?;
            at = start + bytes.len() as u64;
        }
        self.punch(at..self.part.end)
    }

    fn punch(&self, hole: Range<u64>) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if !hole.is_empty() {
            fallocate(&self.file, flags, hole.start, hole.end - hole.start)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_and_holes_come_back_and_the_rest_of_the_file_is_left_alone() {
        let (file, size) = (Arc::new(tempfile::tempfile().unwrap()), 1 << 20);
        file.set_len(size as u64).unwrap();
        let mut expected = vec![0; size];
        for at in [70_000, 300_000, 900_000] {
            file.write_all_at(b"kept", at as u64).unwrap();
            expected[at..][..4].copy_from_slice(b"kept");
        }
        let snapshot = Snapshot::take(Arc::clone(&file), 65_536..983_040).unwrap();
        expected[..65_536].fill(7);
        expected[983_040..].fill(7);

        let mut found = vec![7; size];
        file.write_all_at(&found, 0).unwrap();
        snapshot.put_back().unwrap();
        file.read_exact_at(&mut found, 0).unwrap();
        assert!(found == expected);
    }
}
