//! Chooses among a server's endpoints and ways to log in, with no I/O.
//!
//! The list comes over an open connection and may be forged. So nothing in it can make the choice weaker
//! than the agent file allows, and the security levels that it claims play no part.

use opcua::crypto::SecurityPolicy;
use opcua::types::{EndpointDescription, MessageSecurityMode, UserTokenPolicy, UserTokenType};

use crate::source::opcua::{Error, Security, Server, User};

/// The weakest first.
const POLICIES: [SecurityPolicy; 6] = [
    SecurityPolicy::None,
    SecurityPolicy::Basic128Rsa15,
    SecurityPolicy::Basic256,
    SecurityPolicy::Aes128Sha256RsaOaep,
    SecurityPolicy::Basic256Sha256,
    SecurityPolicy::Aes256Sha256RsaPss,
];

#[derive(Clone, Debug)]
pub struct Choice {
    pub endpoint: EndpointDescription,
    pub policy: SecurityPolicy,
    pub login: UserTokenPolicy,
    /// What encrypts the password, or signs for the user's certificate.
    pub login_policy: SecurityPolicy,
}

pub fn choose(server: &Server, offered: &[EndpointDescription]) -> Result<Choice, Error> {
    let offered: Vec<_> = offered.iter().filter(|endpoint| is_tcp(endpoint)).collect();
    let allowed: Vec<_> = offered.iter().copied().filter(|endpoint| allows(server, endpoint)).collect();
    if allowed.is_empty() {
        return Err(Error::Refused(no_endpoint(server, &offered)));
    }
    let choices = allowed.iter().flat_map(|endpoint| logins(&server.user, endpoint));
    let best = choices.max_by_key(|choice| (!exposes_password(server, choice), choice.strength()));
    let choice = best.ok_or_else(|| Error::Refused(no_login(&server.user, &allowed)))?;
    if exposes_password(server, &choice) {
        let how = match choice.login_policy {
            SecurityPolicy::None => "in clear text".into(),
            policy => format!("under the deprecated policy {}", policy.to_str()),
        };
        return Err(Error::Refused(format!(
            "plantpost refused to send the password: on this connection the server takes it only {how}. \
             Use an encrypted connection, or set allow_clear_password = true"
        )));
    }
    Ok(choice)
}

/// Whether the password would be guarded less well than the agent file allows. An encrypted connection guards it,
/// whatever the way to log in adds to that.
fn exposes_password(server: &Server, choice: &Choice) -> bool {
    let weak = match choice.login_policy {
        SecurityPolicy::None => true,
        // The endpoint has a deprecated policy only where the file names it.
        policy if choice.policy != SecurityPolicy::None && strength(policy) >= strength(choice.policy) => false,
        policy => policy.is_deprecated(),
    };
    let encrypted = mode(server) == MessageSecurityMode::SignAndEncrypt;
    matches!(server.user, User::Password { .. }) && weak && !encrypted && !server.allow_clear_password
}

impl Choice {
    fn strength(&self) -> [Option<usize>; 2] {
        [self.policy, self.login_policy].map(strength)
    }

    /// Whether the list that a session gives leads to the same choice (OPC 10000-4, 5.7.2). If it does not, somebody
    /// may have struck better endpoints from the first list. Some servers give a session no list.
    pub fn is_confirmed_by(&self, server: &Server, listed: &[EndpointDescription]) -> bool {
        listed.is_empty() || choose(server, listed).is_ok_and(|choice| choice.strength() == self.strength())
    }
}

fn strength(policy: SecurityPolicy) -> Option<usize> {
    POLICIES.iter().position(|known| *known == policy)
}

fn policy_of(uri: &str) -> Option<SecurityPolicy> {
    POLICIES.into_iter().find(|policy| policy.to_uri() == uri)
}

fn policy_name(endpoint: &EndpointDescription) -> &str {
    endpoint.security_policy_uri.as_ref().rsplit('#').next().unwrap_or_default()
}

fn mode(server: &Server) -> MessageSecurityMode {
    match server.security {
        Security::None => MessageSecurityMode::None,
        _ if server.encrypt => MessageSecurityMode::SignAndEncrypt,
        _ => MessageSecurityMode::Sign,
    }
}

/// A server may also list endpoints for HTTPS or WebSockets, with other policies.
fn is_tcp(endpoint: &EndpointDescription) -> bool {
    let url = endpoint.endpoint_url.as_ref().to_lowercase();
    url.is_empty() || url.starts_with("opc.tcp:") || endpoint.transport_profile_uri.as_ref().contains("uatcp")
}

fn allows(server: &Server, endpoint: &EndpointDescription) -> bool {
    let Some(policy) = policy_of(endpoint.security_policy_uri.as_ref()) else { return false };
    let wanted = match server.security {
        Security::Strongest => policy != SecurityPolicy::None && !policy.is_deprecated(),
        Security::None => policy == SecurityPolicy::None,
        Security::Policy(name) => policy_name(endpoint) == name,
    };
    wanted && endpoint.security_mode == mode(server)
}

fn token_type(user: &User) -> UserTokenType {
    match user {
        User::Anonymous => UserTokenType::Anonymous,
        User::Password { .. } => UserTokenType::UserName,
        User::Certificate(_) => UserTokenType::Certificate,
    }
}

/// A way to log in that names no policy uses the endpoint's (OPC 10000-4, 7.41).
fn logins(user: &User, endpoint: &EndpointDescription) -> Vec<Choice> {
    let choice = |login: &UserTokenPolicy| {
        let policy = policy_of(endpoint.security_policy_uri.as_ref())?;
        let login_policy = match login.security_policy_uri.as_ref() {
            _ if *user == User::Anonymous => SecurityPolicy::None,
            "" => policy,
            uri => policy_of(uri)?,
        };
        Some(Choice { endpoint: endpoint.clone(), policy, login: login.clone(), login_policy })
    };
    let offered = endpoint.user_identity_tokens.iter().flatten();
    offered.filter(|login| login.token_type == token_type(user)).filter_map(choice).collect()
}

fn listed(mut items: Vec<String>) -> String {
    items.sort();
    items.dedup();
    if items.is_empty() { "nothing".into() } else { items.join("; or ") }
}

fn no_endpoint(server: &Server, offered: &[&EndpointDescription]) -> String {
    let setting = |endpoint: &EndpointDescription| {
        let name = policy_name(endpoint).replace('_', "");
        match (policy_of(endpoint.security_policy_uri.as_ref()), endpoint.security_mode) {
            (None, _) => format!("{}, which plantpost does not support", name.escape_debug()),
            (Some(SecurityPolicy::None), _) => "security = \"none\" (open to anyone on the network)".into(),
            (_, MessageSecurityMode::Sign) => format!("security = \"{name}\" with encrypt = false"),
            _ => format!("security = \"{name}\""),
        }
    };
    let lacking = match server.security {
        Security::Strongest if server.encrypt => "no signed and encrypted connection with a current policy",
        Security::None => "no open connection",
        _ => "no connection with this `security` and `encrypt`",
    };
    format!("the server offers {lacking}. It takes {}", listed(offered.iter().copied().map(setting).collect()))
}

fn no_login(user: &User, allowed: &[&EndpointDescription]) -> String {
    let words = |kind: UserTokenType| match kind {
        UserTokenType::Anonymous => "anonymous users",
        UserTokenType::UserName => "`username` and `password`",
        UserTokenType::Certificate => "`user_cert_file` and `user_key_file`",
        UserTokenType::IssuedToken => "issued tokens, which plantpost does not support",
    };
    let logins = allowed.iter().flat_map(|endpoint| endpoint.user_identity_tokens.iter().flatten());
    let taken = listed(logins.map(|login| words(login.token_type).into()).collect());
    format!("the server does not take {} on this connection. It takes {taken}", words(token_type(user)))
}

#[cfg(test)]
mod tests {
    use MessageSecurityMode::{None as Open, Sign, SignAndEncrypt};
    use SecurityPolicy as Policy;

    use super::*;
    use crate::secret::Secret;

    fn endpoint(policy: Policy, security_mode: MessageSecurityMode) -> EndpointDescription {
        let login = |token_type| UserTokenPolicy { token_type, ..Default::default() };
        EndpointDescription {
            security_policy_uri: policy.to_uri().into(),
            security_mode,
            user_identity_tokens: Some(vec![login(UserTokenType::Anonymous), login(UserTokenType::UserName)]),
            ..Default::default()
        }
    }

    fn server() -> Server {
        Server::at("opc.tcp://127.0.0.1".parse().unwrap())
    }

    #[test]
    fn the_default_is_the_strongest_encrypted_policy() {
        let offered = [
            endpoint(Policy::Aes128Sha256RsaOaep, SignAndEncrypt),
            endpoint(Policy::Basic256Sha256, SignAndEncrypt),
            endpoint(Policy::Aes256Sha256RsaPss, Sign),
            EndpointDescription { security_level: 255, ..endpoint(Policy::None, Open) },
        ];
        assert_eq!(choose(&server(), &offered).unwrap().policy, Policy::Basic256Sha256);
    }

    #[test]
    fn the_default_takes_nothing_open_deprecated_or_only_signed() {
        let offered = [
            endpoint(Policy::None, Open),
            endpoint(Policy::None, SignAndEncrypt),
            endpoint(Policy::Basic256, SignAndEncrypt),
            endpoint(Policy::Basic256Sha256, Sign),
        ];
        let error = choose(&server(), &offered).unwrap_err().to_string();
        for fix in ["security = \"none\"", "security = \"Basic256\"", "\"Basic256Sha256\" with encrypt = false"] {
            assert!(error.contains(fix), "{error}");
        }
        let named = Server { security: Security::Policy("Basic256"), ..server() };
        assert_eq!(choose(&named, &offered).unwrap().policy, Policy::Basic256);
    }

    #[test]
    fn an_endpoint_of_another_transport_is_not_chosen() {
        let web = endpoint(Policy::Aes256Sha256RsaPss, SignAndEncrypt);
        let web = EndpointDescription { endpoint_url: "opc.wss://127.0.0.1".into(), ..web };
        let offered = [endpoint(Policy::Basic256Sha256, SignAndEncrypt), web];
        assert!(choose(&server(), &offered).unwrap().is_confirmed_by(&server(), &offered[..1]));
    }

    #[test]
    fn a_readable_connection_carries_a_password_under_no_deprecated_policy_but_the_one_that_is_named() {
        let signed = |policy, login: Policy| {
            let mut endpoint = endpoint(policy, Sign);
            endpoint.user_identity_tokens.as_mut().unwrap()[1].security_policy_uri = login.to_uri().into();
            endpoint
        };
        let user = User::Password { username: "line".into(), password: Secret::new("secret") };
        let server = Server { encrypt: false, user, ..server() };
        let offered = [
            signed(Policy::Aes256Sha256RsaPss, Policy::Basic256),
            signed(Policy::Basic256Sha256, Policy::Aes128Sha256RsaOaep),
        ];
        assert!(choose(&server, &offered[..1]).is_err());
        assert_eq!(choose(&server, &offered).unwrap().policy, Policy::Basic256Sha256);
        let named = Server { security: Security::Policy("Basic256"), ..server };
        assert!(choose(&named, &[signed(Policy::Basic256, Policy::Basic256)]).is_ok());
        assert!(choose(&named, &[signed(Policy::Basic256, Policy::Basic128Rsa15)]).is_err());
    }

    #[test]
    fn a_password_goes_in_clear_only_where_that_is_allowed() {
        let user = User::Password { username: "line".into(), password: Secret::new("secret") };
        let open = Server { security: Security::None, user: user.clone(), ..server() };
        let mut offered = [endpoint(Policy::None, Open), endpoint(Policy::Basic256Sha256, Sign)];
        offered[1].user_identity_tokens.as_mut().unwrap()[1].security_policy_uri = Policy::None.to_uri().into();
        for server in [open, Server { encrypt: false, user, ..server() }] {
            assert!(choose(&server, &offered).unwrap_err().to_string().contains("allow_clear_password"));
            assert!(choose(&Server { allow_clear_password: true, ..server }, &offered).is_ok());
        }
    }
}
