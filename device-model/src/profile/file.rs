//! The TOML form of a profile.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;

use super::settings::{FeatureChanges, IdentityChanges, LimitChanges, TimingChanges};
use super::{Family, Profile, VIRTUAL_FUNCTION, check};

const FORMAT_VERSION: u32 = 1;
/// A profile that sets everything is about 2 KiB.
const MAX_BYTES: usize = 1 << 20;

/// Why a profile was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ProfileError {
    /// The line at fault, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub cause: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    extends: Option<Spanned<String>>,
    #[serde(default)]
    identity: IdentityChanges,
    #[serde(default)]
    limits: LimitChanges,
    #[serde(default)]
    features: FeatureChanges,
    #[serde(default)]
    timing: TimingChanges,
}

pub(super) fn read(bytes: &[u8]) -> Result<Profile, ProfileError> {
    if bytes.len() > MAX_BYTES {
        let cause = format!("a profile may have at most {MAX_BYTES} bytes");
        return Err(ProfileError { line: 1, cause });
    }
    let text = ib_protocol::text::decode(bytes);
    // More likely a failed copy than a wish for the default card.
    if text.trim().is_empty() {
        return Err(ProfileError { line: 1, cause: "the file is empty".into() });
    }
    parse(&text, Profile::default())
}

/// `base` is what a file that names no other profile extends.
pub(super) fn parse(text: &str, base: Profile) -> Result<Profile, ProfileError> {
    let error_at = |offset: usize, cause: String| ProfileError {
        line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
        cause,
    };
    let file: File = toml::from_str(text).map_err(|error| {
        error_at(error.span().map_or(0, |span| span.start), error.message().to_owned())
    })?;

    if let Some(version) = file.version.filter(|version| *version.get_ref() != FORMAT_VERSION) {
        let cause = format!("this hcasim reads profiles of version {FORMAT_VERSION} only");
        return Err(error_at(version.span().start, cause));
    }
    let mut profile = match file.extends {
        None => base,
        Some(name) => Profile::named(name.get_ref()).ok_or_else(|| {
            let names = Profile::names().collect::<Vec<_>>().join(", ");
            error_at(name.span().start, format!("`extends` must be one of {names}"))
        })?,
    };

    let mut places = Vec::new();
    file.identity
        .apply(&mut profile.identity, &mut places)
        .and_then(|()| file.limits.apply(&mut profile.limits, &mut places))
        .and_then(|()| file.features.apply(&mut profile.features, &mut places))
        .and_then(|()| file.timing.apply(&mut profile.timing, &mut places))
        .map_err(|((name, offset), why)| error_at(offset, format!("`{name}` {why}")))?;

    let foreign = check::foreign_settings(profile.family);
    if let Some((name, offset)) = places.iter().find(|(name, _)| foreign.contains(name)) {
        return Err(error_at(*offset, format!("an {} card has no `{name}`", profile.family)));
    }
    if profile.family == Family::Mlx5 {
        // The card tells its driver only the size of a WQE.
        profile.limits.send_entries =
            u8::try_from(profile.limits.send_wqe_bytes / 16 - 1).unwrap_or(u8::MAX);
    }
    [profile.names_blueflame, profile.names_device_memory] =
        ["blueflame", "device_memory"].map(|wanted| places.iter().any(|&(name, _)| name == wanted));
    if let Some((names, cause)) = check::contradiction(&profile) {
        let involved = places.iter().filter(|(name, _)| names.contains(name));
        let last = involved.map(|&(_, offset)| offset).max();
        return Err(error_at(last.unwrap_or(0), cause.to_owned()));
    }
    Ok(profile)
}

/// A file that names every setting, so that it gives the same card if the built-in ones change.
fn write(profile: &Profile) -> String {
    let base = match profile.family {
        Family::Mlx4 => Profile::DEFAULT_NAME,
        Family::Mlx5 if profile.is_vf => VIRTUAL_FUNCTION,
        Family::Mlx5 => "connectx5",
    };
    let is_written = |name: &str| match name {
        "blueflame" => profile.names_blueflame || !profile.features.blueflame,
        "device_memory" if profile.features.device_memory => profile.names_device_memory,
        _ => !check::foreign_settings(profile.family).contains(&name),
    };
    let mut text = format!("version = {FORMAT_VERSION}\nextends = {base:?}\n");
    for (section, settings) in [
        ("identity", profile.identity.settings()),
        ("limits", profile.limits.settings()),
        ("features", profile.features.settings()),
        ("timing", profile.timing.settings()),
    ] {
        text += &format!("[{section}]\n");
        let written = settings.iter().filter(|(name, _)| is_written(name));
        text.extend(written.map(|(name, value)| format!("{name} = {value}\n")));
    }
    text
}

/// As the text of a file.
impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        write(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Profile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        read(String::deserialize(from)?.as_bytes()).map_err(serde::de::Error::custom)
    }
}
