//! An HTTP/1.1 client.

use std::fmt::Display;

use bytes::Bytes;
use cupo::server::Addresses;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpSocket, TcpStream};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

pub async fn get(address: impl Display, path: &str) -> Answer {
    http::<&str>(address, &format!("GET {path}"), &[], "").await
}

/// `target` is `METHOD PATH`. The `host` header is the address unless one is given.
pub async fn http<V: AsRef<[u8]>>(address: impl Display, target: &str, headers: &[(&str, V)], body: &str) -> Answer {
    exchange(TcpStream::connect(address.to_string()).await.unwrap(), address, target, headers, body).await
}

/// As [`http`], from another loopback address such as 127.0.0.2.
pub async fn http_from(source: &str, address: impl Display, target: &str, headers: &[(&str, &str)]) -> Answer {
    exchange(connect_from(source, &address).await, address, target, headers, "").await
}

pub async fn connect_from(source: &str, address: impl Display) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
    socket.connect(address.to_string().parse().unwrap()).await.unwrap()
}

async fn exchange<V: AsRef<[u8]>>(
    stream: TcpStream,
    address: impl Display,
    target: &str,
    headers: &[(&str, V)],
    body: &str,
) -> Answer {
    let (address, stream) = (address.to_string(), TokioIo::new(stream));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let (method, path) = target.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(path);
    for (name, value) in headers {
        request = request.header(*name, HeaderValue::from_bytes(value.as_ref()).unwrap());
    }
    let mut request = request.body(Full::new(Bytes::from(body.to_owned()))).unwrap();
    request.headers_mut().entry("host").or_insert(address.parse().unwrap());
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();
    let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
    Answer { status: head.status.as_u16(), headers: head.headers, body }
}

/// Calls a method of the admin service as JSON.
pub async fn admin(server: &Addresses, method: &str, body: serde_json::Value) -> Answer {
    let target = format!("POST /cupo.v1.Admin/{method}");
    http(&server.admin, &target, &[("content-type", "application/json")], &body.to_string()).await
}

pub async fn admin_ok(server: &Addresses, method: &str, body: serde_json::Value) -> serde_json::Value {
    let answer = admin(server, method, body).await;
    assert_eq!(answer.status, 200, "{method}: {}", answer.body);
    answer.json()
}
