//! Finds two connections to one broker that have the same `client_id`.

use super::{Data, Item};
use crate::mqtt::Endpoint;

/// `tables` are those of the sources and destinations that connect to a broker.
pub(super) fn check<'a>(tables: impl Iterator<Item = Item<'a>>) {
    let mut earlier: Vec<(&str, &str, Endpoint)> = Vec::new();
    for table in tables {
        let Some((id, endpoint)) = text(table, "client_id").zip(text(table, "url").and_then(|url| url.parse().ok()))
        else {
            continue;
        };
        let on_host =
            || earlier.iter().filter(|(_, other_id, other)| *other_id == id && host(other) == host(&endpoint));
        let help = "give each its own `client_id`, or leave it out";
        if let Some((first, ..)) = on_host().find(|(.., other)| other.port == endpoint.port) {
            table
                .key_error(format_args!(
                    "`{first}` has the same broker and `client_id`, so each would throw the other off"
                ))
                .help(help);
        } else if let Some((first, ..)) = on_host().next() {
            table
                .warning(format_args!(
                    "`{first}` has the same host and `client_id`; if both ports are one broker's, each will throw the other off"
                ))
                .help(help);
        }
        earlier.push((table.key, id, endpoint));
    }
}

/// Records no problem, because the table's own reader does.
fn text<'a>(table: Item<'a>, key: &str) -> Option<&'a str> {
    match &table.node.entries().iter().find(|entry| entry.key == key)?.node.data {
        Data::Text(text) | Data::Loose(text) => Some(text),
        _ => None,
    }
}

/// One spelling for each host, as far as that takes no look-up.
fn host(endpoint: &Endpoint) -> String {
    let name = endpoint.host.trim_matches(['[', ']', '.']).to_lowercase();
    if ["127.0.0.1", "::1"].contains(&&*name) { "localhost".into() } else { name }
}
