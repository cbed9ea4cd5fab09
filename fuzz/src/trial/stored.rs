//! Trials as text: JSON in a corpus, and a script's value in a finding.
//!
//! Format 2 adds `history`, the workload `recovery`, the site `reset` and the change `unbind`. What
//! uses none of them is written as format 1, so an input keeps its file's name.

use std::fmt::Write;

use device_model::Family;
use device_model::connectx::{Event, Status, Syndrome};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Case, Change, Deviation, Site, Trial, Workload};

const LATEST_FORMAT: u64 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(rename = "format")]
    _format: u32,
    profile: String,
    #[serde(default)]
    history: Vec<Earlier>,
    workload: Workload,
    deviations: Vec<Deviation>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Earlier {
    workload: Workload,
    deviations: Vec<Deviation>,
}

impl Case {
    pub fn from_value(value: &Value) -> Result<Self, String> {
        // First, as a later format may fail in any other way.
        if let Some(it) = value["format"].as_u64().filter(|it| !(1..=LATEST_FORMAT).contains(it)) {
            return Err(format!("it has format {it}, and this hcasim reads 1 to {LATEST_FORMAT}"));
        }
        let Stored { profile, history, workload, deviations, .. } =
            Stored::deserialize(value).map_err(|error| error.to_string())?;
        let earlier = |Earlier { workload, deviations }| Trial {
            profile: profile.clone(),
            workload,
            deviations,
        };
        let history = history.into_iter().map(earlier).collect();
        let case = Self { history, last: Trial { profile, workload, deviations } };
        case.check().map(|()| case)
    }

    /// One deviation a line, each with the names of its numbers.
    pub fn to_script(&self) -> String {
        let format = if self.history.is_empty() { self.last.format() } else { 2 };
        let profile = json!(self.last.profile);
        let mut text = format!("#{{\n    format: {format},\n    profile: {profile},\n");
        if !self.history.is_empty() {
            text += "    history: [\n";
            for trial in &self.history {
                let _ = writeln!(text, "        #{{\n{}        }},", trial.script_fields(12));
            }
            text += "    ],\n";
        }
        format!("{text}{}}}", self.last.script_fields(4))
    }
}

impl Trial {
    pub fn from_json(text: &str) -> Result<Self, String> {
        let value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        match Case::from_value(&value)? {
            Case { history, last } if history.is_empty() => Ok(last),
            _ => Err("an input is one trial, with no `history`".into()),
        }
    }

    pub fn to_json(&self) -> String {
        let (format, Self { profile, workload, deviations }) = (self.format(), self);
        json!({ "format": format, "profile": profile, "workload": workload, "deviations": deviations })
            .to_string()
    }

    fn format(&self) -> u32 {
        let is_later = |it: &Deviation| it.at == Site::Reset || it.change == Change::Unbind;
        1 + u32::from(self.workload == Workload::Recovery || self.deviations.iter().any(is_later))
    }

    fn script_fields(&self, indent: usize) -> String {
        let (indent, workload) = (" ".repeat(indent), json!(self.workload));
        let mut text = format!("{indent}workload: {workload},\n{indent}deviations: [\n");
        for deviation in &self.deviations {
            let comment =
                deviation.name(self.family()).map(|name| format!(" // {name}")).unwrap_or_default();
            let _ = writeln!(text, "{indent}    {},{comment}", script_value(&json!(deviation)));
        }
        format!("{text}{indent}],\n")
    }
}

impl Deviation {
    fn name(&self, family: Family) -> Option<String> {
        match self.change {
            Change::Fail(code) if self.at.is_command() => Status(code).name().map(Into::into),
            Change::Fail(code) => Syndrome(code).name().map(Into::into),
            Change::Raise { event, .. } => Event(event).name().map(Into::into),
            Change::Set { bit, width, value } => {
                Some(format!("{} = {value:#x}", self.field_name(family, bit, width)))
            }
            _ => None,
        }
    }
}

pub(crate) fn script_value(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, it)| format!("{name}: {}", script_value(it)));
            format!("#{{ {} }}", fields.collect::<Vec<_>>().join(", "))
        }
        // A script cannot write the least integer in decimal.
        Value::Number(number) if number.as_i64().is_some_and(|it| it < 0) => {
            format!("{:#x}", number.as_i64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_of_format_1_is_written_back_unchanged() {
        let stored = include_str!("../../../tests/fixtures/fuzz/corpus/failed-command.json");
        assert_eq!(Trial::from_json(stored).unwrap().to_json(), stored.trim_end());
        let later = Trial::clean("connectx3", Workload::Recovery).to_json();
        assert!(later.starts_with(r#"{"format":2,"#), "{later}");
    }

    #[test]
    fn a_bad_history_is_refused_with_its_cause() {
        let refusal = |history: Vec<Value>| {
            let case = json!({
                "format": 2, "profile": "connectx3", "history": history,
                "workload": "ipoib", "deviations": [],
            });
            Case::from_value(&case).err().unwrap_or_default()
        };
        let earlier = |workload, nth| {
            let deviation = json!({ "at": "reset", "nth": nth, "change": "unbind" });
            json!({ "workload": workload, "deviations": [deviation] })
        };
        assert_eq!(refusal(vec![earlier("recovery", 1); 64]), "");
        assert!(refusal(vec![earlier("recovery", 1); 65]).contains("more than 64"));
        assert!(refusal(vec![earlier("probe", 1)]).contains("cannot share a kernel"));
        assert!(refusal(vec![earlier("ports", 0)]).contains("1 of the history: deviation 1"));
    }
}
