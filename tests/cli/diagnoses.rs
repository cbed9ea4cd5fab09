//! The manual's list of diagnosis codes.

use std::collections::BTreeSet;

use ib_protocol::Severity;

#[test]
fn every_code_is_listed_once_under_its_severity() {
    let declared =
        scenarios::diagnosis_codes().map(|code| (code.severity, code.name, code.meaning));

    let (mut listed, mut section) = (BTreeSet::new(), None);
    for line in include_str!("../../docs/diagnoses.md").lines() {
        match line {
            "## Driver mistakes" => section = Some(Severity::DriverMistake),
            "## Application errors" => section = Some(Severity::ApplicationError),
            "## Notes" => section = Some(Severity::Note),
            _ if line.starts_with("## ") => section = None,
            _ => {}
        }
        if let Some(severity) = section.filter(|_| line.starts_with("| `")) {
            let cells: Vec<_> = line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
            listed.insert((severity, cells[1], cells[3]));
        }
    }
    assert_eq!(listed, declared.collect());
    let names: BTreeSet<_> = listed.iter().map(|&(_, name, _)| name).collect();
    assert_eq!(names.len(), listed.len(), "two codes share a name");
}
