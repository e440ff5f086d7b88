//! Tests through real sockets and real programs, in one binary so that they link once.

mod admin;
mod behaviour;
mod drop_in;
mod durability;
mod examples;
mod explain;
mod faults;
mod gateways;
mod harness;
mod holds;
mod http_check;
mod http_json;
mod metrics;
mod net;
mod reference;
mod rule_docs;
mod serve;
mod shipping;
mod simulate;
mod status_page;
mod tls;
mod top;
mod traces;
mod valkey;
mod webhooks;
mod xds;
