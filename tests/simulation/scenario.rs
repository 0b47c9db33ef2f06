//! The agent file of one run, and which faults the run may meet.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use plantpost::agent::Settings;
use plantpost::config::{self, Variables};

pub const RECEIPTS: &str = "receipts";
pub const TOPICS: [&str; 6] = ["part", "part/copy", "edge", "count", "level", "alarm"];
pub const LIFETIME: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Scenario {
    /// Sessions are lost and abandoned. Otherwise QoS 2 allows no repeat at all.
    pub loses_sessions: bool,
    /// The queue is put back from backups, which loses sessions too.
    pub is_restored: bool,
    pub has_operator: bool,
    pub boolean_handshake: bool,
    /// Whether the second destination has receipts.
    pub receipts: bool,
    fixed: String,
    /// What a reload changes.
    pub edge_to: &'static str,
    pub orders: Orders,
    pub client_id: u32,
    pub threads: u32,
    pub keep_alive: u32,
}

/// The keys that say in which order messages go.
#[derive(Debug)]
pub struct Orders {
    second_destination: &'static str,
    edge: &'static str,
    count: &'static str,
}

impl Orders {
    pub fn new(random: &mut Rng) -> Self {
        let counts =
            ["eoio = true", "eoio = true", "eoio = true", "eoio = true\neoio_group = 'counts'", "eoio = false"];
        Self {
            second_destination: pick(random, &["", "eoio_group = 'cloud'"]),
            edge: pick(random, &["", "", "", "eoio_group = 'counts'"]),
            count: pick(random, &counts),
        }
    }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let (receipts, boolean_handshake) = (random.u8(..3) == 0, random.u8(..3) == 0);
        let bundle = ["", "", "bundle = { max_messages = 4 }", "bundle = { max_messages = 20, max_wait = '300ms' }"];
        let in_order =
            ["", "", "", "max_retries = 3", "suspend_on_error = true", "max_retries = 1\non_retry_failure = 'suspend'"];
        let parallel = [
            "",
            "max_retries = 2\nerrors_to = 'errors'",
            "max_retries = 2\non_retry_failure = 'stop'",
            in_order[4],
            "lifetime = '20s'",
        ];
        let in_doubt = ["", "", "in_doubt = 'hold'"];
        let area = if boolean_handshake { "coil" } else { "holding" };
        let fixed = format!(
            "commit_interval = '{}'\n{}\n{}
            [sources.plc]
            type = 'modbus'
            url = 'tcp://127.0.0.1:1'
            tags.request.address = '{area}:0'
            tags.acknowledge.address = '{area}:1'
            tags.part.address = 'holding:2'
            tags.signal.address = 'coil:2'
            tags.cycle.address = 'holding:3'
            tags.count.address = 'holding:4'
            [destinations.a]
            url = 'mqtt://127.0.0.1:1'
            client_id = 'CLIENT'
            keep_alive = 'KEEP_ALIVEs'
            resource_monitor = {{ command = ['true'], every = '3s' }}\n{}\n{}
            [destinations.b]
            url = 'mqtt://127.0.0.1:2'\n{}\nSECOND_ORDER\n{}
            [notifications.part]
            trigger = 'handshake'
            handshake = {{ request = 'request', acknowledge = 'acknowledge' }}
            outputs = ['part']
            eoio = true
            retry_interval = '1s'
            send.a.topic = 'part'\n{}\n{}\n{}
            [notifications.edge]
            trigger = 'on_true'
            condition = 'signal'
            outputs = ['cycle']
            eoio = true
            EDGE_ORDER
            retry_interval = '2s'
            send.out = {{ to = 'EDGE_TO', topic = 'edge' }}\n{}
            [notifications.count]
            outputs = ['count']
            COUNT_ORDER
            send.{}.topic = 'count'\n{}
            [notifications.level]
            outputs = ['count']
            resend_failed = '15s'
            send.a = {{ topic = 'level', retain = {} }}\n{}\n{}
            [notifications.alarm]
            trigger = 'while_true'
            condition = 'count % 3 == 0'
            priority = 9
            retry_interval = '500ms'
            send.{} = {{ topic = 'alarm', qos = {} }}\n{}",
            pick(random, &["0s", "0s", "0s", "200ms"]),
            pick(random, &["", "", "max_queue_size = '64KiB'"]),
            pick(random, &["", "", "journal = '10s'"]),
            pick(random, &in_doubt),
            pick(random, &["", "", "", "max_rate = 20"]),
            pick(random, &in_doubt),
            if receipts {
                pick(random, &["receipts = 'receipts'", "receipts = 'receipts'\nqos = 2"])
            } else {
                pick(random, &["", "", "qos = 1"])
            },
            pick(random, &["", "send.b.topic = 'part/copy'"]),
            pick(random, &in_order),
            pick(random, &bundle),
            pick(random, &in_order),
            pick(random, &["a", "b", "b"]),
            pick(random, &bundle),
            random.bool(),
            pick(random, &parallel),
            pick(random, &bundle),
            pick(random, &["a", "b"]),
            pick(random, &["0", "1", "2", "2"]),
            pick(random, &parallel),
        );
        let (loses_sessions, has_operator) = (random.bool(), random.bool());
        Self {
            loses_sessions,
            is_restored: loses_sessions && random.u8(..4) < if receipts { 3 } else { 1 },
            has_operator,
            boolean_handshake,
            receipts,
            fixed,
            edge_to: "a",
            orders: Orders::new(random),
            client_id: 0,
            threads: 16,
            keep_alive: 15,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        let text = format!("[agent]\nmax_dispatch_threads = {}\n{}", self.threads, self.fixed);
        let text = text.replace("CLIENT", &format!("agent{}", self.client_id)).replace("EDGE_TO", self.edge_to);
        let text = text.replace("KEEP_ALIVE", &self.keep_alive.to_string());
        let Orders { second_destination, edge, count } = self.orders;
        let text = text.replace("SECOND_ORDER", second_destination).replace("EDGE_ORDER", edge);
        let text = text.replace("COUNT_ORDER", count);
        trace!("{text}");
        match config::load_text(Path::new("simulated.toml"), &text, Variables::ENVIRONMENT) {
            Ok(loaded) => Arc::new(loaded.settings),
            Err(report) => panic!("{}", report.render(false)),
        }
    }
}
