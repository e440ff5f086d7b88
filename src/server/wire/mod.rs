//! Between Envoy's messages and the decision path.
//!
//! `ShouldRateLimit` reads and writes protobuf directly, which spares each call a dozen allocations. `Holds` goes
//! through the generated types.

mod reply;
mod request;

use prost::Message;
use smallvec::SmallVec;
use tonic::Status as GrpcStatus;

pub(super) use self::reply::encode;
pub(super) use self::request::ParsedRequest;
use crate::decision::{CallError, Decision, Descriptor, MOST_DESCRIPTORS, MOST_ENTRIES};
use crate::descriptor::Entry;
use crate::proto::common::RateLimitDescriptor;
use crate::proto::ratelimit::RateLimitResponse;

/// One more than a call may have is enough for it to be refused.
fn bounded(descriptors: &[RateLimitDescriptor]) -> impl Iterator<Item = (&RateLimitDescriptor, usize)> {
    let descriptors = descriptors.iter().take(MOST_DESCRIPTORS + 1);
    descriptors.map(|descriptor| (descriptor, descriptor.entries.len().min(MOST_ENTRIES + 1)))
}

/// The entries of all the descriptors, in a row.
pub(super) fn entries(descriptors: &[RateLimitDescriptor]) -> SmallVec<[Entry<'_>; 4]> {
    let entries = bounded(descriptors).flat_map(|(descriptor, count)| &descriptor.entries[..count]);
    entries.map(|entry| Entry { key: &entry.key, value: &entry.value }).collect()
}

/// `entries` is what [`entries`] gave for the same descriptors.
pub(super) fn descriptors<'a>(
    descriptors: &[RateLimitDescriptor],
    mut entries: &'a [Entry<'a>],
) -> SmallVec<[Descriptor<'a>; 2]> {
    let convert = |(descriptor, count): (&RateLimitDescriptor, usize)| Descriptor {
        entries: entries.split_off(..count).unwrap_or_default(),
        cost: descriptor.hits_addend,
        refund: descriptor.is_negative_hits,
        limit: descriptor.limit.map(request::call_limit),
    };
    bounded(descriptors).map(convert).collect()
}

pub(super) fn response(decision: &Decision<'_>) -> RateLimitResponse {
    RateLimitResponse::decode(&encode(decision)[..]).expect("a reply is valid protobuf")
}

pub(super) fn call_status(error: CallError) -> GrpcStatus {
    match error {
        CallError::EmptyDomain | CallError::NoDescriptors => GrpcStatus::invalid_argument(error.to_string()),
        CallError::NoRules | CallError::Store(_) => GrpcStatus::unavailable(error.to_string()),
    }
}
