//! Commands and faults are each declared once. Parsing, help and suggestions follow from that.

use serde_json::{Map, Value};

use super::error::{is_same_name, refuse, shown};
use super::setting::{Setting, text_of, typed};
use super::{Argument, ControlError, choose};

pub(crate) type Fields = Map<String, Value>;

/// What help says of a command or a fault.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its name, such as `link-down`.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// The fields that it takes.
    pub fields: Vec<Field>,
}

/// What help says of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// What it sets.
    pub summary: &'static str,
    /// Whether it must be given.
    pub required: bool,
}

impl Entry {
    /// The entry that the field `tag` names. It takes that field out.
    pub(crate) fn named_by(
        tag: &str,
        fields: &mut Fields,
        entries: &[Self],
    ) -> Result<Self, ControlError> {
        match fields.shift_remove(tag) {
            Some(name) => Self::find(tag, &text_of(&name), entries),
            None => refuse!("the field `{tag}` is missing; it names the {tag}"),
        }
    }

    pub(crate) fn find(what: &str, name: &str, entries: &[Self]) -> Result<Self, ControlError> {
        choose(what, name, entries.iter().map(|entry| (entry.name, entry))).cloned()
    }

    /// Gives each field its proper name, and refuses unknown, doubled and missing ones.
    pub(crate) fn check(&self, given: Fields) -> Result<Fields, ControlError> {
        let mut fields = Fields::new();
        for (name, value) in given {
            // `for` is a keyword in most languages.
            let name = if is_same_name(&name, "duration") { "for" } else { &name };
            let names = self.fields.iter().map(|field| (field.name, field.name));
            let name = choose("field", name, names).map_err(|error| error.within(self.name))?;
            if fields.insert(name.to_owned(), value).is_some() {
                refuse!("{}: the field `{name}` is given twice", self.name);
            }
        }
        let is_absent = |field: &&Field| fields.get(field.name).is_none_or(Value::is_null);
        match self.fields.iter().filter(|field| field.required).find(is_absent) {
            Some(Field { name, summary, .. }) => {
                refuse!("{}: the field `{name}` is missing. {summary}", self.name)
            }
            None => Ok(fields),
        }
    }

    /// Fields from words: `name=value`, or a bare value for the first field not yet given.
    pub(crate) fn read_words<S: AsRef<str>>(&self, words: &[S]) -> Result<Fields, ControlError> {
        let mut fields = Fields::new();
        let words = words.iter().map(AsRef::as_ref);
        for (name, value) in words.clone().filter_map(|word| word.split_once('=')) {
            if fields.insert(name.to_owned(), value.into()).is_some() {
                refuse!("{}: the field `{}` is given twice", self.name, shown(name));
            }
        }
        for word in words.filter(|word| !word.contains('=')) {
            let Some(field) = self.fields.iter().find(|field| !fields.contains_key(field.name))
            else {
                refuse!("{}: no field is left for `{}`", self.name, shown(word));
            };
            fields.insert(field.name.to_owned(), word.into());
        }
        Ok(fields)
    }
}

/// Splits a line at spaces, except within double quotes.
pub(crate) fn split_words(line: &str) -> Result<Vec<String>, ControlError> {
    let mut is_quoted = false;
    let words = line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    let words = words.filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect();
    if is_quoted {
        refuse!("a quotation mark is not closed");
    }
    Ok(words)
}

pub(crate) fn object(value: Value) -> Result<Fields, ControlError> {
    match value {
        Value::Object(fields) => Ok(fields),
        _ => refuse!("expected an object, not `{}`", shown(&text_of(&value))),
    }
}

pub(crate) fn get<T: Setting>(fields: &Fields, name: &str) -> Result<T, ControlError> {
    Argument { name, value: &typed::<T>(fields.get(name).unwrap_or(&Value::Null)) }.get()
}

pub(crate) fn put<T: Setting>(fields: &mut Fields, name: &str, setting: &T) {
    let value = setting.to_value();
    if !value.is_null() {
        fields.insert(name.to_owned(), value);
    }
}

pub(crate) fn field<T: Setting>(name: &'static str, summary: &'static str) -> Field {
    Field { name, summary: summary.trim(), required: T::REQUIRED }
}

/// Declares an enum whose variants have a name and fields. Their documentation is their help.
macro_rules! catalogue {
    (
        $(#[$meta:meta])*
        pub enum $name:ident {$(
            $(#[doc = $doc:literal])+
            $variant:ident = $word:literal {
                $($(#[doc = $field_doc:literal])+ $field:ident: $type:ty,)*
            }
        )*}
        $(else { $(#[doc = $other_doc:literal])+ $other:ident($inner:ty) = $other_word:literal })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $other_doc])+ $other($inner),)?
            $(
                $(#[doc = $doc])+
                $variant { $($(#[doc = $field_doc])+ $field: $type,)* },
            )*
        }

        impl $name {
            /// Its name, as users write it.
            pub const fn name(&self) -> &'static str {
                match self {
                    $(Self::$other(_) => $other_word,)?
                    $(Self::$variant { .. } => $word,)*
                }
            }

            pub(crate) fn entries() -> Vec<$crate::args::Entry> {
                use $crate::args::{Entry, catalogue::field};
                vec![
                    $(Entry {
                        name: $other_word,
                        summary: concat!($($other_doc),+).trim(),
                        fields: Vec::new(),
                    },)?
                    $(Entry {
                        name: $word,
                        summary: concat!($($doc),+).trim(),
                        fields: vec![
                            $(field::<$type>(stringify!($field), concat!($($field_doc),+)),)*
                        ],
                    },)*
                ]
            }

            pub(crate) fn from_fields(
                name: &str,
                fields: &$crate::args::catalogue::Fields,
            ) -> Result<Self, $crate::args::ControlError> {
                use $crate::args::catalogue::get;
                match name {
                    $($word => Ok(Self::$variant { $($field: get(fields, stringify!($field))?,)* }),)*
                    _ => $crate::args::error::refuse!("it has no fields of its own"),
                }
            }

            pub(crate) fn put_fields(&self, fields: &mut $crate::args::catalogue::Fields) {
                use $crate::args::catalogue::put;
                match self {
                    $(Self::$other(inner) => fields.extend(inner.to_fields()),)?
                    $(Self::$variant { $($field,)* } => {
                        $(put(fields, stringify!($field), $field);)*
                    })*
                }
            }
        }
    };
}
pub(crate) use catalogue;

/// Declares a struct of optional fields that many faults share.
macro_rules! shared_fields {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident = $word:literal: $type:ty,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: Option<$type>,)*
        }

        impl $name {
            fn fields() -> Vec<$crate::args::Field> {
                use $crate::args::catalogue::field;
                vec![$(field::<Option<$type>>($word, concat!($($doc),+)),)*]
            }

            fn from_fields(
                fields: &$crate::args::catalogue::Fields,
            ) -> Result<Self, $crate::args::ControlError> {
                Ok(Self { $($field: $crate::args::catalogue::get(fields, $word)?,)* })
            }

            fn put_fields(&self, fields: &mut $crate::args::catalogue::Fields) {
                $($crate::args::catalogue::put(fields, $word, &self.$field);)*
            }
        }
    )*};
}
pub(crate) use shared_fields;

/// Gives a type with `from_json`, `from_words` and `to_fields` its serde and text forms.
macro_rules! json_and_text_forms {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.to_fields().serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let value = serde_json::Value::deserialize(from)?;
                Self::from_json(value).map_err(serde::de::Error::custom)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::args::ControlError;

            fn from_str(line: &str) -> Result<Self, Self::Err> {
                Self::from_words(&$crate::args::catalogue::split_words(line)?)
            }
        }
    };
}
pub(crate) use json_and_text_forms;
