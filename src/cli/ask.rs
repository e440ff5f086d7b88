//! `cupo ask`.

use std::process::ExitCode;
use std::time::Duration;

use super::Outcome;
use super::client_tls::ClientTlsFlags;
use super::output::{failure, print, table};
use crate::descriptor::{Entries, Printable};
use crate::limit::{Unit, Window, Zone};
use crate::net::Address;
use crate::proto::common::RateLimitDescriptor;
use crate::proto::common::rate_limit_descriptor::Entry;
use crate::proto::ratelimit::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::ratelimit::rate_limit_service_client::RateLimitServiceClient;
use crate::proto::ratelimit::{RateLimitRequest, RateLimitResponse};
use crate::proto_json;

const OVER_LIMIT_EXIT: u8 = 3;
const PATIENCE: Duration = Duration::from_secs(10);

/// Make one call to a running server, as a gateway would
///
/// The call is charged like any other. Exits with 0 for OK and 3 for OVER_LIMIT.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cupo ask edge ip=192.0.2.1 tenant=acme,route=/search")]
pub(super) struct Args {
    /// The rules' domain
    domain: String,

    /// One argument for each descriptor, as KEY=VALUE,KEY=VALUE; write \, for a comma in a value
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Entries>,

    /// What to charge each descriptor; 0 only asks whether anything is left
    #[arg(long, env = "CUPO_COST", value_name = "N")]
    cost: Option<u64>,

    /// Give the cost back in place of charging it
    #[arg(long, env = "CUPO_REFUND")]
    refund: bool,

    /// The server's gRPC address
    #[arg(long, env = "CUPO_GRPC", value_name = "ADDR", default_value = "127.0.0.1:8081")]
    grpc: Address,

    /// Print the reply as JSON
    #[arg(long, env = "CUPO_JSON")]
    json: bool,

    #[command(flatten)]
    tls: ClientTlsFlags,
}

impl Args {
    pub async fn run(self) -> Outcome {
        let mut client = RateLimitServiceClient::new(self.tls.connect(&self.grpc).await?);
        let response = tokio::time::timeout(PATIENCE, client.should_rate_limit(self.request())).await;
        let response = response.map_err(|_| format!("{} gave no answer within {} s", self.grpc, PATIENCE.as_secs()))?;
        let failed = |status| format!("{}: {}", self.grpc, failure(&status, "the rate-limit service", "--grpc"));
        let response = response.map_err(failed)?.into_inner();
        if self.json {
            let descriptor = proto_json::descriptor("envoy.service.ratelimit.v3.RateLimitResponse");
            print(proto_json::to_json(descriptor, &response)?)?;
        } else {
            print(self.describe(&response))?;
        }
        Ok(if response.overall_code() == Code::OverLimit { OVER_LIMIT_EXIT.into() } else { ExitCode::SUCCESS })
    }

    fn request(&self) -> RateLimitRequest {
        let entry = |(key, value): (Vec<u8>, Vec<u8>)| Entry { key: key.into(), value: value.into() };
        let descriptors = self.descriptors.iter().map(|entries| RateLimitDescriptor {
            entries: entries.0.iter().cloned().map(entry).collect(),
            hits_addend: self.cost,
            is_negative_hits: self.refund,
            limit: None,
        });
        RateLimitRequest { domain: self.domain.clone().into(), descriptors: descriptors.collect(), hits_addend: 0 }
    }

    fn describe(&self, response: &RateLimitResponse) -> String {
        let rows = self.descriptors.iter().zip(&response.statuses).map(|(entries, status)| row(entries, status));
        let mut lines = vec![
            response.overall_code().as_str_name().to_owned(),
            table(["DESCRIPTOR", "CODE", "LIMIT", "REMAINING", "RESET"], rows),
        ];
        let mut add =
            |name: &str, value: &[u8]| lines.push(format!("{}: {}", Printable(name.as_bytes()), Printable(value)));
        for (key, value) in response.dynamic_metadata.iter().flat_map(|metadata| &metadata.fields) {
            if let Some(prost_types::value::Kind::StringValue(rule)) = &value.kind
                && key.ends_with("refused_by")
            {
                add(key, rule.as_bytes());
            }
        }
        response.response_headers_to_add.iter().for_each(|header| add(&header.key, header.value.as_bytes()));
        if !response.raw_body.is_empty() {
            add("body", response.raw_body.trim_ascii_end());
        }
        lines.join("\n")
    }
}

fn row(entries: &Entries, status: &DescriptorStatus) -> [String; 5] {
    let (limit, remaining) = match &status.current_limit {
        None if status.limit_remaining == u32::MAX => ("unlimited".to_owned(), "-".to_owned()),
        None => ("none".to_owned(), "-".to_owned()),
        Some(limit) => {
            let window = |unit| Window::of_unit(unit, limit.unit_multiplier.unwrap_or(1), &Zone::default());
            let per = Unit::from_wire_number(limit.unit).map(|unit| format!("/{}", window(unit))).unwrap_or_default();
            (format!("{}{per}", limit.requests_per_unit), status.limit_remaining.to_string())
        }
    };
    let reset = status.duration_until_reset.map_or("-".to_owned(), |reset| format!("{}s", reset.seconds));
    [entries.to_string(), status.code().as_str_name().to_owned(), limit, remaining, reset]
}
