//! Telling a pattern that can never fit. Under `other_than`, or in a search that is expected to
//! find nothing, it would let every test pass.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::Value;

use super::{Pattern, show, unknown};
use crate::stop::{Result, Stop};

/// The names that a field can hold.
pub(crate) struct Vocabulary {
    /// What one of them is called in messages.
    pub what: &'static str,
    pub names: BTreeSet<String>,
    /// Whether what has no name goes by its number, as in `0x4f` or `LID 7`.
    pub has_numbers: bool,
}

impl Vocabulary {
    pub fn knows(&self, text: &str) -> bool {
        let is_number = || text.split(' ').any(|word| word.starts_with(char::is_numeric));
        self.names.contains(text) || self.has_numbers && is_number()
    }

    /// Refuses a pattern for text that none of the names fits.
    pub fn check(&self, pattern: &Pattern) -> Result<()> {
        let part = match pattern {
            Pattern::Equal(Value::String(text)) if !self.knows(text) => {
                return Err(unknown(self.what, text, &self.names));
            }
            Pattern::Matching(regex) => regex.as_str(),
            Pattern::Containing(part) => match &**part {
                Pattern::Equal(Value::String(part)) => part,
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let may_be_number = part.contains(char::is_numeric) || part.contains(r"\d");
        if self.has_numbers && may_be_number
            || self.names.iter().any(|name| pattern.fits(&name.as_str().into()))
        {
            return Ok(());
        }
        Err(Stop::invalid(format!("there is no {} that {} fits", self.what, show(&part.into()))))
    }
}

/// What a value is, if it is not `()`.
#[derive(Clone)]
pub(crate) enum Shape {
    Any,
    Number,
    Flag,
    Text,
    Name(Rc<Vocabulary>),
    List,
    Map,
}

impl Shape {
    fn words(&self) -> &'static str {
        match self {
            Self::Any => "anything",
            Self::Number => "a number",
            Self::Flag => "true or false",
            Self::Text => "text",
            Self::Name(_) => "a name",
            Self::List => "a list",
            Self::Map => "a map",
        }
    }

    /// Refuses a pattern with a choice that no value of this shape fits. `subject` is that value.
    pub fn check(&self, subject: &str, pattern: &Pattern) -> Result<()> {
        for choice in pattern.choices() {
            let is_text = matches!(self, Self::Text | Self::Name(_));
            let (suits, wanted) = match choice {
                Pattern::Equal(Value::Number(_)) | Pattern::Bound(..) | Pattern::Near(..) => {
                    (matches!(self, Self::Number), "a number")
                }
                Pattern::Equal(Value::Bool(_)) => (matches!(self, Self::Flag), "true or false"),
                Pattern::Equal(Value::String(_)) | Pattern::Matching(_) => (is_text, "text"),
                Pattern::Containing(part) if matches!(**part, Pattern::Equal(Value::String(_))) => {
                    (is_text || matches!(self, Self::List), "text or a list")
                }
                Pattern::Containing(_) | Pattern::Items(_) => {
                    (matches!(self, Self::List), "a list")
                }
                Pattern::Fields(_) => (matches!(self, Self::Map), "a map"),
                _ => continue,
            };
            match self {
                Self::Any => {}
                _ if !suits => {
                    let actual = self.words();
                    return Err(Stop::invalid(format!(
                        "the pattern can never fit: it is for {wanted}, and {subject} is {actual}"
                    )));
                }
                Self::Name(vocabulary) => vocabulary.check(choice)?,
                _ => {}
            }
        }
        Ok(())
    }
}

impl Pattern {
    /// Checks each field of a pattern for maps against its shape.
    pub fn check_shapes(&self, mut shape_of: impl FnMut(&str) -> Result<Shape>) -> Result<()> {
        for choice in self.choices() {
            let Self::Fields(fields) = choice else { continue };
            for (name, pattern) in fields {
                shape_of(name)?.check(&format!("`{name}`"), pattern)?;
            }
        }
        Ok(())
    }
}
