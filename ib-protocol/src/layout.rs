//! Big-endian bit layouts, declared once with named fields.

#![allow(missing_docs)]

use std::ops::Range;

pub use pastey::paste;

/// Where a field lies, in bits from the most significant bit of byte 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub width: usize,
}

/// A field as the IBA tables give it: bit offset and width.
pub const fn bits(start: usize, width: usize) -> Span {
    Span { start, width }
}

/// Whole bytes.
pub const fn bytes(offset: usize, len: usize) -> Span {
    bits(offset * 8, len * 8)
}

/// Bits `high..=low` of the dword at byte `offset`, as Mellanox layouts give them.
pub const fn dword(offset: usize, high: usize, low: usize) -> Span {
    bits(offset * 8 + 31 - high, high - low + 1)
}

/// Bits `high..=low` of the byte at `offset`.
pub const fn byte(offset: usize, high: usize, low: usize) -> Span {
    bits(offset * 8 + 7 - high, high - low + 1)
}

impl Span {
    /// The bytes that the field touches. A number touches eight at most.
    #[inline(always)]
    pub const fn range(self) -> Range<usize> {
        self.start / 8..(self.start + self.width).div_ceil(8)
    }

    /// The bytes to load for the field: the aligned dword or qword around it, if there is one among
    /// `len` bytes. One load of four bytes is far cheaper than two that make up three.
    #[inline(always)]
    const fn word(self, len: usize) -> Range<usize> {
        let Range { start, end } = self.range();
        let (dword, qword) = (start / 4 * 4, start / 8 * 8);
        if end <= dword + 4 && dword + 4 <= len {
            dword..dword + 4
        } else if end <= qword + 8 && qword + 8 <= len {
            qword..qword + 8
        } else {
            start..end
        }
    }

    /// Where the field lies in a word that is loaded into the top of 64 bits.
    #[inline(always)]
    const fn shift(self, word: &Range<usize>) -> usize {
        64 - (self.start - word.start * 8) - self.width
    }

    #[inline(always)]
    const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    #[inline(always)]
    pub fn get(self, bytes: &[u8]) -> u64 {
        let word = self.word(bytes.len());
        load(&bytes[word.clone()]) >> self.shift(&word) & self.mask()
    }

    /// Stores the low bits of `value` and leaves the neighbours alone.
    #[inline(always)]
    pub fn set(self, bytes: &mut [u8], value: u64) {
        let word = self.word(bytes.len());
        let (shift, bytes) = (self.shift(&word), &mut bytes[word]);
        let word = load(bytes) & !(self.mask() << shift) | (value & self.mask()) << shift;
        bytes.copy_from_slice(&word.to_be_bytes()[..bytes.len()]);
    }
}

#[inline(always)]
fn load(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_be_bytes(word)
}

/// A value that a layout can hold.
pub trait Field: Sized {
    /// The widest span that the type holds without loss.
    const BITS: usize;
    fn load(bytes: &[u8], span: Span) -> Self;
    fn store(self, bytes: &mut [u8], span: Span);
}

/// Lets layouts hold `bitflags` types, with the bits that have no name.
#[macro_export]
macro_rules! flag_fields {
    ($($name:ident($int:ty)),*) => {$(
        impl $crate::layout::Field for $name {
            const BITS: usize = <$int>::BITS as usize;

            #[inline(always)]
            fn load(bytes: &[u8], span: $crate::layout::Span) -> Self {
                Self::from_bits_retain($crate::layout::Field::load(bytes, span))
            }

            fn store(self, bytes: &mut [u8], span: $crate::layout::Span) {
                $crate::layout::Field::store(self.bits(), bytes, span);
            }
        }
    )*};
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl Field for $int {
            const BITS: usize = <$int>::BITS as usize;

            #[inline(always)]
            #[allow(clippy::cast_possible_truncation, reason = "`layout!` checks the width")]
            fn load(bytes: &[u8], span: Span) -> Self {
                span.get(bytes) as $int
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], span: Span) {
                span.set(bytes, self.into());
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64);

impl Field for bool {
    const BITS: usize = 1;

    #[inline(always)]
    fn load(bytes: &[u8], span: Span) -> Self {
        span.get(bytes) != 0
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], span: Span) {
        span.set(bytes, self.into());
    }
}

impl<const N: usize> Field for [u8; N] {
    const BITS: usize = N * 8;

    #[inline(always)]
    fn load(bytes: &[u8], span: Span) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[span.range()]);
        value
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], span: Span) {
        bytes[span.range()].copy_from_slice(&self);
    }
}

/// What every type made by [`layout!`](crate::layout!) offers.
pub trait Layout: Copy + Default {
    const SIZE: usize;
    /// Each field's name and place.
    const FIELDS: &'static [(&'static str, Span)];
    fn as_bytes(&self) -> &[u8];
    fn as_bytes_mut(&mut self) -> &mut [u8];

    /// Copies the layout from the front of `bytes`, if it fits.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        let mut value = Self::default();
        value.as_bytes_mut().copy_from_slice(bytes.get(..Self::SIZE)?);
        Some(value)
    }

    /// Copies the layout from the front of `bytes`, and moves past it.
    #[inline(always)]
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let value = Self::read(bytes)?;
        *bytes = &bytes[Self::SIZE..];
        Some(value)
    }
}

/// Lets tuple structs around a [`Field`] be fields themselves.
#[macro_export]
macro_rules! newtype_field {
    ($($name:ident($inner:ty)),* $(,)?) => {$(
        impl $crate::layout::Field for $name {
            const BITS: usize = <$inner as $crate::layout::Field>::BITS;

            #[inline(always)]
            fn load(bytes: &[u8], span: $crate::layout::Span) -> Self {
                Self(<$inner as $crate::layout::Field>::load(bytes, span))
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8], span: $crate::layout::Span) {
                $crate::layout::Field::store(self.0, bytes, span);
            }
        }
    )*};
}

/// Declares byte arrays with a getter, `set_` and `with_` for each field. Layouts nest.
#[macro_export]
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident[$size:expr] {
            $($(#[$field_meta:meta])* $field:ident: $ty:ty = $unit:ident($($at:expr),+)),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        $vis struct $name(pub [u8; $size]);

        const _: () = {$(
            let span = $crate::layout::$unit($($at),+);
            let bits = <$ty as $crate::layout::Field>::BITS;
            assert!(span.range().end <= $size, "a field lies outside its layout");
            assert!(span.width <= bits, "a field is wider than its type");
            assert!(if bits > 64 { span.width == bits } else { span.start % 8 + span.width <= 64 });
        )*};

        $crate::layout::paste! {
            #[allow(dead_code, missing_docs)]
            impl $name {$(
                $(#[$field_meta])*
                #[inline(always)]
                pub fn $field(&self) -> $ty {
                    $crate::layout::Field::load(&self.0, const { $crate::layout::$unit($($at),+) })
                }

                #[inline(always)]
                pub fn [<set_ $field>](&mut self, value: $ty) {
                    let span = const { $crate::layout::$unit($($at),+) };
                    $crate::layout::Field::store(value, &mut self.0, span);
                }

                #[inline(always)]
                #[must_use]
                pub fn [<with_ $field>](mut self, value: $ty) -> Self {
                    self.[<set_ $field>](value);
                    self
                }
            )*}
        }

        impl Default for $name {
            #[inline(always)]
            fn default() -> Self {
                Self([0; $size])
            }
        }

        impl $crate::layout::Layout for $name {
            const SIZE: usize = $size;
            const FIELDS: &'static [(&'static str, $crate::layout::Span)] =
                &[$((stringify!($field), $crate::layout::$unit($($at),+))),*];

            #[inline(always)]
            fn as_bytes(&self) -> &[u8] {
                &self.0
            }

            #[inline(always)]
            fn as_bytes_mut(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }

        $crate::newtype_field!($name([u8; $size]));

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                $crate::layout::describe(stringify!($name), self.0.as_slice(), <Self as $crate::layout::Layout>::FIELDS, f)
            }
        }
    )*};
}

/// Writes the fields that are not zero, in hexadecimal.
pub fn describe(
    name: &str,
    bytes: &[u8],
    fields: &[(&str, Span)],
    f: &mut std::fmt::Formatter<'_>,
) -> std::fmt::Result {
    write!(f, "{name} {{")?;
    for (field, span) in fields {
        if span.width <= 64 {
            let value = span.get(bytes);
            if value != 0 {
                write!(f, " {field}={value:#x}")?;
            }
        } else if bytes[span.range()].iter().any(|&byte| byte != 0) {
            write!(f, " {field}=")?;
            bytes[span.range()].iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
    }
    write!(f, " }}")
}

/// Declares a set of named values that keeps unknown ones, as the wire may hold any.
#[macro_export]
macro_rules! wire_enum {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident($int:ty) {
            $($(#[$value_meta:meta])* $value:ident = $number:expr),* $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $vis struct $name(pub $int);

        #[allow(dead_code, missing_docs)]
        impl $name {
            $($(#[$value_meta])* pub const $value: Self = Self($number);)*

            /// The value's name, if it has one.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$value => Some(stringify!($value)),)*
                    #[allow(unreachable_patterns)]
                    _ => None,
                }
            }
        }

        $crate::newtype_field!($name($int));

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}
