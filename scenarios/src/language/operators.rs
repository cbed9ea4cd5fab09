//! `==` and `!=`, which refuse to compare one of the lab's names with what it can never be.

use std::any::TypeId;
use std::rc::Rc;

use lab::control::ControlError;
use rhai::{Dynamic, Engine, INT, ImmutableString};

use super::Session;
use super::convert::Given;
use crate::functions::Names;
use crate::stop::{Result, Stop};
use crate::world::World;

pub(super) fn register(engine: &mut Engine, session: &Rc<Session>) {
    // Otherwise Rhai's own operators come first.
    engine.set_fast_operators(false);
    let (text, number) = (TypeId::of::<ImmutableString>(), TypeId::of::<INT>());
    for (operator, if_equal) in [("==", true), ("!=", false)] {
        for types in [[text, text], [text, number], [number, text]] {
            let session = Rc::clone(session);
            engine.register_raw_fn(operator, types, move |context, sides| {
                let (world, notes) = (&mut session.world.borrow_mut(), session.notes.borrow());
                let is_equal = are_equal(world, &notes.given, sides[0], sides[1]);
                Ok(is_equal.map_err(|stop| session.stop(stop, &context))? == if_equal)
            });
        }
    }
}

fn are_equal(world: &mut World, given: &Given, left: &Dynamic, right: &Dynamic) -> Result<bool> {
    let text = |side: &Dynamic| side.read_lock::<ImmutableString>().map(|text| text.clone());
    if text(left) == text(right) {
        return Ok(true);
    }
    if left.is_int() != right.is_int()
        && let Some(digits) = text(left).or(text(right)).filter(|it| it.parse::<INT>().is_ok())
    {
        return Err(Stop::invalid(format!("\"{digits}\" is text, and never equals a number")));
    }
    for (name, other) in [(left, right), (right, left)] {
        let Some(vocabulary) = given.vocabulary(world, name)? else { continue };
        let Some(other) = text(other) else {
            let what = vocabulary.what;
            return Err(Stop::invalid(format!("a {what} is a name, and never equals a number")));
        };
        // Only a near miss is a mistake, as a variable may start out as "" or "none". Names of
        // nodes are the user's, and can be near to anything.
        let is_written = given.set_of(left).is_none() || given.set_of(right).is_none();
        if is_written && given.set_of(name) != Some(Names::Node) && !vocabulary.knows(&other) {
            let error = ControlError::unknown(vocabulary.what, &other, &vocabulary.names);
            if error.suggestion().is_some() {
                return Err(Stop::invalid(error));
            }
        }
    }
    Ok(false)
}
