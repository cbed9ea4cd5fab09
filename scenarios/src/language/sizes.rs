//! Limits on the size of a value. Rhai's own are off, as they measure all of a list at each `push`
//! or `len`. These look only at the outermost level; `hcasim run` bounds a run's memory as a whole.

use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString, Position};

const MAX_TEXT: usize = 64 << 20;
const MAX_ITEMS: usize = 1 << 20;

type Outcome = Result<(), Box<EvalAltResult>>;

pub(super) fn register(engine: &mut Engine) {
    // Rhai's own versions of these can run or grow without bound in one step.
    engine.register_fn("pad", pad_list).register_fn("pad", pad_text);
    engine.register_fn("replace", replace);
    engine.register_fn("pad", |text: &mut ImmutableString, length: i64, padding: char| {
        pad_text(text, length, &padding.to_string())
    });
    engine.register_fn("replace", |text: &mut ImmutableString, old: char, new: &str| {
        replace(text, &old.to_string(), new)
    });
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
    let text_length = value.read_lock::<ImmutableString>().map_or(0, |it| it.len());
    within(text_length, MAX_TEXT, "Length of text")?;
    within(value.read_lock::<Array>().map_or(0, |it| it.len()), MAX_ITEMS, "Length of list")
}

fn pad_list(list: &mut Array, length: i64, item: Dynamic) -> Outcome {
    let length = usize::try_from(length).unwrap_or(0).max(list.len());
    within(length, MAX_ITEMS, "Length of list")?;
    list.resize(length, item);
    Ok(())
}

fn check_new_text(bytes: usize) -> Outcome {
    if bytes > MAX_TEXT {
        return Err(format!("the text would be longer than {} MiB", MAX_TEXT >> 20).into());
    }
    Ok(())
}

fn pad_text(text: &mut ImmutableString, length: i64, padding: &str) -> Outcome {
    let missing = usize::try_from(length).unwrap_or(0).saturating_sub(text.chars().count());
    check_new_text(text.len().saturating_add(missing))?;
    text.make_mut().extend(padding.chars().cycle().take(missing));
    Ok(())
}

fn replace(text: &mut ImmutableString, old: &str, new: &str) -> Outcome {
    let growth = text.matches(old).count().saturating_mul(new.len().saturating_sub(old.len()));
    check_new_text(text.len().saturating_add(growth))?;
    *text = text.as_str().replace(old, new).into();
    Ok(())
}
