//! What names mean inside one notification, and which tags it has been seen to read.

use std::collections::HashMap;

use super::names::{Names, info, is_pattern};
use super::rules::{Input, InputId, Member, Target, Variable};
use super::saved::digest;
use crate::catalog::{SourceIndex, TagId};
use crate::expr::fields::{self, Root};
use crate::expr::{self, Aspect, Binding, Refusal, Slot};
use crate::value::Kind;

/// Why the tags that are bound next are read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Purpose {
    /// They decide the condition.
    pub decides: bool,
    /// They are watched tags.
    pub watched: bool,
    /// `active` has a value there.
    pub active: bool,
}

pub struct Scope<'a> {
    pub names: &'a Names<'a>,
    pub members: &'a [Member],
    pub purpose: Purpose,
    pub variables: Vec<Variable>,
    pub inputs: Vec<Input>,
    pub watched: Vec<InputId>,
    pub remembered: Vec<InputId>,
    /// What a notification on documents, or a join, names in place of tags.
    pub roots: Vec<Root>,
    /// The trigger keeps last reported values.
    follows_changes: bool,
    /// The source with units that every member belongs to. Its tags are taken from the member's unit.
    own_source: Option<SourceIndex>,
    slots: HashMap<Target, (Slot, InputId)>,
}

impl<'a> Scope<'a> {
    pub fn new(names: &'a Names<'a>, members: &'a [Member], follows_changes: bool) -> Self {
        let first = members[0].source;
        let alike = members.iter().all(|member| member.source == first && member.unit.is_some());
        Self {
            names,
            members,
            purpose: Purpose::default(),
            variables: Vec::new(),
            inputs: Vec::new(),
            watched: Vec::new(),
            remembered: Vec::new(),
            roots: Vec::new(),
            follows_changes,
            own_source: alike.then_some(first as usize),
            slots: HashMap::new(),
        }
    }

    pub fn has_tags(&self) -> bool {
        self.members[0].tag.is_some()
    }

    pub fn has_units(&self) -> bool {
        self.members.iter().any(|member| member.unit.is_some())
    }

    /// Whether a name is one of the notification's own variables, which hide tags.
    pub fn is_variable(&self, name: &str) -> bool {
        match name {
            _ if !self.roots.is_empty() => true,
            "tag" | "value" | "meta" => self.has_tags(),
            "unit" => self.has_units(),
            "active" => self.purpose.active,
            _ => false,
        }
    }

    /// The tags that an entry of a list stands for.
    pub fn targets(&self, entry: &str) -> Result<Vec<Target>, Refusal> {
        match self.find(entry) {
            Some(found) => Ok(vec![found?]),
            None if is_pattern(entry) => Ok(self.narrow(self.names.listed(entry)?)),
            None => Err(self.unknown(entry)),
        }
    }

    pub fn target(&self, name: &str) -> Result<Target, Refusal> {
        self.find(name).unwrap_or_else(|| Err(self.unknown(name)))
    }

    fn find(&self, name: &str) -> Option<Result<Target, Refusal>> {
        if name == "value" && self.has_tags() {
            return Some(Ok(Target::Member));
        }
        let tags = self.names.named(name);
        let own = self.narrow(tags.clone()).into_iter().find(|target| matches!(target, Target::PerUnit(_)));
        match (own, &tags[..]) {
            (Some(own), _) => Some(Ok(own)),
            (None, []) => None,
            (None, [only]) => Some(Ok(Target::Fixed(*only))),
            (None, several) => Some(Err(self.names.ambiguous(name, several))),
        }
    }

    fn unknown(&self, name: &str) -> Refusal {
        let refusal = self.names.unknown(name);
        match name.split('.').next() {
            Some("tag" | "value" | "meta") if !self.has_tags() => refusal.help("that variable needs `for_each`"),
            Some("doc") => refusal.help("that variable needs `documents`"),
            Some("unit") => refusal.help("that variable needs `for_each_unit`"),
            Some("active") => refusal.help("that variable is for the outputs of `trigger = \"on_edge\"`"),
            _ => refusal,
        }
    }

    /// Where a list has one name from every unit of the members' source, each member gets its own.
    fn narrow(&self, tags: Vec<TagId>) -> Vec<Target> {
        let catalog = self.names.catalog;
        let mut by_name = HashMap::<_, Vec<TagId>>::new();
        for id in tags.iter().filter(|id| Some(id.source) == self.own_source) {
            by_name.entry((id.source, &info(catalog, *id).name)).or_default().push(*id);
        }
        by_name.retain(|(source, _), ids| ids.len() == catalog.sources[*source].units.len());
        by_name.values_mut().for_each(|ids| ids.sort_by_key(|id| info(catalog, *id).unit));
        let target = |id: TagId| match by_name.get(&(id.source, &info(catalog, id).name)) {
            Some(ids) => (ids[0] == id).then(|| Target::PerUnit(ids[..].into())),
            None => Some(Target::Fixed(id)),
        };
        tags.into_iter().filter_map(target).collect()
    }

    /// Notes that the notification reads this tag, for the present purpose.
    pub fn read(&mut self, target: Target, aspect: Option<Aspect>) -> Slot {
        let (slot, id) = *self.slots.entry(target).or_insert_with_key(|target| {
            let (id, digest) = (self.inputs.len() as InputId, digest(&target.name(self.names.catalog)));
            let target = target.clone();
            self.inputs.push(Input {
                target,
                digest,
                wakes: false,
                decides: false,
                timed: false,
                paces: false,
                watched: None,
                remembered: None,
            });
            self.variables.push(Variable::Input(id));
            (self.variables.len() - 1, id)
        });
        let input = &mut self.inputs[id as usize];
        let enlist = |list: &mut Vec<InputId>| {
            list.push(id);
            list.len() as u32 - 1
        };
        if self.purpose.watched && self.follows_changes {
            input.watched.get_or_insert_with(|| enlist(&mut self.watched));
        }
        if matches!(aspect, Some(Aspect::Changed | Aspect::Previous | Aspect::Held)) {
            input.remembered.get_or_insert_with(|| enlist(&mut self.remembered));
        }
        input.decides |= self.purpose.decides;
        input.timed |= aspect == Some(Aspect::Held);
        input.paces |= self.purpose.watched;
        input.wakes |= self.purpose.decides || input.watched.is_some() || input.remembered.is_some();
        slot
    }

    pub fn kind(&self, target: &Target) -> Kind {
        let kind = |member: &Member| info(self.names.catalog, target.tag(*member)).kind;
        let first = kind(&self.members[0]);
        let mixed = *target == Target::Member && self.members.iter().any(|member| kind(member) != first);
        if mixed { Kind::Unknown } else { first }
    }

    pub fn slot_name(&self, slot: Slot) -> String {
        match &self.variables[slot] {
            Variable::Input(input) => self.inputs[*input as usize].target.name(self.names.catalog),
            Variable::Tag => "tag".to_owned(),
            Variable::Unit => "unit".to_owned(),
            Variable::Meta(key) => format!("meta.{}", key.as_deref().unwrap_or_default()),
            Variable::Active => "active".to_owned(),
            Variable::Field(path) => path.join("."),
        }
    }

    fn bind_variable(&mut self, path: &[&str]) -> Result<Binding, Refusal> {
        let (variable, kind, parts) = match path {
            ["tag", ..] => (Variable::Tag, Kind::Text, 1),
            ["unit", ..] => (Variable::Unit, Kind::Text, 1),
            ["meta"] => (Variable::Meta(None), Kind::Unknown, 1),
            ["meta", key, ..] => (self.meta(key)?, Kind::Text, 2),
            _ => (Variable::Active, Kind::Bool, 1),
        };
        self.variables.push(variable);
        Ok(Binding { slot: self.variables.len() - 1, kind, parts })
    }

    fn bind_field(&mut self, parts: &[&str], aspect: Option<Aspect>) -> Result<Binding, Refusal> {
        let path = fields::path(&self.roots, parts, aspect).map_err(|refusal| {
            if self.names.named(&parts.join(".")).is_empty() {
                return refusal;
            }
            refusal.help("to have a tag beside a document, give it a notification of its own, and `join` the two")
        })?;
        self.variables.push(Variable::Field(path));
        Ok(Binding { slot: self.variables.len() - 1, kind: Kind::Unknown, parts: parts.len() })
    }

    fn meta(&self, key: &str) -> Result<Variable, Refusal> {
        let tags = self.members.iter().filter_map(|member| member.tag_id());
        let keys = tags.flat_map(|id| &info(self.names.catalog, id).meta).map(|(key, _)| key);
        match keys.clone().find(|known| ***known == *key) {
            Some(key) => Ok(Variable::Meta(Some(key.clone()))),
            None => Err(Refusal::new(format!("no tag of `for_each` has `meta.{key}`")).suggest(key, keys)),
        }
    }
}

impl expr::Scope for Scope<'_> {
    fn bind(&mut self, path: &[&str], aspect: Option<Aspect>) -> Result<Binding, Refusal> {
        if !self.roots.is_empty() {
            return self.bind_field(path, aspect);
        }
        if self.is_variable(path[0]) && path[0] != "value" {
            return match aspect {
                None => self.bind_variable(path),
                Some(_) => Err(Refusal::new(format!("this function takes a tag, and `{}` is none", path[0]))
                    .help("the tag of `for_each` is `value`")),
            };
        }
        let longest = (1..=path.len()).rev().find_map(|parts| Some((parts, self.find(&path[..parts].join("."))?)));
        let (parts, target) = longest.ok_or_else(|| self.unknown(&path.join(".")))?;
        let target = target?;
        Ok(Binding { kind: self.kind(&target), slot: self.read(target, aspect), parts })
    }
}
