use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use ib_protocol::Time;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use runtime::Capture;
use tempfile::NamedTempFile;

fn records(path: &Path) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    assert_eq!(reader.header().datalink, DataLink::ERF);
    std::iter::from_fn(|| reader.next_packet().map(|record| record.unwrap().data().to_vec()))
        .collect()
}

#[test]
fn a_record_is_what_ibdump_writes() {
    let file = NamedTempFile::new().unwrap();
    let capture =
        Capture::create(file.path(), runtime::CaptureFormat::Erf, Duration::from_secs(0x0102_0303))
            .unwrap();
    capture.record(Time::from_nanos(1_500_000_000), lab::LinkLayer::InfiniBand, &[0xab; 30]);
    capture.flush().unwrap();
    let erf = [0, 0, 0, 0x80, 4, 3, 2, 1, 21, 4, 0, 46, 0, 0, 0, 30];
    assert_eq!(records(file.path()), [[&erf[..], &[0xab; 30]].concat()]);
}

#[test]
fn the_file_holds_whole_packets_at_every_moment() {
    let file = NamedTempFile::new().unwrap();
    let capture =
        Capture::create(file.path(), runtime::CaptureFormat::Erf, Duration::ZERO).unwrap();
    for _ in 0..200 {
        capture.record(Time::ZERO, lab::LinkLayer::InfiniBand, &[7; 4122]);
        assert_eq!((fs::metadata(&file).unwrap().len() - 24) % (16 + 16 + 4122), 0);
    }
    assert!(records(file.path()).len() > 100, "too much waits for a flush");
}

#[test]
fn a_full_disk_is_named() {
    let error =
        Capture::create(Path::new("/dev/full"), runtime::CaptureFormat::Erf, Duration::ZERO)
            .err()
            .unwrap();
    assert!(error.to_string().starts_with("cannot write the capture /dev/full: No space left"));
}

#[test]
fn a_failure_in_mid_capture_is_kept() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
    let capture =
        Capture::create(Path::new(&path), runtime::CaptureFormat::Erf, Duration::ZERO).unwrap();
    reader.read_exact(&mut [0; 24]).unwrap();
    drop(reader);
    capture.record(Time::ZERO, lab::LinkLayer::InfiniBand, &[7; 30]);
    for _ in 0..2 {
        assert!(capture.flush().unwrap_err().to_string().contains("Broken pipe"));
    }
}
