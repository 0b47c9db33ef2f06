//! The two ways to install that the manual gives.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::page::{self, Page};
use super::{assert_all_pass, leads_somewhere};
use crate::config::repository;
use crate::support::agent::Ran;

fn manifests(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let searched =
        entries.filter(|it| it.file_name() != "target" && !it.file_name().to_string_lossy().starts_with('.'));
    let found =
        searched.flat_map(|it| if it.file_type().unwrap().is_dir() { manifests(&it.path()) } else { vec![it.path()] });
    found.filter(|path| path.ends_with("Cargo.toml")).collect()
}

/// `cargo install --git` looks through the whole repository, and refuses to choose between two packages.
#[test]
fn the_repository_has_one_package_for_cargo_install_to_find() {
    assert_eq!(manifests(repository()), [repository().join("Cargo.toml")]);
}

#[test]
fn the_package_holds_all_that_its_manual_links_to() {
    let folder = tempfile::tempdir().unwrap();
    let (root, mut build) = (folder.path().join("root"), Command::new(repository().join("packaging/build")));
    build.arg(env!("CARGO_BIN_EXE_plantpost")).env("CARGO_TARGET_DIR", folder.path());
    let package = Ran::of(build.env("DPKG_DEB_COMPRESSOR_TYPE", "none")).ok();
    Ran::of(Command::new("dpkg-deb").args(["--extract", package.trim()]).arg(&root)).ok();

    // An absolute link leads to where the package would be installed.
    let manual = root.join("usr/share/doc/plantpost");
    for path in manual.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if let Ok(Ok(target)) = path.read_link().as_ref().map(|target| target.strip_prefix("/")) {
            std::fs::remove_file(&path).unwrap();
            std::os::unix::fs::symlink(root.join(target), &path).unwrap();
        }
    }
    let mut results = Vec::new();
    for source in page::all() {
        let page = Page::read(manual.join(source.path.strip_prefix(repository()).unwrap()));
        let links = page.links().filter(|(_, link)| !link.contains("://"));
        results.extend(
            links.map(|(line, link)| leads_somewhere(&page, link).then_some(()).ok_or(source.fault(line, link))),
        );
    }
    assert_all_pass(50, results);
}
