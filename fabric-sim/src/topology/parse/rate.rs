//! The width and speed that one end of a cable is said to have.

use ib_protocol::link::{Speed, Speeds, Width, Widths};

use super::report::{Place, Report, Topic};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub width: Option<Width>,
    pub speed: Option<Speed>,
}

impl Rate {
    /// Reads the words that `ibnetdiscover` prints, such as `4x` and `QDR`.
    pub fn from_words(width: &str, speed: &str, place: Place, report: &mut Report) -> Self {
        let rate = Self { width: parse_width(width), speed: Speed::from_name(speed) };
        let (what, word) = match rate {
            Self { width: None, .. } => ("width", width),
            Self { speed: None, .. } => ("speed", speed),
            _ => return rate,
        };
        report.note(Topic::UnknownRate, place, || {
            format!("unknown {what} {word:?}: using the other end's or the default")
        });
        rate
    }

    /// The same, where the speed may be a lane's Gb/s: nominal in a `.lst`, exact in `iblinkinfo`.
    pub fn from_lane_rate(width: &str, gbps: &str, place: Place, report: &mut Report) -> Self {
        let speed = match gbps {
            "2.5" => "SDR",
            "5" | "5.0" => "DDR",
            "10" | "10.0" => "QDR",
            "14" | "14.0625" => "FDR",
            "25" | "25.78125" => "EDR",
            "50" | "53.125" => "HDR",
            "100" | "106.25" => "NDR",
            "200" | "212.5" => "XDR",
            name => name,
        };
        Self::from_words(width, speed, place, report)
    }

    /// This, with its gaps filled from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self { width: self.width.or(fallback.width), speed: self.speed.or(fallback.speed) }
    }

    /// This, given what the other end says. FDR10 reads as QDR unless a tool asks Mellanox's way.
    pub fn beside(self, other: Self) -> Self {
        match (self.speed, other.speed) {
            (Some(Speed::Qdr), Some(Speed::Fdr10)) => Self { speed: other.speed, ..self },
            _ => self,
        }
    }

    /// What a link between two such ends runs at.
    pub fn meet(self, other: Self) -> Self {
        let (a, b) = (self.or(other), other.or(self));
        Self { width: a.width.min(b.width), speed: a.speed.min(b.speed) }
    }
}

/// Reads a width such as `4x`.
pub fn parse_width(text: &str) -> Option<Width> {
    Width::from_lanes(text.trim_end_matches(['x', 'X']).parse().ok()?)
}

/// Splits a word such as `4xQDR` or `?????`, if it is shaped like a rate.
pub fn split_rate(word: &str) -> Option<(&str, &str)> {
    let speed = word.trim_start_matches(|c: char| c.is_ascii_digit());
    let speed = match speed.len() < word.len() {
        true => speed.strip_prefix(['x', 'X'])?,
        false => word.strip_prefix("??")?,
    };
    Some((&word[..word.len() - speed.len()], speed))
}

/// One of ibsim's settings, each a mask as in PortInfo.
#[derive(Clone, Copy)]
pub enum Mask {
    Width,
    Speed,
    ExtendedSpeed,
}

/// The values of ibsim's settings, for a file or for one port.
#[derive(Clone, Copy, Default)]
pub struct Masks {
    width: u8,
    speed: u8,
    extended_speed: u8,
}

impl Masks {
    pub fn set(&mut self, mask: Mask, value: u64) -> Result<(), String> {
        let (field, what, range) = match mask {
            Mask::Width => (&mut self.width, "a width mask", 1..=31),
            Mask::Speed => (&mut self.speed, "a speed mask", 0..=7),
            Mask::ExtendedSpeed => (&mut self.extended_speed, "an extended speed mask", 0..=15),
        };
        *field =
            u8::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(|| {
                format!("{what} is from {} to {}, not {value}", range.start(), range.end())
            })?;
        Ok(())
    }

    /// The best that the masks allow.
    pub fn rate(self) -> Rate {
        Rate {
            width: Widths::from_bits(self.width).best(),
            speed: Speeds::from_fields(self.speed, self.extended_speed, 0).best(),
        }
    }
}
