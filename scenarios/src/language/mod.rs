//! The Rhai interpreter, with its limits and the lab's functions.

mod check;
mod convert;
mod expect;
mod operators;
mod outline;
mod sizes;

use std::any::TypeId;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use rhai::packages::{self, Package};
use rhai::{Array, Dynamic, Engine, EvalAltResult, FnPtr, Map, NativeCallContext, Position};
use serde_json::Value;

use self::convert::{Given, Refusal, to_data};
use self::outline::{Leeway, Outline};
use crate::Verdict;
use crate::functions::{self, Body, Call, Function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, unknown};
use crate::world::{Limits, PATIENCE, World};

const MAX_STEPS: u64 = 20_000_000;
const MAX_CALL_DEPTH: usize = 64;
const MAX_EXPRESSION_DEPTH: usize = 128;
const MAX_VARIABLES: usize = 1024;
const STEPS_BETWEEN_CLOCK_CHECKS: u64 = 64;
/// The field that holds the rows of an answer that is a map.
const RECORDS: &str = "records";
/// `wait_until` pauses for longer each time, between these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(100)];

#[derive(Default)]
struct Notes {
    given: Given,
    /// Where the lab's functions have been called from.
    reached: BTreeSet<Position>,
    /// Why the latest control command had no other answer, until an expectation holds.
    refusal: Option<String>,
}

struct Session {
    world: Rc<RefCell<World>>,
    /// Kept here, as Rhai may wrap or move the error that carries a stop out.
    stopped: RefCell<Option<Stop>>,
    outline: OnceCell<Outline>,
    notes: RefCell<Notes>,
}

/// Runs a script to its end.
pub(crate) fn interpret(text: &str, world: &Rc<RefCell<World>>) -> Result<()> {
    let limits = world.borrow().limits.clone();
    let session = Rc::new(Session {
        world: Rc::clone(world),
        stopped: RefCell::default(),
        outline: OnceCell::new(),
        notes: RefCell::default(),
    });
    let engine = engine(&session, limits);
    let tree = engine.compile(text).map_err(|error| check::explain_syntax(&error, text))?;
    check::check_calls(&engine, &tree)?;
    let outline = session.outline.get_or_init(|| Outline::of(&tree));
    outline.check_before()?;
    let outcome = engine.run_ast(&tree);
    match (session.stopped.take(), outcome) {
        (Some(stopped), _) => return Err(stopped),
        (None, outcome) => outcome.map_err(|error| session.explain(*error))?,
    }
    let mut world = world.borrow_mut();
    let granted = if world.uses_seed {
        Leeway::Seed
    } else if world.asks_about_faults || !world.options.faults || world.is_on_wall_clock() {
        Leeway::Chance
    } else {
        Leeway::Any
    };
    world.skipped_lines = outline.check_after(&session.notes.borrow().reached, granted)?;
    Ok(())
}

fn engine(session: &Rc<Session>, limits: Limits) -> Engine {
    let mut engine = Engine::new_raw();
    // All but the core package, whose `sleep` blocks the thread and whose `exit` skips expectations.
    for package in [
        packages::ArithmeticPackage::new().as_shared_module(),
        packages::BasicArrayPackage::new().as_shared_module(),
        packages::BasicFnPackage::new().as_shared_module(),
        packages::BasicIteratorPackage::new().as_shared_module(),
        packages::BasicMapPackage::new().as_shared_module(),
        packages::BasicMathPackage::new().as_shared_module(),
        packages::BasicStringPackage::new().as_shared_module(),
        packages::BitFieldPackage::new().as_shared_module(),
        packages::LogicPackage::new().as_shared_module(),
        packages::MoreStringPackage::new().as_shared_module(),
    ] {
        engine.register_global_module(package);
    }
    engine
        // Text must keep its address; see `Given`.
        .set_max_strings_interned(0)
        .set_strict_variables(true)
        .set_fail_on_invalid_map_property(true)
        .set_max_operations(MAX_STEPS)
        .set_max_call_levels(MAX_CALL_DEPTH)
        .set_max_expr_depths(MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_DEPTH)
        .set_max_variables(MAX_VARIABLES)
        .disable_symbol("eval")
        // `try` would hide a misspelt field, and `curry` can double a value unmeasured.
        .disable_symbol("try")
        .disable_symbol("curry");
    sizes::register(&mut engine);
    operators::register(&mut engine, session);
    Refusal::register(&mut engine);
    engine.on_progress(move |steps| {
        let is_due = steps.is_multiple_of(STEPS_BETWEEN_CLOCK_CHECKS);
        is_due.then(|| limits.check().err()).flatten().map(|stop| stop.message.into())
    });
    let world = Rc::clone(&session.world);
    engine.on_print(move |text| world.borrow_mut().print(text));
    let world = Rc::clone(&session.world);
    engine.on_debug(move |text, _, _| world.borrow_mut().print(text));

    for function in functions::all() {
        for count in function.counts() {
            let session = Rc::clone(session);
            let types = vec![TypeId::of::<Dynamic>(); count];
            engine.register_raw_fn(function.name(), types, move |context, arguments| {
                let answer = session.call(function, &context, arguments);
                answer.map_err(|stop| session.stop(stop, &context))
            });
        }
    }
    engine
}

impl Session {
    /// Ends the script, with a kind of error that it cannot catch.
    fn stop(&self, stop: Stop, context: &NativeCallContext<'_>) -> Box<EvalAltResult> {
        let position = context.call_position();
        self.stopped.borrow_mut().get_or_insert(stop.at(position));
        EvalAltResult::ErrorTerminated(Dynamic::UNIT, position).into()
    }

    fn call(
        &self,
        function: &'static Function,
        context: &NativeCallContext<'_>,
        arguments: &[&mut Dynamic],
    ) -> Result<Dynamic> {
        let position = context.call_position();
        self.notes.borrow_mut().reached.insert(position);
        self.world.borrow_mut().position = position;
        let data = || arguments.iter().map(|value| to_data(value)).collect::<Result<Vec<_>>>();
        let give = |value, source: &str| self.notes.borrow_mut().given.convert(value, Some(source));
        match function.body {
            Body::WaitUntil => self.wait_until(context, arguments),
            Body::Expect => {
                let mut notes = self.notes.borrow_mut();
                let outcome = expect::expect(&mut self.world.borrow_mut(), &notes.given, arguments);
                outcome.map_err(|stop| match arguments[0].read_lock::<Refusal>() {
                    Some(refusal) if stop.verdict == Verdict::Invalid => Stop::failed(&refusal.0),
                    _ => stop,
                })?;
                notes.refusal = None;
                Ok(Dynamic::UNIT)
            }
            Body::Plain(body) => {
                let values = &data()?;
                let answer = body(&mut self.world.borrow_mut(), Call { function, values })?;
                if function.name() != "ctl" {
                    return Ok(give(answer, function.name()));
                }
                let refusal = answer["error"].as_str().map(str::to_owned);
                self.notes.borrow_mut().refusal.clone_from(&refusal);
                match refusal {
                    None => Ok(give(answer, values[0].as_str().unwrap_or_default())),
                    Some(why) if self.outline.get().is_some_and(|it| it.drops(position)) => {
                        Err(Stop::failed(why))
                    }
                    Some(why) => Ok(Dynamic::from(Refusal(why))),
                }
            }
            Body::Rows(body) => {
                let (values, mut rows) = (&data()?, Array::new());
                let mut take = |row| rows.push(give(row, function.name()));
                let rest =
                    body(&mut self.world.borrow_mut(), Call { function, values }, &mut take)?;
                let Some(mut answer) = give(rest, function.name()).try_cast::<Map>() else {
                    return Ok(rows.into());
                };
                answer.insert(RECORDS.into(), rows.into());
                self.notes.borrow_mut().given.field_names.insert(RECORDS.to_owned());
                Ok(answer.into())
            }
        }
    }

    fn wait_until(
        &self,
        context: &NativeCallContext<'_>,
        arguments: &[&mut Dynamic],
    ) -> Result<Dynamic> {
        let wanted = || Stop::invalid("`condition` must be like || …, and give true or false");
        let condition = arguments[0].flatten_clone().try_cast::<FnPtr>().ok_or_else(wanted)?;
        let within = arguments.get(1).map_or(Ok(Value::Null), |value| to_data(value))?;
        let within = Argument { name: "within", value: &within }.or(PATIENCE)?;
        let (deadline, mut pause) = (self.world.borrow_mut().now()? + within, PAUSES[0]);
        self.world.borrow_mut().expectations += 1;
        loop {
            let holds = condition.call_within_context::<Dynamic>(context, ());
            if holds.map_err(|error| self.explain(*error))?.as_bool().map_err(|_| wanted())? {
                return Ok(Dynamic::UNIT);
            }
            let mut world = self.world.borrow_mut();
            let left = deadline - world.now()?;
            if left.is_zero() {
                return Err(Stop::failed(format!(
                    "the condition was still false after {within:?}"
                )));
            }
            world.sleep(pause.min(left))?;
            pause = PAUSES[1].min(pause + pause / 2);
        }
    }

    fn explain(&self, mut error: EvalAltResult) -> Stop {
        let (position, refusal) = (error.take_position(), self.notes.borrow().refusal.clone());
        let stop = match error {
            EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => return self.explain(*inner),
            EvalAltResult::ErrorPropertyNotFound(name, _) => {
                let known = &self.notes.borrow().given.field_names;
                match known.contains(&name) {
                    true => Stop::invalid(format!("this value has no field `{name}`")),
                    false => unknown("field", &name, known.iter()),
                }
            }
            EvalAltResult::ErrorRuntime(thrown, _) => Stop::failed(thrown),
            EvalAltResult::ErrorTerminated(reason, _) => Stop::failed(reason),
            EvalAltResult::ErrorTooManyOperations(_) => {
                Stop::failed(format!("the script has taken its limit of {MAX_STEPS} steps"))
            }
            EvalAltResult::ErrorStackOverflow(_) => Stop::failed(format!(
                "the script's calls are nested more than {MAX_CALL_DEPTH} deep"
            )),
            // It depends on what the lab gave, as with the first of no records.
            bounds @ EvalAltResult::ErrorArrayBounds(..) => Stop::failed(bounds),
            // The script took a refusal for the answer that it usually gets.
            EvalAltResult::ErrorFor(..)
            | EvalAltResult::ErrorIndexingType(..)
            | EvalAltResult::ErrorDotExpr(..)
            | EvalAltResult::ErrorFunctionNotFound(..)
                if refusal.is_some() =>
            {
                Stop::failed(refusal.unwrap_or_default())
            }
            other => Stop::invalid(other),
        };
        stop.at(position)
    }
}
