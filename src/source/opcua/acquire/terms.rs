//! A subscription as the server sees it: its id, the times that it granted, and the requests that name it.

use std::time::Duration;

use opcua::types::{
    CreateSubscriptionRequest, CreateSubscriptionResponse, ModifySubscriptionRequest, ModifySubscriptionResponse,
    NotificationMessage, RepublishRequest, RepublishResponse, SetPublishingModeRequest, SetPublishingModeResponse,
    StatusCode, TransferSubscriptionsRequest, TransferSubscriptionsResponse,
};

use crate::source::opcua::Error;
use crate::source::opcua::error::unless_fault;
use crate::source::opcua::session::Session;

/// The server is asked to be heard from at least this often, however slowly it samples.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub id: u32,
    pub publishing: Duration,
    /// The longest time between two messages.
    pub keep_alive: Duration,
    /// How long the server keeps the subscription without a link.
    pub lifetime: Duration,
}

pub fn milliseconds(interval: Duration) -> f64 {
    interval.as_secs_f64() * 1000.0
}

/// A server's interval, made safe to add to the clock.
pub fn interval(milliseconds: f64) -> Duration {
    Duration::from_micros((milliseconds.clamp(0.0, 1e10) * 1000.0) as u64)
}

/// Whether the server granted a longer interval than was asked, by more than rounding.
pub fn is_longer(granted: Duration, asked: Duration) -> bool {
    granted > asked.mul_f64(1.01)
}

pub fn lost(why: impl std::fmt::Display) -> Error {
    Error::Outdated(format!("the subscription was lost ({why})"))
}

/// The keep-alive time and the lifetime, which a server takes as counts of publishing intervals.
fn counts(publishing: Duration, session: &Session) -> (u32, u32) {
    let keep_alive = (KEEP_ALIVE.div_duration_f64(publishing) as u32).max(1);
    let lifetime = session.route.server.session_timeout.div_duration_f64(publishing).ceil() as u32;
    (keep_alive, lifetime.max(keep_alive.saturating_mul(3)))
}

impl Terms {
    /// The publishing interval to ask for.
    pub fn publishing_for(sampling: Duration) -> Duration {
        sampling.min(KEEP_ALIVE)
    }

    pub async fn create(session: &Session, publishing: Duration) -> Result<Self, Error> {
        let (keep_alive, lifetime) = counts(publishing, session);
        let request = CreateSubscriptionRequest {
            request_header: session.header(),
            requested_publishing_interval: milliseconds(publishing),
            requested_lifetime_count: lifetime,
            requested_max_keep_alive_count: keep_alive,
            publishing_enabled: true,
            ..Default::default()
        };
        let answer: CreateSubscriptionResponse = session.call(request).await?;
        let counts = (answer.revised_max_keep_alive_count, answer.revised_lifetime_count);
        let terms = Self::granted(answer.subscription_id, answer.revised_publishing_interval, counts);
        if is_longer(terms.publishing, publishing) { terms.recount(session).await } else { Ok(terms) }
    }

    fn granted(id: u32, publishing: f64, (keep_alive, lifetime): (u32, u32)) -> Self {
        let times = |count: u32| interval(publishing.max(1.0) * f64::from(count.max(1)));
        Self { id, publishing: times(1), keep_alive: times(keep_alive), lifetime: times(lifetime) }
    }

    /// Counts that were meant for a shorter interval would stretch both times.
    async fn recount(self, session: &Session) -> Result<Self, Error> {
        let (keep_alive, lifetime) = counts(self.publishing, session);
        let request = ModifySubscriptionRequest {
            request_header: session.header(),
            subscription_id: self.id,
            requested_publishing_interval: milliseconds(self.publishing),
            requested_lifetime_count: lifetime,
            requested_max_keep_alive_count: keep_alive,
            ..Default::default()
        };
        let answer: Option<ModifySubscriptionResponse> = unless_fault(session.call(request).await)?;
        Ok(answer.map_or(self, |answer| {
            let counts = (answer.revised_max_keep_alive_count, answer.revised_lifetime_count);
            Self::granted(self.id, answer.revised_publishing_interval, counts)
        }))
    }

    /// Moves it to a new session. Says whether the server still had it.
    pub async fn transfer(&self, session: &Session) -> Result<bool, Error> {
        let request = TransferSubscriptionsRequest {
            request_header: session.header(),
            subscription_ids: Some(vec![self.id]),
            send_initial_values: false,
        };
        let answer: Option<TransferSubscriptionsResponse> = unless_fault(session.call(request).await)?;
        Ok(answer.and_then(|answer| answer.results?.pop()).is_some_and(|result| result.status_code.is_good()))
    }

    /// Says whether the server can do that.
    pub async fn set_publishing(&self, session: &Session, publishing_enabled: bool) -> Result<bool, Error> {
        let subscription_ids = Some(vec![self.id]);
        let request =
            SetPublishingModeRequest { request_header: session.header(), publishing_enabled, subscription_ids };
        let answer: Option<SetPublishingModeResponse> = unless_fault(session.call(request).await)?;
        match answer.and_then(|answer| answer.results?.pop()) {
            Some(StatusCode::BadSubscriptionIdInvalid) => Err(lost("the server no longer has it")),
            status => Ok(status.is_some_and(|status| status.is_good())),
        }
    }

    /// `None` if the server no longer has that message.
    pub async fn republish(&self, session: &Session, number: u32) -> Result<Option<NotificationMessage>, Error> {
        let request = RepublishRequest {
            request_header: session.header(),
            subscription_id: self.id,
            retransmit_sequence_number: number,
        };
        let answer: Option<RepublishResponse> = unless_fault(session.call(request).await)?;
        Ok(answer.map(|answer| answer.notification_message).filter(|message| message.sequence_number == number))
    }
}
