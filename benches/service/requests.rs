//! The default workload as HTTP requests.

use std::io::Write;

use memchr::memmem;

use crate::rules::KEYS;
use crate::support::driver::Verdict;
use crate::support::server::Server;
use crate::support::workload::{DOMAIN, Draw, Workload, address, tenant_and_route};

/// The settings under which `/check` reads [`gets`] as the default call.
pub const FROM_REQUEST: &str =
    "from_request: {descriptors: ['ip=${client_ip}', 'tenant=${header.x-tenant},route=${header.x-route}']}\n";

fn status(reply: &[u8]) -> Verdict {
    match &reply[..12] {
        b"HTTP/1.1 200" => Verdict::Admitted,
        b"HTTP/1.1 429" => Verdict::Refused,
        _ => Verdict::Failed,
    }
}

pub fn gets(path: &str) -> Workload {
    let head = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n");
    let write = move |out: &mut Vec<u8>, draw: &mut Draw| {
        let key = draw.key();
        let (ip, (tenant, route)) = (address(key), tenant_and_route(key));
        write!(out, "{head}x-forwarded-for: {ip}\r\nx-tenant: tenant-{tenant}\r\nx-route: {route}\r\n\r\n").unwrap();
    };
    Workload::new(KEYS, write, status)
}

/// A status of 200 does not show that [`gets`] met any rule.
pub fn assert_counted(server: &Server) {
    let routes = (0..1000).map(tenant_and_route).map(|(tenant, route)| format!("tenant=tenant-{tenant},route={route}"));
    assert!(server.used(routes).iter().any(|used| *used > 0), "no request was counted");
}

fn posts(path: &'static str, body: impl Fn(u64) -> String + 'static, judge: fn(&[u8]) -> Verdict) -> Workload {
    let write = move |out: &mut Vec<u8>, draw: &mut Draw| {
        let body = body(draw.key());
        write!(out, "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n").unwrap();
        write!(out, "content-length: {}\r\n\r\n{body}", body.len()).unwrap();
    };
    Workload::new(KEYS, write, judge)
}

/// `POST /json`, with the address alone unless `layered`.
pub fn json(layered: bool) -> Workload {
    let body = move |key| {
        let (ip, (tenant, route)) = (address(key), tenant_and_route(key));
        let second = format_args!(
            r#",{{"entries":[{{"key":"tenant","value":"tenant-{tenant}"}},{{"key":"route","value":"{route}"}}]}}"#
        );
        let second = if layered { second } else { format_args!("") };
        format!(r#"{{"domain":"{DOMAIN}","descriptors":[{{"entries":[{{"key":"ip","value":"{ip}"}}]}}{second}]}}"#)
    };
    posts("/json", body, |reply| memmem::find(reply, b"currentLimit").map_or(Verdict::Failed, |_| status(reply)))
}

pub fn limitador_checks() -> Workload {
    let body = |key| format!(r#"{{"namespace":"{DOMAIN}","values":{{"ip":"{}"}},"delta":1}}"#, address(key));
    posts("/check_and_report", body, status)
}
