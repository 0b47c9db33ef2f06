//! Text to tokens.

use std::ops::Range;

use super::operator::Binary;
use super::{Error, Refusal};
use crate::value::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Literal(Value),
    Name(&'a str),
    Binary(Binary),
    /// The word, which binds more loosely than `!`.
    Not,
    /// One of `( ) [ ] , . ! ~`.
    Mark(char),
    End,
}

/// The last token is always [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, Range<usize>)>, Error> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let after_dot = matches!(tokens.last(), Some((Token::Mark('.'), _)));
        let (token, length) = match first {
            '\'' | '"' => string(rest, first),
            '`' => quoted_name(rest),
            _ if is_word(first) && after_dot => (Ok(Token::Name(word(rest))), word(rest).len()),
            '0'..='9' => number(rest),
            _ if is_word(first) => (Ok(keyword_or_name(word(rest))), word(rest).len()),
            _ => symbol(rest, first),
        };
        let span = start..start + length;
        tokens.push((token.map_err(|refusal| refusal.at(span.clone()))?, span));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()..text.len()));
    Ok(tokens)
}

/// A token or its fault, and the bytes that it takes.
type Scanned<'a> = (Result<Token<'a>, Refusal>, usize);

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn word(text: &str) -> &str {
    &text[..text.find(|c| !is_word(c)).unwrap_or(text.len())]
}

/// Keywords take any letter case, as they do in a PLC's Structured Text.
fn keyword_or_name(word: &str) -> Token<'_> {
    match word.to_ascii_lowercase().as_str() {
        "true" => Token::Literal(Value::Bool(true)),
        "false" => Token::Literal(Value::Bool(false)),
        "null" => Token::Literal(Value::Null),
        "and" => Token::Binary(Binary::And),
        "or" => Token::Binary(Binary::Or),
        "not" => Token::Not,
        _ => Token::Name(word),
    }
}

fn quoted_name(text: &str) -> Scanned<'_> {
    match text[1..].split_once('`') {
        Some((name, _)) => (Ok(Token::Name(name)), name.len() + 2),
        None => (Err(Refusal::new("this name has no closing backtick")), text.len()),
    }
}

fn string(text: &str, quote: char) -> Scanned<'_> {
    let mut content = String::new();
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return (Ok(Token::Literal(Value::Text(content.into()))), at + 1);
        }
        content.push(match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some((_, 'n')) => '\n',
            Some((_, 'r')) => '\r',
            Some((_, 't')) => '\t',
            Some((_, same @ ('\\' | '\'' | '"'))) => same,
            Some((at, other)) => {
                let refusal = Refusal::new(format!("`\\{other}` is not an escape")).help("write a backslash as `\\\\`");
                return (Err(refusal), at + other.len_utf8());
            }
        });
    }
    (Err(Refusal::new(format!("this text has no closing {quote}"))), text.len())
}

fn number(text: &str) -> Scanned<'_> {
    let radix = match text.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0b" | "0B") => 2,
        _ => 10,
    };
    let mut length = word(text).len();
    for marks in [&['.'][..], &['+', '-']] {
        let fits = radix == 10 && (marks == ['.'] || text[..length].ends_with(['e', 'E']));
        let digits = text[length..].strip_prefix(marks).filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        length += digits.filter(|_| fits).map_or(0, |digits| 1 + word(digits).len());
    }
    let digits = text[..length].replace('_', "");
    let value = match radix {
        10 => decimal(&digits),
        _ => i128::from_str_radix(&digits[2..], radix).ok().map(Value::Int),
    };
    let refusal = || {
        Refusal::new(format!("`{}` is not a number", &text[..length]))
            .help("a name that starts with a digit goes in backticks")
    };
    (value.map(Token::Literal).ok_or_else(refusal), length)
}

/// An integer if the text is one, else a finite float.
pub fn decimal(text: &str) -> Option<Value> {
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float);
    text.parse().ok().map(Value::Int).or_else(float)
}

fn symbol(text: &str, first: char) -> Scanned<'_> {
    if text.starts_with("<>") {
        return (Err(Refusal::new("`<>` is not an operator").help("write `!=`")), 2);
    }
    let operators = Binary::INFIX.into_iter().filter(|operator| text.starts_with(operator.symbol()));
    if let Some(operator) = operators.max_by_key(|operator| operator.symbol().len()) {
        return (Ok(Token::Binary(operator)), operator.symbol().len());
    }
    let token = match first {
        '(' | ')' | '[' | ']' | ',' | '.' | '!' | '~' => Ok(Token::Mark(first)),
        '=' => Err(Refusal::new("`=` is not an operator").help("compare with `==`, `<=` or `>=`")),
        _ => Err(Refusal::new(format!("`{}` has no meaning here", first.escape_debug()))
            .help("text goes in 'quotes', and a name with odd characters in `backticks`")),
    };
    (token, first.len_utf8())
}
