//! When one name is taken for a misspelling of another.

pub const MOST_SLIPS: usize = 3;

/// How many slips of the keyboard turn `name` into `written`, which is in lower case, if they are few for its length.
pub fn slips(written: &str, name: &str) -> Option<usize> {
    let allowed = (written.len() / 3).clamp(1, MOST_SLIPS);
    let near = name.len().abs_diff(written.len()) <= allowed && name.len() <= 256;
    near.then(|| strsim::osa_distance(written, &name.to_lowercase())).filter(|slips| *slips <= allowed)
}

/// The name that `written` is most likely a slip for.
pub fn closest<S: AsRef<str>>(written: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let plain = |name: &str| name.to_lowercase().replace(['-', ' '], "_");
    let written = plain(written);
    let distance = |name: &str| {
        let name = plain(name);
        let cut_short = name.len().min(written.len()) >= 4 && (name.contains(&written) || written.starts_with(&name));
        slips(&written, &name).or(cut_short.then(|| MOST_SLIPS + name.len().abs_diff(written.len())))
    };
    let scored = known.into_iter().filter_map(|name| Some((distance(name.as_ref())?, name)));
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}
