//! The Rhai interpreter, with its limits and the lab's functions.

mod check;
mod convert;
mod text;

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use rhai::packages::{self, Package};
use rhai::{Dynamic, Engine, EvalAltResult, FnPtr, NativeCallContext, Position};
use serde_json::Value;

use crate::functions::{self, Body, Call, Function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, unknown};
use crate::world::{Limits, PATIENCE, World};

const MOST_STEPS: u64 = 20_000_000;
const DEEPEST_CALLS: usize = 64;
const DEEPEST_EXPRESSION: usize = 128;
const MOST_TEXT: usize = 64 << 20;
const MOST_ITEMS: usize = 1 << 20;
const MOST_FIELDS: usize = 4 << 20;
const MOST_VARIABLES: usize = 1024;
const STEPS_BETWEEN_CLOCK_CHECKS: u64 = 64;
/// `wait_until` pauses for longer each time, between these bounds.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(100)];

/// A stop, and where in the script it happened.
#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub stop: Stop,
    pub position: Position,
}

impl From<Stop> for Located {
    fn from(stop: Stop) -> Self {
        Self { stop, position: Position::NONE }
    }
}

struct Session {
    world: Rc<RefCell<World>>,
    /// Kept here, as Rhai may wrap or move the error that carries a stop out.
    stopped: RefCell<Option<Located>>,
    /// The fields that the script has been given, to suggest from.
    field_names: RefCell<BTreeSet<String>>,
}

/// Runs a script to its end.
pub(crate) fn interpret(text: &str, world: &Rc<RefCell<World>>) -> Result<(), Located> {
    let limits = world.borrow().limits.clone();
    let session = Rc::new(Session {
        world: Rc::clone(world),
        stopped: RefCell::default(),
        field_names: RefCell::default(),
    });
    let engine = engine(&session, limits);
    let tree = engine.compile(text).map_err(|error| check::explain_syntax(&error, text))?;
    check::check_calls(&engine, &tree)?;
    let outcome = engine.run_ast(&tree);
    match (session.stopped.take(), outcome) {
        (Some(stopped), _) => Err(stopped),
        (None, outcome) => outcome.map_err(|error| session.explain(*error)),
    }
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
        .set_strict_variables(true)
        .set_fail_on_invalid_map_property(true)
        .set_max_operations(MOST_STEPS)
        .set_max_call_levels(DEEPEST_CALLS)
        .set_max_expr_depths(DEEPEST_EXPRESSION, DEEPEST_EXPRESSION)
        .set_max_string_size(MOST_TEXT)
        .set_max_array_size(MOST_ITEMS)
        .set_max_map_size(MOST_FIELDS)
        .set_max_variables(MOST_VARIABLES)
        .disable_symbol("eval")
        // `try` would hide a misspelt field, and `curry` can double a value unmeasured.
        .disable_symbol("try")
        .disable_symbol("curry");
    text::register(&mut engine);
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
                session.call(function, &context, arguments).map_err(|stop| {
                    let position = context.call_position();
                    session.stopped.borrow_mut().get_or_insert(Located { stop, position });
                    // A script cannot catch this kind of error.
                    EvalAltResult::ErrorTerminated(Dynamic::UNIT, position).into()
                })
            });
        }
    }
    engine
}

impl Session {
    fn call(
        &self,
        function: &'static Function,
        context: &NativeCallContext<'_>,
        arguments: &[&mut Dynamic],
    ) -> Result<Dynamic> {
        let Body::Plain(body) = function.body else { return self.wait_until(context, arguments) };
        let values = arguments.iter().map(|value| convert::to_data(value));
        let values = values.collect::<Result<Vec<_>>>()?;
        let mut world = self.world.borrow_mut();
        world.position = context.call_position();
        let result = body(&mut world, Call { function, values: &values })?;
        Ok(convert::from_data(result, &mut self.field_names.borrow_mut()))
    }

    fn wait_until(
        &self,
        context: &NativeCallContext<'_>,
        arguments: &[&mut Dynamic],
    ) -> Result<Dynamic> {
        let wanted = || Stop::invalid("`condition` must be like || …, and give true or false");
        let condition = arguments[0].flatten_clone().try_cast::<FnPtr>().ok_or_else(wanted)?;
        let within = arguments.get(1).map_or(Ok(Value::Null), |value| convert::to_data(value))?;
        let within = Argument { name: "within", value: &within }.or(PATIENCE)?;
        let (deadline, mut pause) = (self.world.borrow_mut().now()? + within, PAUSES[0]);
        self.world.borrow_mut().expectations += 1;
        loop {
            let holds = condition.call_within_context::<Dynamic>(context, ());
            if holds.map_err(|error| self.explain(*error).stop)?.as_bool().map_err(|_| wanted())? {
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

    fn explain(&self, mut error: EvalAltResult) -> Located {
        let position = error.take_position();
        let stop = match error {
            EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => return self.explain(*inner),
            EvalAltResult::ErrorPropertyNotFound(name, _) => {
                let known = self.field_names.borrow();
                match known.contains(&name) {
                    true => Stop::invalid(format!("this value has no field `{name}`")),
                    false => unknown("field", &name, known.iter()),
                }
            }
            EvalAltResult::ErrorRuntime(thrown, _) => Stop::failed(thrown),
            EvalAltResult::ErrorTerminated(reason, _) => Stop::failed(reason),
            EvalAltResult::ErrorTooManyOperations(_) => {
                Stop::failed(format!("the script has taken its limit of {MOST_STEPS} steps"))
            }
            EvalAltResult::ErrorStackOverflow(_) => Stop::failed(format!(
                "the script's calls are nested more than {DEEPEST_CALLS} deep"
            )),
            // It depends on what the lab gave, as with the first of no records.
            bounds @ EvalAltResult::ErrorArrayBounds(..) => Stop::failed(bounds),
            other => Stop::invalid(other),
        };
        Located { stop, position }
    }
}
