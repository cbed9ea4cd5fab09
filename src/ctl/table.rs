//! Answers as text for people.

use ib_protocol::Time;
use ib_protocol::text::{align, printable};
use lab::control::Command;
use serde_json::Value;

/// Shown as kernels and tools show them.
const HEXADECIMAL: &[&str] = &[
    "qp",
    "remote_qp",
    "cq",
    "send_cq",
    "receive_cq",
    "srq",
    "key",
    "pd",
    "mlid",
    "pkey",
    "qkey",
    "send_psn",
    "acked_psn",
    "receive_psn",
    "vendor",
];
/// Left out of a list of QPs, which would be too wide. One QP alone is shown whole.
const QP_DETAILS: &[&str] =
    &["retries_used", "rnr_retries_used", "send_cq", "receive_cq", "srq", "pd", "migration"];
const NOTHING: &str = "-";

pub fn show(command: &Command, answer: &Value) -> String {
    let rows = answer.as_array().map_or(&[][..], Vec::as_slice);
    match command {
        Command::Inject(_) | Command::PowerOff { .. } | Command::Freeze { .. } => {
            format!("{}\n", answer["id"])
        }
        Command::Problems { .. } => {
            let lines = rows.iter().flat_map(|row| row["text"].as_str().unwrap_or("").lines());
            lines.map(|line| printable(line) + "\n").collect()
        }
        Command::Events { .. } | Command::Console { .. } => {
            rows.iter().map(|row| cell("text", &row["text"]) + "\n").collect()
        }
        Command::Check { .. } => serde::Deserialize::deserialize(answer)
            .map_or_else(|_| record(answer), |report| crate::check::to_text(&report)),
        Command::LoadPartitions { .. } => {
            let warnings = answer["warnings"].as_array().into_iter().flatten();
            warnings.map(|warning| cell("", warning) + "\n").collect()
        }
        Command::Help { .. } if answer.is_object() => help_for_one(answer),
        Command::Qps { qp: Some(_), .. } if rows.len() == 1 => record(&rows[0]),
        Command::Qps { .. } => table(rows, QP_DETAILS),
        Command::Faults { .. } => table(rows, &["fault"]),
        _ if answer.is_array() => table(rows, &[]),
        _ => record(answer),
    }
}

fn fields(row: &Value) -> impl Iterator<Item = (&String, &Value)> {
    row.as_object().into_iter().flatten()
}

fn label(key: &str) -> &str {
    if key == "nanos" { "time" } else { key }
}

fn cell(key: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (_, Some(nanos)) if key == "nanos" => Time::from_nanos(nanos).to_string(),
        (_, Some(number)) if HEXADECIMAL.contains(&key) => format!("{number:#x}"),
        (Value::String(text), _) => printable(text),
        (Value::Bool(truth), _) => if *truth { "yes" } else { "no" }.to_owned(),
        (Value::Array(items), _) if !items.is_empty() => {
            items.iter().map(|item| cell(key, item)).collect::<Vec<_>>().join(",")
        }
        (Value::Number(number), _) => number.to_string(),
        _ => NOTHING.to_owned(),
    }
}

fn record(row: &Value) -> String {
    align(fields(row).map(|(key, value)| vec![label(key).to_owned(), cell(key, value)]).collect())
}

fn table(rows: &[Value], hidden: &[&str]) -> String {
    let keys = rows.iter().take(1).flat_map(fields).map(|(key, _)| key.as_str());
    let keys: Vec<_> = keys.filter(|key| !hidden.contains(key)).collect();
    let heading = rows.first().map(|_| keys.iter().map(|key| label(key).to_uppercase()).collect());
    let cells = rows.iter().map(|row| keys.iter().map(|key| cell(key, &row[key])).collect());
    align(heading.into_iter().chain(cells).collect())
}

fn help_for_one(entry: &Value) -> String {
    let line = |field: &Value| {
        let note = if field["required"] == true { " Required." } else { "" };
        vec![format!("  {}", cell("", &field["name"])), cell("", &field["summary"]) + note]
    };
    let fields = align(entry["fields"].as_array().into_iter().flatten().map(line).collect());
    format!("{}: {}\n{fields}", cell("", &entry["name"]), cell("", &entry["summary"]))
}
