//! Parses and edits the URL of one Redis server. Formatting a URL never prints its credentials.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Url;

const DEFAULT_PORT: u16 = 6379;

/// A validated `redis://` or `rediss://` URL. `Display` and `Debug` print only `host:port`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RedisUrl(Url);

/// The error for a string that is not a valid [`RedisUrl`]. The message omits the string, because the
/// string may contain a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must look like redis://host:6379, or rediss:// for TLS")]
pub struct InvalidRedisUrl;

impl RedisUrl {
    /// Returns the whole URL, including any password. Use it only to connect.
    pub fn expose_secret(&self) -> &str {
        self.0.as_str()
    }

    /// Returns the URL with its password replaced by `password`.
    pub fn with_password(mut self, password: impl AsRef<[u8]>) -> Self {
        let password = encode_credential(password.as_ref());
        self.0.set_password(Some(&password)).expect("the URL has a host");
        self
    }

    /// Returns the URL with its username replaced by `username`.
    pub fn with_username(mut self, username: &str) -> Self {
        self.0.set_username(&encode_credential(username.as_bytes())).expect("the URL has a host");
        self
    }

    /// Returns the URL with each credential replaced for which the argument is `Some`.
    pub fn with_credentials(mut self, username: Option<&str>, password: Option<&[u8]>) -> Self {
        if let Some(username) = username {
            self = self.with_username(username);
        }
        if let Some(password) = password {
            self = self.with_password(password);
        }
        self
    }

    /// Returns the URL of another server, with the same scheme and database and no credentials.
    pub fn with_host_and_port(&self, host: &str, port: u16) -> Result<Self, InvalidRedisUrl> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        format!("{}://{host}:{port}{}", self.0.scheme(), self.0.path()).parse()
    }

    /// Returns the URL with no database selected.
    pub fn without_database(mut self) -> Self {
        self.0.set_path("");
        self
    }

    /// Returns the database number, which is 0 if the URL has none.
    pub fn get_database(&self) -> u16 {
        self.0.path().trim_matches('/').parse().unwrap_or(0)
    }

    /// Returns whether the scheme is `rediss`.
    pub fn is_tls(&self) -> bool {
        self.0.scheme() == "rediss"
    }

    /// Returns `host:port/database`. Two URLs with the same id address the same data.
    pub fn get_database_id(&self) -> String {
        format!("{self}/{}", self.get_database())
    }
}

/// Percent-encodes a credential. `Url` leaves a percent sign unencoded, and the client would decode it.
fn encode_credential(bytes: &[u8]) -> String {
    percent_encoding::percent_encode(bytes, percent_encoding::NON_ALPHANUMERIC).to_string()
}

impl FromStr for RedisUrl {
    type Err = InvalidRedisUrl;

    fn from_str(text: &str) -> Result<Self, InvalidRedisUrl> {
        let url = Url::parse(text).map_err(|_| InvalidRedisUrl)?;
        let database = url.path().trim_matches('/');
        let is_valid = matches!(url.scheme(), "redis" | "rediss")
            && url.host_str().is_some_and(|host| !host.is_empty())
            && (database.is_empty() || database.parse::<u16>().is_ok())
            && url.query().is_none()
            && url.fragment().is_none();
        if is_valid { Ok(Self(url)) } else { Err(InvalidRedisUrl) }
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.0.host_str().unwrap_or_default().to_ascii_lowercase();
        write!(formatter, "{host}:{}", self.0.port().unwrap_or(DEFAULT_PORT))
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl TryFrom<String> for RedisUrl {
    type Error = InvalidRedisUrl;

    fn try_from(text: String) -> Result<Self, InvalidRedisUrl> {
        text.parse()
    }
}

impl From<RedisUrl> for String {
    fn from(url: RedisUrl) -> Self {
        url.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_omits_the_credentials() {
        let url: RedisUrl = "redis://user:secret@Host/3".parse().unwrap();
        assert_eq!(format!("{url} {url:?}"), "host:6379 host:6379");
        assert_eq!(url.get_database_id(), "host:6379/3");
    }

    #[test]
    fn only_the_given_credentials_are_replaced_and_they_are_percent_encoded() {
        let url: RedisUrl = "redis://user:old@host".parse().unwrap();
        let url = url.with_credentials(None, Some(b"a%40@"));
        assert_eq!(url.expose_secret(), "redis://user:a%2540%40@host");
    }

    #[test]
    fn a_url_for_another_host_keeps_the_scheme_and_database_but_no_credentials() {
        let url: RedisUrl = "rediss://:secret@sentinel:26379/3".parse().unwrap();
        let primary_url = url.with_host_and_port("::1", 7000).unwrap();
        assert_eq!(primary_url.expose_secret(), "rediss://[::1]:7000/3");
    }

    #[test]
    fn malformed_urls_are_rejected() {
        for text in ["host", "http://host", "redis://", "redis://host/a", "redis://host?a=1"] {
            assert_eq!(text.parse::<RedisUrl>(), Err(InvalidRedisUrl), "{text}");
        }
    }
}
