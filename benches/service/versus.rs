//! cupo beside its peers. Each peer's row follows cupo's for the same load, and is compared with it.

use std::path::Path;

use crate::measure::{Figures, Run};
use crate::peers::{ADDRESS, Peer, ROUTE, loopback};
use crate::report::Report;
use crate::requests;
use crate::rig::Rig;
use crate::rules::{self, KEYS, LASTING};
use crate::support::driver::Link;
use crate::support::workload::{Keys, Workload};

pub fn tables(report: &mut Report, rig: &Rig) {
    report.table(
        "Throughput",
        "The default workload has two descriptors in a call, an address and a tenant's route, for one of 100,000 clients \
         at random. Four gRPC connections keep 32 calls open each. All calls are admitted. cupo runs on its defaults, so \
         it saves its counters. CPU and memory include Valkey's.",
    );
    let usual = |run: Run<'_>| run.measure(&mut Workload::layered(KEYS));
    let cupo = beside_limitador(report, rig, "Default workload", &rules::usual(), usual, throughput_ratios);
    other_stores(report, rig, cupo.as_ref());
    let few = |run: Run<'_>| run.measure(&mut Workload::layered(Keys::Uniform(100)));
    beside_limitador(report, rig, "100 keys", &rules::usual(), few, throughput_ratios);
    let new = |run: Run<'_>| run.calls(1_000_000).measure(&mut Workload::layered(Keys::New(0)));
    beside_limitador(report, rig, "A million new keys", &rules::layered(LASTING, LASTING), new, throughput_ratios);
    over_http(report, rig);

    report.table(
        "Latency at a fixed rate",
        "The default workload at 30,000 calls a second: of five runs, the one with the median p99. Latency counts from \
         when a call was due. The driver spins.",
    );
    let median = |run: Run<'_>| {
        let (run, mut calls) = (run.at_rate(30_000), Workload::layered(KEYS));
        let mut runs: Vec<_> = (0..5).map(|_| run.measure(&mut calls)).collect();
        runs.sort_by_key(|figures| figures.p99);
        runs.swap_remove(2)
    };
    let p99_ratio =
        |cupo: &Figures, peer: &Figures| format!("cupo has {:.2}× the p99", f64::from(cupo.p99) / f64::from(peer.p99));
    beside_limitador(report, rig, "30,000 a second", &rules::usual(), median, p99_ratio);

    if let Some(envoy) = &rig.args.envoy {
        behind_envoy(report, rig, envoy);
    }
}

type Ratios = fn(&Figures, &Figures) -> String;

fn throughput_ratios(cupo: &Figures, peer: &Figures) -> String {
    let (calls, memory) = (cupo.per_second / peer.per_second, cupo.resident_bytes as f64 / peer.resident_bytes as f64);
    format!("cupo has {calls:.1}× the calls and {memory:.2}× the memory")
}

fn compared(cupo: Option<&Figures>, peer: Figures, ratios: Ratios) -> Figures {
    let note = cupo.map(|cupo| ratios(cupo, &peer));
    peer.noting(note.unwrap_or_default())
}

/// Returns cupo's figures.
fn beside_limitador(
    report: &mut Report,
    rig: &Rig,
    name: &str,
    rules: &str,
    measure: impl Fn(Run<'_>) -> Figures,
    ratios: Ratios,
) -> Option<Figures> {
    let cupo = report.row(&format!("{name}: cupo"), || measure(Run::on(rig, &rig.cupo(rules))));
    if let Some(program) = &rig.args.limitador {
        report.row(&format!("{name}: Limitador, memory"), || {
            let (peer, _) = Peer::limitador(rig, program, &[ADDRESS, ROUTE], &["memory"]);
            compared(cupo.as_ref(), measure(peer.run(rig, None)), ratios)
        });
    }
    cupo
}

fn other_stores(report: &mut Report, rig: &Rig, cupo: Option<&Figures>) {
    let usual = |run: Run<'_>| run.measure(&mut Workload::layered(KEYS));
    if let Some(program) = &rig.args.limitador {
        report.row("Default workload: Limitador, disk", || {
            let (peer, _) = Peer::limitador(rig, program, &[ADDRESS, ROUTE], &["disk", "counters"]);
            compared(cupo, usual(peer.run(rig, None)), throughput_ratios)
        });
    }
    report.row("Default workload: cupo, `--store memory`", || {
        usual(Run::on(rig, &rig.cupo_with(&rules::usual(), &["--store", "memory"])))
    });

    let Some(valkey) = &rig.args.valkey else { return };
    let remote = report.row("Default workload: cupo, Valkey", || {
        // By default a slow store is replaced by answers from memory, which would pass for speed.
        let (store, rules) = (Peer::valkey(valkey), rules::usual() + "on_store_failure: error\n");
        let server = rig.cupo_with(&rules, &["--store", &store.redis_url(), "--store-timeout", "5s"]);
        usual(Run::new(rig, vec![&server.program, &store.program], server.link()))
    });
    let beside_both = |peer: Figures| {
        let ratio = |(name, cupo): (_, Option<&Figures>)| {
            Some(format!("cupo {name} has {:.1}× the calls", cupo?.per_second / peer.per_second))
        };
        let notes: Vec<_> =
            [("on Valkey", remote.as_ref()), ("by default", cupo)].into_iter().filter_map(ratio).collect();
        peer.noting(notes.join("; "))
    };
    if let Some(program) = &rig.args.limitador {
        report.row("Default workload: Limitador, Valkey", || {
            let store = Peer::valkey(valkey);
            let (peer, _) = Peer::limitador(rig, program, &[ADDRESS, ROUTE], &["redis", &store.redis_url()]);
            beside_both(usual(peer.run(rig, Some(&store))))
        });
    }
    if let Some(program) = &rig.args.reference {
        report.row("Default workload: envoyproxy/ratelimit, Valkey", || {
            let store = Peer::valkey(valkey);
            beside_both(usual(Peer::reference(rig, program, &store).run(rig, Some(&store))))
        });
    }
}

/// Limitador's HTTP check takes one descriptor.
fn over_http(report: &mut Report, rig: &Rig) {
    let cupo = report.row("HTTP, one descriptor: cupo", || {
        let server = rig.cupo(&rules::usual());
        Run::on(rig, &server).over(Link::http(&server.addresses.http)).measure(&mut requests::json(false))
    });
    let Some(program) = &rig.args.limitador else { return };
    report.row("HTTP, one descriptor: Limitador, memory", || {
        let (peer, http) = Peer::limitador(rig, program, &[ADDRESS], &["memory"]);
        let figures = peer.run(rig, None).over(Link::http(&http)).measure(&mut requests::limitador_checks());
        compared(cupo.as_ref(), figures, throughput_ratios)
    });
}

fn behind_envoy(report: &mut Report, rig: &Rig, envoy: &Path) {
    report.table(
        "Behind Envoy",
        "One HTTP request at a time through Envoy to a backend, on a route with no limits and on one that makes the \
         default call. CPU and memory are the rate-limit service's.",
    );
    let both_routes = |run: Run<'_>| {
        let gateway = Peer::envoy(envoy, &run.link.address);
        let run = run.over(Link { connections: 1, ..Link::http(&loopback(gateway.port)) });
        let [plain, limited] = ["/plain", "/limited"].map(|path| run.measure(&mut requests::gets(path)));
        let added = |with: u32, without: u32| i64::from(with) - i64::from(without);
        let note =
            format!("adds {} µs at p50 and {} µs at p99", added(limited.p50, plain.p50), added(limited.p99, plain.p99));
        [plain, limited.noting(note)]
    };
    report.rows(["No limits", "With cupo"], || {
        let server = rig.cupo(&rules::layered(LASTING, LASTING));
        let figures = both_routes(Run::on(rig, &server));
        requests::assert_counted(&server);
        figures
    });
    let Some(program) = &rig.args.limitador else { return };
    report.row("With Limitador, memory", || {
        let [_, limited] = both_routes(Peer::limitador(rig, program, &[ADDRESS, ROUTE], &["memory"]).0.run(rig, None));
        limited
    });
}
