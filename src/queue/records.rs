//! Reads and writes records, each of which is a standing in a lane and a body. See [`super::format::v2`].

use std::collections::{BTreeMap, HashMap};

use super::format::v2::{Body, Standing};
use super::format::{Frozen, key, v1};
use super::storage::{Checksum, Commit, Row, Rows};
use super::{Damage, Error, Key, LaneId, Page, PageRequest, Position, Record};

/// `None` for a row of format 1, which holds the whole record.
pub fn standing(row: &Row<'_>) -> Result<Option<Standing>, Error> {
    let row = row.checked()?;
    (row.checksum == Checksum::KeyAndValue).then(|| row.decode()).transpose()
}

/// `None` if its body is missing.
pub fn assemble(rows: &Rows, row: &Row<'_>) -> Result<Option<Record>, Error> {
    let Some(standing) = standing(row)? else { return Ok(Some(row.decode::<v1::Record>()?.thaw())) };
    let body = rows.get(&key::numbered(key::BODY, standing.body))?;
    body.map(|body| Ok(standing.with(body.decode()?))).transpose()
}

pub fn get(rows: &Rows, key: Key) -> Result<Record, Error> {
    let row = rows.get(&key::record(key))?.ok_or(Damage::MissingRow)?;
    Ok(assemble(rows, &row)?.ok_or(Damage::MissingRow)?)
}

/// The rows of a lane, from a key on.
pub fn lane_rows(rows: &Rows, from: Key) -> Result<impl Iterator<Item = Result<Row<'_>, Error>>, Error> {
    rows.range(&key::record(from), key::numbered(key::RECORD, from.lane).len())
}

/// A lane's records, from a position on.
pub fn in_lane(
    rows: &Rows,
    lane: LaneId,
    position: Position,
) -> Result<impl Iterator<Item = Result<(Position, Record), Error>>, Error> {
    Ok(lane_rows(rows, Key { lane, position })?.map(|row| {
        let row = row?;
        Ok((key::number(row.key())?, assemble(rows, &row)?.ok_or(Damage::MissingRow)?))
    }))
}

/// Reads past the size asked for until it has reached the position `through`.
pub fn page(rows: &Rows, request: PageRequest, through: Position) -> Result<Page, Error> {
    let mut page = Page { lane: request.from.lane, records: Vec::new() };
    let mut bytes = 0;
    for found in in_lane(rows, request.from.lane, request.from.position)? {
        let (position, record) = found?;
        bytes += record.size();
        page.records.push((position, record));
        if bytes >= request.bytes && position >= through {
            break;
        }
    }
    Ok(page)
}

/// Adds the rows for one commit's changes to records, where `None` removes a record.
///
/// A record that moves is removed in one lane and put into another in the same commit. It then keeps its body.
pub fn write(rows: &Rows, changes: &BTreeMap<Key, Option<&Record>>, commit: &mut Commit) -> Result<(), Error> {
    // By `born`, the bodies of the records that are removed.
    let mut left_over = HashMap::<Position, Vec<u64>>::new();
    for (&at, _) in changes.iter().filter(|(_, record)| record.is_none()) {
        let Some(row) = rows.get(&key::record(at))? else { continue };
        commit.remove(row.key());
        standing(&row)?.into_iter().for_each(|old| left_over.entry(old.born).or_default().push(old.body));
    }
    for (at, record) in changes.iter().filter_map(|(at, record)| Some((*at, (*record)?))) {
        let own = rows.get(&key::record(at))?.map(|row| standing(&row)).transpose()?.flatten();
        let old_body = own.map(|own| own.body).or_else(|| left_over.get_mut(&record.born)?.pop());
        let number = old_body.unwrap_or(at.position);
        let body_key = key::numbered(key::BODY, number);
        let body = Checksum::KeyAndValue.encode(&body_key, &Body::of(record));
        if old_body.is_none() || rows.get(&body_key)?.is_none_or(|old| old.bytes() != body) {
            commit.put_row(body_key, body);
        }
        commit.put(key::record(at), &Standing::of(record, number));
    }
    let mut unused: Vec<u64> = left_over.into_values().flatten().collect();
    unused.sort_unstable();
    unused.into_iter().for_each(|number| commit.remove(key::numbered(key::BODY, number)));
    Ok(())
}
