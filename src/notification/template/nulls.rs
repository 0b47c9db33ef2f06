//! Keeps a null, which is what a bad tag gives, from passing for a value.
//!
//! To the engine a null is false, less than any number, and a list with nothing in it, and it has no way to change an
//! operator. So the template's text is edited before it is compiled: whatever an operator, a test, an `if` or a `for`
//! works on first passes a guard, which fails on null. Each filter is called through [`filters`](super::filters).

use minijinja::machinery::ast::{BinOpKind, Expr, Filter, Spanned};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::tree::{self, Node};
use super::{Edit, filters};

/// The name under which [`guard`] is a filter.
const GUARD: &str = "_not_null";

pub fn apply(environment: &mut Environment) {
    environment.add_filter(GUARD, guard);
    // A field of a null is undefined to the engine.
    environment.add_test("none", |value: &Value| value.is_none() || value.is_undefined());
}

fn guard(value: Value, name: Option<&str>) -> Result<Value, Error> {
    if value.is_none() {
        return Err(error(&name.map_or("a value".to_owned(), |name| format!("`{name}`"))));
    }
    Ok(value)
}

pub fn error(what: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("{what} is null, with no `is none` or `default` to handle that"))
}

/// Whether a test only asks what kind of value it is given, so that it has a true answer for null.
pub fn is_about_kind(test: &str) -> bool {
    matches!(test, "none" | "defined" | "undefined" | "sameas" | "safe" | "escaped")
        || matches!(test, "boolean" | "number" | "integer" | "int" | "float" | "string")
        || matches!(test, "sequence" | "iterable" | "mapping")
}

pub fn edits(nodes: &[Node], text: &str) -> Vec<Edit> {
    let mut editor = Editor { text, edits: Vec::new() };
    for node in nodes {
        match *node {
            Node::Control(expr) => editor.guard(expr),
            Node::Expr(expr) => editor.guard_operands(expr),
            Node::Call(call) if matches!(&call.expr, Expr::Var(function) if matches!(function.id, "range" | "loop")) => {
                tree::arguments(&call.args).for_each(|argument| editor.guard(argument));
            }
            Node::Call(_) | Node::Target(_) => {}
        }
    }
    editor.edits
}

struct Editor<'a> {
    text: &'a str,
    edits: Vec<Edit>,
}

impl Editor<'_> {
    fn guard_operands<'t>(&mut self, expr: &'t Expr<'t>) {
        match expr {
            Expr::BinOp(it) if matches!(it.op, BinOpKind::ScOr) && is_stand_in(&it.right) => {}
            Expr::BinOp(it) if matches!(it.op, BinOpKind::ScOr | BinOpKind::ScAnd) => self.guard(&it.left),
            Expr::IfExpr(it) => self.guard(&it.test_expr),
            Expr::Test(it) if is_about_kind(it.name) => {}
            Expr::BinOp(_) | Expr::Compare(_) | Expr::UnaryOp(_) | Expr::Slice(_) | Expr::Test(_) => {
                let operands = tree::parts(expr);
                let is_none = |it: &&Expr| matches!(it, Expr::Const(constant) if constant.value.is_none());
                // `x == none` asks for it.
                if matches!(expr, Expr::Slice(_)) || !operands.iter().any(is_none) {
                    operands.into_iter().for_each(|operand| self.guard(operand));
                }
            }
            Expr::Filter(filter) => self.redirect(filter),
            _ => {}
        }
    }

    /// Makes `x | round(2)` into `x | _apply("round", 2)`.
    fn redirect<'t>(&mut self, filter: &'t Spanned<Filter<'t>>) {
        let (start, end) = (filter.span().start_offset as usize, filter.span().end_offset as usize);
        let call = format!("{}(\"{}\"", filters::APPLY, filter.name);
        self.edits.push(match self.text[start..end].find('(') {
            Some(open) => (start..start + open + 1, call + ", " + &self.text[start + filter.name.len()..start + open]),
            None => (start..end, call + ")"),
        });
        if !filters::takes_null_arguments(filter.name) {
            tree::arguments(&filter.args).for_each(|argument| self.guard(argument));
        }
        // Of all filters, only this one makes a value of something undefined.
        if let Some(input) = filter.expr.as_ref().filter(|_| filter.name == "bool") {
            self.guard_owner(input);
        }
    }

    fn guard(&mut self, expr: &Expr) {
        self.each_result(expr, |editor, result| {
            editor.wrap(result);
            editor.guard_owner(result);
        });
    }

    /// A missing field may count as false, as in `if quality.x`. A field of a null may not.
    fn guard_owner(&mut self, expr: &Expr) {
        match expr {
            Expr::GetAttr(it) => self.each_result(&it.expr, Self::wrap),
            Expr::GetItem(it) => {
                self.each_result(&it.expr, Self::wrap);
                self.each_result(&it.subscript_expr, Self::wrap);
            }
            _ => {}
        }
    }

    /// Visits the parts whose value may become that of the whole.
    fn each_result(&mut self, expr: &Expr, visit: fn(&mut Self, &Expr)) {
        match expr {
            Expr::BinOp(it) if matches!(it.op, BinOpKind::ScOr | BinOpKind::ScAnd) => {
                self.each_result(&it.right, visit)
            }
            Expr::IfExpr(it) => {
                [&it.true_expr].into_iter().chain(&it.false_expr).for_each(|it| self.each_result(it, visit))
            }
            _ => visit(self, expr),
        }
    }

    fn wrap(&mut self, expr: &Expr) {
        let guard = match expr {
            Expr::Var(it) => format!("|{GUARD}(\"{}\")", it.id),
            Expr::GetAttr(it) => format!("|{GUARD}(\"{}\")", it.name),
            Expr::GetItem(_) | Expr::Slice(_) | Expr::Call(_) | Expr::Filter(_) => format!("|{GUARD}()"),
            _ => return,
        };
        let end = expr.span().end_offset as usize;
        if matches!(expr, Expr::Filter(_)) {
            return self.edits.push((end..end, guard));
        }
        let start = start_of(expr);
        self.edits.extend([(start..start, "(".to_owned()), (end..end, guard + ")")]);
    }
}

/// The `'n/a'` of `x or 'n/a'`, which is a default in other words.
fn is_stand_in(expr: &Expr) -> bool {
    matches!(expr, Expr::Const(it) if it.value.is_number() || it.value.as_str().is_some())
}

/// In a chain such as `(a).b[0].c`, only the span of the first link reaches back to the beginning.
fn start_of(expr: &Expr) -> usize {
    let chain = std::iter::successors(Some(expr), |link| match link {
        Expr::GetAttr(it) => Some(&it.expr),
        Expr::GetItem(it) => Some(&it.expr),
        Expr::Slice(it) => Some(&it.expr),
        Expr::Call(it) => Some(&it.expr),
        _ => None,
    });
    let is_link = |it: &&Expr| matches!(it, Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Slice(_) | Expr::Call(_));
    chain.filter(is_link).fold(expr.span().start_offset, |start, link| start.min(link.span().start_offset)) as usize
}
