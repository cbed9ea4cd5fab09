//! Macros for the driver's settings and for its names of the card's codes.

/// Declares settings that can grow: public fields with defaults, and a setter for each.
/// A field under `optional` defaults to `None`.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $field:ident: $ty:ty = $default:expr,)*
        } $(optional {
            $($(#[$optional_meta:meta])* $optional:ident: $optional_ty:ty,)*
        })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $ty,)*
            $($($(#[$optional_meta])* pub $optional: Option<$optional_ty>,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* $($($optional: None,)*)? }
            }
        }

        impl $name {
            $(
                $(#[$field_meta])*
                #[must_use]
                pub fn $field(mut self, value: $ty) -> Self {
                    self.$field = value;
                    self
                }
            )*
            $($(
                $(#[$optional_meta])*
                #[must_use]
                pub fn $optional(mut self, value: $optional_ty) -> Self {
                    self.$optional = Some(value);
                    self
                }
            )*)?
        }
    };
}

/// Declares a public enum for one of the card's sets of codes, which are not a stable API.
macro_rules! named_codes {
    (
        $(#[$meta:meta])*
        pub enum $name:ident from $codes:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $code:expr,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        #[allow(dead_code, reason = "some codes travel only one way")]
        impl $name {
            pub(crate) fn code(self) -> $codes {
                match self { $(Self::$variant => $code,)* }
            }

            pub(crate) fn from_code(code: $codes) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|known| known.code() == code)
            }
        }
    };
}

pub(crate) use named_codes;
pub(crate) use settings;
