//! Carries one commit's changes out on the table.
//!
//! Messages mostly come at the tail of a lane and go at its head, and redb does each many times faster for a
//! run of rows than for one row at a time.

use std::ops::Bound;

use redb::{ReadableTable, Table};

use super::format::{self, record_key};
use super::{Change, Error, Key, Position, Record};

/// Removals this near to each other are made in one pass, which also visits the rows between them.
const NEAR: Position = 64;

type Rows<'a> = Table<'a, &'static [u8], &'static [u8]>;

pub fn write(rows: &mut Rows<'_>, changes: &[Change]) -> Result<(), Error> {
    let (mut records, mut key, mut row) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes {
        if let Change::Record(at, record) = change {
            records.push((*at, record.as_ref()));
        } else if format::encode_change(change, &mut key, &mut row) {
            rows.insert(&key[..], &row[..])?;
        } else {
            rows.remove(&key[..])?;
        }
    }
    // Only the last change to each message counts.
    records.reverse();
    records.sort_by_key(|(at, _)| *at);
    records.dedup_by_key(|(at, _)| *at);
    let removed: Vec<Key> = records.iter().filter(|(_, record)| record.is_none()).map(|(at, _)| *at).collect();
    for run in removed.chunk_by(|a, b| a.lane == b.lane && b.position - a.position <= NEAR) {
        remove(rows, run)?;
    }
    let stored: Vec<(Key, &Record)> = records.iter().filter_map(|(at, record)| Some((*at, (*record)?))).collect();
    stored.chunk_by(|a, b| a.0.lane == b.0.lane).try_for_each(|lane| store(rows, lane, &mut row))
}

fn remove(rows: &mut Rows<'_>, run: &[Key]) -> Result<(), Error> {
    let [first, last] = [run[0], run[run.len() - 1]].map(record_key);
    let goes = |key: &[u8]| format::number(key).is_ok_and(|at| run.binary_search_by_key(&at, |it| it.position).is_ok());
    Ok(rows.retain_in(&first[..]..=&last[..], |key, _| !goes(key))?)
}

fn store(rows: &mut Rows<'_>, lane: &[(Key, &Record)], row: &mut Vec<u8>) -> Result<(), Error> {
    let [first, end] = [lane[0].0, Key { position: Position::MAX, ..lane[0].0 }].map(record_key);
    let tail = rows.range(&first[..]..=&end[..])?.next_back().transpose()?;
    let tail = tail.map(|(key, _)| format::number(key.value())).transpose()?;
    let (within, beyond) = lane.split_at(lane.partition_point(|(at, _)| Some(at.position) <= tail));
    for (at, record) in within {
        format::encode(record, row);
        rows.insert(&record_key(*at)[..], &row[..])?;
    }
    let mut cursor = rows.upper_bound_mut(Bound::Included(&end[..]))?;
    for (at, record) in beyond {
        format::encode(record, row);
        cursor.insert_before(&record_key(*at)[..], &row[..])?;
    }
    Ok(cursor.close()?)
}
