//! Mistakes that show before a script runs, so that nobody boots a guest to find a typo.

use std::collections::BTreeSet;

use rhai::{AST, ASTNode, Engine, Expr, ParseError, ParseErrorType, Position, Stmt};

use crate::functions;
use crate::stop::{Result, Stop};
use crate::value::unknown;

/// The functions that Rhai's interpreter has in itself.
const KEYWORDS: [&str; 9] =
    ["print", "debug", "type_of", "Fn", "call", "curry", "is_shared", "is_def_var", "is_def_fn"];

pub(super) fn explain_syntax(error: &ParseError, text: &str) -> Stop {
    let stop = match error.err_type() {
        ParseErrorType::VariableUndefined(name) => unknown("variable", name, variables(text)),
        _ if is_at_field_name(text, error.position()) => Stop::invalid(
            "a comma is missing before this field, or its name is a keyword, such as `for`, and needs quotes",
        ),
        other => Stop::invalid(other),
    };
    stop.at(error.position())
}

fn is_at_field_name(text: &str, at: Position) -> bool {
    let line = at.line().and_then(|number| text.lines().nth(number - 1)).unwrap_or_default();
    let mut rest = line.chars().skip(at.position().map_or(0, |column| column - 1)).peekable();
    rest.peek().is_some_and(char::is_ascii_alphabetic)
        && rest.find(|&c| !c.is_alphanumeric() && c != '_') == Some(':')
}

/// The names after `let`, `const` and `for`. A script that does not parse has no tree to ask.
fn variables(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|w| !w.is_empty());
    let pairs = words.clone().zip(words.skip(1));
    pairs.filter(|(first, _)| ["let", "const", "for"].contains(first)).map(|pair| pair.1).collect()
}

/// Finds the first call of a function that does not exist, or with the wrong number of arguments.
pub(super) fn check_calls(engine: &Engine, tree: &AST) -> Result<()> {
    let own: BTreeSet<_> = tree.iter_functions().map(|function| function.name).collect();
    let all = engine.collect_fn_metadata(None, |info| Some(info.metadata.name.to_string()), true);
    let all: BTreeSet<_> = all.iter().map(String::as_str).chain(KEYWORDS).collect();
    let check = |name: &str, count: usize| {
        if own.contains(name) || !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return None;
        }
        match functions::all().find(|function| function.name() == name) {
            Some(function) if function.counts().contains(&count) => None,
            Some(function) => Some(Stop::invalid(format!(
                "`{name}` is given {count} arguments, but it is {}",
                function.signature
            ))),
            None if all.contains(name) => None,
            None => {
                let is_word = |name: &&&str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
                Some(unknown("function", name, all.iter().chain(&own).filter(is_word)))
            }
        }
    };
    let mut first = None;
    tree.walk(&mut |path: &[ASTNode<'_>]| {
        let (call, receivers, position): (_, _, Position) = match path.last() {
            Some(ASTNode::Stmt(Stmt::FnCall(call, at)) | ASTNode::Expr(Expr::FnCall(call, at))) => {
                (call, 0, *at)
            }
            Some(ASTNode::Expr(Expr::MethodCall(call, at))) => (call, 1, *at),
            _ => return true,
        };
        first = check(&call.name, call.args.len() + receivers).map(|stop| stop.at(position));
        first.is_none()
    });
    first.map_or(Ok(()), Err)
}
