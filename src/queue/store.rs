//! Commits changes to redb, and reads them back.

use std::panic::AssertUnwindSafe;

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::format::{self, Header};
use super::{
    Change, Done, Entry, Error, Job, Key, LaneId, Page, PageRequest, Position, QueueName, Reading, Record, Saved,
    groups, triggers, write,
};

const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("plantpost");
pub(super) type Rows = ReadOnlyTable<&'static [u8], &'static [u8]>;

const CACHE: usize = 2 << 20;
/// After a crash redb walks the whole file, unless the last commit paid a second sync to avoid it.
/// Up to this size the walk takes a fraction of a second.
const QUICK_REPAIR_FROM: u64 = 128 << 20;

pub struct Store {
    database: Database,
    /// The header is known to name this release's format.
    is_current: bool,
}

impl Store {
    /// Makes an empty queue on an empty back end.
    pub fn create(backend: impl StorageBackend, queue_id: u64) -> Result<Self, Error> {
        let store = Self::open(backend)?;
        let header = Header { version: format::VERSION, queue_id };
        let transaction = store.database.begin_write()?;
        write::put(&mut transaction.open_table(ROWS)?, &[format::HEADER], Some(&header))?;
        transaction.commit()?;
        Ok(store)
    }

    pub fn open(backend: impl StorageBackend) -> Result<Self, Error> {
        let database = guarded(|| Ok(Database::builder().set_cache_size(CACHE).create_with_backend(backend)?))?;
        Ok(Self { database, is_current: false })
    }

    pub fn load(&self) -> Result<Saved, Error> {
        guarded(|| load(&self.rows()?))
    }

    pub fn run(&mut self, job: Job) -> Result<Done, Error> {
        guarded(|| {
            if !job.changes.is_empty() {
                self.commit(&job.changes, job.stored >= QUICK_REPAIR_FROM)?;
            }
            if job.pages.is_empty() && job.reading.is_none() {
                return Ok(Done::default());
            }
            let rows = self.rows()?;
            let pages = job.pages.iter().map(|&request| page(&rows, request, 0)).collect::<Result<_, _>>()?;
            let reading = match job.reading {
                None => None,
                Some(Reading::Sweep(request)) => Some(Reading::Sweep(page(&rows, request, 0)?)),
                Some(Reading::Selection(scan)) => Some(Reading::Selection(scan.run(&rows)?)),
                Some(Reading::Documents(query)) => Some(Reading::Documents(query.run(&rows)?)),
                Some(Reading::History(())) => Some(Reading::History(history(&rows)?)),
            };
            Ok(Done { pages, reading })
        })
    }

    /// Gives unused space back to the file system.
    pub fn compact(&mut self) -> Result<(), Error> {
        guarded(|| Ok(self.database.compact(redb::CompactionMode::Balanced).map(drop)?))
    }

    fn commit(&mut self, changes: &[Change], quick_repair: bool) -> Result<(), Error> {
        let mut transaction = self.database.begin_write()?;
        transaction.set_quick_repair(quick_repair);
        let mut rows = transaction.open_table(ROWS)?;
        if !self.is_current {
            raise_format(&mut rows)?;
        }
        write::write(&mut rows, changes)?;
        drop(rows);
        transaction.commit()?;
        self.is_current = true;
        Ok(())
    }

    fn rows(&self) -> Result<Rows, Error> {
        Ok(self.database.begin_read()?.open_table(ROWS)?)
    }
}

/// redb trusts a file that was closed cleanly, and may panic if something else has damaged it.
fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Damaged("a page is not valid".into())))
}

fn header(rows: &impl ReadableTable<&'static [u8], &'static [u8]>) -> Result<Header, Error> {
    let row = rows.get(&[format::HEADER][..])?.ok_or_else(|| Error::Damaged("it has no header".into()))?;
    format::decode(row.value())
}

/// Part of the first commit, so that an older release never meets a row that it cannot read.
fn raise_format(rows: &mut write::Table<'_>) -> Result<(), Error> {
    let header = header(rows)?;
    if header.version < format::VERSION {
        write::put(rows, &[format::HEADER], Some(&Header { version: format::VERSION, ..header }))?;
    }
    Ok(())
}

fn load(rows: &Rows) -> Result<Saved, Error> {
    let Header { version, queue_id } = header(rows)?;
    if version > format::VERSION {
        return Err(Error::Newer(version));
    }
    let mut saved = Saved { queue_id, triggers: triggers::load(rows)?, ..Saved::default() };
    let between = |first: u8, end: u8| rows.range(&[first][..]..&[end][..]);
    let by_topic =
        between(format::RETAINED, format::TRIGGER_LOG)?.chain(between(format::LAST_VALUE, format::LAST_VALUE + 1)?);
    for row in between(format::LEDGER, format::TRIGGER)?.chain(by_topic) {
        let (key, row) = row?;
        load_row(&mut saved, key.value(), row.value())?;
    }
    if let Some(row) = rows.get(&[format::CHECKPOINTS][..])? {
        saved.checkpoints = format::decode(row.value())?;
    }
    saved.groups = groups::load(rows, &saved)?;
    for &(lane, _) in saved.lanes.iter().filter(|(_, state)| state.kind.queue() == QueueName::Main) {
        let exchanges = saved.sessions.values().flat_map(|session| &session.exchanges);
        let claimed = exchanges.filter(|exchange| exchange.lane == lane).flat_map(|exchange| &*exchange.members);
        let faulty = saved.ledger.fault.iter().filter(|fault| fault.key.lane == lane).map(|fault| &fault.key.position);
        let through = claimed.chain(faulty).copied().max().unwrap_or(0);
        saved.heads.push(page(rows, PageRequest { from: Key { lane, position: 0 }, bytes: 1 }, through)?);
    }
    Ok(saved)
}

fn load_row(saved: &mut Saved, key: &[u8], row: &[u8]) -> Result<(), Error> {
    match key.first().copied() {
        Some(format::LEDGER) => saved.ledger = format::decode(row)?,
        Some(format::SESSION) if let Some(name) = format::text(key)?.strip_suffix('\0') => {
            let session =
                saved.sessions.get_mut(name).ok_or_else(|| Error::Damaged("markers have no session".into()))?;
            (session.markers, session.repeats_before) = format::decode(row)?;
        }
        Some(format::LAST_VALUE) => saved.last_values.push(format::decode(row)?),
        Some(format::SESSION) => drop(saved.sessions.insert(format::text(key)?.into(), format::decode(row)?)),
        Some(format::LANE) => saved.lanes.push((format::number(key)?, format::decode(row)?)),
        Some(format::RETAINED) if let Some((destination, topic)) = format::text(key)?.rsplit_once('\0') => {
            saved.retained.insert((destination.into(), topic.into()), format::decode(row)?);
        }
        _ => return Err(Error::Damaged("a key is of no known kind".into())),
    }
    Ok(())
}

/// A lane's messages, from a position on.
pub(super) fn records(
    rows: &Rows,
    lane: LaneId,
    from: Position,
) -> Result<impl Iterator<Item = Result<(Position, Record), Error>>, Error> {
    let [first, last] = [from, Position::MAX].map(|position| format::record_key(Key { lane, position }));
    Ok(rows.range(&first[..]..=&last[..])?.map(|row| {
        let (key, row) = row?;
        Ok((format::number(key.value())?, format::decode(row.value())?))
    }))
}

/// Reads past the size asked for until it has reached the position `through`.
pub(super) fn page(rows: &Rows, request: PageRequest, through: Position) -> Result<Page, Error> {
    let mut page = Page { lane: request.from.lane, records: Vec::new() };
    let mut bytes = 0;
    for found in records(rows, request.from.lane, request.from.position)? {
        let (position, record) = found?;
        bytes += record.size();
        page.records.push((position, record));
        if bytes >= request.bytes && position >= through {
            break;
        }
    }
    Ok(page)
}

fn history(rows: &Rows) -> Result<Vec<Entry>, Error> {
    rows.range(&[format::HISTORY][..]..)?.map(|row| format::decode(row?.1.value())).collect()
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;

    use super::*;

    fn of_format(version: u32) -> Store {
        let store = Store::create(InMemoryBackend::new(), 1).unwrap();
        let transaction = store.database.begin_write().unwrap();
        let header = Header { version, queue_id: 1 };
        write::put(&mut transaction.open_table(ROWS).unwrap(), &[format::HEADER], Some(&header)).unwrap();
        transaction.commit().unwrap();
        store
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let refusal = of_format(format::VERSION + 1).load().unwrap_err();
        assert!(!refusal.may_pass() && refusal.to_string().contains("has format 3"), "{refusal}");
    }

    #[test]
    fn an_older_format_is_raised_by_the_first_commit_and_not_by_reading() {
        let mut store = of_format(1);
        let version = |store: &Store| header(&store.rows().unwrap()).unwrap().version;
        store.load().unwrap();
        store.run(Job::default()).unwrap();
        assert_eq!(version(&store), 1);
        store.run(Job { changes: vec![Change::Ledger(Default::default())], ..Job::default() }).unwrap();
        assert_eq!((version(&store), store.load().unwrap().queue_id), (2, 1));
    }
}
