//! A table whose keys are declared.
//!
//! A getter returns `None` both for a key that is absent and for one that is wrong, whose problem it
//! has recorded. So a reader takes the default and carries on: settings are never used after an error.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::keys::{each, homes};
use super::{Entry, Item, Key, Keys, Place, Problems, Recorded, closest, files};
use crate::secret::Secret;

#[derive(Clone, Copy)]
pub struct Section<'a> {
    item: Item<'a>,
    keys: Keys,
}

impl<'a> Section<'a> {
    pub(super) fn open(item: Item<'a>, keys: Keys) -> Self {
        let section = Self { item, keys };
        for entry in item.node.entries().iter().filter(|entry| section.declared(&entry.key).is_none()) {
            section.refuse_unknown(entry);
        }
        for key in each(keys).filter(|key| key.required) {
            section.require(key.name);
        }
        if section.meant().next().is_some() {
            item.problems.excuse(section.place());
        }
        section
    }

    fn refuse_unknown(self, entry: &Entry) {
        let problem = self.problems().error(&entry.place, format_args!("unknown key `{}`", entry.key));
        problem.quote_to(entry.place.span.end);
        if self.problems().error_count() > Problems::SHOWN {
            return;
        }
        let names: Vec<&str> = each(self.keys).map(|key| key.name).collect();
        let mut homes = homes(&entry.key);
        homes.retain(|home| !home.starts_with("tests"));
        match homes.first().map(String::as_str) {
            None => problem.help(format_args!("the keys here are {}", names.join(", "))).suggest(&entry.key, names),
            Some("") => problem.help("it belongs at the top of the file, above the first [heading]"),
            Some(_) => problem.help(format_args!(
                "it is a key of [{}]; the keys here are {}",
                homes.join("] and ["),
                names.join(", ")
            )),
        };
    }

    /// NAME in `[sources.NAME]`.
    pub fn name(self) -> &'a str {
        self.item.key
    }

    /// Where the table is named.
    pub fn place(self) -> &'a Place {
        self.item.key_place
    }

    pub fn problems(self) -> &'a Problems {
        self.item.problems
    }

    pub fn error(self, message: impl Display) -> Recorded<'a> {
        self.item.key_error(message)
    }

    pub fn warning(self, message: impl Display) -> Recorded<'a> {
        self.problems().warning(self.place(), message)
    }

    fn declared(self, name: &str) -> Option<&'static Key> {
        each(self.keys).find(|key| key.answers_to(name))
    }

    pub fn get(self, key: &str) -> Option<Item<'a>> {
        debug_assert!(self.declared(key).is_some(), "`{key}` is not declared");
        let entry = self.item.node.get(key)?;
        Some(Item::of(entry, self.declared(key)?.shape, self.problems()))
    }

    pub fn has(self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Like `get`, but a missing key is an error, unless it was reported as misspelt.
    pub fn require(self, key: &str) -> Option<Item<'a>> {
        let item = self.get(key);
        if item.is_none() && !self.misspells(key) {
            let help = self.declared(key).map_or("", |key| key.help);
            self.error(format_args!("`{}` needs `{key}`", self.name())).help(format_args!("add `{key}`. {help}"));
        }
        item
    }

    /// Whether an unknown key here was probably meant as `key`.
    pub fn misspells(self, key: &str) -> bool {
        self.meant().any(|meant| meant == key)
    }

    /// The keys that unknown ones resemble. A key of some other table is misplaced, not misspelt.
    fn meant(self) -> impl Iterator<Item = &'static str> {
        let unknown = self.item.node.entries().iter().filter(move |entry| self.declared(&entry.key).is_none());
        unknown.filter_map(move |entry| {
            closest(&entry.key, each(self.keys).map(|key| key.name)).filter(|_| homes(&entry.key).is_empty())
        })
    }

    /// Records an error for each of `keys` that is present: "`KEY` {reason}".
    pub fn forbid(self, keys: &[&str], reason: impl Display) {
        for item in keys.iter().filter_map(|key| self.get(key)) {
            item.key_error(format_args!("`{}` {reason}", item.key));
        }
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.text()
    }

    pub fn bool(self, key: &str) -> Option<bool> {
        self.get(key)?.bool()
    }

    pub fn integer<T: TryFrom<i128>>(self, key: &str) -> Option<T> {
        self.get(key)?.integer()
    }

    pub fn number(self, key: &str) -> Option<f64> {
        self.get(key)?.number()
    }

    pub fn choice<T: Clone>(self, key: &str, options: &[(&str, T)]) -> Option<T> {
        self.get(key)?.choice(options)
    }

    pub fn duration(self, key: &str) -> Option<Duration> {
        self.get(key)?.duration()
    }

    pub fn interval(self, key: &str) -> Option<Duration> {
        self.get(key)?.interval()
    }

    pub fn size(self, key: &str) -> Option<u64> {
        self.get(key)?.size()
    }

    pub fn path(self, key: &str) -> Option<PathBuf> {
        self.get(key)?.path()
    }

    pub fn file(self, key: &str) -> Option<PathBuf> {
        self.get(key)?.file()
    }

    pub fn section(self, key: &str) -> Option<Self> {
        self.get(key)?.section()
    }

    pub fn list(self, key: &str) -> impl Iterator<Item = Item<'a>> + use<'a> {
        self.get(key).into_iter().flat_map(Item::list)
    }

    pub fn entries(self, key: &str) -> impl Iterator<Item = Item<'a>> + use<'a> {
        self.get(key).into_iter().flat_map(Item::entries)
    }

    /// From `key`, or from the file that `key_file` names, less its last line break.
    pub fn secret(self, key: &str) -> Option<Secret> {
        let Some(file) = self.get(&format!("{key}_file")) else { return self.text(key).map(Secret::new) };
        self.forbid(&[key], format_args!("and `{key}_file` cannot both be set"));
        files::read_secret(&file.path()?).map_err(|cause| file.unreadable(&cause)).ok()
    }
}
