//! gRPC channels to other servers.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::codegen::StdError;
use tonic::transport::{Channel, Endpoint};

use super::connection::tune_tcp;
use super::{Address, ClientTls, Stream};

/// For resolving, connecting and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// TCP probes notice a lost peer sooner; pings notice a stuck proxy. Go servers cut off a client that pings within 5 min.
const PING_INTERVAL: Duration = Duration::from_secs(330);

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {address}: {cause}")]
pub struct ConnectError {
    pub address: Address,
    pub cause: String,
}

/// Connects now. If the connection is lost later, the channel makes a new one for its next call.
pub async fn connect(address: &Address, tls: Option<&ClientTls>) -> Result<Channel, ConnectError> {
    let failed = |error: tonic::transport::Error| ConnectError { address: address.clone(), cause: root_cause(&error) };
    let connector = Connector { address: address.clone(), tls: tls.cloned() };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let authority = match address {
        Address::Tcp { port, .. } => Address::Tcp { host: connector.host().to_owned(), port: *port }.to_string(),
        Address::Unix(_) => connector.host().to_owned(),
    };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{authority}")).map_err(failed)?;
    let endpoint = endpoint.http2_keep_alive_interval(PING_INTERVAL);
    endpoint.connect_with_connector(connector).await.map_err(failed)
}

/// tonic's own message is only "transport error".
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[derive(Clone)]
struct Connector {
    address: Address,
    tls: Option<ClientTls>,
}

impl Connector {
    fn host(&self) -> &str {
        match &self.address {
            Address::Tcp { host, .. } if !host.is_empty() => host,
            _ => "localhost",
        }
    }

    async fn open(&self) -> Result<Box<dyn Stream>, StdError> {
        let Some(tls) = &self.tls else { return Ok(self.open_plain().await?) };
        let (mut config, name) = (tls.config()?, tls.name_for(self.host())?);
        config.alpn_protocols = vec![b"h2".into()];
        let stream = TlsConnector::from(Arc::new(config)).connect(name, self.open_plain().await?).await;
        Ok(Box::new(stream.map_err(|error| format!("the TLS handshake failed: {error}"))?))
    }

    async fn open_plain(&self) -> io::Result<Box<dyn Stream>> {
        match &self.address {
            Address::Tcp { port, .. } => {
                let stream = TcpStream::connect((self.host(), *port)).await?;
                tune_tcp(&SockRef::from(&stream))?;
                Ok(Box::new(stream))
            }
            Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        }
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = StdError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, StdError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), StdError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move {
            let stream = timeout(CONNECT_TIMEOUT, connector.open()).await;
            stream.map_err(|_| format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()))?.map(TokioIo::new)
        })
    }
}
