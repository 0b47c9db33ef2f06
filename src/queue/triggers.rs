//! Trigger state on disk: a row for each key, and a log in front of those rows.
//!
//! A thousand changes among 100,000 rows would rewrite a thousand pages. So a commit with many changes appends
//! them as one entry of the log, and a long log is folded into the rows.
//!
//! An entry's number is the size of all entries up to it. A row holds the number that was last when it was
//! written, and only a later entry overrides it. After a fold, an empty entry keeps the last number.

use std::collections::BTreeMap;

use redb::ReadableTable;
use serde::{Deserialize, Serialize};

use super::write::{Table, put};
use super::{Error, format};
use crate::change::TriggerChange;
use crate::document::as_bytes;

/// This many changes cost a few pages at most, and often share theirs with the ledger.
const FEW: usize = 8;
const LONGEST_LOG: u64 = 1 << 20;

const LOG: std::ops::Range<&[u8]> = (&[format::TRIGGER_LOG])..(&[format::TRIGGER_LOG + 1]);

#[derive(Serialize, Deserialize)]
struct Row {
    number: u64,
    #[serde(with = "as_bytes")]
    state: Vec<u8>,
}

/// A key and its state.
type Logged<'a> = (&'a str, Bytes<'a>);

#[derive(Serialize, Deserialize)]
struct Bytes<'a>(#[serde(serialize_with = "as_bytes::serialize")] &'a [u8]);

fn row_key(key: &str) -> Vec<u8> {
    format::key(format::TRIGGER, &[key.as_bytes()])
}

fn log_key(number: u64) -> Vec<u8> {
    format::key(format::TRIGGER_LOG, &[&number.to_be_bytes()])
}

pub fn write(table: &mut Table<'_>, changes: &[&TriggerChange]) -> Result<(), Error> {
    if changes.is_empty() {
        return Ok(());
    }
    let (first, last) = ends(table)?;
    let kept: Vec<Logged> = changes.iter().filter_map(|it| Some((&*it.key, Bytes(it.state.as_ref()?)))).collect();
    if kept.len() < changes.len() {
        // The log would bring a key back that is only removed from the rows.
        fold(table, last)?;
    } else if kept.len() > FEW {
        let mut bytes = Vec::new();
        format::encode(&kept, &mut bytes);
        let number = last + bytes.len() as u64;
        if number - first <= LONGEST_LOG {
            table.insert(&log_key(number)[..], &bytes[..])?;
            return Ok(());
        }
        fold(table, last)?;
    }
    for TriggerChange { key, state } in changes {
        put(table, &row_key(key), state.clone().map(|state| Row { number: last, state }).as_ref())?;
    }
    Ok(())
}

/// The state of every key.
pub fn load(table: &impl ReadableTable<&'static [u8], &'static [u8]>) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let (mut logged, mut all) = (replay(table)?, Vec::new());
    for row in table.range(&[format::TRIGGER][..]..&[format::TRIGGER + 1][..])? {
        let (key, row) = row?;
        let (key, row): (_, Row) = (format::text(key.value())?, format::decode(row.value())?);
        all.push((key.into(), logged.remove(key).filter(|newer| newer.number > row.number).unwrap_or(row).state));
    }
    all.extend(logged.into_iter().map(|(key, row)| (key, row.state)));
    Ok(all)
}

/// The numbers of the first and the last entry.
fn ends(table: &Table<'_>) -> Result<(u64, u64), Error> {
    let mut numbers = table.range(LOG)?.map(|entry| format::number(entry?.0.value()));
    let first = numbers.next().transpose()?.unwrap_or(0);
    Ok((first, numbers.next_back().transpose()?.unwrap_or(first)))
}

/// What the log last says of each key.
fn replay(table: &impl ReadableTable<&'static [u8], &'static [u8]>) -> Result<BTreeMap<String, Row>, Error> {
    let mut newest = BTreeMap::new();
    for entry in table.range(LOG)?.rev() {
        let (key, entry) = entry?;
        let number = format::number(key.value())?;
        for (key, Bytes(state)) in format::decode::<Vec<Logged>>(entry.value())?.into_iter().rev() {
            if !newest.contains_key(key) {
                newest.insert(key.to_owned(), Row { number, state: state.into() });
            }
        }
    }
    Ok(newest)
}

fn fold(table: &mut Table<'_>, last: u64) -> Result<(), Error> {
    for (key, logged) in replay(table)? {
        let old = table.get(&row_key(&key)[..])?.map(|row| format::decode::<Row>(row.value())).transpose()?;
        if old.is_none_or(|old| logged.number > old.number) {
            put(table, &row_key(&key), Some(&logged))?;
        }
    }
    if last > 0 {
        table.retain_in(LOG, |_, _| false)?;
        put(table, &log_key(last), Some(&Vec::<Logged>::new()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::{Change, Folder, Job};

    #[test]
    fn any_mix_of_small_and_large_commits_and_removals_leaves_the_last_state_of_each_key() {
        let (mut store, _) = Folder::no_queue().unwrap();
        let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        for commit in 0..400 {
            let count = [1, FEW, FEW + 1, 40][random.usize(..4)];
            let change = |at| {
                // Long runs with no removal let the log reach its limit.
                let is_removed = at == 0 && commit % 150 > 140;
                let state = (!is_removed).then(|| vec![random.u8(..); random.usize(..3000)]);
                TriggerChange { key: format!("key {}", random.u8(..60)), state }
            };
            let changes: Vec<TriggerChange> = (0..count).map(change).collect();
            model.extend(changes.iter().cloned().map(|change| (change.key, change.state)));
            store.run(Job { changes: changes.into_iter().map(Change::Trigger).collect(), ..Job::default() }).unwrap();
            let mut loaded = store.load().unwrap().triggers;
            loaded.sort();
            let expected = model.iter().filter_map(|(key, state)| Some((key.clone(), state.clone()?)));
            assert!(loaded.into_iter().eq(expected), "after commit {commit}");
        }
    }
}
