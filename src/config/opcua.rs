//! The table of a source with `type = "opcua"`.

use std::collections::HashSet;
use std::time::Duration;

use super::source::Read;
use super::tag::{self, Declared, Tags};
use super::{Explanation, Item, Key, Keys, Section, Shape};
use crate::agent::Source;
use crate::catalog::{Demand, SourceInfo, TagIndex};
use crate::secret::Secret;
use crate::source::opcua::{Events, KeyFiles, Layout, Mode, Node, Security, Server, Settings, Tag, User};
use crate::source::tag::Timestamps;
use crate::value::Kind;

const SECURITY: Shape = Shape::Choice(&[
    "strongest",
    "none",
    "Aes256Sha256RsaPss",
    "Basic256Sha256",
    "Aes128Sha256RsaOaep",
    "Basic256",
    "Basic128Rsa15",
]);

const TAG_KEYS: Keys =
    &[&[Key::new("node", Shape::Text, "nsu=URI;s=Name or ns=2;s=Name; also with i=, g= or b=.").required()], tag::KEYS];

const EVENT_KEYS: Keys = &[&[
    Key::new("node", Shape::Text, "The object that notifies of the events. By default, the server.").default(SERVER),
    Key::new("type", Shape::Text, "The node of an event type. By default, events of every type are taken."),
    Key::new(
        "fields",
        Shape::Either(&[Shape::List(&Shape::Text), Shape::Map(&Shape::Text)]),
        "Browse paths such as \"ActiveState/Id\", in a list or by the names that documents are to have for them.",
    ),
    Key::new("queue_size", Shape::Integer(1, 100_000), "Events that the server keeps for the agent.").default("1000"),
]];
const SERVER: &str = "i=2253";
const USUAL_FIELDS: [&str; 6] = ["EventId", "EventType", "SourceName", "Time", "Message", "Severity"];

pub const KEYS: Keys = &[
    &[
        Key::new("type", Shape::Choice(&["opcua"]), "The protocol.").required(),
        Key::new("url", Shape::Text, "opc.tcp://host:4840.").required(),
        Key::new("mode", Shape::Choice(&["subscribe", "poll"]), "How values are fetched.").default("subscribe"),
        Key::new("queue_size", Shape::Integer(1, 100_000), "Values that the server keeps for each node.")
            .default("100"),
        Key::new("security", SECURITY, "The security policy. \"none\" is open to anyone.").default("strongest"),
        Key::new("encrypt", Shape::Bool, "False signs messages without encrypting them.").default("true"),
        Key::new("username", Shape::Text, "The user to log in as."),
        Key::new("password", Shape::Secret, "That user's password."),
        Key::new(
            "allow_clear_password",
            Shape::Bool,
            "Send the password even where nothing, or only a deprecated policy, encrypts it.",
        )
        .default("false"),
        Key::new("user_cert_file", Shape::Path, "A certificate to log in with, in DER or PEM."),
        Key::new("user_key_file", Shape::Path, "Its RSA key, in PEM."),
        Key::new("cert_file", Shape::Path, "A client certificate in place of the one that the agent makes."),
        Key::new("key_file", Shape::Path, "Its RSA key, in PEM."),
        Key::new("check_certificate_dates", Shape::Bool, "Refuse a server certificate that is out of date.")
            .default("true"),
        Key::new("timeout", Shape::Duration, "How long to wait for a connection or an answer.").default("5s"),
        Key::new("session_timeout", Shape::Duration, "How long the server is to bridge a broken link.").default("5m"),
        Key::new("tags", Shape::Map(&Shape::Table(TAG_KEYS)), "The tags, by name."),
        Key::new("events", Shape::Map(&Shape::Table(EVENT_KEYS)), "Subscriptions to events and alarms, by name."),
    ],
    tag::SOURCE_KEYS,
];

/// `source` was opened with [`KEYS`], and its name is the source's.
pub fn read(source: Section<'_>) -> Read<Settings> {
    let server = server(source);
    let mode = source.choice("mode", &[("subscribe", Mode::Subscribe), ("poll", Mode::Poll)]).unwrap_or_default();
    if mode == Mode::Poll {
        source.forbid(&["queue_size", "events"], "has no effect with mode = \"poll\"");
    }
    let queue_size = source.integer("queue_size").unwrap_or(100);
    let Tags { list, partial, shared } = tag::read(source, TAG_KEYS, |tag, _| node(tag.get("node")?));
    if let Some((heartbeat, item)) = shared.heartbeat.zip(source.get("heartbeat"))
        && let Some(reason) = Tag::unwritable(&list[heartbeat.tag].common)
    {
        item.error(reason);
    }
    if shared.timestamps == Timestamps::Agent
        && let Some(tag) = list.iter().find(|tag| tag.common.each_write)
    {
        let problem = source.problems().error(&tag.place, "`each_write` goes by the server's timestamps");
        problem.help("remove `timestamps = \"agent\"` from the source");
    }
    let infos = list.iter().map(|tag| tag.common.info(Kind::Unknown, None)).collect();
    let info = SourceInfo { name: source.name().into(), units: Vec::new(), tags: infos };
    let tags = list.into_iter().map(|Declared { common, own, .. }| Some(Tag { node: own?, common })).collect();
    let events = source.entries("events").filter_map(|item| events(item.section()?, queue_size)).collect();
    let settings = server.zip(tags).map(|(server, tags)| Settings { server, mode, queue_size, shared, tags, events });
    Read { settings, info, partial }
}

fn events(table: Section<'_>, source_queue_size: u32) -> Option<Events> {
    // `2:Result/2:Torque` is `Result_Torque`.
    let named = |path: &str| {
        let steps: Vec<&str> = path.split('/').map(|step| step.rsplit(':').next().unwrap_or(step)).collect();
        (steps.join("_").into(), path.to_owned())
    };
    let fields: Vec<_> = match table.get("fields") {
        Some(all) if all.is_table() => {
            all.entries().filter_map(|it| Some((it.key.into(), it.text()?.into()))).collect()
        }
        Some(all) => all.list().filter_map(Item::text).map(named).collect(),
        None => USUAL_FIELDS.map(named).into(),
    };
    if fields.iter().map(|(name, _)| name).collect::<HashSet<_>>().len() < fields.len().max(1) {
        table.error("`fields` must list at least one field, and no name twice");
    }
    let (kind, node) = (table.get("type").and_then(node), table.get("node").map_or(SERVER.parse().ok(), node));
    // Events come in bursts, so they get a longer queue than values do.
    let queue_size = table.integer("queue_size").unwrap_or(source_queue_size.max(1000));
    Some(Events { name: table.name().into(), node: node?, kind, fields, queue_size })
}

fn node(item: Item<'_>) -> Option<Node> {
    let refuse = |why| {
        item.error(format_args!("this is no node id: {why}"))
            .help("write it like \"ns=2;s=Zone1\"; `plantpost browse URL --toml` prints them");
    };
    item.text()?.parse().map_err(refuse).ok()
}

fn server(source: Section<'_>) -> Option<Server> {
    let security = source.choice("security", Security::WORDS).unwrap_or(Security::Strongest);
    if security == Security::None {
        source.forbid(&["encrypt", "cert_file", "key_file"], "has no effect with security = \"none\"");
    }
    let (user, client) = (user(source), key_files(source, "cert_file", "key_file"));
    let (encrypt, check_dates) = (source.bool("encrypt"), source.bool("check_certificate_dates"));
    let (timeout, session_timeout) = (source.interval("timeout"), source.interval("session_timeout"));
    let allow_clear_password = source.bool("allow_clear_password");
    if let Some((_, item)) = session_timeout.filter(|time| time.as_secs() < 10).zip(source.get("session_timeout")) {
        item.expected::<()>("at least \"10s\"", "lengthen it, or leave the key out");
    }
    let defaults = Server::at(source.get("url")?.parse(str::parse)?);
    Some(Server {
        security,
        user,
        client,
        encrypt: encrypt.unwrap_or(defaults.encrypt),
        allow_clear_password: allow_clear_password.unwrap_or(defaults.allow_clear_password),
        check_certificate_dates: check_dates.unwrap_or(defaults.check_certificate_dates),
        timeout: timeout.unwrap_or(defaults.timeout),
        session_timeout: session_timeout.unwrap_or(defaults.session_timeout),
        ..defaults
    })
}

fn user(source: Section<'_>) -> User {
    let (password, certificate) = (source.secret("password"), key_files(source, "user_cert_file", "user_key_file"));
    let Some(username) = source.text("username") else {
        if !source.has("username") && !source.misspells("username") {
            source.forbid(&["password", "password_file"], "needs `username`");
        }
        return certificate.map_or(User::Anonymous, User::Certificate);
    };
    source.forbid(&["user_cert_file"], "and `username` cannot both be set");
    if !source.has("password_file") {
        source.require("password");
    }
    User::Password { username: username.into(), password: password.unwrap_or_else(|| Secret::new("")) }
}

fn key_files(source: Section<'_>, certificate: &str, key: &str) -> Option<KeyFiles> {
    if !source.has(certificate) && !source.has(key) {
        return None;
    }
    let [certificate, key] = [certificate, key].map(|name| source.require(name)?.file());
    Some(KeyFiles { certificate: certificate?, key: key? })
}

/// What shows only once the notifications are known: an acknowledge tag that cannot be written.
/// `sources` are those of `file`, in its order.
pub fn check_together(file: Section<'_>, sources: &[Source]) {
    for (item, source) in file.entries("sources").zip(sources) {
        let crate::source::Settings::OpcUa(settings) = &source.settings else { continue };
        let acknowledges =
            source.demand.handshakes.iter().map(|handshake| &settings.tags[handshake.acknowledge].common);
        for reason in acknowledges.filter_map(Tag::unwritable) {
            item.key_error(format_args!("a handshake cannot be acknowledged: {reason}"));
        }
    }
}

/// What `check --explain` prints of this source.
pub fn explain(settings: &Settings, info: &SourceInfo, demand: &Demand) -> Vec<Explanation> {
    let mut uses = vec![Vec::new(); settings.tags.len()];
    let layout = Layout::new(settings, &demand.tags);
    let how = if settings.mode == Mode::Poll { "polled" } else { "sampled" };
    let every = |what: &str, poll: Duration| format!("{what} every {}", humantime::format_duration(poll));
    for (tag, poll) in layout.intervals() {
        uses[tag] = vec![every(how, poll)];
    }
    for handshake in &demand.handshakes {
        uses[handshake.request].push(every("handshake request, read", settings.poll_of(handshake.request)));
        uses[handshake.acknowledge].push("handshake acknowledge, written".into());
    }
    let outputs: HashSet<&TagIndex> = demand.handshakes.iter().flat_map(|handshake| &handshake.outputs).collect();
    outputs.into_iter().for_each(|tag| uses[*tag].push("read for each record".into()));
    if let Some(heartbeat) = settings.shared.heartbeat {
        uses[heartbeat.tag].push(every("heartbeat, written", heartbeat.every));
    }
    let row = |(tag, uses): (&Tag, Vec<String>)| {
        let uses = if uses.is_empty() { "not used".into() } else { uses.join("; ") };
        vec![tag.common.name.to_string(), tag.node.to_string(), uses]
    };
    let events = settings.events.iter().map(|it| vec![it.name.to_string(), it.node.to_string(), "events".into()]);
    let rows = settings.tags.iter().zip(uses).map(row).chain(events).collect();
    let nodes = Explanation { title: format!("Nodes of {}", info.name), columns: &["tag", "node", "use"], rows };
    vec![connection(&settings.server, &info.name), nodes]
}

fn connection(server: &Server, source: &str) -> Explanation {
    let mode = if server.encrypt { "signed and encrypted" } else { "signed only" };
    let security = match server.security {
        Security::None => "none: open to anyone on the network".into(),
        Security::Strongest => format!("the strongest on offer, {mode}"),
        Security::Policy(policy) => format!("{policy}, {mode}"),
    };
    let user = match &server.user {
        User::Anonymous => "anonymous".into(),
        User::Password { username, .. } => format!("{username}, by password"),
        User::Certificate(files) => files.certificate.display().to_string(),
    };
    let rows = vec![vec![server.url.to_string(), security, user]];
    Explanation { title: format!("Connection of {source}"), columns: &["url", "security", "user"], rows }
}
