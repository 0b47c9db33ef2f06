//! The `opcua` folder in the state directory: the client certificate, and for each source the one server
//! certificate that it trusts and the session that it has open.
//!
//! Certificates and keys appear whole or not at all. Only its owner can read a file. What root makes here belongs to
//! the owner of the folder that it goes in, so `sudo plantpost trust` leaves files that the agent can use.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::certificate::{self, Certificate, Identity, unusable};
use crate::source::opcua::{Error, KeyFiles};

const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    file_stem: String,
    /// The command that trusts this source's server.
    pub(super) trust_command: String,
}

impl Store {
    pub fn new(state_dir: &Path, source: &str) -> Self {
        Self {
            folder: state_dir.join("opcua"),
            file_stem: utf8_percent_encode(source, UNSAFE_IN_NAMES).to_string(),
            trust_command: format!("plantpost trust AGENT {source}"),
        }
    }

    fn file(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{}.{suffix}", self.file_stem))
    }

    pub fn trusted(&self) -> Result<Option<Certificate>, Error> {
        let path = self.file("server.der");
        if exists(&path)? { Certificate::read(&path).map(Some) } else { Ok(None) }
    }

    /// Replaces the certificate that was trusted before.
    pub fn trust(&self, certificate: &Certificate) -> Result<(), Error> {
        self.write(&self.file("server.der"), certificate.der(), Writing::Replace)
    }

    /// Made at first use. If two processes do so at once, both take the files of the first.
    pub(super) fn client(&self) -> Result<Identity, Error> {
        static ONE_KEY_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_KEY_AT_A_TIME.lock();
        let files = KeyFiles { certificate: self.folder.join("client.der"), key: self.folder.join("client.key") };
        if !exists(&files.certificate)? {
            if !exists(&files.key)? {
                self.write(&files.key, certificate::new_key()?.as_bytes(), Writing::KeepFirst)?;
            }
            let made = certificate::new_certificate(&certificate::read_key(&files.key)?)?;
            self.write(&files.certificate, &made, Writing::KeepFirst)?;
        }
        Identity::read(&files)
    }

    /// The file for the source's open session, locked. `None` while another process has it, as when `read`
    /// runs beside the agent, or if the agent has never run.
    pub(in crate::source::opcua) fn claim_session_file(&self) -> Option<File> {
        let path = self.file("session");
        if !path.exists() && self.folder.parent()?.exists() {
            self.write(&path, &[], Writing::KeepFirst).ok()?;
        }
        let no_links = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
        let file = File::options().read(true).write(true).custom_flags(no_links).open(path).ok()?;
        file.try_lock().ok().map(|()| file)
    }

    fn write(&self, path: &Path, bytes: &[u8], how: Writing) -> Result<(), Error> {
        self.try_write(path, bytes, how).map_err(|cause| denied(path, &cause))
    }

    fn try_write(&self, path: &Path, bytes: &[u8], how: Writing) -> io::Result<()> {
        make_folder(&std::path::absolute(&self.folder)?)?;
        if self.folder.is_symlink() {
            return Err(io::Error::other("its folder is a symbolic link"));
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        if let Some((user, group)) = rightful_owner(&self.folder)? {
            std::os::unix::fs::fchown(&file, Some(user), Some(group))?;
        }
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        match if how == Writing::Replace { file.persist(path) } else { file.persist_noclobber(path) } {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
            _ => File::open(&self.folder)?.sync_all(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Writing {
    Replace,
    KeepFirst,
}

fn exists(path: &Path) -> Result<bool, Error> {
    path.try_exists().map_err(|cause| denied(path, &cause))
}

fn denied(path: &Path, cause: &io::Error) -> Error {
    let hint =
        if cause.kind() == ErrorKind::PermissionDenied { "; run this as the agent's user or as root" } else { "" };
    unusable(path, format_args!("{cause}{hint}"))
}

fn rightful_owner(folder: &Path) -> io::Result<Option<(u32, u32)>> {
    let folder = folder.metadata()?;
    Ok(rustix::process::geteuid().is_root().then(|| (folder.uid(), folder.gid())))
}

/// Folders above the state directory are open to all, as other agents' users must pass through them.
fn make_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = folder.ancestors().take_while(|path| !path.exists()).collect();
    for (height, path) in missing.into_iter().enumerate().rev() {
        match DirBuilder::new().mode(if height < 2 { 0o700 } else { 0o755 }).create(path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
            made => made?,
        }
        if let Some((user, group)) = rightful_owner(path.parent().unwrap_or(path))? {
            std::os::unix::fs::lchown(path, Some(user), Some(group))?;
        }
    }
    Ok(())
}
