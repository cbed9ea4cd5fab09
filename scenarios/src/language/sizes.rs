//! Limits on the size of a value. Rhai's own are off, as they measure all of a list at each `push`
//! or `len`. These look only at the outermost level; `hcasim run` bounds a run's memory as a whole.

use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString, Position};

use super::{MAX_ITEMS, MAX_TEXT, text};

type Outcome = Result<(), Box<EvalAltResult>>;

pub(super) fn register(engine: &mut Engine) {
    text::register(engine);
    engine.register_fn("pad", pad);
    // A value cannot grow step by step without being named at each.
    #[allow(deprecated, reason = "Rhai marks it so only because it may change")]
    engine
        .on_var(|name, _, context| context.scope().get(name).map_or(Ok(()), check).map(|()| None));
}

fn within(size: usize, most: usize, what: &str) -> Outcome {
    if size > most {
        return Err(EvalAltResult::ErrorDataTooLarge(what.to_owned(), Position::NONE).into());
    }
    Ok(())
}

fn check(value: &Dynamic) -> Outcome {
    within(
        value.read_lock::<ImmutableString>().map_or(0, |it| it.len()),
        MAX_TEXT,
        "Length of text",
    )?;
    within(value.read_lock::<Array>().map_or(0, |it| it.len()), MAX_ITEMS, "Length of list")
}

fn pad(list: &mut Array, length: i64, item: Dynamic) -> Outcome {
    let length = usize::try_from(length).unwrap_or(0).max(list.len());
    within(length, MAX_ITEMS, "Length of list")?;
    list.resize(length, item);
    Ok(())
}
