//! TOML blocks, through `check` and `test`.
//!
//! A block with sources, destinations and notifications is a whole agent file. Any other is a fragment: it must be
//! a valid addition either to the sources and destinations that its page has shown so far, or to `plant.toml`.
//! A block of any language with a `title="NAME"` is that file, and the secrets are those in [`SECRETS`].

use std::path::Path;
use std::process::Command;

use toml::Table;

use super::assert_all_pass;
use super::page::{self, Page};

const PLANT: &str = include_str!("plant.toml");
const SECRETS: [&str; 1] = ["MES_PASSWORD"];

#[test]
fn every_toml_block_passes_check_and_its_tests() {
    assert_all_pass(20, page::all().iter().flat_map(check_page));
}

fn check_page(page: &Page) -> Vec<Result<(), String>> {
    let folder = tempfile::tempdir().unwrap();
    let titled = page.blocks.iter().filter_map(|block| Some((block.title.as_deref()?, &*block.text)));
    for (name, text) in titled.chain(SECRETS.map(|name| (name, "secret"))) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut shown = only(&PLANT.parse().unwrap(), &["destinations"]);
    let results = page
        .blocks_in(&["toml"])
        .map(|block| check_block(folder.path(), &block.text, &mut shown).map_err(|why| page.fault(block.line, why)));
    results.collect()
}

fn check_block(folder: &Path, text: &str, shown: &mut Table) -> Result<(), String> {
    let block: Table = text.parse().map_err(|cause| format!("{cause}"))?;
    let after_the_page = joined(shown, &block);
    *shown = only(&after_the_page, &["sources", "destinations"]);
    if ["sources", "destinations", "notifications"].iter().all(|key| block.contains_key(*key)) {
        return check_file(folder, text);
    }
    check_file(folder, &after_the_page.to_string()).or_else(|first| {
        let in_the_plant = joined(&PLANT.parse().unwrap(), &block).to_string();
        check_file(folder, &in_the_plant).map_err(|second| format!("after the page: {first}\nin plant.toml: {second}"))
    })
}

fn only(table: &Table, keys: &[&str]) -> Table {
    table.clone().into_iter().filter(|(key, _)| keys.contains(&&**key)).collect()
}

/// `[sources.plc]` in `addition` replaces `[sources.plc]` in `base`, and stands beside the other sources.
fn joined(base: &Table, addition: &Table) -> Table {
    let mut joined = base.clone();
    for (key, value) in addition.clone() {
        match (joined.get_mut(&key), value) {
            (Some(toml::Value::Table(named)), toml::Value::Table(more)) => named.extend(more),
            (_, value) => _ = joined.insert(key, value),
        }
    }
    joined
}

fn check_file(folder: &Path, text: &str) -> Result<(), String> {
    std::fs::write(folder.join("example.toml"), text).unwrap();
    let commands = if text.contains("[[tests]]") { &["check", "test"][..] } else { &["check"] };
    commands.iter().try_for_each(|command| {
        let mut plantpost = Command::new(env!("CARGO_BIN_EXE_plantpost"));
        plantpost.args([command, "example.toml"]).current_dir(folder).env("SECRETS", folder.join(""));
        let output = plantpost.output().unwrap();
        let said = || String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()).into_owned();
        output.status.success().then_some(()).ok_or_else(said)
    })
}

#[test]
fn a_variable_is_read_from_the_folder_of_secrets_as_the_manual_says() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("{PLANT}\n[agent]\nmax_queue_size = \"${{PLANT_QUEUE_SIZE}}\"");
    assert!(check_file(folder.path(), &file).unwrap_err().contains("`PLANT_QUEUE_SIZE` is not set"));
    std::fs::write(folder.path().join("PLANT_QUEUE_SIZE"), "1GiB\r\n").unwrap();
    check_file(folder.path(), &file).unwrap();
    std::fs::write(folder.path().join("PLANT_QUEUE_SIZE"), "hunter2\n").unwrap();
    assert!(!check_file(folder.path(), &file).unwrap_err().contains("hunter2"));
}
