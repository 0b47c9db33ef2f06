//! The keys of each table, declared once. The reader checks files against these declarations, and
//! the JSON Schema is made from them.

/// A table's keys, in groups, so that tables can share some.
pub type Keys = &'static [&'static [Key]];

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub help: &'static str,
    /// For the schema, as a user would write it but with no quotes.
    pub default: Option<&'static str>,
    pub required: bool,
}

impl Key {
    pub const fn new(name: &'static str, shape: Shape, help: &'static str) -> Self {
        Self { name, shape, help, default: None, required: false }
    }

    #[must_use]
    pub const fn default(mut self, written: &'static str) -> Self {
        self.default = Some(written);
        self
    }

    /// Opening a table that lacks this key records an error.
    #[must_use]
    pub const fn required(mut self) -> Self {
        self.required = true;
        self
    }

    /// Whether `name` is this key, or the `_file` form of this secret.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        name == self.name || (matches!(self.shape, Shape::Secret) && name.strip_suffix("_file") == Some(self.name))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Any,
    Text,
    Bool,
    /// From the first to the second, inclusive.
    Integer(i64, i64),
    Number,
    /// One of these words, in any letter case.
    Choice(&'static [&'static str]),
    Duration,
    Size,
    Path,
    /// Declares `KEY_file` too.
    Secret,
    List(&'static Shape),
    /// A table with these keys.
    Table(Keys),
    /// A table whose keys the user names.
    Map(&'static Shape),
    Either(&'static [Shape]),
}

impl Shape {
    /// What `pick` makes of this shape, or of the first alternative that it takes.
    pub(super) fn find<T>(self, pick: fn(Self) -> Option<T>) -> Option<T> {
        match self {
            Self::Either(shapes) => shapes.iter().find_map(|shape| shape.find(pick)),
            shape => pick(shape),
        }
    }
}

pub(super) fn each(keys: Keys) -> impl Iterator<Item = &'static Key> + Clone {
    keys.iter().copied().flatten()
}

/// The tables of an agent file that have a key of this name, as in `sources.NAME`. The file's own is empty.
pub(super) fn homes(name: &str) -> Vec<String> {
    fn search(shape: Shape, path: &str, name: &str, found: &mut Vec<String>) {
        match shape {
            Shape::Table(keys) => {
                if each(keys).any(|key| key.answers_to(name)) && !found.iter().any(|home| home == path) {
                    found.push(path.to_owned());
                }
                let below = |key: &Key| if path.is_empty() { key.name.into() } else { format!("{path}.{}", key.name) };
                each(keys).for_each(|key| search(key.shape, &below(key), name, found));
            }
            Shape::Map(inner) => search(*inner, &format!("{path}.NAME"), name, found),
            Shape::List(inner) => search(*inner, path, name, found),
            Shape::Either(shapes) => shapes.iter().for_each(|shape| search(*shape, path, name, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    search(Shape::Table(super::agent::KEYS), "", name, &mut found);
    found
}
