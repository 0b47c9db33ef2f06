//! How much TOML one agent may have. Parsing takes some hundred bytes for each token, so tokens are counted first.

use std::fmt;

use super::files::LARGEST;

const MOST_TOKENS: usize = 5_000_000;

/// What is left for the files that have not been read yet.
pub(super) struct Budget {
    bytes: usize,
    tokens: usize,
}

pub(super) enum Exceeded {
    Bytes,
    Tokens,
}

impl Budget {
    pub fn new() -> Self {
        Self { bytes: LARGEST as usize, tokens: MOST_TOKENS }
    }

    pub fn spend(&mut self, text: &str) -> Result<(), Exceeded> {
        self.bytes = self.bytes.checked_sub(text.len()).ok_or(Exceeded::Bytes)?;
        let tokens = toml_parser::Source::new(text).lex().take(self.tokens + 1).count();
        self.tokens = self.tokens.checked_sub(tokens).ok_or(Exceeded::Tokens)?;
        Ok(())
    }
}

impl fmt::Display for Exceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bytes => "the agent file and its includes are together larger than 64 MiB",
            Self::Tokens => {
                "the agent file and its includes hold more than 5,000,000 keys, values, signs, spaces and line breaks"
            }
        })
    }
}
