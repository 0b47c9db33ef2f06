//! How much TOML one agent may have. Parsing takes some hundred bytes for each token and a thousand for each table,
//! so both are counted first.

use std::fmt;

use toml_parser::lexer::TokenKind;

use super::files::LARGEST;

const MOST_TOKENS: usize = 5_000_000;
const MOST_TABLES: usize = 600_000;

/// What is left for the files that have not been read yet.
pub(super) struct Budget {
    bytes: usize,
    tokens: usize,
    tables: usize,
}

pub(super) enum Exceeded {
    Bytes,
    Tokens,
    Tables,
}

impl Budget {
    pub fn new() -> Self {
        Self { bytes: LARGEST as usize, tokens: MOST_TOKENS, tables: MOST_TABLES }
    }

    pub fn spend(&mut self, text: &str) -> Result<(), Exceeded> {
        self.bytes = self.bytes.checked_sub(text.len()).ok_or(Exceeded::Bytes)?;
        // The last two tokens that are no spaces, the latest first.
        let mut before = [TokenKind::Newline; 2];
        for token in toml_parser::Source::new(text).lex() {
            self.tokens = self.tokens.checked_sub(1).ok_or(Exceeded::Tokens)?;
            let may_open_table = match (token.kind(), before) {
                (TokenKind::Whitespace, _) => continue,
                (TokenKind::LeftCurlyBracket, _) | (TokenKind::LeftSquareBracket, [TokenKind::Newline, _]) => true,
                (TokenKind::Dot, [_, earlier]) => {
                    earlier == TokenKind::Dot || !is_decimal_point(text, token.span().start())
                }
                _ => false,
            };
            self.tables = self.tables.checked_sub(may_open_table.into()).ok_or(Exceeded::Tables)?;
            before = [token.kind(), before[0]];
        }
        Ok(())
    }
}

fn is_decimal_point(text: &str, at: usize) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit)
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bytes => "the agent file and its includes are together larger than 64 MiB",
            Self::Tables => "the agent file and its includes hold more than 600,000 tables and dots in keys",
            Self::Tokens => {
                "the agent file and its includes hold more than 5,000,000 keys, values, signs, spaces and line breaks"
            }
        })
    }
}
