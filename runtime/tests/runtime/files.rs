//! Files that are replaced whole, and pipes whose readers lag.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use runtime::files::{Stream, write_whole};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use tempfile::TempDir;

fn fifo() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("fifo");
    mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0).unwrap();
    (folder, path)
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("result");
    fs::write(&path, "old").unwrap();
    let half = |file: &mut dyn Write| {
        file.write_all(&[b'x'; 100_000])?;
        Err(io::ErrorKind::StorageFull.into())
    };
    assert!(write_whole(&path, half).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_link_stays_a_link_and_a_file_keeps_its_mode() {
    let folder = TempDir::new().unwrap();
    let [link, real] = ["link", "real"].map(|name| folder.path().join(name));
    symlink("real", &link).unwrap();
    write_whole(&link, |file| file.write_all(b"first")).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    write_whole(&link, |file| file.write_all(b"second")).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&real).unwrap(), "second");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_stream_replaces_a_file_only_once_it_has_something() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("log");
    let content = || fs::read_to_string(&path).unwrap();
    fs::write(&path, "old").unwrap();
    let mut stream = Stream::create(&path).unwrap();
    stream.flush().unwrap();
    assert_eq!(content(), "old");
    stream.write_all(b"a").and_then(|()| stream.write_all(b"b")).unwrap();
    assert_eq!(content(), "ab");
    assert!(Stream::create(&path).is_err(), "the first stream would lose its file");
    drop(stream);
    Stream::create(&path).unwrap().finish().unwrap();
    assert_eq!(content(), "");
}

#[test]
fn a_reader_that_comes_late_holds_up_nothing_and_gets_every_byte() {
    let (_folder, path) = fifo();
    let bytes: Vec<u8> = (0..250_000_u32).flat_map(u32::to_le_bytes).collect();
    let mut stream = Stream::create(&path).unwrap();
    bytes.chunks(5000).for_each(|chunk| stream.write_all(chunk).unwrap());
    let mut taken = vec![0; bytes.len()];
    File::open(&path).unwrap().read_exact(&mut taken).unwrap();
    assert!(taken == bytes);
    stream.finish().unwrap();
}

#[test]
fn a_reader_that_never_reads_is_given_up() {
    let (_folder, path) = fifo();
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let _reader = rustix::fs::open(&path, flags, Mode::empty()).unwrap();
    let (mut stream, mebibyte) = (Stream::create(&path).unwrap(), vec![0; 1 << 20]);
    let taken = (0..100).take_while(|_| stream.write_all(&mebibyte).is_ok()).count();
    assert_eq!(taken, 64);
    assert_eq!(stream.finish().unwrap_err().to_string(), "its reader has stopped reading");
}
