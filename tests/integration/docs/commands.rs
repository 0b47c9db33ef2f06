//! Command lines, against the argument parser. In prose a command may stop short, and `[WORD]` is optional.

use clap::error::ErrorKind;

use super::{assert_all_pass, page};

#[test]
fn every_command_in_a_block_parses() {
    let mut results = Vec::new();
    for page in page::all() {
        for block in page.blocks_in(&["console", "sh"]) {
            let joined = block.text.replace("\\\n", " ");
            let typed =
                joined.lines().filter_map(|line| line.strip_prefix(if block.language == "sh" { "" } else { "$ " }));
            for words in typed.flat_map(commands) {
                results.push(parse(&words, &[]).map_err(|why| page.fault(block.line, why)));
            }
        }
    }
    assert_all_pass(20, results);
}

#[test]
fn every_command_in_the_prose_parses() {
    let short = [ErrorKind::MissingRequiredArgument, ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand];
    let mut results = Vec::new();
    for page in page::all() {
        for (line, span) in page.code_spans() {
            for words in commands(&span.replace(['[', ']'], "")) {
                results.push(parse(&words, &short).map_err(|why| page.fault(line, why)));
            }
        }
    }
    assert_all_pass(30, results);
}

fn parse(words: &[String], allowed: &[ErrorKind]) -> Result<(), String> {
    match plantpost::cli::command().try_get_matches_from(words) {
        Err(error) if error.exit_code() != 0 && !allowed.contains(&error.kind()) => {
            Err(format!("`{}`: {error}", words.join(" ")))
        }
        _ => Ok(()),
    }
}

/// The calls of plantpost in a line of shell, each from the program's name on.
fn commands(line: &str) -> Vec<Vec<String>> {
    let line = line.replace("cargo run --release --", "plantpost").replace("UUID", &uuid::Uuid::max().to_string());
    let words = words(&line);
    let code = words.split(|word| word == "#").next().unwrap();
    let calls = code.split(|word| ["|", "&", "&&", ">", ">>", "<"].contains(&&**word)).filter_map(|call| {
        let start = call.iter().position(|word| word != "sudo" && !word.contains('='))?;
        (call[start] == "plantpost").then(|| call[start..].to_vec())
    });
    calls.collect()
}

fn words(line: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in line.chars() {
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            (' ', None) => words.push(String::new()),
            _ => words.last_mut().unwrap().push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
