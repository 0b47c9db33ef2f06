//! Sends requests to one destination, with its headers and its login.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderMap};

use super::excerpt::Secrets;
use super::oauth2::Tokens;
use super::transport::{Failure, Response, Transport};
use super::{Login, Outcome, Request, Settings};

/// Clones share their connections and their token.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Transport,
    /// Those that every request gets.
    headers: HeaderMap,
    tokens: Option<Tokens>,
    secrets: Secrets,
}

impl Client {
    /// Opens nothing before the first request.
    pub fn new(settings: Settings) -> Self {
        let mut headers = settings.headers.0.clone();
        let mut tokens = None;
        match &settings.login {
            Some(Login::Basic(login)) => _ = headers.insert(AUTHORIZATION, login.basic()),
            Some(Login::OAuth2(oauth2)) => tokens = Some(Tokens::new(oauth2)),
            None => {}
        }
        let secrets = Secrets::of(&settings);
        Self(Arc::new(Shared { transport: Transport::new(Arc::new(settings)), headers, tokens, secrets }))
    }

    /// Any number of these may run at once, each on a connection of its own. The caller sets the limit.
    /// A request whose future is dropped after its first poll may have left.
    pub fn send(&self, mut request: Request) -> impl Future<Output = Outcome> + Send + use<> {
        let shared = self.0.clone();
        async move {
            request.headers.extend(shared.headers.clone());
            match &shared.tokens {
                Some(tokens) => shared.send_with_token(request, tokens).await,
                None => outcome(shared.transport.exchange(request).await, &shared.secrets),
            }
        }
    }
}

impl Shared {
    /// After a 401, the request goes once more with a new token.
    async fn send_with_token(&self, mut request: Request, tokens: &Tokens) -> Outcome {
        let mut secrets = self.secrets.clone();
        let mut may_renew = true;
        loop {
            let token = match tokens.get(&self.transport, &secrets).await {
                Ok(token) => token,
                Err(problem) => return Outcome::NeverLeft(problem),
            };
            secrets.add_header(&token);
            request.headers.insert(AUTHORIZATION, token.clone());
            match self.transport.exchange(request.clone()).await {
                Ok(response) if response.status == StatusCode::UNAUTHORIZED && may_renew => may_renew = false,
                result => return outcome(result, &secrets),
            }
            tokens.discard(&token).await;
        }
    }
}

fn outcome(result: Result<Response, Failure>, secrets: &Secrets) -> Outcome {
    match result {
        Ok(response) => Outcome::Answered(response.answer(secrets)),
        Err(Failure::NeverLeft(problem)) => Outcome::NeverLeft(problem),
        Err(Failure::MayHaveLeft(silence)) => Outcome::MayHaveLeft(silence),
    }
}
