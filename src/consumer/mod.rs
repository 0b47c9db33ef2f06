//! The consumer's end of EOIO: it appends each message to a file once, and sends receipts.
//!
//! A receipt, and the acknowledgement to the broker, leave only after the lines before them are synced.

mod envelope;
mod output;
mod sorter;

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt as _;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub use sorter::Sorter;

use crate::clock::sleep_until;
use crate::message::Qos;
use crate::mqtt::{self, Event, Greeting, Publish, Session, Transport, Verifier};
use crate::system::stop_signal;
use output::Output;

const WINDOW: u16 = 1024;
/// How many reads may share one sync.
const MOST_READS: usize = 64;
const GOODBYE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub mqtt: mqtt::Settings,
    pub topics: Vec<String>,
    pub qos: Qos,
    pub output: PathBuf,
    pub verifier: Option<Verifier>,
}

struct Consumer {
    settings: Settings,
    session: Session<()>,
    sorter: Sorter,
    output: Output,
    logged_problem: Option<String>,
    is_subscribed: bool,
    /// Why the last message was left out, and how many in a row were.
    left_out: (String, u64),
}

/// The connection's errors name keys of the agent file. This puts the options of `receive` in their place.
pub fn with_options(problem: &str) -> String {
    let problem = problem.replace("`url`", "the URL").replace("`password`", "the password");
    ["ca_file", "cert_file", "key_file", "alpn", "username", "client_id", "protocol"]
        .iter()
        .fold(problem, |text, key| text.replace(&format!("`{key}`"), &format!("--{}", key.replace('_', "-"))))
}

/// Runs until SIGTERM or SIGINT, or until the file cannot be written.
pub async fn run(settings: Settings) -> io::Result<()> {
    let (mut stop, mut hang_up) = (pin!(stop_signal()?), signal(SignalKind::hangup())?);
    let (mut consumer, mut transport) = (Consumer::open(settings)?, Transport::default());
    loop {
        consumer.advance()?;
        let deadline = consumer.session.deadline();
        let connection = consumer.session.connection_mut();
        tokio::select! {
            () = poll_fn(|cx| transport.poll(cx, connection)) => {}
            () = sleep_until(deadline) => {}
            // logrotate's way to say that the file was renamed.
            _ = hang_up.recv() => {}
            () = &mut stop => break,
        }
        for _ in 1..MOST_READS {
            if poll_fn(|cx| transport.poll(cx, connection)).now_or_never().is_none() {
                break;
            }
        }
    }
    let connection = consumer.session.connection_mut();
    connection.say_goodbye();
    _ = tokio::time::timeout(GOODBYE, poll_fn(|cx| transport.poll_flush(cx, connection))).await;
    consumer.output.checkpoint(&consumer.sorter)
}

impl Consumer {
    fn open(settings: Settings) -> io::Result<Self> {
        let (output, sorter) = Output::open(&settings.output)?;
        let greeting = Greeting {
            client_id: settings.mqtt.client_id.clone().unwrap_or_else(|| mqtt::client_id("receive", output.owner())),
            will: None,
            subscriptions: settings.topics.iter().map(|topic| (topic.clone(), settings.qos)).collect(),
            receive_maximum: Some(WINDOW),
        };
        // The file tells repeats apart, so nothing of the session needs saving.
        let session = Session::new(settings.mqtt.clone(), greeting, true, Instant::now());
        Ok(Self {
            settings,
            session,
            sorter,
            output,
            logged_problem: None,
            is_subscribed: false,
            left_out: Default::default(),
        })
    }

    fn advance(&mut self) -> io::Result<()> {
        self.output.follow_name(&mut self.sorter)?;
        loop {
            while let Some(event) = self.session.poll_event(Instant::now()) {
                self.handle(event);
            }
            let must_answer = self.session.begin_commit();
            self.output.append(&mut self.sorter)?;
            self.session.finish_commit();
            for receipt in self.sorter.take_receipts() {
                // One that cannot be sent is asked for again.
                _ = self.session.connection_mut().announce(receipt);
            }
            if !must_answer {
                break;
            }
        }
        self.log_connection();
        Ok(())
    }

    fn log_connection(&mut self) {
        let connection = self.session.connection();
        let problem = connection.problem().map(String::from);
        problem.iter().filter(|_| problem != self.logged_problem).for_each(|it| warn!("{}", with_options(it)));
        // The first PINGREQ follows SUBSCRIBE.
        let is_subscribed = connection.is_proven() && problem.is_none();
        if is_subscribed && !self.is_subscribed {
            info!("subscribed at {}", self.settings.mqtt.endpoint);
        }
        (self.logged_problem, self.is_subscribed) = (problem, is_subscribed);
    }

    fn handle(&mut self, event: Event<()>) {
        match event {
            // Even if the session is present: a broker that came back from an old snapshot gives the
            // ids of unreleased packets to new messages.
            Event::Up { .. } => drop(self.session.forget()),
            Event::Arrived(arrival) => {
                self.session.take(&arrival);
                if let Err(why) = self.sort(&arrival.publish) {
                    self.complain(format!("a message on {} is left out: {why}", arrival.publish.topic.escape_debug()));
                }
            }
            Event::Down { .. } | Event::Refused(..) | Event::Complete(()) => {}
        }
    }

    /// Logs the first of a kind, the tenth, the hundredth and so on.
    fn complain(&mut self, complaint: String) {
        let count = if complaint == self.left_out.0 { self.left_out.1 + 1 } else { 1 };
        if count == 10_u64.pow(count.ilog10()) {
            warn!(count, "{complaint}");
        }
        self.left_out = (complaint, count);
    }

    fn sort(&mut self, publish: &Publish) -> Result<(), String> {
        // The broker keeps the subscriptions of earlier runs.
        if !self.settings.topics.iter().any(|filter| mqtt::topic_matches(&publish.topic, filter)) {
            return Err("no --topic covers it".into());
        }
        // Over MQTT 3.1.1, a filter that covers `reply_to` brings the receipts back.
        if envelope::is_receipt(publish) {
            return Ok(());
        }
        self.settings.verifier.iter().try_for_each(|verifier| verifier.verify(publish))?;
        self.sorter.sort(publish)
    }
}
