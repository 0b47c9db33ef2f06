//! Joins an agent file and the files that it includes into one tree.
//!
//! Each file is read once, however many others include it. Nothing overrides anything: a name or a
//! key that two files set is an error.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::budget::Budget;
use super::tests::{self, Purpose};
use super::{Data, Entry, File, Item, Node, Problems, Shape, Variables, files};

const DEEPEST: usize = 16;

pub(super) struct Joined {
    pub root: Node,
    /// The `include` of each file, which `root` lacks.
    pub includes: Vec<Node>,
    /// False if a file could not be read or parsed, so that what seems missing may not be.
    pub whole: bool,
}

pub(super) fn join(file: &Arc<File>, variables: Variables<'_>, purpose: Purpose, problems: &Problems) -> Joined {
    let mut joiner = Joiner {
        variables,
        purpose,
        problems,
        open: Vec::new(),
        done: HashSet::new(),
        includes: Vec::new(),
        budget: Budget::new(),
        whole: true,
    };
    let mut entries = Vec::new();
    joiner.add(file, &mut entries);
    let root = Node { place: file.place(0..0), data: Data::Table(entries) };
    Joined { root, includes: joiner.includes, whole: joiner.whole }
}

struct Joiner<'a> {
    variables: Variables<'a>,
    purpose: Purpose,
    problems: &'a Problems,
    /// The chain of files that led to the one being read.
    open: Vec<PathBuf>,
    done: HashSet<PathBuf>,
    includes: Vec<Node>,
    budget: Budget,
    whole: bool,
}

impl Joiner<'_> {
    fn add(&mut self, file: &Arc<File>, joined: &mut Vec<Entry>) {
        if let Err(exceeded) = self.budget.spend(&file.text) {
            // The problem does not keep the text, of which there may be a great deal.
            let place = File::new(&file.path, "").place(0..0);
            self.problems.error(&place, exceeded).help("put long lists of tags in a `tags_file`, or split the agent");
            self.whole = false;
            return;
        }
        let errors = self.problems.error_count();
        let mut root = Node::parse(file, self.problems);
        self.whole &= self.problems.error_count() == errors;
        if self.purpose == Purpose::Run {
            tests::drop_incomplete(&mut root, self.variables);
        }
        self.variables.expand(&mut root, self.problems);
        self.open.push(identity(&file.path));
        for item in root.get("include").into_iter().flat_map(|list| Item::of(list, Shape::Any, self.problems).list()) {
            self.whole &= self.include(item, joined).is_some();
        }
        self.done.extend(self.open.pop());
        if let Data::Table(mut entries) = root.data {
            self.includes.extend(entries.extract_if(.., |entry| entry.key == "include").map(|entry| entry.node));
            self.merge(joined, entries, true);
        }
    }

    fn include(&mut self, item: Item<'_>, joined: &mut Vec<Entry>) -> Option<()> {
        let path = item.path()?;
        let identity = identity(&path);
        if self.open.contains(&identity) {
            item.error(format_args!("{} includes itself by way of this line", path.display())).help("remove it");
        } else if self.open.len() > DEEPEST {
            item.error(format_args!("includes are nested more than {DEEPEST} deep"));
            return None;
        } else if !self.done.contains(&identity) {
            let text = files::read_text(&path).map_err(|cause| item.unreadable(&cause)).ok()?;
            self.add(&File::new(path, text), joined);
        }
        Some(())
    }

    fn merge(&self, joined: &mut Vec<Entry>, entries: Vec<Entry>, top: bool) {
        let known: HashMap<String, usize> = joined.iter().map(|entry| entry.key.clone()).zip(0..).collect();
        for entry in entries {
            let Some(first) = known.get(&entry.key).map(|index| &mut joined[*index]) else {
                joined.push(entry);
                continue;
            };
            match (&mut first.node.data, entry.node.data) {
                (Data::Table(first), Data::Table(second)) if top => self.merge(first, second, false),
                (Data::List(first), Data::List(second)) if top => first.extend(second),
                _ => {
                    let message = format_args!("`{}` is set in {} too", entry.key, first.place.file.path.display());
                    self.problems.error(&entry.place, message).help("keep one of the two, or rename one");
                }
            }
        }
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
