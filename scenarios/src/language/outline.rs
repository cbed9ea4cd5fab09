//! Where a script's checks are, what may keep each from running, and which values it throws away.

use std::collections::{BTreeMap, BTreeSet};

use rhai::{AST, ASTFlags, ASTNode, Expr, FnCallExpr, FnPtr, Module, Position, Stmt};

use crate::functions;
use crate::stop::{Result, Stop};

const COMPARISONS: [&str; 8] = ["==", "!=", "<", "<=", ">", ">=", "!", "contains"];
/// The functions, ours and Rhai's, that do nothing but give a value.
const QUERIES: &str = "at_least at_most near containing matching one_of other_than counters events \
    faults_on fired flows log_lines now port query read_memory seed all curry ends_with filter find get \
    index_of is_empty keys len some starts_with type_of values";
/// Stands for the code outside any function.
const SCRIPT: &str = "";
/// Stands for whichever function `Fn(name)` finds.
const ANY_FUNCTION: &str = "Fn";

/// What a run needs, to be excused from a check that it did not reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Leeway {
    /// Nothing stands before the check.
    None,
    /// It is made for each item of a list, which only the seed may leave empty.
    Seed,
    /// It is under a condition, which another run may meet unless all runs are alike.
    Chance,
    /// It is one of several alternatives.
    Any,
    /// No run can reach it.
    Unreachable,
}

/// A place in the code: whose body it is in, and what stands between that body's start and it.
#[derive(Clone, Copy)]
struct Place<'a> {
    owner: &'a str,
    leeway: Leeway,
}

impl Place<'_> {
    fn under(self, leeway: Leeway) -> Self {
        Self { leeway: self.leeway.max(leeway), ..self }
    }
}

/// What becomes of an expression's value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Used,
    Returned,
    Dropped,
}

struct Check {
    name: String,
    position: Position,
    owner: String,
    leeway: Leeway,
}

#[derive(Default)]
pub(super) struct Outline {
    own_functions: BTreeSet<String>,
    checks: Vec<Check>,
    /// For each body, the names that it calls or hands on.
    mentions: BTreeMap<String, Vec<(String, Leeway)>>,
    /// The bodies that end in a comparison.
    predicates: BTreeSet<String>,
    dropped_calls: BTreeMap<Position, String>,
    dropped_comparison: Option<Position>,
    /// The variables that start as a comparison.
    kept_comparisons: Vec<(String, Position)>,
    dropped_value: Option<Position>,
    /// How many ways out of the function, and of the loop, have been passed.
    returns: usize,
    breaks: usize,
}

impl Outline {
    pub fn of(tree: &AST) -> Self {
        let own_functions = tree.iter_functions().map(|it| it.name.to_owned()).collect();
        let mut outline = Self { own_functions, ..Self::default() };
        let start = Place { owner: SCRIPT, leeway: Leeway::None };
        outline.block(tree.statements(), start, Fate::Dropped);
        for function in tree.iter_fn_def() {
            // Rhai shows a function's body only to a walk through a tree.
            let (mut module, mut body) = (Module::new(), Vec::new());
            module.set_script_fn(function.clone());
            AST::new_from_module(module).walk(&mut |path: &[ASTNode<'_>]| {
                if let [ASTNode::Stmt(statement)] = path {
                    body.push((*statement).clone());
                }
                true
            });
            outline.block(&body, Place { owner: &function.name, ..start }, Fate::Returned);
            outline.mention(&function.name, Place { owner: ANY_FUNCTION, ..start });
        }
        outline.follow_calls();
        outline
    }

    /// Refuses what is wrong however the run goes.
    pub fn check_before(&self) -> Result<()> {
        let asks = self.dropped_calls.iter().find(|(_, name)| self.predicates.contains(*name));
        let read: BTreeSet<_> = self.mentions.values().flatten().map(|(name, _)| name).collect();
        let unread = self.kept_comparisons.iter().find(|(name, _)| !read.contains(name));
        let dropped = self.dropped_comparison.or(asks.map(|(position, _)| *position));
        if let Some(position) = dropped.or(unread.map(|(_, position)| *position)) {
            let stop = Stop::invalid("this comparison checks nothing: put it in expect(…)");
            return Err(stop.at(position));
        }
        let Some(check) = self.checks.iter().find(|it| it.leeway == Leeway::Unreachable) else {
            return Ok(());
        };
        let stop = Stop::invalid(format!(
            "this `{}` can never run: nothing calls its function, or it follows a `return`, `break` or `continue`",
            check.name
        ));
        Err(stop.at(check.position))
    }

    /// Whether nothing takes the answer of the call at `position`.
    pub fn drops(&self, position: Position) -> bool {
        self.dropped_calls.contains_key(&position)
    }

    /// Judges a run that came to its end, having made the calls that are in `reached`. It is excused
    /// from checks that need `granted` or more leeway; gives their lines.
    pub fn check_after(&self, reached: &BTreeSet<Position>, granted: Leeway) -> Result<Vec<usize>> {
        // This waits until now, as a query's own complaint about its arguments says more.
        if let Some(position) = self.dropped_value {
            return Err(
                Stop::invalid("this value is thrown away: put it in expect(…)").at(position)
            );
        }
        let mut lines = Vec::new();
        let is_missed = |it: &&Check| it.name != "fail" && !reached.contains(&it.position);
        for &Check { ref name, position, leeway, .. } in self.checks.iter().filter(is_missed) {
            // A wait or a command under a condition is a step that was not needed.
            if leeway < granted && (name == "expect" || leeway != Leeway::Chance) {
                let cause = match leeway {
                    Leeway::None => "",
                    Leeway::Seed => ": its loop or closure had nothing to go through",
                    _ => ", and no seed would change that: give its `if` an `else` if you mean it",
                };
                return Err(Stop::failed(format!("this `{name}` never ran{cause}")).at(position));
            }
            lines.extend(position.line());
        }
        lines.dedup();
        Ok(lines)
    }

    /// Adds to each check's leeway that of the surest way into its function.
    fn follow_calls(&mut self) {
        let mut entered = BTreeMap::new();
        let mut due = BTreeSet::from([(Leeway::None, SCRIPT)]);
        while let Some((leeway, body)) = due.pop_first() {
            if !entered.contains_key(body) {
                entered.insert(body, leeway);
                let mentions = self.mentions.get(body).into_iter().flatten();
                due.extend(mentions.map(|(name, own)| (leeway.max(*own), name.as_str())));
            }
        }
        for check in &mut self.checks {
            let outer = entered.get(check.owner.as_str()).copied();
            check.leeway = check.leeway.max(outer.unwrap_or(Leeway::Unreachable));
        }
        self.checks.sort_by_key(|check| check.position);
    }

    fn mention(&mut self, name: &str, at: Place<'_>) {
        self.mentions.entry(at.owner.to_owned()).or_default().push((name.to_owned(), at.leeway));
    }

    fn block(&mut self, statements: &[Stmt], mut at: Place<'_>, fate: Fate) {
        for (index, statement) in statements.iter().enumerate() {
            let exits = self.returns + self.breaks;
            let is_last = index + 1 == statements.len();
            self.statement(statement, at, if is_last { fate } else { Fate::Dropped });
            if always_leaves(statement) {
                at = at.under(Leeway::Unreachable);
            } else if self.returns + self.breaks > exits {
                at = at.under(Leeway::Chance);
            }
        }
    }

    fn loop_body(&mut self, statements: &[Stmt], at: Place<'_>) {
        let breaks = self.breaks;
        self.block(statements, at, Fate::Dropped);
        self.breaks = breaks;
    }

    fn statement(&mut self, statement: &Stmt, at: Place<'_>, fate: Fate) {
        match statement {
            Stmt::If(flow, _) => {
                self.value(&flow.expr, at);
                let at =
                    at.under(if flow.branch.is_empty() { Leeway::Chance } else { Leeway::Any });
                self.block(flow.body.statements(), at, fate);
                self.block(flow.branch.statements(), at, fate);
            }
            Stmt::Switch(switch, _) => {
                self.value(&switch.0, at);
                for case in &switch.1.expressions {
                    self.value(&case.lhs, at.under(Leeway::Any));
                    self.expression(&case.rhs, at.under(Leeway::Any), fate);
                }
            }
            Stmt::While(flow, _) if !flow.expr.is_unit() => {
                self.value(&flow.expr, at);
                self.loop_body(flow.body.statements(), at.under(Leeway::Chance));
            }
            Stmt::While(flow, _) | Stmt::Do(flow, ..) => {
                self.loop_body(flow.body.statements(), at);
                self.value(&flow.expr, at);
            }
            Stmt::For(each, _) => {
                self.value(&each.2.expr, at);
                self.loop_body(each.2.body.statements(), at.under(Leeway::Seed));
            }
            Stmt::Var(variable, ..) => match closure_name(&variable.1) {
                // It runs where the variable is used.
                Some(name) => {
                    self.mention(&name, Place { owner: &variable.0.name, leeway: Leeway::None });
                }
                None => {
                    if matches!(&variable.1, Expr::FnCall(call, _) if COMPARISONS.contains(&&*call.name))
                    {
                        self.kept_comparisons.push((variable.0.name.to_string(), variable.0.pos));
                    }
                    self.value(&variable.1, at);
                }
            },
            Stmt::Assignment(assignment) => {
                self.value(&assignment.1.rhs, at);
                self.value(&assignment.1.lhs, at);
            }
            Stmt::FnCall(call, position) => self.call(call, *position, at, fate),
            Stmt::Block(block) => self.block(block.statements(), at, fate),
            Stmt::Expr(expression) => self.expression(expression, at, fate),
            Stmt::BreakLoop(value, ..) => {
                value.iter().for_each(|value| self.value(value, at));
                self.breaks += 1;
            }
            Stmt::Return(value, flags, _) if flags.contains(THROW) => {
                value.iter().for_each(|value| self.value(value, at));
            }
            Stmt::Return(value, ..) => {
                let fate = if at.owner == SCRIPT { Fate::Dropped } else { Fate::Returned };
                value.iter().for_each(|value| self.expression(value, at, fate));
                self.returns += 1;
            }
            _ => {}
        }
    }

    fn value(&mut self, expression: &Expr, at: Place<'_>) {
        self.expression(expression, at, Fate::Used);
    }

    fn expression(&mut self, expression: &Expr, at: Place<'_>, fate: Fate) {
        match expression {
            Expr::Unit(_) => return,
            Expr::Stmt(block) => return self.block(block.statements(), at, fate),
            Expr::FnCall(call, position) | Expr::MethodCall(call, position) => {
                return self.call(call, *position, at, fate);
            }
            // A chain leans to the right, so its value is that of its right side.
            Expr::Dot(chain, ..) => {
                self.value(&chain.lhs, at);
                return self.expression(&chain.rhs, at, fate);
            }
            Expr::Index(chain, flags, _) => {
                self.value(&chain.lhs, at);
                let goes_on = matches!(chain.rhs, Expr::Dot(..) | Expr::Index(..));
                if goes_on && !flags.contains(ASTFlags::BREAK) {
                    return self.expression(&chain.rhs, at, fate);
                }
                self.value(&chain.rhs, at);
            }
            // `ok || fail(…)` is a way to write an `if`.
            Expr::And(operands, _) | Expr::Or(operands, _) | Expr::Coalesce(operands, _) => {
                for (index, operand) in operands.iter().enumerate() {
                    let at = if index == 0 { at } else { at.under(Leeway::Chance) };
                    let is_last = index + 1 == operands.len();
                    self.expression(operand, at, if is_last { fate } else { Fate::Used });
                }
                return;
            }
            Expr::InterpolatedString(parts, _) | Expr::Array(parts, _) => {
                parts.iter().for_each(|part| self.value(part, at));
            }
            Expr::Map(map, _) => map.0.iter().for_each(|(_, field)| self.value(field, at)),
            Expr::Variable(variable, ..) => self.mention(&variable.1, at),
            Expr::DynamicConstant(..) => {
                let at = at.under(Leeway::Seed);
                closure_name(expression).iter().for_each(|name| self.mention(name, at));
            }
            _ => {}
        }
        if fate == Fate::Dropped {
            self.dropped_value.get_or_insert(expression.position());
        }
    }

    fn call(&mut self, call: &FnCallExpr, position: Position, at: Place<'_>, fate: Fate) {
        call.args.iter().for_each(|argument| self.value(argument, at));
        let name = call.name.as_str();
        let is_own = self.own_functions.contains(name);
        if is_own || name == ANY_FUNCTION {
            self.mention(name, at);
        } else if functions::all().any(|function| function.name() == name && function.is_check()) {
            let (name, owner) = (name.to_owned(), at.owner.to_owned());
            self.checks.push(Check { name, position, owner, leeway: at.leeway });
        }
        let compares = !is_own && COMPARISONS.contains(&name);
        let only_asks = call.is_operator_call() || QUERIES.split(' ').any(|query| query == name);
        match fate {
            Fate::Returned if compares => {
                self.predicates.insert(at.owner.to_owned());
            }
            Fate::Dropped if compares => {
                self.dropped_comparison.get_or_insert(position);
            }
            Fate::Dropped if only_asks && !is_own => {
                self.dropped_value.get_or_insert(position);
            }
            Fate::Dropped => {
                let each = call.args.last().filter(|_| name == "for_each").and_then(closure_name);
                self.dropped_calls.insert(position, each.unwrap_or_else(|| name.to_owned()));
            }
            Fate::Used | Fate::Returned => {}
        }
    }
}

/// Marks a `Stmt::Return` that is a `throw`, which fails the run anyway.
const THROW: ASTFlags = ASTFlags::BREAK;

fn always_leaves(statement: &Stmt) -> bool {
    let leaves = |block: &[Stmt]| block.iter().any(always_leaves);
    match statement {
        Stmt::Return(_, flags, _) => !flags.contains(THROW),
        Stmt::BreakLoop(..) => true,
        Stmt::Block(block) => leaves(block.statements()),
        Stmt::If(flow, _) => leaves(flow.body.statements()) && leaves(flow.branch.statements()),
        _ => false,
    }
}

/// The function that Rhai has made of a closure. One that captures variables is a block that
/// curries it with them.
fn closure_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::DynamicConstant(value, _) => Some(value.read_lock::<FnPtr>()?.fn_name().to_owned()),
        Expr::Stmt(block) => match block.statements() {
            [Stmt::Share(_), Stmt::Expr(curried)] => closure_name(curried),
            _ => None,
        },
        Expr::FnCall(call, _) if call.name == "curry" => closure_name(call.args.first()?),
        _ => None,
    }
}
