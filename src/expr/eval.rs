//! Walks the tree. Unknown spreads to whatever needs it, and no further.

use super::operator::{Binary, known};
use super::tree::Node;
use super::{Environment, Outcome, Unknown};
use crate::value::Value;

pub fn evaluate(node: &Node, environment: &impl Environment) -> Outcome {
    let of = |node| evaluate(node, environment);
    match node {
        Node::Literal(value) => Ok(value.clone()),
        Node::Variable(slot) => known(environment.value(*slot)?).map_err(|why| Unknown { slot: Some(*slot), ..why }),
        Node::Aspect(slot, aspect) => known(environment.aspect(*slot, *aspect)?),
        Node::Unary(operator, operand) => operator.apply(&of(operand)?),
        Node::Chain(first, rest) => rest.iter().fold(of(first), |left, (operator, right)| match operator {
            Binary::And => logic(false, left, || of(right)),
            Binary::Or => logic(true, left, || of(right)),
            _ => known(operator.apply(&left?, &of(right)?)?),
        }),
        Node::If(parts) => of(&parts[if truth(of(&parts[0]))? { 1 } else { 2 }]),
        Node::Now => Ok(Value::Time(environment.now())),
        Node::Call(function, arguments) => {
            known((function.apply)(&arguments.iter().map(of).collect::<Result<Vec<_>, _>>()?)?)
        }
    }
}

pub fn truth(outcome: Outcome) -> Result<bool, Unknown> {
    match outcome? {
        Value::Bool(value) => Ok(value),
        other => Err(Unknown::unfit(&other)),
    }
}

/// Kleene's logic: `decisive` on either side settles it, whatever the other side is.
fn logic(decisive: bool, left: Outcome, right: impl FnOnce() -> Outcome) -> Outcome {
    let left = truth(left);
    if left == Ok(decisive) {
        return Ok(Value::Bool(decisive));
    }
    let right = truth(right());
    if right == Ok(decisive) { right } else { left.and(right) }.map(Value::Bool)
}
