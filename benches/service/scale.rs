//! Many keys, many rules and many overrides.

use rustix::process::Signal;

use crate::interfaces::an_override;
use crate::measure::{Figures, Run};
use crate::pauses;
use crate::report::{Report, grouped};
use crate::rig::Rig;
use crate::rules::{self, HOURLY, KEY_COUNT, KEYS, LASTING};
use crate::support::driver::{Link, Pace, Verdict};
use crate::support::megabytes;
use crate::support::protobuf::{descriptor, entry, fields, message, text};
use crate::support::workload::{DOMAIN, Draw, Keys, WIDTH, Workload, address, layers};

pub fn tables(report: &mut Report, rig: &Rig) {
    report.table("Scale", "The default workload with more or less of one thing. Skewed keys follow Zipf's law.");
    let measure = |rules: &str, mut calls: Workload| Run::on(rig, &rig.cupo(rules)).measure(&mut calls);
    for count in [100, KEY_COUNT] {
        for (name, keys) in [("uniform", Keys::Uniform(count)), ("skewed", Keys::Skewed(count))] {
            report
                .row(&format!("{} keys, {name}", grouped(count)), || measure(&rules::usual(), Workload::layered(keys)));
        }
    }
    let names = [
        "10 million keys, made 16 to a call",
        "10 million keys, uniform",
        "10 million keys, skewed",
        "10 million keys after a restart, growing at 5,000 calls a second",
    ];
    report.rows(names, || ten_million(rig));

    for (count, block_bits) in [(10, 14), (100_000, 6)] {
        report.row(&format!("{} rules for exact values, each with one nested", grouped(count)), || {
            measure(&rules::exact_values(count), across_rules(count))
        });
        report.row(&format!("{} rules for CIDR blocks", grouped(count)), || {
            let calls = Workload::decisions(KEYS, move |out, draw| {
                let key = draw.key();
                layers(out, ((key % count) << block_bits) + key / count);
            });
            measure(&rules::blocks(count, block_bits), calls)
        });
    }
    report.row("A million keys, each with an override or a plan", || assigned(rig));
}

/// Calls for [`rules::exact_values`], with as many counters for any number of rules.
pub fn across_rules(count: u64) -> Workload {
    Workload::decisions(KEYS, move |out, draw| {
        let key = draw.key();
        descriptor(out, "ip", address(key));
        message(out, 2, |out| {
            entry(out, "plan", format_args!("plan-{}", key % count));
            entry(out, "user", key);
        });
    })
}

fn ten_million(rig: &Rig) -> [Figures; 4] {
    const COUNT: u64 = 10_000_000;
    let mut server = rig.cupo(&rules::layered(LASTING, LASTING));
    let made = Run::on(rig, &server).calls(COUNT / WIDTH).measure(&mut Workload::wide(Keys::New(0)));
    let [uniform, skewed] = [Keys::Uniform(COUNT), Keys::Skewed(COUNT)]
        .map(|keys| Run::on(rig, &server).measure(&mut Workload::layered(keys)));
    let (peak, disk) = (megabytes(server.program.peak_memory()), megabytes(server.disk_bytes()));
    let ready = server.restart(Signal::TERM).as_secs_f64();
    let kept = server.used((0..COUNT).step_by(10_007).map(|key| format!("ip={}", address(key))));
    assert!(!kept.contains(&0), "the restart lost counters");
    let growing = Run::on(rig, &server).at_rate(pauses::RATE).measure(&mut Workload::wide(Keys::New(COUNT)));
    let skewed = skewed.noting(format!("so far at most {peak:.0} MB of memory; {disk:.0} MB on disk"));
    [made, uniform, skewed, growing.noting(format!("ready in {ready:.1} s"))]
}

/// The file's limit is 0, so a call that misses its override or plan is refused and fails the run.
fn assigned(rig: &Rig) -> Figures {
    const COUNT: u64 = 1_000_000;
    /// They fit in one HTTP/2 frame.
    const BATCH: u64 = 250;
    let limit = "name: per-ip, unit: hour, requests_per_unit: 0, plans: {pro: 1000000}";
    let server = rig.cupo(&rules::layered(limit, HOURLY));
    let a_plan = |out: &mut Vec<u8>, key| {
        text(out, 1, DOMAIN);
        text(out, 2, format_args!("ip={}", address(key)));
        text(out, 3, "pro");
    };
    let batch = move |out: &mut Vec<u8>, draw: &mut Draw| {
        for _ in 0..BATCH / 2 {
            message(out, 1, |out| message(out, 1, |out| an_override(out, draw.key())));
            message(out, 1, |out| message(out, 2, |out| a_plan(out, draw.key())));
        }
    };
    let imported = |reply: &[u8]| match fields(reply, 1).next() {
        Some((BATCH, _)) => Verdict::Admitted,
        _ => Verdict::Failed,
    };
    let import = Link { method: Some("/cupo.v1.Admin/Import"), depth: 4, ..Link::grpc(&server.addresses.admin) };
    import.open().fill(&mut Workload::new(Keys::New(0), batch, imported), Pace::Flat, COUNT / BATCH);
    Run::on(rig, &server).measure(&mut Workload::layered(Keys::Uniform(COUNT)))
}
