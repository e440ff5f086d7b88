//! Each way to call cupo.

use std::fs;
use std::sync::Arc;

use cupo::net::ClientTls;

use crate::measure::{Figures, Run};
use crate::report::Report;
use crate::requests::{self, FROM_REQUEST};
use crate::rig::Rig;
use crate::rules::{self, HOURLY, KEY_COUNT, KEYS, LASTING};
use crate::support::driver::{Link, Verdict};
use crate::support::protobuf::{self, descriptor, fields, number, text};
use crate::support::workload::{DOMAIN, Draw, Keys, Workload, address, layers};

pub fn tables(report: &mut Report, rig: &Rig) {
    report.table("Interfaces", "The default workload, with 128 calls open unless there are more connections.");
    for (name, connections, depth) in
        [("1 connection", 1, 128), ("4 connections", 4, 32), ("1,000 connections", 1000, 1)]
    {
        report.row(&format!("gRPC, {name}"), || {
            let server = rig.cupo(&rules::usual());
            Run::on(rig, &server)
                .over(Link { connections, depth, ..server.link() })
                .measure(&mut Workload::layered(KEYS))
        });
    }
    report.row("gRPC over TLS", || tls(rig));
    report.row("gRPC over a Unix socket", || {
        let folder = tempfile::tempdir().unwrap();
        let socket = format!("unix:{}/cupo.sock", folder.path().display());
        Run::on(rig, &rig.cupo_with(&rules::usual(), &["--grpc", &socket])).measure(&mut Workload::layered(KEYS))
    });
    report.row("`/json`, HTTP/1.1, 128 connections", || {
        let server = rig.cupo(&rules::usual());
        Run::on(rig, &server).over(Link::http(&server.addresses.http)).measure(&mut requests::json(true))
    });
    report.row("`/check`, HTTP/1.1, 128 connections", || {
        let server = rig.cupo(&(rules::layered(LASTING, LASTING) + FROM_REQUEST));
        let run = Run::on(rig, &server).over(Link::http(&server.addresses.http));
        let figures = run.measure(&mut requests::gets(&format!("/check/{DOMAIN}")));
        requests::assert_counted(&server);
        figures
    });
    report.rows(["Holds: `Reserve`", "Holds: a call that draws on one", "Holds: `Settle`"], || holds(rig));
    report.rows(["Admin: `Usage`", "Admin: `SetOverride`, saved before it is answered"], || admin(rig));
}

fn tls(rig: &Rig) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(&cert, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let flags = ["--grpc-tls-cert", cert.to_str().unwrap(), "--grpc-tls-key", key.to_str().unwrap()];
    let server = rig.cupo_with(&rules::usual(), &flags);
    let mut client = ClientTls { ca: Some(cert), ..ClientTls::default() }.config().unwrap();
    client.alpn_protocols = vec![b"h2".into()];
    let link = Link { tls: Some(Arc::new(client)), ..server.link() };
    Run::on(rig, &server).over(link).measure(&mut Workload::layered(KEYS))
}

fn admitted_if(condition: bool) -> Verdict {
    if condition { Verdict::Admitted } else { Verdict::Failed }
}

/// Each client reserves 10, draws 1 and settles.
fn holds(rig: &Rig) -> [Figures; 3] {
    let server = rig.cupo(&rules::layered(LASTING, LASTING));
    let each_client = |method, write: fn(&mut Vec<u8>, u64, &str), judge| {
        let write = move |out: &mut Vec<u8>, draw: &mut Draw| {
            let key = draw.key();
            text(out, 1, DOMAIN);
            write(out, key, &format!("hold-{key:027}"));
        };
        let run = Run::on(rig, &server).over(Link { method, ..server.link() }).calls(KEY_COUNT);
        run.measure(&mut Workload::new(Keys::New(0), write, judge))
    };
    let reserve = |out: &mut Vec<u8>, key, id: &str| {
        layers(out, key);
        number(out, 3, 10);
        text(out, 4, id);
    };
    let reserved = |reply: &[u8]| fields(reply, 1).next().map_or(Verdict::Failed, |it| protobuf::decision(it.1));
    let draw = |out: &mut Vec<u8>, key, id: &str| {
        layers(out, key);
        descriptor(out, "cupo.hold", id);
    };
    let settled = |reply: &[u8]| {
        let costs = fields(reply, 1).flat_map(|(_, settlement)| fields(settlement, 4));
        admitted_if(costs.map(|(cost, _)| cost).eq([1, 1]))
    };
    [
        each_client(Some("/cupo.v1.Holds/Reserve"), reserve, reserved),
        each_client(server.link().method, draw, protobuf::overall_code),
        each_client(Some("/cupo.v1.Holds/Settle"), |out, _, id| text(out, 2, id), settled),
    ]
}

fn admin(rig: &Rig) -> [Figures; 2] {
    let server = rig.cupo(&rules::layered(&format!("name: per-ip, {HOURLY}"), HOURLY));
    let measure = |method, mut calls: Workload| {
        Run::on(rig, &server)
            .over(Link { method: Some(method), ..Link::grpc(&server.addresses.admin) })
            .measure(&mut calls)
    };
    let usage = |out: &mut Vec<u8>, draw: &mut Draw| {
        text(out, 1, DOMAIN);
        text(out, 2, format_args!("ip={}", address(draw.key())));
    };
    // Both replies state a limit in their fourth field.
    let has_limit = |reply: &[u8]| admitted_if(fields(reply, 4).next().is_some());
    [
        measure("/cupo.v1.Admin/Usage", Workload::new(KEYS, usage, has_limit)),
        measure(
            "/cupo.v1.Admin/SetOverride",
            Workload::new(Keys::New(0), |out, draw| an_override(out, draw.key()), has_limit),
        ),
    ]
}

/// The fields that `SetOverrideRequest` and `Override` share.
pub fn an_override(out: &mut Vec<u8>, key: u64) {
    text(out, 1, DOMAIN);
    text(out, 2, "per-ip");
    text(out, 3, format_args!("ip={}", address(key)));
    number(out, 4, 1_000_000);
}
