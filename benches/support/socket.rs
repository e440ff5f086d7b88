//! Connections that never block, to this machine only.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use cupo::net::Address;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Socket {
    stream: Box<dyn Stream>,
    pub descriptor: RawFd,
    pub unsent: Vec<u8>,
    pub unread: Vec<u8>,
}

impl Socket {
    /// Of a TCP address only the port is used: the host is always loopback.
    pub fn connect(address: &Address, tls: Option<&Arc<ClientConfig>>) -> io::Result<Self> {
        let port = match address {
            Address::Tcp { port, .. } => *port,
            Address::Unix(path) => {
                let unix = UnixStream::connect(path)?;
                unix.set_nonblocking(true)?;
                return Ok(Self::over(unix.as_raw_fd(), unix));
            }
        };
        let mut tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        tcp.set_nodelay(true)?;
        let Some(config) = tls else {
            tcp.set_nonblocking(true)?;
            return Ok(Self::over(tcp.as_raw_fd(), tcp));
        };
        let name = "localhost".try_into().unwrap();
        let mut session = ClientConnection::new(Arc::clone(config), name).map_err(io::Error::other)?;
        session.complete_io(&mut tcp)?;
        tcp.set_nonblocking(true)?;
        Ok(Self::over(tcp.as_raw_fd(), StreamOwned::new(session, tcp)))
    }

    fn over(descriptor: RawFd, stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), descriptor, unsent: Vec::new(), unread: Vec::new() }
    }

    /// Sends as much as the socket takes.
    pub fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let Some(written) = unless_blocked(self.stream.write(&self.unsent))? else { return Ok(()) };
            self.unsent.drain(..written);
        }
        unless_blocked(self.stream.flush()).map(drop)
    }

    /// Takes all that has arrived. The end of the stream is an error.
    pub fn receive(&mut self, scratch: &mut [u8]) -> io::Result<()> {
        while let Some(length) = unless_blocked(self.stream.read(scratch))? {
            if length == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection"));
            }
            self.unread.extend_from_slice(&scratch[..length]);
        }
        Ok(())
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
