//! The start of a server's answer, fit for a log. Servers often repeat the key or the token that they refuse.

use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;

use super::{Credentials, Login, Settings};

const LONGEST: usize = 300;
/// Masking a value such as `1` would garble the text and protect nothing.
const SHORTEST_SECRET: usize = 4;
/// A shorter segment of the URL's path is a word such as `api`, and not a webhook's token.
const SHORTEST_PATH_SECRET: usize = 16;

/// The texts that an excerpt must not show.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(settings: &Settings) -> Self {
        let mut secrets = Self::default();
        settings.headers.0.values().for_each(|value| secrets.add_header(value));
        settings.proxy.iter().flat_map(|proxy| &proxy.login).for_each(|login| secrets.add_login(login));
        let mut endpoints = vec![&settings.endpoint];
        match &settings.login {
            Some(Login::Basic(login)) => secrets.add_login(login),
            Some(Login::OAuth2(oauth2)) => {
                secrets.add_login(&oauth2.client);
                secrets.add_login(&super::oauth2::form_encoded(&oauth2.client));
                endpoints.push(&oauth2.token_url);
            }
            None => {}
        }
        for endpoint in endpoints {
            let segments = endpoint.path.expose().split('/').filter(|segment| segment.len() >= SHORTEST_PATH_SECRET);
            let parameters = endpoint.query.iter().flat_map(|query| query.expose().split('&'));
            for text in segments.chain(parameters.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value))) {
                secrets.add(text);
                secrets.add(&percent_decode_str(text).decode_utf8_lossy());
            }
        }
        secrets
    }

    /// Both the whole value and what follows a scheme such as `Bearer`.
    pub fn add_header(&mut self, value: &HeaderValue) {
        let text = String::from_utf8_lossy(value.as_bytes());
        self.add(&text);
        self.add(text.split_once(' ').map_or("", |(_, rest)| rest));
    }

    fn add_login(&mut self, login: &Credentials) {
        self.add(login.password.expose());
        self.add_header(&login.basic());
    }

    /// Also as JSON would quote it, with its slashes escaped or not.
    fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET {
            let quoted = serde_json::Value::from(secret).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            self.0.extend([secret.into(), escaped.into(), escaped.replace('/', "\\/")]);
        }
    }

    pub fn excerpt(&self, body: &[u8]) -> String {
        let text = String::from_utf8_lossy(body);
        let mut rest = text.trim();
        let mut excerpt = String::new();
        while let Some(next) = rest.chars().next() {
            if excerpt.len() >= LONGEST {
                return excerpt + "…";
            }
            if let Some(length) = self.0.iter().filter(|secret| rest.starts_with(*secret)).map(String::len).max() {
                excerpt.push_str("<secret>");
                rest = &rest[length..];
                continue;
            }
            if !next.is_whitespace() && !next.is_control() {
                excerpt.push(next);
            } else if !excerpt.ends_with(' ') {
                excerpt.push(' ');
            }
            rest = &rest[next.len_utf8()..];
        }
        excerpt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_one_short_line_without_secrets() {
        let mut settings = Settings::new("http://localhost/api/0123456789abcdef?code=a%2Bbc&v=1".parse().unwrap());
        settings.headers.add("Authorization", "Token open/\"sesame").unwrap();
        let excerpt = |body: &str| Secrets::of(&settings).excerpt(body.as_bytes());
        assert_eq!(excerpt("\n no\r\n  \u{1b}[2Jpart 1 "), "no [2Jpart 1");
        assert_eq!(excerpt(r#"{"bad": "open\/\"sesame"} a+bc"#), r#"{"bad": "<secret>"} <secret>"#);
        assert_eq!(excerpt("/api/0123456789abcdef?code=a%2Bbc"), "/api/<secret>?code=<secret>");
        let long = "ä".repeat(148);
        assert_eq!(excerpt(&format!("{long}open/\"sesame and more")), format!("{long}<secret>…"));
    }
}
