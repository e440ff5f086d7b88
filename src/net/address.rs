//! Where to listen or connect.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

/// Written `HOST:PORT`, `[IPV6]:PORT`, `:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// An empty host is every interface to a listener, and this machine to a client. IPv6 hosts have no brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {cause} (write HOST:PORT, :PORT or unix:PATH)")]
pub struct AddressError {
    text: String,
    cause: &'static str,
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        parse(text).map_err(|cause| AddressError { text: text.to_owned(), cause })
    }
}

fn parse(text: &str) -> Result<Address, &'static str> {
    if let Some(path) = text.strip_prefix("unix:") {
        // gRPC tools write unix:///run/cupo.sock.
        let path = path.strip_prefix("//").unwrap_or(path);
        return if path.is_empty() { Err("the path is missing") } else { Ok(Address::Unix(path.into())) };
    }
    if text.contains("://") {
        return Err("it is a URL");
    }
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).ok_or("the port is missing")?;
    let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
        Some(_) => return Err("the brackets hold no IPv6 address"),
        None if host.contains(':') => return Err("an IPv6 address needs brackets"),
        None if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => host,
        None => return Err("the host is neither a name nor an IP address"),
    };
    Ok(Address::Tcp { host: host.to_owned(), port })
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_are_written() {
        for text in ["127.0.0.1:8081", "[::1]:0", ":8080", "envoy-gateway:18001", "unix:/run/a:b.sock", "unix:a"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!("unix:///run/a.sock".parse(), Ok(Address::Unix("/run/a.sock".into())));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("8081", "port is missing"),
            ("[::1]", "port is missing"),
            ("host:70000", "0 to 65535"),
            ("::1:80", "needs brackets"),
            ("[host]:80", "no IPv6"),
            ("http://host:80", "URL"),
            ("a b:80", "neither a name"),
            ("unix:", "path is missing"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
