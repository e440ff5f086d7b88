//! Tests through real sockets and real programs, in one binary so that they link once.

mod admin;
mod admin_access;
mod admin_credit;
mod admin_transfer;
mod behaviour;
mod durability;
mod durability_format;
mod examples;
mod explain;
#[cfg(target_os = "linux")]
mod faults;
mod gateways;
mod harness;
mod holds;
mod http_check;
mod http_json;
mod metrics;
mod net_envoy;
mod net_limits;
mod net_serving;
mod net_support;
mod net_tls;
mod rule_docs;
mod serve;
mod simulate;
mod status_page;
mod top;
mod traces;
mod valkey_access;
mod valkey_faults;
mod valkey_histories;
mod valkey_replicas;
mod webhooks;
