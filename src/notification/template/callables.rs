//! Finds the filters, tests, functions and methods that do not exist. The engine looks for one only as it is used.

use minijinja::Environment;
use minijinja::machinery::Span;
use minijinja::machinery::ast::{CallArg, Expr, Filter};

use super::filters::test_position;
use super::tree::Node;
use crate::expr::{Error, Refusal};

/// Those of `loop`. No other value has any.
const METHODS: [&str; 2] = ["cycle", "changed"];

/// `is_local` tells whether the template sets a name itself, which may then stand for a function.
pub fn unknown(nodes: &[Node], environment: &Environment, is_local: impl Fn(&str) -> bool) -> Vec<Error> {
    let mut state = environment.empty_state();
    let mut check = |kind: &str, name: &str, span: Span| {
        let exists = match kind {
            "function" => is_local(name) || environment.globals().any(|(global, _)| global == name),
            "method" => METHODS.contains(&name),
            _ => state.perform_test(kind, &[name.into()]).is_ok_and(|exists| exists),
        };
        let span = span.start_offset as usize..span.end_offset as usize;
        (!exists).then(|| refusal(kind, name).at(span))
    };
    let mut errors = Vec::new();
    for node in nodes {
        errors.extend(match node {
            Node::Expr(Expr::Filter(filter)) => check("filter", filter.name, filter.span()).or_else(|| {
                let (kind, named) = named_by(filter)?;
                check(kind, named.as_const()?.as_str()?, named.span())
            }),
            Node::Expr(Expr::Test(test)) => check("test", test.name, test.span()),
            Node::Call(call) => match &call.expr {
                Expr::Var(function) => check("function", function.id, function.span()),
                Expr::GetAttr(method) => check("method", method.name, method.span()),
                _ => None,
            },
            _ => None,
        });
    }
    errors.sort_by_key(|error| error.span.start);
    errors
}

/// The `'round'` of `map('round')`, or the `'odd'` of `select('odd')`.
fn named_by<'t>(filter: &'t Filter<'t>) -> Option<(&'static str, &'t Expr<'t>)> {
    let (kind, position) = if filter.name == "map" { ("filter", 0) } else { ("test", test_position(filter.name)?) };
    let CallArg::Pos(name) = filter.args.get(position)? else { return None };
    Some((kind, name))
}

fn refusal(kind: &str, name: &str) -> Refusal {
    let refusal = Refusal::new(format!("templates have no {kind} `{name}`"));
    match (kind, name) {
        ("filter", "tojson" | "urlencode") => refusal.help("leave it out: values are written as `content_type` asks"),
        ("function" | "method", _) => refusal.help("use a filter, as in `x | upper`, or work it out in `outputs`"),
        _ => refusal,
    }
}
