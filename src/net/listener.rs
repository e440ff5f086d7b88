//! Bound sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{fs, io};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};

use super::Address;

/// Connections that may wait to be accepted. The kernel lowers this to its own maximum.
const BACKLOG: i32 = 4096;

/// A socket that is listening. Connections queue on it until it is served.
#[derive(Debug)]
pub struct Listener {
    file: Option<SocketFile>,
    socket: Socket,
    address: Address,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    pub address: Address,
    pub cause: io::Error,
}

impl Listener {
    /// Port 0 picks a free port. A Unix socket file that a dead process left behind is replaced.
    pub fn bind(address: &Address) -> Result<Self, BindError> {
        match address {
            Address::Tcp { host, port } => Self::bind_tcp(host, *port),
            Address::Unix(path) => Self::bind_unix(path),
        }
        .map_err(|cause| BindError { address: address.clone(), cause })
    }

    /// The address in use, with the host resolved and the port chosen.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Whether only this machine can connect.
    pub fn is_local(&self) -> bool {
        match &self.address {
            Address::Tcp { host, .. } => host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback()),
            Address::Unix(_) => true,
        }
    }

    /// Hands the socket to the current runtime.
    pub(super) fn register(self) -> io::Result<Registered> {
        let socket = match self.address {
            Address::Tcp { .. } => AsyncListener::Tcp(TcpListener::from_std(self.socket.into())?),
            Address::Unix(_) => AsyncListener::Unix(UnixListener::from_std(self.socket.into())?),
        };
        Ok(Registered { _file: self.file, socket })
    }

    fn bind_tcp(host: &str, port: u16) -> io::Result<Self> {
        let candidates: Vec<SocketAddr> = if host.is_empty() {
            vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
        } else {
            let mut resolved: Vec<_> = (host, port).to_socket_addrs()?.collect();
            // Clients of `localhost` often try 127.0.0.1 alone.
            resolved.sort_by_key(SocketAddr::is_ipv6);
            resolved
        };
        let mut failure = io::Error::other("the host has no address");
        for candidate in candidates {
            match listen_tcp(candidate) {
                Ok((socket, bound)) => return Ok(Self { socket, address: bound.into(), file: None }),
                // Moving on would share the port with another server, each taking one address family.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn bind_unix(path: &Path) -> io::Result<Self> {
        remove_stale_socket(path)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listen(&socket, &SockAddr::unix(path)?)?;
        let file = SocketFile { path: path.to_owned(), inode: fs::metadata(path)?.ino() };
        Ok(Self { socket, address: Address::Unix(path.to_owned()), file: Some(file) })
    }
}

pub(super) struct Registered {
    // Dropped first, while the open socket still keeps a successor from replacing the file.
    _file: Option<SocketFile>,
    socket: AsyncListener,
}

enum AsyncListener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Registered {
    /// Returns a non-blocking socket that any runtime may take, and its remote address if it is TCP.
    pub async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        match &self.socket {
            AsyncListener::Tcp(listener) => {
                let (stream, remote) = listener.accept().await?;
                Ok((stream.into_std()?.into(), Some(remote)))
            }
            AsyncListener::Unix(listener) => Ok((listener.accept().await?.0.into_std()?.into(), None)),
        }
    }
}

fn listen_tcp(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    listen(&socket, &address.into())?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

fn listen(socket: &Socket, address: &SockAddr) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn remove_stale_socket(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, "the path exists and is not a socket"));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::new(io::ErrorKind::AddrInUse, "another process is listening there")),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

/// Removes a socket's file when dropped, unless a successor has already put its own there.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|metadata| metadata.ino() == self.inode) {
            // A file left behind is replaced at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}
