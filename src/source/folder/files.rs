//! What is done to the files of a folder. Each call blocks.

use std::cmp::Ordering;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read as _};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use uuid::Uuid;

use super::hang::Progress;
use crate::document::{Interchange, LARGEST, Origin};

const TAKING: &str = "taking";
pub const DONE: &str = "done";
/// A file is read in pieces, so that a slow link shows progress.
const PIECE: u64 = 256 << 10;

/// One version of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub name: OsString,
    pub modified: Timestamp,
    pub size: u64,
}

impl FileVersion {
    fn new(name: OsString, metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default();
        Self { name, modified, size: metadata.len() }
    }

    /// Whether it is in `done/`. Its name is then its path within the source's folder.
    pub fn is_moved(&self) -> bool {
        self.name.as_encoded_bytes().contains(&b'/')
    }

    /// Oldest first. File times are coarse, so ties go by name, with `9` before `10`.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.modified, self.name.len(), &self.name).cmp(&(other.modified, other.name.len(), &other.name))
    }
}

#[derive(Default)]
pub struct Listing {
    /// The plain files, oldest first. A link is not followed.
    pub files: Vec<FileVersion>,
    pub failures: Vec<(OsString, io::Error)>,
}

/// A folder in `taking/`, named `ID.OWNER`, which holds one file. Version 0.1.0 named it `ID`.
pub struct Entry {
    pub id: Uuid,
    pub owner: Owner,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    This,
    Another,
    Unnamed,
}

/// The folder of one source.
pub struct Folder {
    pub root: PathBuf,
    /// What marks the source's own entries in `taking/`.
    owner: String,
    progress: Progress,
}

impl Folder {
    /// Only the notes of one source in one queue can tell whether an entry is committed, so they own it.
    pub fn new(root: PathBuf, queue_id: u64, source: &str, progress: Progress) -> Self {
        Self { root, owner: format!("{queue_id:016x}{:08x}", crc32fast::hash(source.as_bytes())), progress }
    }

    pub fn list(&self, folder: &Path, wanted: impl Fn(&OsStr) -> bool) -> io::Result<Listing> {
        let mut listing = Listing::default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            match wanted(&name).then(|| entry.metadata()) {
                Some(Ok(metadata)) if metadata.is_file() => listing.files.push(FileVersion::new(name, &metadata)),
                Some(Err(cause)) if cause.kind() != ErrorKind::NotFound => listing.failures.push((name, cause)),
                _ => {}
            }
            self.progress.step();
        }
        listing.files.sort_by(FileVersion::order);
        Ok(listing)
    }

    /// The plain file at that path within the folder.
    pub fn look_at(&self, path: &OsStr) -> Option<FileVersion> {
        let now = fs::symlink_metadata(self.root.join(path));
        self.progress.step();
        now.ok().filter(Metadata::is_file).map(|now| FileVersion::new(path.into(), &now))
    }

    pub fn is_unchanged(&self, file: &FileVersion) -> bool {
        self.look_at(&file.name).as_ref() == Some(file)
    }

    /// Where this source's entry of that id is.
    pub fn entry(&self, id: Uuid) -> PathBuf {
        self.root.join(TAKING).join(format!("{id}.{}", self.owner))
    }

    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let listed = match fs::read_dir(self.root.join(TAKING)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed?,
        };
        let mut entries = Vec::new();
        for entry in listed {
            let path = entry?.path();
            let Some(id) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) else { continue };
            let owner = match path.extension() {
                None => Owner::Unnamed,
                Some(owner) if *owner == *self.owner => Owner::This,
                Some(_) => Owner::Another,
            };
            entries.push(Entry { id, owner, path });
        }
        Ok(entries)
    }

    /// An entry has no file if a crash came just before or after a rename.
    pub fn file_in(&self, entry: &Entry) -> io::Result<Option<FileVersion>> {
        let mut listing = self.list(&entry.path, |_| true)?;
        listing.failures.pop().map_or_else(|| Ok(listing.files.pop()), |(_, cause)| Err(cause))
    }

    /// Makes an entry this source's own. Of two sources that try, one finds it gone.
    pub fn adopt(&self, entry: &Entry) -> io::Result<()> {
        fs::rename(&entry.path, self.entry(entry.id))
    }

    /// Frees the name for the next file. A file that cannot be read is left where it is.
    pub fn claim(&self, name: &OsStr, id: Uuid) -> io::Result<()> {
        let (path, own) = (self.root.join(name), self.entry(id));
        File::open(&path)?;
        make_folder(&self.root.join(TAKING)).and_then(|()| make_folder(&own))?;
        fs::rename(path, own.join(name)).inspect_err(|_| _ = fs::remove_dir(&own))
    }

    /// Makes the id outlast a power cut.
    pub fn sync_claim(&self, id: Uuid) -> io::Result<()> {
        [&self.entry(id), &self.root.join(TAKING), &self.root].into_iter().try_for_each(|folder| self.sync(folder))
    }

    pub fn read(&self, folder: &Path, file: &FileVersion, id: Uuid) -> io::Result<Interchange> {
        let (opened, mut bytes) = (File::open(folder.join(&file.name))?, Vec::new());
        let size = opened.metadata()?.len();
        if size <= LARGEST as u64 {
            bytes.reserve_exact(size as usize + 1);
            while bytes.len() <= LARGEST && (&opened).take(PIECE).read_to_end(&mut bytes)? as u64 == PIECE {
                self.progress.step();
            }
        }
        let interchange =
            Interchange::new(id, Origin::File { name: file.name.to_string_lossy().into() }, file.modified, bytes);
        Ok(Interchange { oversize: (size > LARGEST as u64).then_some(size).or(interchange.oversize), ..interchange })
    }

    /// Moves a committed file to `done/`. If its name is in use there, the id goes before the extension.
    /// Returns its path within the folder.
    pub fn move_to_done(&self, name: &OsStr, id: Uuid) -> io::Result<OsString> {
        let (own, done, path) = (self.entry(id), self.root.join(DONE), Path::new(name));
        make_folder(&done)?;
        let (stem, extension) = (path.file_stem().unwrap_or_default().to_string_lossy(), path.extension());
        let unique = Path::new(&format!("{}.{id}", &stem[..stem.floor_char_boundary(180)]))
            .with_added_extension(extension.unwrap_or_default());
        let target = if fs::symlink_metadata(done.join(name)).is_ok() { &unique } else { path };
        fs::rename(own.join(name), done.join(target))?;
        self.progress.step();
        // If that fails, the next look finds the entry empty and tries again.
        _ = fs::remove_dir(own);
        Ok(Path::new(DONE).join(target).into())
    }

    /// Only after this may the notes of the files that were moved to `done/` be forgotten.
    pub fn sync_moves(&self) -> io::Result<()> {
        [DONE, TAKING].into_iter().try_for_each(|folder| self.sync(&self.root.join(folder)))
    }

    /// Some network file systems cannot sync a folder. Their server has made a rename durable when it answers.
    fn sync(&self, folder: &Path) -> io::Result<()> {
        let synced = File::open(folder).and_then(|folder| folder.sync_all());
        self.progress.step();
        synced.or_else(|cause| match cause.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::NotFound => Ok(()),
            _ => Err(cause),
        })
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|cause| if cause.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(cause) })
}
