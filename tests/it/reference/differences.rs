//! Takes out of a pair of replies the differences that docs/migration.md lists.

use cupo::limit::Unit;
use cupo::proto::ratelimit::rate_limit_response::{Code, DescriptorStatus};
use cupo::proto::ratelimit::{RateLimitRequest, RateLimitResponse};
use prost_types::Value;
use prost_types::value::Kind;

use super::random::{SHADOW, Switches};

/// Returns whether one of them decides the overall verdict, which is then taken out too.
pub fn remove(
    call: &RateLimitRequest,
    switches: &Switches,
    theirs: &mut RateLimitResponse,
    ours: &mut RateLimitResponse,
) -> bool {
    remove_additions(ours);
    let after_later_charges = remainders_after_later_charges(call, theirs, ours);
    let (mut has_shadow, mut has_calendar, mut has_empty_probe) = (false, false, false);
    let has_no_limit = theirs.statuses.iter().any(|it| it.current_limit.is_none() && it.limit_remaining == 0);
    for ((descriptor, theirs), ours) in call.descriptors.iter().zip(&mut theirs.statuses).zip(&mut ours.statuses) {
        let Some(limit) = &theirs.current_limit else { continue };
        if limit.name == SHADOW {
            has_shadow = true;
            *theirs = DescriptorStatus { code: theirs.code, ..DescriptorStatus::default() };
            continue;
        }
        if matches!(Unit::from_wire_number(limit.unit), Some(Unit::Week | Unit::Month | Unit::Year)) {
            has_calendar = true;
            assert!(theirs.duration_until_reset.take().is_some() && ours.duration_until_reset.take().is_some());
        }
        if descriptor.hits_addend == Some(0) && theirs.limit_remaining == 0 && theirs.code() == Code::Ok {
            has_empty_probe = true;
            theirs.set_code(Code::OverLimit);
        }
    }
    for (index, remaining) in &after_later_charges {
        theirs.statuses[*index].limit_remaining = *remaining;
    }
    let excused = has_empty_probe || (switches.quota_mode && has_no_limit);
    for reply in [theirs, ours] {
        if has_shadow || has_empty_probe || !after_later_charges.is_empty() {
            reply.response_headers_to_add.clear();
        }
        reply.response_headers_to_add.retain(|header| !(has_calendar && header.key == "X-Reset"));
        if excused {
            reply.overall_code = 0;
        }
        if let Some(metadata) = &mut reply.dynamic_metadata {
            metadata.fields.retain(|key, _| !(has_empty_probe && key == "metadata"));
            metadata.fields.values_mut().for_each(use_single_spaces);
        }
    }
    excused
}

/// The statuses where cupo shows less, and what it shows, if a later descriptor with the same keys accounts for it.
fn remainders_after_later_charges(
    call: &RateLimitRequest,
    theirs: &RateLimitResponse,
    ours: &RateLimitResponse,
) -> Vec<(usize, u32)> {
    let keys = |index: usize| call.descriptors[index].entries.iter().map(|entry| &entry.key);
    let limit = |index: usize| theirs.statuses[index].current_limit.as_ref().map(|limit| limit.requests_per_unit);
    let explains = |index: usize, shown: u32, later: usize| {
        let (Some(own), Some(other)) = (limit(index), limit(later)) else { return false };
        let left = theirs.statuses[later].limit_remaining;
        // With nothing left, the count may be anywhere past the limit.
        let most = own.saturating_sub(other - left);
        keys(index).eq(keys(later)) && (shown == most || (left == 0 && shown < most))
    };
    let shown = ours.statuses.iter().map(|status| status.limit_remaining).enumerate();
    let lower = shown.filter(|(index, shown)| *shown < theirs.statuses[*index].limit_remaining);
    let limited = lower.filter(|(index, _)| ours.statuses[*index].current_limit.is_some());
    limited
        .filter(|(index, shown)| (index + 1..call.descriptors.len()).any(|later| explains(*index, *shown, later)))
        .collect()
}

fn remove_additions(ours: &mut RateLimitResponse) {
    ours.response_headers_to_add.retain(|header| header.key != "Retry-After");
    if let Some(metadata) = &mut ours.dynamic_metadata {
        metadata.fields.retain(|key, _| !key.ends_with("refused_by"));
    }
    ours.dynamic_metadata.take_if(|metadata| metadata.fields.is_empty());
}

/// Go's protobuf library doubles the spaces in its text format in some builds, on purpose.
fn use_single_spaces(value: &mut Value) {
    match &mut value.kind {
        Some(Kind::StringValue(text)) => *text = text.replace("  ", " "),
        Some(Kind::ListValue(list)) => list.values.iter_mut().for_each(use_single_spaces),
        Some(Kind::StructValue(fields)) => fields.fields.values_mut().for_each(use_single_spaces),
        _ => {}
    }
}
