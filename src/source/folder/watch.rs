//! Which files of a folder are ready, and which are on their way.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;
use wildmatch::WildMatch;

use super::Settings;
use super::files::{self, Found};
use crate::document::{Interchange, Note};
use crate::message::new_uuid;
use crate::system;

/// What programs call a file while they write it.
const TEMPORARY: [&str; 6] = [".*", "~*", "*.tmp", "*.part", "*.filepart", "Thumbs.db"];
/// An empty file is more likely begun than finished, so it must stay so this many times as long.
const PATIENCE_WITH_EMPTY: u32 = 10;
const PROBLEMS_SHOWN: usize = 5;

pub struct Taken {
    id: Uuid,
    file: Found,
    leave: bool,
}

impl Taken {
    pub fn note(&self) -> Note {
        if self.leave {
            (name_key(&self.file.name), Some(version(&self.file)))
        } else {
            (self.id.to_string(), Some(Vec::new()))
        }
    }
}

/// No id holds a slash.
fn name_key(name: &OsStr) -> String {
    format!("/{}", name.as_encoded_bytes().escape_ascii())
}

fn version(file: &Found) -> Vec<u8> {
    [&file.modified.as_nanosecond().to_be_bytes()[..], &file.size.to_be_bytes()].concat()
}

#[derive(Default)]
pub struct Round {
    pub files: Vec<(Taken, Interchange)>,
    pub forgotten: Vec<Note>,
    pub problems: Vec<String>,
    pub is_reachable: bool,
    /// Until the next round, unless a commit comes first.
    pub pause: Duration,
}

pub struct Watch {
    settings: Settings,
    patterns: Vec<WildMatch>,
    /// As committed, or about to be.
    notes: HashMap<String, Vec<u8>>,
    /// Handed over, and not yet known to be committed.
    uncommitted: HashSet<Uuid>,
    /// Each file that is not taken yet, and since when it has been as it is.
    seen: HashMap<OsString, (Found, Instant)>,
    /// Each with its id, if it is in `taking/` already.
    ready: VecDeque<(Found, Option<Uuid>)>,
    next_look: Instant,
    problems: Vec<String>,
    is_reachable: bool,
    random: fastrand::Rng,
}

impl Watch {
    pub fn new(settings: Settings, notes: Vec<(String, Vec<u8>)>) -> Self {
        let patterns = settings.patterns.clone().unwrap_or_else(|| TEMPORARY.map(String::from).into());
        Self {
            patterns: patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern)).collect(),
            settings,
            notes: notes.into_iter().collect(),
            uncommitted: HashSet::new(),
            seen: HashMap::new(),
            ready: VecDeque::new(),
            next_look: Instant::now(),
            problems: Vec::new(),
            is_reachable: false,
            random: fastrand::Rng::with_seed(system::seed()),
        }
    }

    /// Puts away what is committed, and takes as many files and about as many bytes as there is room for.
    pub fn round(&mut self, committed: Vec<Taken>, (count, bytes): (usize, usize)) -> Round {
        let mut round = Round::default();
        committed.iter().for_each(|taken| _ = self.uncommitted.remove(&taken.id));
        let moved = committed.into_iter().filter(|taken| !taken.leave).map(|taken| (taken.id, taken.file)).collect();
        self.put_away(moved, &mut round);
        if self.ready.is_empty() && self.next_look <= Instant::now() {
            self.look(&mut round);
        }
        let mut read = 0;
        while round.files.len() < count
            && read < bytes
            && let Some((file, id)) = self.ready.pop_front()
        {
            match self.take(&file, id) {
                Ok(taken) => round.files.extend(taken.inspect(|(_, interchange)| read += interchange.bytes.len())),
                Err(cause) => self.complain(&file.name, "taken", &cause),
            }
        }
        let pause = if self.ready.is_empty() { self.next_look - Instant::now() } else { self.interval() };
        Round { problems: self.problems.clone(), is_reachable: self.is_reachable, pause, ..round }
    }

    fn interval(&self) -> Duration {
        (self.settings.settle / 4).clamp(Duration::from_millis(25), Duration::from_secs(1))
    }

    fn complain(&mut self, name: &OsStr, verb: &str, cause: &io::Error) {
        let advice = match cause.kind() {
            io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::PermissionDenied if !self.settings.leave => {
                "; let the agent read it and write to the folder, or set after = \"leave\""
            }
            _ => "",
        };
        if self.problems.len() < PROBLEMS_SHOWN {
            self.problems.push(format!("the file {name:?} cannot be {verb}: {cause}{advice}"));
        }
    }

    /// A share cannot be relied on to tell of changes, so it is listed. That takes a tenth of the time at most.
    fn look(&mut self, round: &mut Round) {
        let began = Instant::now();
        self.problems.clear();
        let is_wanted = |name: &OsStr| {
            self.patterns.iter().any(|pattern| pattern.matches(&name.to_string_lossy()))
                == self.settings.patterns.is_some()
        };
        let listed = files::list(&self.settings.path, is_wanted);
        let looked = listed.and_then(|listed| self.recover(round).map(|()| self.find_ready(listed, round)));
        self.is_reachable = looked.is_ok();
        if let Err(cause) = looked {
            let path = self.settings.path.display();
            self.problems.push(format!("the folder {path} cannot be read: {cause}; create it, or mount its share"));
        }
        self.next_look = Instant::now() + self.interval().max(began.elapsed() * 9);
    }

    /// Takes up what a crash or a failed call has left in `taking/`.
    fn recover(&mut self, round: &mut Round) -> io::Result<()> {
        let (mut committed, mut unread) = (Vec::new(), Vec::new());
        let being_taken = files::being_taken(&self.settings.path)?;
        let present: HashSet<Uuid> = being_taken.iter().map(|(id, _)| *id).collect();
        for (id, file) in being_taken.into_iter().filter(|(id, _)| !self.uncommitted.contains(id)) {
            match file {
                None => drop(std::fs::remove_dir(files::taking(&self.settings.path, id))),
                Some(file) if self.notes.contains_key(&id.to_string()) => committed.push((id, file)),
                Some(file) => unread.push((file, Some(id))),
            }
        }
        self.put_away(committed, round);
        unread.sort_by(|a, b| a.0.order(&b.0));
        self.ready.extend(unread);
        // An empty mount point, where the share should be, says nothing of what was put away.
        let has_ids = self.notes.keys().any(|key| !key.starts_with('/'));
        if !self.settings.leave && has_ids && files::was_taken_from(&self.settings.path) {
            files::sync_put_away(&self.settings.path)?;
            self.forget(|key| key.parse().is_ok_and(|id| !present.contains(&id)), round);
        }
        Ok(())
    }

    fn forget(&mut self, is_gone: impl Fn(&str) -> bool, round: &mut Round) {
        round.forgotten.extend(self.notes.extract_if(|key, _| is_gone(key)).map(|(key, _)| (key, None)));
    }

    /// No file passes an older one that has yet to settle.
    fn find_ready(&mut self, mut listed: Vec<Found>, round: &mut Round) {
        if self.settings.leave && !listed.is_empty() {
            let present: HashSet<String> = listed.iter().map(|file| name_key(&file.name)).collect();
            self.forget(|key| key.starts_with('/') && !present.contains(key), round);
        }
        listed.retain(|file| self.notes.get(&name_key(&file.name)) != Some(&version(file)));
        let (now, mut before, mut is_held) = (Instant::now(), std::mem::take(&mut self.seen), false);
        for file in listed {
            let since = before.remove(&file.name).filter(|(seen, _)| *seen == file).map_or(now, |(_, since)| since);
            let has_settled =
                now - since >= self.settings.settle * if file.size == 0 { PATIENCE_WITH_EMPTY } else { 1 };
            is_held |= !has_settled && file.size > 0;
            if has_settled && !is_held {
                self.ready.push_back((file.clone(), None));
            }
            self.seen.insert(file.name.clone(), (file, since));
        }
    }

    /// `None` if the file has changed since it was listed.
    fn take(&mut self, file: &Found, claimed: Option<Uuid>) -> io::Result<Option<(Taken, Interchange)>> {
        let (root, leave) = (&self.settings.path, self.settings.leave && claimed.is_none());
        if claimed.is_none() && !files::is_unchanged(root, file) {
            return Ok(None);
        }
        let id = claimed.unwrap_or_else(|| new_uuid(Timestamp::now(), &mut self.random));
        if !leave {
            claimed.map_or_else(|| files::claim(root, &file.name, id), |_| Ok(()))?;
            files::sync_claim(root, id)?;
        }
        let interchange = files::read(&if leave { root.clone() } else { files::taking(root, id) }, file, id)?;
        if leave && !files::is_unchanged(root, file) {
            return Ok(None);
        }
        let taken = Taken { id, file: file.clone(), leave };
        let (key, note) = taken.note();
        self.notes.insert(key, note.unwrap_or_default());
        self.uncommitted.insert(id);
        self.seen.remove(&file.name);
        Ok(Some((taken, interchange)))
    }

    fn put_away(&mut self, committed: Vec<(Uuid, Found)>, round: &mut Round) {
        let mut moved = Vec::new();
        for (id, file) in committed {
            match files::put_away(&self.settings.path, &file.name, id) {
                Ok(()) => moved.push(id.to_string()),
                Err(cause) => self.complain(&file.name, "moved to done/", &cause),
            }
        }
        if !moved.is_empty() && files::sync_put_away(&self.settings.path).is_ok() {
            moved.iter().for_each(|key| _ = self.notes.remove(key));
            round.forgotten.extend(moved.into_iter().map(|key| (key, None)));
        }
    }
}
