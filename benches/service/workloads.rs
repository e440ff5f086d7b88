//! What a call asks for, and how many threads answer.

use crate::measure::{Figures, Run};
use crate::report::Report;
use crate::rig::Rig;
use crate::rules::{self, HOURLY, KEY_COUNT, KEYS};
use crate::support::driver::Pace;
use crate::support::protobuf::{self, descriptor, entry, message, number, text};
use crate::support::server::Server;
use crate::support::workload::{DOMAIN, Draw, Keys, WIDTH, Workload, address, layers, layers_with, tenant_and_route};

pub fn tables(report: &mut Report, rig: &Rig) {
    report.table("Rules and calls", "The default workload with one thing changed.");
    let measure = |rules: &str, mut calls: Workload| Run::on(rig, &rig.cupo(rules)).measure(&mut calls);
    for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
        let limit =
            format!("algorithm: {algorithm}, {}", if algorithm == "token_bucket" { SLOW_REFILL } else { HOURLY });
        report.row(&format!("`{algorithm}`"), || measure(&rules::layered(&limit, &limit), Workload::layered(KEYS)));
    }
    report.row("`concurrency`, taking and releasing in turn", || {
        // So few that calls are refused if releases do not work.
        let limit = "algorithm: concurrency, max_in_flight: 20";
        measure(&rules::layered(limit, limit), Workload::new(Keys::New(0), take_or_release, protobuf::overall_code))
    });
    report.row("`balance`, each spend saved before it is answered", || {
        measure(&rules::layered(&format!("algorithm: balance, {HOURLY}"), HOURLY), Workload::layered(KEYS))
    });
    for (name, setting) in [("`type: ip`", "keys: {ip: {type: ip}}"), ("`headers: ratelimit`", "headers: ratelimit")] {
        report.row(name, || measure(&(rules::usual() + setting), Workload::layered(KEYS)));
    }
    report.row("`type: route`, with templates", || {
        let templates = "['GET /v1/search/{id}', 'GET /v1/upload/{id}', 'GET /v1/status/{id}']";
        let rules = rules::usual() + &format!("keys: {{route: {{type: route, templates: {templates}}}}}");
        measure(&rules, Workload::decisions(KEYS, with_paths))
    });
    for (name, count) in [("1 descriptor", 1), ("2 descriptors", 2), ("16 descriptors", WIDTH)] {
        report.row(&format!("{name}, addresses only"), || measure(&rules::usual(), Workload::addresses(KEYS, count)));
    }
    report.row("Mostly refused", || mostly_refused(rig));

    report.table(
        "Threads",
        "The server may use two cores. Where the machine has only two, the driver takes part of one, so compare the CPU \
         for each call.",
    );
    for (name, keys) in [("100,000 keys", KEYS), ("One hot key", Keys::Uniform(1))] {
        for (threads, words) in [("1", "one thread"), ("2", "two threads")] {
            report.row(&format!("{name}, {words}"), || {
                let server =
                    Server::start(rig.on_server_cores(2, &rig.args.cupo), &rules::usual(), &["--threads", threads]);
                Run::on(rig, &server).measure(&mut Workload::layered(keys.clone()))
            });
        }
    }
}

/// A bucket that is full again is forgotten, so with a quick refill there would be nothing to keep or save.
const SLOW_REFILL: &str = "unit: hour, requests_per_unit: 10, burst: 1000000";

/// Even calls take slots. Each odd one releases those taken 512 calls earlier, which have been answered by then.
fn take_or_release(out: &mut Vec<u8>, draw: &mut Draw) {
    let call = draw.key();
    let releases = call % 2 == 1;
    let request = call / 2 + if releases { 0 } else { 256 };
    text(out, 1, DOMAIN);
    layers_with(out, request * 7919 % KEY_COUNT, |out| number(out, 4, releases.into()));
    descriptor(out, "cupo.request_id", request);
}

fn with_paths(out: &mut Vec<u8>, draw: &mut Draw) {
    let key = draw.key();
    let (tenant, route) = tenant_and_route(key);
    descriptor(out, "ip", address(key));
    message(out, 2, |out| {
        entry(out, "tenant", format_args!("tenant-{tenant}"));
        entry(out, "route", format_args!("GET /v1/{route}/{key}?page=2"));
    });
}

/// Nine calls in ten come from clients that have used up their limit, and the rest from new ones.
fn mostly_refused(rig: &Rig) -> Figures {
    let server = rig.cupo(&rules::layered("window: 36500d, requests_per_unit: 1", HOURLY));
    server.link().open().fill(&mut Workload::wide(Keys::New(0)), Pace::Flat, KEY_COUNT / WIDTH);
    let mut calls = Workload::decisions(Keys::New(KEY_COUNT), |out, draw| {
        let call = draw.key();
        layers(out, if call % 10 == 0 { call } else { call * 7919 % KEY_COUNT });
    });
    Run { mostly_refused: true, ..Run::on(rig, &server) }.measure(&mut calls)
}
