//! Stand-ins for those of Rhai's text functions that can run or grow without bound in one step.

use rhai::{Engine, EvalAltResult, ImmutableString};

use super::MAX_TEXT;

type Outcome = Result<(), Box<EvalAltResult>>;

pub(super) fn register(engine: &mut Engine) {
    engine.register_fn("pad", pad).register_fn("replace", replace);
    engine.register_fn("pad", |text: &mut ImmutableString, length: i64, padding: char| {
        pad(text, length, &padding.to_string())
    });
    engine.register_fn("replace", |text: &mut ImmutableString, old: char, new: &str| {
        replace(text, &old.to_string(), new)
    });
}

fn check_size(bytes: usize) -> Outcome {
    if bytes > MAX_TEXT {
        return Err(format!("the text would be longer than {} MiB", MAX_TEXT >> 20).into());
    }
    Ok(())
}

fn pad(text: &mut ImmutableString, length: i64, padding: &str) -> Outcome {
    let missing = usize::try_from(length).unwrap_or(0).saturating_sub(text.chars().count());
    check_size(text.len().saturating_add(missing))?;
    text.make_mut().extend(padding.chars().cycle().take(missing));
    Ok(())
}

fn replace(text: &mut ImmutableString, old: &str, new: &str) -> Outcome {
    let growth = text.matches(old).count().saturating_mul(new.len().saturating_sub(old.len()));
    check_size(text.len().saturating_add(growth))?;
    *text = text.as_str().replace(old, new).into();
    Ok(())
}
