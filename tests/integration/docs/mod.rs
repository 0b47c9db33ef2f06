//! Every example in the README and in `docs/` is one that the product accepts.

mod agent_files;
mod commands;
mod install;
mod page;

use page::Page;
use serde_json::Value;

/// `least` guards against a change of style that would hide the examples from a test.
#[track_caller]
fn assert_all_pass(least: usize, results: impl IntoIterator<Item = Result<(), String>>) {
    let results: Vec<_> = results.into_iter().collect();
    assert!(results.len() >= least, "only {} examples were found", results.len());
    let faults: Vec<String> = results.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let pages = page::all();
    let links = pages.iter().flat_map(|page| page.links().map(move |(line, link)| (page, line, link)));
    let relative = links.filter(|(_, _, link)| !link.contains("://"));
    let follow = |(page, line, link)| leads_somewhere(page, link).then_some(()).ok_or_else(|| page.fault(line, link));
    assert_all_pass(50, relative.map(follow));
}

fn leads_somewhere(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    target.exists() && (anchor.is_empty() || Page::read(target).anchors().any(|known| known == anchor))
}

#[test]
fn every_json_block_parses_and_every_envelope_is_whole() {
    let pages = page::all();
    let blocks = pages.iter().flat_map(|page| page.blocks_in(&["json"]).map(move |block| (page, block)));
    assert_all_pass(2, blocks.map(|(page, block)| check_json(&block.text).map_err(|why| page.fault(block.line, why))));
}

fn check_json(text: &str) -> Result<(), String> {
    serde_json::Deserializer::from_str(text).into_iter::<Value>().try_for_each(|value| {
        let value = value.map_err(|cause| cause.to_string())?;
        if value.get("uuid").is_none() || value.get("data").is_none() {
            return Ok(());
        }
        let text = |key: &str| value[key].as_str().unwrap_or_default();
        let is_whole = text("uuid").parse::<uuid::Uuid>().is_ok()
            && text("time").parse::<jiff::Timestamp>().is_ok()
            && ["agent", "notification", "redelivery_count"].iter().all(|key| value.get(key).is_some())
            && value["stream"].is_string() == value["seq"].is_u64();
        is_whole.then_some(()).ok_or_else(|| "this envelope lacks a field, or has a wrong one".into())
    })
}
