//! Sockets, TLS and HTTP connections. Nothing here knows about rate limits.
