//! A notification's outputs, and the keys that they have in `data`.

use std::collections::{HashMap, HashSet};

use super::Compiler;
use crate::expr::{Expr, Refusal};
use crate::notification::names::info;
use crate::notification::rules::{Output, Target};
use crate::notification::settings::{Outputs, Trigger, Written};
use crate::value::Value;

/// One entry of a list of outputs.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Listed {
    Tag(Target),
    Variable(String),
    /// It keeps its key, so that a topic that uses it is not blamed too.
    Faulty(String),
}

impl Compiler<'_> {
    pub(super) fn outputs(&mut self, request: Option<&Target>) -> Vec<Output> {
        let mut outputs = match &self.settings.outputs {
            Outputs::Default => self.listed(self.defaults(request), &self.settings.name),
            Outputs::Tags(entries) => {
                let listed = entries.iter().flat_map(|entry| self.entry(entry)).collect();
                self.listed(listed, entries.first().unwrap_or(&self.settings.name))
            }
            Outputs::Expressions(table) => {
                let output = |(key, written): &(String, Written)| {
                    let expr = self.expression(written).unwrap_or_else(|| Expr::literal(Value::Null));
                    Output { key: key.clone(), expr, required: true }
                };
                table.iter().map(output).collect()
            }
        };
        self.require(&mut outputs);
        outputs
    }

    /// For `for_each`, `tag` and `value`. Otherwise the tags that the trigger depends on.
    fn defaults(&self, request: Option<&Target>) -> Vec<Listed> {
        if self.scope.has_tags() {
            return vec![Listed::Variable("tag".to_owned()), Listed::Tag(Target::Member)];
        }
        let variables = ["unit", "active"].into_iter().filter(|name| self.scope.is_variable(name));
        let tags = request.into_iter().chain(self.scope.inputs.iter().map(|input| &input.target));
        variables.map(|name| Listed::Variable(name.to_owned())).chain(tags.cloned().map(Listed::Tag)).collect()
    }

    fn entry(&mut self, entry: &Written) -> Vec<Listed> {
        let first = entry.text.split('.').next().unwrap_or_default();
        if first != "value" && self.scope.is_variable(first) {
            return Vec::from_iter(self.expression(entry).map(|_| Listed::Variable(entry.text.clone())));
        }
        let targets = self.scope.targets(&entry.text).map_err(|refusal| match refusal.help {
            None if entry.text.contains([' ', '(', '[', '+']) => {
                refusal.help(format!("expressions go in a table: `outputs = {{ name = \"{}\" }}`", entry.text))
            }
            _ => refusal,
        });
        match self.problems.check(entry, targets) {
            Some(targets) => targets.into_iter().map(Listed::Tag).collect(),
            None => vec![Listed::Faulty(entry.text.clone())],
        }
    }

    fn listed(&mut self, mut listed: Vec<Listed>, at: &Written) -> Vec<Output> {
        let mut distinct = HashSet::new();
        listed.retain(|entry| distinct.insert(entry.clone()));
        let mut uses = HashMap::<_, usize>::new();
        listed.iter().for_each(|entry| *uses.entry(self.bare_key(entry)).or_default() += 1);
        let mut keys = HashSet::new();
        let mut outputs = Vec::with_capacity(listed.len());
        for entry in listed {
            let bare = self.bare_key(&entry);
            let (full, expr) = match entry {
                Listed::Tag(target) => {
                    (target.name(self.scope.names.catalog), Some(Expr::variable(self.scope.read(target, None))))
                }
                Listed::Faulty(text) => (text, Some(Expr::literal(Value::Null))),
                Listed::Variable(text) => (text.clone(), self.expression(&Written { text, place: at.place })),
            };
            let key = if uses[&bare] == 1 { bare } else { full };
            if !keys.insert(key.clone()) {
                let refusal = Refusal::new(format!("two outputs would both be called `{key}`"));
                self.problems.add(at, refusal.help("name them in a table: `outputs = { name = \"tag\" }`"));
            }
            outputs.extend(expr.map(|expr| Output { key, expr, required: true }));
        }
        outputs
    }

    fn bare_key(&self, entry: &Listed) -> String {
        match entry {
            Listed::Tag(Target::Member) => "value".to_owned(),
            Listed::Tag(target) => info(self.scope.names.catalog, target.tag(self.scope.members[0])).name.to_string(),
            Listed::Variable(text) | Listed::Faulty(text) => text.rsplit('.').next().unwrap_or(text).to_owned(),
        }
    }

    fn require(&mut self, outputs: &mut [Output]) {
        let Trigger::Handshake(handshake) = &self.settings.trigger else { return };
        let Some(required) = &handshake.require else { return };
        outputs.iter_mut().for_each(|output| output.required = false);
        for name in required {
            match outputs.iter_mut().find(|output| output.key == name.text) {
                Some(output) => output.required = true,
                None => {
                    let refusal = Refusal::new(format!("there is no output `{}`", name.text));
                    self.problems.add(name, refusal.suggest(&name.text, outputs.iter().map(|output| &output.key)));
                }
            }
        }
    }
}
