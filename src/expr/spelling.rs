//! When one name is taken for a misspelling of another.

pub const MOST_SLIPS: usize = 3;

/// How many slips of the keyboard turn `name` into `written`, which is in lower case, if they are few for its length.
pub fn slips(written: &str, name: &str) -> Option<usize> {
    let allowed = (written.len() / 3).clamp(1, MOST_SLIPS);
    let near = name.len().abs_diff(written.len()) <= allowed && name.len() <= 256;
    near.then(|| strsim::osa_distance(written, &name.to_lowercase())).filter(|slips| *slips <= allowed)
}
