//! Prometheus's text format.
//!
//! The reference's counters do not end in `_total`, which Prometheus's lint asks of a counter. They are declared
//! untyped: the names stay, and `rate()` treats them alike.

use std::fmt::{Display, Write};

use super::Observer;
use super::counts::{BOUNDS, Event, Hits, Method};
use super::history::Tally;
use super::totals::Totals;
use crate::store::Store;

#[derive(Default)]
struct Text {
    out: String,
    /// Of the family being written.
    name: String,
}

impl Text {
    fn family(&mut self, name: &str, kind: &str, help: &str) -> &mut Self {
        _ = writeln!(self.out, "# HELP {name} {help}\n# TYPE {name} {kind}");
        name.clone_into(&mut self.name);
        self
    }

    fn value<'a>(&mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>, value: impl Display) {
        self.suffixed("", labels, value);
    }

    fn suffixed<'a>(
        &mut self,
        suffix: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        value: impl Display,
    ) {
        let out = &mut self.out;
        out.extend([&self.name, suffix]);
        let mut opening = '{';
        for (label, text) in labels {
            out.push(std::mem::replace(&mut opening, ','));
            out.extend([label, "=\""]);
            // No label holds a line break: they have all been made printable.
            for character in text.chars() {
                out.extend(matches!(character, '"' | '\\').then_some('\\'));
                out.push(character);
            }
            out.push('"');
        }
        _ = writeln!(out, "{} {value}", if opening == ',' { "}" } else { "" });
    }
}

impl Observer {
    pub fn prometheus(&self, store: &dyn Store) -> String {
        let totals = self.collect(store.now());
        let mut text = Text::default();
        reference_rules(&mut text, &totals);
        reference_service(&mut text, &totals);
        rules(&mut text, &totals);
        for family in self.families(&totals, store) {
            text.family(family.name, if family.is_counter() { "counter" } else { "gauge" }, family.help);
            for (label, value) in family.values {
                text.value((!family.label.is_empty()).then_some((family.label, label)), value);
            }
        }
        text.out
    }
}

fn reference_rules(text: &mut Text, totals: &Totals) {
    for (kind, (name, help)) in Hits::KINDS.into_iter().enumerate() {
        text.family(&format!("ratelimit_service_rate_limit_{name}"), "untyped", help);
        // Few rules ever see a shadow refusal or a refund.
        let always = !matches!(name, "shadow_mode" | "total_negative_hits");
        for (path, hits) in totals.hits.iter().filter(|(_, hits)| always || hits.0[kind] > 0) {
            text.value(["domain", "key1", "key2"].into_iter().zip(path.iter().map(String::as_str)), hits.0[kind]);
        }
    }
}

fn reference_service(text: &mut Text, Totals { events, timings, reloads, .. }: &Totals) {
    let methods = || Method::ALL.iter().map(|method| ("grpc_method", method.name())).zip(timings);
    text.family("ratelimit_service_total_requests", "untyped", "Calls by any interface.");
    methods().for_each(|(method, timings)| text.value([method], timings.calls));

    text.family("ratelimit_service_response_time_seconds", "histogram", "Time to decide, sampled under load.");
    for (method, timings) in methods() {
        let bounds = BOUNDS.iter().map(|micros| (*micros as f64 / 1e6).to_string()).chain(["+Inf".into()]);
        let mut calls = 0;
        for (bound, count) in bounds.zip(timings.counts) {
            calls += count;
            text.suffixed("_bucket", [method, ("le", &bound)], calls);
        }
        text.suffixed("_sum", [method], timings.nanos.iter().map(|nanos| *nanos as f64).sum::<f64>() / 1e9);
        text.suffixed("_count", [method], calls);
    }

    text.family("ratelimit_service_should_rate_limit_error", "untyped", "Calls answered with an error.");
    text.value([("err_type", "redis_error")], events[Event::StoreError]);
    text.value([("err_type", "service_error")], events[Event::InvalidCall]);
    text.family("ratelimit_service_config_load_success", "untyped", "Rules loaded.").value([], reloads.successes);
    text.family("ratelimit_service_config_load_error", "untyped", "Rules refused.").value([], reloads.failures);
    text.family("ratelimit_service_global_shadow_mode", "untyped", "Calls admitted by the server's shadow mode.")
        .value([], events[Event::GlobalShadow]);
}

fn rules(text: &mut Text, totals: &Totals) {
    let mut each_rule = |name, help, count: fn(Tally, bool) -> Option<u64>| {
        text.family(name, "counter", help);
        for ((domain, label), rule) in &totals.rules {
            if let Some(count) = count(rule.history.total, rule.policy.shadow) {
                text.value([("domain", &**domain), ("rule", label)], count);
            }
        }
    };
    each_rule("cupo_rule_calls_total", "Descriptors judged by the limit.", |total, _| Some(total.calls));
    each_rule("cupo_rule_refusals_total", "Descriptors that the limit refused.", |total, _| Some(total.refused));
    each_rule("cupo_rule_shadow_refusals_total", "Descriptors that the limit would have refused.", |total, shadow| {
        Some(total.shadow_refused).filter(|count| shadow || *count > 0)
    });

    text.family("cupo_unmatched_descriptors_total", "counter", "Descriptors that met no limit.");
    totals.unmatched.iter().for_each(|(domain, count)| text.value([("domain", &**domain)], count));
    text.family("cupo_unknown_domain_calls_total", "counter", "Calls for a domain that the rules lack.");
    totals.unknown_domains.iter().for_each(|(domain, (calls, _))| text.value([("domain", &**domain)], calls));
}
