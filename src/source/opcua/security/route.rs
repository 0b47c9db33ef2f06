//! From a URL to all that a session needs: an endpoint, a server that is trusted, and the keys.
//!
//! Nothing secret is sent to a server whose certificate is not the trusted one. That one certificate is
//! pinned, so host names and issuers play no part.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use opcua::crypto::{SecurityPolicy, create_signature_data, legacy_encrypt_secret};
use opcua::types::{
    ActivateSessionRequest, AnonymousIdentityToken, ApplicationDescription, ApplicationType, ByteString,
    CreateSessionRequest, CreateSessionResponse, DateTime, ExtensionObject, GetEndpointsRequest, GetEndpointsResponse,
    NodeId, RequestHeader, SignatureData, UserNameIdentityToken, X509IdentityToken,
};

use super::endpoint::{Choice, choose};
use super::{Certificate, Identity, Store};
use crate::secret::Secret;
use crate::source::opcua::error::{off_thread, status_name};
use crate::source::opcua::wire::{self, Channel, Protection};
use crate::source::opcua::{Error, Server, User};

/// In bytes (OPC 10000-4, 5.7.2).
const SHORTEST_NONCE: usize = 32;

pub struct Route {
    pub server: Server,
    choice: Choice,
    /// The server's, where anything rests on it. It is trusted.
    certificate: Option<Certificate>,
    protection: Option<Protection>,
    user: Option<Identity>,
}

async fn discover(server: &Server) -> Result<(Choice, Option<Certificate>), Error> {
    let channel = Channel::open(&server.url, None, server.timeout).await?;
    let request = GetEndpointsRequest {
        request_header: RequestHeader::new(&NodeId::null(), &DateTime::now(), 1),
        endpoint_url: server.url.to_string().into(),
        ..Default::default()
    };
    let answer: GetEndpointsResponse = wire::parse(&channel.call(request.into()).await?)?;
    channel.close().await;
    let choice = choose(server, &answer.endpoints.unwrap_or_default())?;
    if choice.policy == SecurityPolicy::None && choice.login_policy == SecurityPolicy::None {
        return Ok((choice, None));
    }
    let missing = || Error::Refused("the server shows no RSA certificate that can be read; give it a new one".into());
    let certificate = Certificate::parse(choice.endpoint.server_certificate.as_ref()).ok_or_else(missing)?;
    Ok((choice, Some(certificate)))
}

/// The certificate that the server shows now. `None` if these settings have no use for one.
pub async fn server_certificate(server: &Server) -> Result<Option<Certificate>, Error> {
    Ok(discover(server).await?.1)
}

impl Route {
    pub async fn find(server: &Server, store: &Store) -> Result<Arc<Self>, Error> {
        let (choice, certificate) = discover(server).await?;
        let (server, store) = (server.clone(), store.clone());
        off_thread(move || Self::new(server, &store, choice, certificate).map(Arc::new)).await
    }

    fn new(server: Server, store: &Store, choice: Choice, certificate: Option<Certificate>) -> Result<Self, Error> {
        let mut protection = None;
        if let Some(certificate) = &certificate {
            check_trust(&server, store, certificate)?;
            if choice.policy != SecurityPolicy::None {
                check_key_size(choice.policy, certificate)?;
                let client = Arc::new(server.client.as_ref().map_or_else(|| store.client(), Identity::read)?);
                let (policy, mode) = (choice.policy, choice.endpoint.security_mode);
                protection = Some(Protection { policy, mode, client, server: certificate.clone() });
            }
        }
        let user = if let User::Certificate(files) = &server.user { Some(Identity::read(files)?) } else { None };
        Ok(Self { server, choice, certificate, protection, user })
    }

    /// The standard has servers take a chain of certificates, and some do not. Those are shown the first alone.
    pub async fn open(&self) -> Result<Channel, Error> {
        let open = |protection| Channel::open(&self.server.url, protection, self.server.timeout);
        let mut opened = open(self.protection.clone()).await;
        if opened.as_ref().is_err_and(|unopened| unopened.is_rejection())
            && let Some(protection) = &self.protection
            && let Some(client) = protection.client.without_issuers()
        {
            opened = open(Some(Protection { client: client.into(), ..protection.clone() })).await;
        }
        opened.map_err(|unopened| match (unopened.is_rejection(), unopened.into(), self.client()) {
            // Some servers hang up on a certificate that they do not trust, and give no reason.
            (true, Error::Lost(why), Some(client)) => {
                Error::Lost(format!("{why} on seeing the client certificate. {}", how_to_admit(client)))
            }
            (_, error, _) => self.explain(error),
        })
    }

    /// The policy and the mode, for people.
    pub fn security(&self) -> String {
        let named = |protection: &Protection| format!("{}, {:?}", protection.policy.to_str(), protection.mode);
        self.protection.as_ref().map_or_else(|| "none".into(), named)
    }

    pub fn client(&self) -> Option<&Identity> {
        self.protection.as_ref().map(|protection| &*protection.client)
    }

    /// For each step of a handshake. It takes long only where the server has RSA work to do.
    pub fn handshake_timeout(&self) -> Duration {
        if self.certificate.is_some() { self.server.timeout.max(wire::RSA_TIMEOUT) } else { self.server.timeout }
    }

    /// The answer is still to be verified, with the nonce that is returned beside it.
    pub async fn create_session(&self, channel: &Channel) -> Result<(CreateSessionResponse, ByteString), Error> {
        let nonce = opcua::crypto::random::byte_string(SHORTEST_NONCE);
        let create = |client| channel.call_within(self.handshake_timeout(), self.creation(client, &nonce).into());
        let alone = self.client().and_then(Identity::without_issuers);
        let mut answer = create(self.client()).await;
        if matches!(answer, Err(Error::Fault(_))) && alone.is_some() {
            answer = create(alone.as_ref()).await;
        }
        Ok((wire::parse(&answer.map_err(|error| self.explain(error))?)?, nonce))
    }

    fn creation(&self, client: Option<&Identity>, nonce: &ByteString) -> CreateSessionRequest {
        CreateSessionRequest {
            request_header: RequestHeader::new(&NodeId::null(), &DateTime::now(), 1),
            client_description: ApplicationDescription {
                application_uri: client.map_or("urn:plantpost", |client| client.certificate.application_uri()).into(),
                product_uri: "urn:plantpost".into(),
                application_name: "plantpost".into(),
                application_type: ApplicationType::Client,
                ..Default::default()
            },
            endpoint_url: self.server.url.to_string().into(),
            // Some servers refuse two sessions with one name.
            session_name: format!("plantpost {:08x}", fastrand::u32(..)).into(),
            client_nonce: nonce.clone(),
            client_certificate: client.map(|client| client.chain_within(usize::MAX)).unwrap_or_default(),
            requested_session_timeout: self.server.session_timeout.as_secs_f64() * 1000.0,
            max_response_message_size: wire::LARGEST_MESSAGE as u32,
            ..Default::default()
        }
    }

    /// Checks a new session against what was learnt before it, over an open connection (OPC 10000-4, 5.7.2).
    pub fn verify(&self, answer: &CreateSessionResponse, nonce: &ByteString) -> Result<(), Error> {
        // A server may leave its certificate out, or follow it with its issuers.
        let shown = answer.server_certificate.as_ref();
        if self.certificate.as_ref().is_some_and(|trusted| !shown.is_empty() && !shown.starts_with(trusted.der())) {
            return Err(refused("its session shows another certificate than the trusted one"));
        }
        if let Some(Protection { policy, client, server, .. }) = &self.protection {
            let (key, signature) = (server.x509().public_key()?, answer.server_signature.signature.as_ref());
            let signs = |certificate: ByteString| {
                let signed = [certificate.as_ref(), nonce.as_ref()].concat();
                policy.asymmetric_verify_signature(&key, &signed, signature).is_ok()
            };
            // Older servers sign the whole chain.
            if !signs(client.certificate.byte_string()) && !signs(client.chain_within(usize::MAX)) {
                return Err(refused("its session signature is wrong"));
            }
        }
        if !self.choice.is_confirmed_by(&self.server, answer.server_endpoints.as_deref().unwrap_or_default()) {
            return Err(refused(
                "its session lists other endpoints than it did before. Something on the network may have changed that list",
            ));
        }
        Ok(())
    }

    /// Does RSA work. `nonce` is the last one that the server gave for this session.
    pub fn activation(&self, nonce: &ByteString) -> Result<ActivateSessionRequest, Error> {
        // The nonce is what keeps a signature or an encrypted password from being used again.
        if self.certificate.is_some() && nonce.len() < SHORTEST_NONCE {
            return Err(refused(format_args!(
                "its session nonce has {} bytes, and needs {SHORTEST_NONCE}",
                nonce.len()
            )));
        }
        let policy_id = self.choice.login.policy_id.clone();
        let user_identity_token = match (&self.server.user, &self.user) {
            (User::Password { username, password }, _) => self.password_token(username, password, nonce)?,
            (_, Some(user)) => {
                ExtensionObject::new(X509IdentityToken { policy_id, certificate_data: user.certificate.byte_string() })
            }
            _ => ExtensionObject::new(AnonymousIdentityToken { policy_id }),
        };
        Ok(ActivateSessionRequest {
            client_signature: self.sign(self.client(), self.choice.policy, nonce)?,
            user_token_signature: self.sign(self.user.as_ref(), self.choice.login_policy, nonce)?,
            user_identity_token,
            ..Default::default()
        })
    }

    fn sign(
        &self,
        signer: Option<&Identity>,
        policy: SecurityPolicy,
        nonce: &ByteString,
    ) -> Result<SignatureData, Error> {
        let (Some(signer), Some(server)) = (signer, &self.certificate) else { return Ok(SignatureData::null()) };
        Ok(create_signature_data(&signer.key, policy, &server.byte_string(), nonce)?)
    }

    fn password_token(&self, username: &str, password: &Secret, nonce: &ByteString) -> Result<ExtensionObject, Error> {
        let Choice { endpoint, policy, login, login_policy } = &self.choice;
        let mut token = UserNameIdentityToken {
            policy_id: login.policy_id.clone(),
            user_name: username.into(),
            password: password.expose().as_bytes().into(),
            ..Default::default()
        };
        if *login_policy != SecurityPolicy::None {
            let server = self.certificate.as_ref().map(|certificate| certificate.x509().clone());
            let plain = password.expose().as_bytes();
            let sealed = legacy_encrypt_secret(*policy, endpoint.security_mode, login, nonce.as_ref(), &server, plain)?;
            (token.password, token.encryption_algorithm) = (sealed.secret, sealed.encryption_algorithm);
        }
        Ok(ExtensionObject::new(token))
    }

    /// Says what to do about a refusal of the channel or the session.
    pub fn explain(&self, error: Error) -> Error {
        let Some(name) = error.status().map(status_name) else { return error };
        let advice = match (name, self.client()) {
            (
                "BadUserAccessDenied"
                | "BadIdentityTokenRejected"
                | "BadIdentityTokenInvalid"
                | "BadUserSignatureInvalid",
                _,
            ) => {
                return Error::Refused(format!("the server refused the log-in ({name}). {}", self.login_advice()));
            }
            ("BadTooManySessions" | "BadMaxConnectionsReached", _) => {
                return Error::Refused(format!("the server has no session to spare ({name}); close another client"));
            }
            ("BadCertificateTimeInvalid", Some(client)) => match client.certificate.date_problem(Timestamp::now()) {
                Some(problem) => format!("{} {problem}; replace it", client.files.certificate.display()),
                None => "It is valid by this machine's clock, so set the server's clock".into(),
            },
            (_, Some(client)) if name.starts_with("BadCertificate") || name == "BadSecurityChecksFailed" => {
                how_to_admit(client)
            }
            _ => return error,
        };
        Error::Refused(format!("the server refused plantpost's client certificate ({name}). {advice}"))
    }

    fn login_advice(&self) -> String {
        match &self.server.user {
            User::Anonymous => "Set `username` and `password`".into(),
            User::Password { username, .. } => format!("Check the password and the rights of the user `{username}`"),
            User::Certificate(files) => format!("Add {} to the server's users", files.certificate.display()),
        }
    }
}

fn refused(why: impl Display) -> Error {
    Error::Refused(format!("plantpost refused the server: {why}"))
}

fn how_to_admit(client: &Identity) -> String {
    let (path, thumbprint) = (client.files.certificate.display(), client.certificate.thumbprint());
    format!("Add {path} (SHA-1 {thumbprint}) to the server's trusted clients")
}

fn check_trust(server: &Server, store: &Store, shown: &Certificate) -> Result<(), Error> {
    let (command, thumbprint) = (&store.trust_command, shown.thumbprint());
    let why = match (store.trusted()?, shown.date_problem(Timestamp::now())) {
        (None, _) => format!("(SHA-1 {thumbprint}) is not trusted yet. Run `{command}`"),
        (Some(trusted), _) if trusted.der() != shown.der() => {
            format!(
                "(SHA-1 {thumbprint}) is not the one that was trusted. If it was replaced on purpose, run `{command}`"
            )
        }
        (_, Some(problem)) if server.check_certificate_dates => format!(
            "{problem}. Check this machine's clock, renew the certificate, or set check_certificate_dates = false"
        ),
        _ => return Ok(()),
    };
    Err(refused(format_args!("its certificate {why}")))
}

fn check_key_size(policy: SecurityPolicy, certificate: &Certificate) -> Result<(), Error> {
    let bits = certificate.x509().key_length().unwrap_or(0);
    if !policy.is_valid_keylength(bits) {
        let name = policy.to_str();
        return Err(refused(format_args!("{name} does not allow its {bits}-bit key. Give it a new certificate")));
    }
    Ok(())
}
