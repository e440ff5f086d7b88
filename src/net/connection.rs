//! Takes an accepted socket through TLS to its protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::budget::{Account, Pool};
use super::counters::{Event, ThreadCounters};
use super::session::{Failure, Session, Stopping};
use super::{Handler, Peer, Protocol, ServeOptions, Stream, grpc, web};

pub(super) struct Accepted {
    pub socket: Socket,
    /// `None` on a Unix socket.
    pub remote: Option<SocketAddr>,
    pub options: ServeOptions,
    pub pool: Arc<Pool>,
    pub counters: Arc<ThreadCounters>,
    pub stopping: Stopping,
}

impl Accepted {
    pub async fn serve<H: Handler>(self, handler: Arc<H>) {
        let (remote, counters) = (self.remote, Arc::clone(&self.counters));
        let Err(failure) = self.run(handler).await else { return };
        match failure {
            Failure::Handshake(_) => counters.count(Event::HandshakeFailed),
            Failure::TimedOut => counters.count(Event::ConnectionTimedOut),
            Failure::Transport(_) => {}
        }
        tracing::debug!(?remote, %failure, "a connection ended");
    }

    async fn run<H: Handler>(self, handler: Arc<H>) -> Result<(), Failure> {
        let Self { socket, remote, options, pool, counters, stopping } = self;
        let mut stream = register(socket, remote.is_some()).map_err(|error| Failure::Transport(error.into()))?;
        let address = remote.map(|remote| SocketAddr::new(remote.ip().to_canonical(), remote.port()));
        let mut session = Session {
            peer: Peer { address, verified: false },
            limits: options.limits,
            max_age: options.max_connection_age,
            account: Account::new(pool, Arc::clone(&counters)),
            counters,
            stopping,
        };
        // Each stage is boxed, so that a connection holds the state of only the one it is in.
        if let Some(tls) = &options.tls {
            (stream, session.peer.verified) = Box::pin(session.handshake(tls.accept(stream))).await?;
        }
        match options.protocol {
            Protocol::Grpc => Box::pin(grpc::serve(stream, &session, &*handler)).await,
            Protocol::Auto => Box::pin(web::serve(stream, session, handler)).await,
        }
    }
}

fn register(socket: Socket, is_tcp: bool) -> io::Result<Box<dyn Stream>> {
    if is_tcp {
        tune_tcp(&socket)?;
        Ok(Box::new(TcpStream::from_std(socket.into())?))
    } else {
        Ok(Box::new(UnixStream::from_std(socket.into())?))
    }
}

/// Sends small messages at once, and notices within two minutes when the other machine has vanished.
pub(super) fn tune_tcp(socket: &Socket) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));
    socket.set_tcp_keepalive(&probes.with_retries(4))?;
    socket.set_tcp_nodelay(true)
}
