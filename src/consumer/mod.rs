//! The consumer's end of EOIO: it appends each message to a file once, and sends receipts.
//!
//! A receipt, and the acknowledgement to the broker, leave only after the lines before them are synced.

mod envelope;
mod output;
mod sorter;

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::FutureExt as _;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub use sorter::Sorter;

use crate::clock::sleep_until;
use crate::message::Qos;
use crate::mqtt::{self, Event, Greeting, Publish, Session, Transport, Verifier};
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
    last_complaint: String,
}

/// Runs until SIGTERM or SIGINT, or until the file cannot be written.
pub async fn run(settings: Settings) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut consumer, mut transport) = (Consumer::open(settings)?, Transport::default());
    loop {
        consumer.advance()?;
        let deadline = consumer.session.deadline();
        let connection = consumer.session.connection_mut();
        tokio::select! {
            () = poll_fn(|cx| transport.poll(cx, connection)) => {}
            () = sleep_until(deadline) => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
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
        Ok(Self { settings, session, sorter, output, logged_problem: None, last_complaint: String::new() })
    }

    fn advance(&mut self) -> io::Result<()> {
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
        let problem = self.session.connection().problem().map(String::from);
        problem.iter().filter(|_| problem != self.logged_problem).for_each(|problem| warn!("{problem}"));
        self.logged_problem = problem;
        Ok(())
    }

    fn handle(&mut self, event: Event<()>) {
        match event {
            Event::Up { session_present } => {
                info!("connected to {}", self.settings.mqtt.endpoint);
                if !session_present {
                    self.session.forget();
                }
            }
            Event::Arrived(arrival) => {
                self.session.take(&arrival);
                if let Err(why) = self.sort(&arrival.publish) {
                    let complaint = format!("a message on {} is left out: {why}", arrival.publish.topic.escape_debug());
                    if std::mem::replace(&mut self.last_complaint, complaint) != self.last_complaint {
                        warn!("{}", self.last_complaint);
                    }
                }
            }
            Event::Down { .. } | Event::Refused(..) | Event::Complete(()) => {}
        }
    }

    fn sort(&mut self, publish: &Publish) -> Result<(), String> {
        // The broker keeps the subscriptions of earlier runs.
        if !self.settings.topics.iter().any(|filter| mqtt::topic_matches(&publish.topic, filter)) {
            return Err("no --topic covers it".into());
        }
        self.settings.verifier.iter().try_for_each(|verifier| verifier.verify(publish))?;
        self.sorter.sort(publish)
    }
}
