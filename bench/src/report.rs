//! Samples, their medians and ratios, and the report as a table or JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use crate::{Effort, Row, host};

/// The samples of one figure, in its row's unit.
#[derive(Clone, Debug)]
pub(crate) struct Series {
    pub name: String,
    pub samples: Vec<f64>,
}

impl Series {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), samples: Vec::new() }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.to_owned(), samples: self.samples.clone() }
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let at = |index: usize| sorted.get(index).copied().unwrap_or(f64::NAN);
        at(sorted.len() / 2).midpoint(at(sorted.len().saturating_sub(1) / 2))
    }

    fn to_json(&self) -> Value {
        json!({ "name": self.name, "median": self.median(), "samples": self.samples })
    }
}

/// What one row came to.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub(crate) row: Row,
    pub(crate) figure: Series,
    pub(crate) baseline: Option<Series>,
    /// Figures that explain the main one.
    pub(crate) details: Vec<Series>,
}

impl Measurement {
    pub(crate) fn new(row: Row, figure: Series, baseline: Option<Series>) -> Self {
        Self { row, figure, baseline, details: Vec::new() }
    }

    fn ratio(&self) -> Option<f64> {
        self.baseline.as_ref().map(|baseline| self.figure.median() / baseline.median())
    }

    fn is_met(&self) -> bool {
        self.row.target().is_met_by(self.ratio().unwrap_or_else(|| self.figure.median()))
    }

    fn show(&self, series: &Series) -> String {
        let median = series.median();
        let decimals = [100.0, 10.0].into_iter().filter(|&size| median < size).count();
        format!("{median:.decimals$} {}", self.row.unit())
    }

    fn cells(&self) -> [String; 6] {
        let (relation, bound) = self.row.target().parts();
        let baseline = |series: &Series| format!("{}, {}", self.show(series), series.name);
        [
            self.row.work().to_owned(),
            self.show(&self.figure),
            self.baseline.as_ref().map(baseline).unwrap_or_default(),
            self.ratio().map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            format!("{relation} {bound}"),
            if self.is_met() { "yes" } else { "no" }.to_owned(),
        ]
    }
}

/// The rows of one run. It displays as a table.
#[derive(Debug)]
pub struct Report {
    effort: Effort,
    /// Each with its measurement, or the reason why it has none.
    rows: BTreeMap<Row, Result<Measurement, String>>,
}

impl Report {
    /// A report with no rows yet.
    pub fn new(effort: Effort) -> Self {
        Self { effort, rows: BTreeMap::new() }
    }

    /// Adds measured rows.
    pub fn add(&mut self, measurements: Vec<Measurement>) {
        self.rows.extend(measurements.into_iter().map(|one| (one.row, Ok(one))));
    }

    /// Adds rows that could not be measured.
    pub fn add_failed(&mut self, rows: &[Row], reason: &str) {
        self.rows.extend(rows.iter().map(|&row| (row, Err(reason.to_owned()))));
    }

    /// The report as `--json` prints it.
    pub fn to_json(&self) -> Value {
        let rows: Vec<_> = self.rows.iter().map(|(&row, outcome)| row_json(row, outcome)).collect();
        json!({
            "processor": host::processor(),
            "cores": host::cores(),
            "quick": self.effort == Effort::Quick,
            "rows": rows,
        })
    }
}

fn row_json(row: Row, outcome: &Result<Measurement, String>) -> Value {
    let (measured, (relation, bound)) = (outcome.as_ref().ok(), row.target().parts());
    let details = measured.iter().flat_map(|one| &one.details).map(Series::to_json);
    json!({
        "name": row.name(),
        "work": row.work(),
        "unit": row.unit(),
        "median": measured.map(|one| one.figure.median()),
        "samples": measured.map_or(&[][..], |one| &one.figure.samples),
        "baseline": measured.and_then(|one| one.baseline.as_ref()).map(Series::to_json),
        "ratio": measured.and_then(Measurement::ratio),
        "target": { "relation": relation, "bound": bound },
        "met": measured.map(Measurement::is_met),
        "details": details.collect::<Vec<_>>(),
        "error": outcome.as_ref().err(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["WORK", "MEDIAN", "BASELINE", "RATIO", "TARGET", "MET"];
        let mut lines = vec![heading.map(String::from).to_vec()];
        for (row, outcome) in &self.rows {
            let Ok(one) = outcome else {
                lines.push(vec![row.work().to_owned(), "not measured".to_owned()]);
                continue;
            };
            lines.push(one.cells().to_vec());
            let detail = |series: &Series| vec![format!("  {}", series.name), one.show(series)];
            lines.extend(one.details.iter().map(detail));
        }
        f.write_str(&ib_protocol::text::align(lines))?;
        let method = match self.effort {
            Effort::Full => format!("Medians of {} samples", self.effort.samples()),
            Effort::Quick => "One sample each, of a tenth of the messages and idle QPs".to_owned(),
        };
        writeln!(f, "\n{method}, on {} cores of {}.", host::cores(), host::processor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(name: &str, samples: &[f64]) -> Series {
        Series { name: name.to_owned(), samples: samples.to_vec() }
    }

    fn measured(row: Row, figure: &[f64], baseline: Option<f64>) -> Measurement {
        Measurement::new(row, series("", figure), baseline.map(|base| series("peer", &[base])))
    }

    #[test]
    fn a_median_is_the_middle_whatever_the_order() {
        assert_eq!(series("", &[9.0, 1.0, 500.0, 2.0, 3.0]).median(), 3.0);
        assert_eq!(series("", &[4.0, 1.0]).median(), 2.5);
    }

    #[test]
    fn each_target_is_met_up_to_its_bound() {
        for (row, baseline, met, missed) in [
            (Row::Write, Some(100.0), 45.0, 44.9),
            (Row::Read, Some(100.0), 80.0, 79.9),
            (Row::Send, Some(100.0), 80.0, 79.9),
            (Row::SmallWrite, Some(100.0), 500.0, 499.0),
            (Row::Latency, Some(40.0), 20.0, 20.1),
            (Row::Instructions, None, 4000.0, 4001.0),
            (Row::ManyQps, Some(4000.0), 6000.0, 6001.0),
            (Row::Idle, None, 0.99, 1.0),
        ] {
            assert!(measured(row, &[met], baseline).is_met(), "{row:?}");
            assert!(!measured(row, &[missed], baseline).is_met(), "{row:?}");
        }
    }

    #[test]
    fn the_table_keeps_its_order_and_shows_what_was_not_measured() {
        let mut report = Report::new(Effort::Full);
        report.add_failed(&[Row::Instructions], "no valgrind");
        let mut latency = measured(Row::Latency, &[30.0, 20.0, 90.0], Some(120.0));
        latency.details.push(series("with BlueFlame", &[4.5]));
        report.add(vec![latency, measured(Row::Write, &[1000.4], Some(10_000.0))]);
        let table = report.to_string();
        assert_eq!(
            table.lines().take(5).collect::<Vec<_>>(),
            [
                "WORK                                MEDIAN        BASELINE          RATIO  TARGET         MET",
                "ib_write_bw, 1 MiB, guest to guest  1000 MB/s     10000 MB/s, peer  0.10   at least 0.45  no",
                "ib_send_lat, 64 B, in one guest     30.0 µs       120 µs, peer      0.25   at most 0.5    yes",
                "  with BlueFlame                    4.50 µs",
                "A 64-byte RC send, no guest         not measured",
            ]
        );
    }
}
