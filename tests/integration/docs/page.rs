//! The manual's pages, divided into fenced blocks and the prose between them.

use std::path::PathBuf;

use crate::config::{repository, shipped};

pub struct Page {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// Paragraphs, and the rows of tables, each with the number of its first line.
    pub prose: Vec<(usize, String)>,
}

pub struct Block {
    pub line: usize,
    pub language: String,
    /// From a fence like ```` ```json title="part.schema.json" ````.
    pub title: Option<String>,
    pub text: String,
}

pub fn all() -> Vec<Page> {
    let mut paths = shipped("docs");
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    paths.into_iter().chain([repository().join("README.md")]).map(Page::read).collect()
}

impl Page {
    pub fn read(path: PathBuf) -> Self {
        let text = std::fs::read_to_string(&path).unwrap();
        let mut page = Self { path, blocks: Vec::new(), prose: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        let mut continues = false;
        while let Some((number, line)) = lines.next() {
            if let Some(fence) = line.trim_start().strip_prefix("```") {
                let body = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
                page.blocks.push(Block {
                    line: number,
                    language: fence.split(' ').next().unwrap().into(),
                    title: fence.split('"').nth(1).map(Into::into),
                    text: body.flat_map(|line| [line, "\n"]).collect(),
                });
            } else if let Some((_, paragraph)) = page.prose.last_mut().filter(|_| continues) {
                *paragraph += &format!(" {}", line.trim());
            } else {
                page.prose.push((number, line.into()));
            }
            continues = !line.is_empty() && !line.trim_start().starts_with(['|', '#']) && !line.contains("```");
        }
        page
    }

    pub fn blocks_in<'a>(&'a self, languages: &'a [&str]) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(|block| languages.contains(&&*block.language))
    }

    /// What stands between backticks in the prose.
    pub fn code_spans(&self) -> impl Iterator<Item = (usize, &str)> {
        self.prose.iter().flat_map(|(line, text)| text.split('`').skip(1).step_by(2).map(|span| (*line, span)))
    }

    pub fn links(&self) -> impl Iterator<Item = (usize, &str)> {
        self.prose.iter().flat_map(|(line, text)| {
            let outside_code = text.split('`').step_by(2);
            outside_code.flat_map(|text| text.split("](").skip(1)).map(|rest| (*line, rest.split(')').next().unwrap()))
        })
    }

    /// The headings as GitHub spells them in a link.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.iter().filter(|(_, text)| text.starts_with('#')).map(|(_, heading)| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
        })
    }

    pub fn fault(&self, line: usize, what: impl std::fmt::Display) -> String {
        format!("{}:{line}: {what}", self.path.strip_prefix(repository()).unwrap().display())
    }
}
