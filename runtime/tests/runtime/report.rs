use std::fs::{self, File};

use ib_protocol::Diagnosis;
use ib_protocol::diagnosis::Object;
use lab::{CardId, Lab, LabOptions};
use runtime::{Printer, Summary};
use tempfile::NamedTempFile;

mod codes {
    #![allow(dead_code)]
    ib_protocol::diagnosis_codes! {
        MISTAKE = DriverMistake("slip", "A slip.");
        NOTE = Note("aside", "An aside.");
    }
}

fn printed(with_notes: bool) -> (String, Summary) {
    let mut lab = Lab::new(&LabOptions::star(2).unwrap()).unwrap();
    for cq in 0..100 {
        lab.diagnose(
            Some(CardId(1)),
            Diagnosis::new(codes::MISTAKE, "oops").about(Object::Cq(cq % 7)),
        );
    }
    lab.diagnose(None, Diagnosis::new(codes::NOTE, "by the way"));
    let log = NamedTempFile::new().unwrap();
    Printer::new(File::create(&log).unwrap(), with_notes).catch_up(&mut lab);
    (fs::read_to_string(&log).unwrap(), Summary::of(&lab))
}

#[test]
fn the_first_few_are_printed_and_all_are_counted() {
    let (text, summary) = printed(false);
    assert_eq!(
        text,
        "hcasim: node2: driver mistake [slip] CQ 0x0: oops\n\
         hcasim: node2: driver mistake [slip] CQ 0x1: oops\n\
         hcasim: node2: driver mistake [slip] CQ 0x2: oops\n\
         hcasim: node2: from here on, [slip] is only counted\n"
    );
    assert_eq!(crate::driver_mistakes(&summary), 100);
    assert_eq!(summary.to_string(), "hcasim: node2: 100 in all: driver mistake [slip]\n");
}

#[test]
fn notes_are_printed_on_request() {
    assert!(printed(true).0.ends_with("hcasim: fabric: note [aside]: by the way\n"));
}
