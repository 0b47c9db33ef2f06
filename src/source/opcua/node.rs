//! Node ids as users write them (OPC 10000-6, 5.1.12).

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use opcua::types::{ByteString, Guid, Identifier, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    namespace: Namespace,
    identifier: Identifier,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Namespace {
    Index(u16),
    Uri(Arc<str>),
}

impl Node {
    /// The lasting form of `id`: by URI, where the server lists one.
    pub(super) fn of(id: &NodeId, namespaces: &[Arc<str>]) -> Self {
        let uri = namespaces.get(usize::from(id.namespace)).filter(|uri| id.namespace != 0 && !uri.is_empty());
        let namespace = uri.cloned().map_or(Namespace::Index(id.namespace), Namespace::Uri);
        Self { namespace, identifier: id.identifier.clone() }
    }

    pub fn namespace_uri(&self) -> Option<&Arc<str>> {
        match &self.namespace {
            Namespace::Uri(uri) => Some(uri),
            Namespace::Index(_) => None,
        }
    }

    /// `None` if the server has no such namespace.
    pub(super) fn resolve(&self, namespaces: &[Arc<str>]) -> Option<NodeId> {
        let namespace = match &self.namespace {
            Namespace::Index(index) => *index,
            Namespace::Uri(uri) => namespaces.iter().position(|known| known == uri)?.try_into().ok()?,
        };
        Some(NodeId { namespace, identifier: self.identifier.clone() })
    }
}

impl FromStr for Node {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start();
        let (prefix, rest) = text.split_once(';').unwrap_or((text, ""));
        let (namespace, rest) = match prefix.split_once('=').map(|(key, value)| (key.to_lowercase(), value.trim())) {
            Some((key, index)) if key == "ns" => {
                (Namespace::Index(index.parse().map_err(|_| "`ns=` takes a number; a URI goes after `nsu=`")?), rest)
            }
            Some((key, uri)) if key == "nsu" => {
                (Namespace::Uri(uri.replace("%3B", ";").replace("%3b", ";").replace("%25", "%").into()), rest)
            }
            _ => (Namespace::Index(0), text),
        };
        Ok(Self { namespace, identifier: identifier(rest.trim_start())? })
    }
}

/// Spaces are part of a text, even at its end.
fn identifier(text: &str) -> Result<Identifier, &'static str> {
    const NO_IDENTIFIER: &str = "it has no identifier: `s=`, `i=`, `g=` or `b=`, and then a value";
    let text = if text.starts_with(['s', 'S']) { text } else { text.trim_end() };
    let (kind, value) = text.split_once('=').filter(|(_, value)| !value.is_empty()).ok_or(NO_IDENTIFIER)?;
    match kind {
        "s" | "S" => Ok(value.into()),
        "i" | "I" => value.parse().map(Identifier::Numeric).map_err(|_| "`i=` takes a number; text goes after `s=`"),
        "g" | "G" => Guid::from_str(value).map(Identifier::from).map_err(|_| "`g=` takes a GUID"),
        "b" | "B" => ByteString::from_base64(value).map(Identifier::from).ok_or("`b=` takes Base64"),
        _ => Err(NO_IDENTIFIER),
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Namespace::Index(0) => {}
            Namespace::Index(index) => write!(f, "ns={index};")?,
            Namespace::Uri(uri) => write!(f, "nsu={};", uri.replace('%', "%25").replace(';', "%3B"))?,
        }
        self.identifier.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_it_was_written() {
        for text in [
            "i=2258",
            "s=a;b",
            "ns=2;s= Zone ",
            "ns=3;s=\"DB1\".\"Zone;1\"",
            "ns=2;g=09087e75-8e5e-499b-954f-f2a9603db28a",
            "nsu=http://example.com/a%3Bb/?c=d;b=AQID",
        ] {
            assert_eq!(text.parse::<Node>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn spaces_and_capitals_around_the_keys_do_not_matter() {
        assert_eq!(" NS=2; S=Zone".parse::<Node>(), "ns=2;s=Zone".parse());
        assert_eq!(" ns=2 ; I=7 ".parse::<Node>(), "ns=2;i=7".parse());
    }

    #[test]
    fn what_is_no_node_is_refused() {
        for text in ["", "é", "Zone1", "ns=2", "ns=2;Zone1", "ns=2;s=", "ns=urn:a;s=X", "ns=70000;i=1", "i=x", "g=1"] {
            assert!(text.parse::<Node>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_uri_resolves_to_its_present_index() {
        let node: Node = "nsu=urn:b;i=7".parse().unwrap();
        assert_eq!(node.resolve(&["urn:a".into(), "urn:b".into()]), Some(NodeId::new(1, 7u32)));
        assert_eq!(node.resolve(&["urn:a".into()]), None);
    }
}
