//! Carries one commit's changes out on the table.
//!
//! Messages mostly come at the tail of a lane and go at its head, and redb does each many times faster for a
//! run of rows than for one row at a time.

use std::ops::Bound;

use redb::ReadableTable;
use serde::Serialize;

use super::format::{self, key, record_key};
use super::{Change, Error, Key, Position, Record, triggers};

/// Removals this near to each other are made in one pass, which also visits the rows between them.
const NEAR: Position = 64;

pub type Table<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

pub fn write(rows: &mut Table<'_>, changes: &[Change]) -> Result<(), Error> {
    let (mut records, mut states) = (Vec::new(), Vec::new());
    for change in changes {
        match change {
            Change::Record(at, record) => records.push((*at, record.as_ref())),
            Change::Trigger(state) => states.push(state),
            Change::Lane(id, lane) => put(rows, &key(format::LANE, &[&id.to_be_bytes()]), lane.as_ref())?,
            Change::Ledger(ledger) => put(rows, &[format::LEDGER], Some(ledger))?,
            Change::Checkpoints(checkpoints) => put(rows, &[format::CHECKPOINTS], Some(checkpoints))?,
            Change::Groups(groups) => put(rows, &[format::GROUPS], Some(groups))?,
            Change::Session(to, session) => {
                put(rows, &key(format::SESSION, &[to.as_bytes()]), session.as_ref())?;
                let marks = session.as_ref().map(|it| (&it.markers, it.repeats_before));
                put(rows, &key(format::SESSION, &[to.as_bytes(), b"\0"]), marks.as_ref())?;
            }
            Change::LastValue((to, topic), record) => {
                put(rows, &key(format::LAST_VALUE, &[to.as_bytes(), b"\0", topic.as_bytes()]), record.as_ref())?;
            }
            Change::Retained((to, topic), born) => {
                put(rows, &key(format::RETAINED, &[to.as_bytes(), b"\0", topic.as_bytes()]), born.as_ref())?;
            }
            Change::Index(name, number) => put(rows, &name.0, number.as_ref())?,
            Change::Note(source, (name, note)) => {
                put(rows, &key(format::NOTE, &[source.as_bytes(), b"\0", name.as_bytes()]), note.as_ref())?;
            }
            Change::History(line, entry) => put(rows, &key(format::HISTORY, &[&line.to_be_bytes()]), entry.as_ref())?,
        }
    }
    triggers::write(rows, &states)?;
    write_records(rows, records)
}

/// `None` removes the row.
pub fn put(rows: &mut Table<'_>, key: &[u8], value: Option<&impl Serialize>) -> Result<(), Error> {
    let Some(value) = value else { return Ok(rows.remove(key).map(drop)?) };
    let mut row = Vec::with_capacity(128);
    format::encode(value, &mut row);
    Ok(rows.insert(key, &row[..]).map(drop)?)
}

fn write_records(rows: &mut Table<'_>, mut records: Vec<(Key, Option<&Record>)>) -> Result<(), Error> {
    // Only the last change to each message counts.
    records.reverse();
    records.sort_by_key(|(at, _)| *at);
    records.dedup_by_key(|(at, _)| *at);
    let removed: Vec<Key> = records.iter().filter(|(_, record)| record.is_none()).map(|(at, _)| *at).collect();
    for run in removed.chunk_by(|a, b| a.lane == b.lane && b.position - a.position <= NEAR) {
        remove(rows, run)?;
    }
    let stored: Vec<(Key, &Record)> = records.iter().filter_map(|(at, record)| Some((*at, (*record)?))).collect();
    let mut row = Vec::new();
    stored.chunk_by(|a, b| a.0.lane == b.0.lane).try_for_each(|lane| store(rows, lane, &mut row))
}

fn remove(rows: &mut Table<'_>, run: &[Key]) -> Result<(), Error> {
    let [first, last] = [run[0], run[run.len() - 1]].map(record_key);
    let goes = |key: &[u8]| format::number(key).is_ok_and(|at| run.binary_search_by_key(&at, |it| it.position).is_ok());
    Ok(rows.retain_in(&first[..]..=&last[..], |key, _| !goes(key))?)
}

fn store(rows: &mut Table<'_>, lane: &[(Key, &Record)], row: &mut Vec<u8>) -> Result<(), Error> {
    let [first, end] = [lane[0].0, Key { position: Position::MAX, ..lane[0].0 }].map(record_key);
    let tail = rows.range(&first[..]..=&end[..])?.next_back().transpose()?;
    let tail = tail.map(|(key, _)| format::number(key.value())).transpose()?;
    let (within, beyond) = lane.split_at(lane.partition_point(|(at, _)| Some(at.position) <= tail));
    for (at, record) in within {
        put(rows, &record_key(*at), Some(record))?;
    }
    let mut cursor = rows.upper_bound_mut(Bound::Included(&end[..]))?;
    for (at, record) in beyond {
        format::encode(record, row);
        cursor.insert_before(&record_key(*at)[..], &row[..])?;
    }
    Ok(cursor.close()?)
}
