//! Stored records: whatever decodes is written back the same, fits in a table, and can be used by its algorithm.
#![no_main]

// The decoder is private to its store, so it is compiled here as well, beside the modules that it names.
#[expect(dead_code)]
#[path = "../../src/store/local/entry.rs"]
mod entry;

use std::sync::LazyLock;

use cupo::clock::{MINUTE, ManualClock, Millis};
use cupo::limit::{Algorithm, Charge, Meter, Usage, Window};
use cupo::store::memory::TableOptions;
use cupo::store::{Record, Stored, Table};
use cupo::{clock, limit, store};

const NOW: Millis = 1_800_000_000_000;

static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::new(TableOptions { clock: ManualClock::at(NOW).into(), max_counters: 100 }));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((key, stored, _)) = entry::decode(bytes) else { return };
    let mut written = Vec::new();
    entry::encode(&mut written, key, &stored.record, stored.expires, stored.heat);
    assert_eq!(entry::decode(&written), Some((key, stored.clone(), &[][..])));

    TABLE.restore(key, stored.clone(), NOW);
    TABLE.restore(key, Stored::default(), NOW);
    assert_eq!(TABLE.census().records, [0; 8]);

    match stored.record {
        Record::Usage(usage) => {
            let window = Window::of_length(MINUTE);
            let algorithm = match usage {
                Usage::Count(_) => Algorithm::FixedWindow(window),
                Usage::Bucket(_) => Algorithm::TokenBucket { window, burst: None },
                Usage::Timeline(_) if stored.heat % 2 == 0 => Algorithm::SlidingWindow(window),
                Usage::Timeline(_) => Algorithm::Concurrency { lease: MINUTE },
                Usage::Balance(_) => Algorithm::Balance { allowance: Some(window) },
            };
            for amount in [0, 10, u64::MAX] {
                let meter = Meter { algorithm: algorithm.clone(), amount };
                exercise(usage.clone(), &meter, 3, Charge { at: NOW, credit: 0 });
            }
        }
        Record::Hold(hold) => {
            for part in hold.parts {
                exercise(Usage::unused(&part.meter.algorithm), &part.meter, part.reserved, part.charge);
            }
        }
        _ => {}
    }
});

fn exercise(mut usage: Usage, meter: &Meter, cost: u64, earlier: Charge) {
    usage.advance(meter, NOW);
    let before = usage.remaining(meter);
    usage.wait(meter, NOW, before.saturating_add(1));
    usage.charge(meter, NOW, cost, None);
    assert!(usage.remaining(meter) <= before);
    usage.give_back(meter, NOW, cost, earlier);
    usage.refund(meter, cost, None);
    usage.reset(meter, NOW);
    usage.expires(meter);
}
