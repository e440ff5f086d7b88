//! Between the admin messages and the control operations.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost_types::Timestamp;
use tonic::{Code, Status};

use crate::clock::{LONGEST, Millis, NEVER, seconds_up};
use crate::decision::PartKind;
use crate::decision::control::{ControlError, Funds, Origin, Report, Setting, Standing};
use crate::descriptor::{BadDescriptor, Entries, Subject};
use crate::proto::cupo::limit_usage::Source;
use crate::proto::cupo::setting::Kind;
use crate::proto::cupo::usage_response::Match;
use crate::proto::cupo::{self as wire};
use crate::rules::excerpt;
use crate::store::{Override, StoreError};

impl From<ControlError> for Status {
    fn from(error: ControlError) -> Self {
        use ControlError::*;
        let code = match error {
            Unknown { .. } | NoLimit(_) | NoBalance { .. } | NotSet { .. } => Code::NotFound,
            KeyReused(_) => Code::AlreadyExists,
            TooManyOverrides | TooManyShapes | StoreFull => Code::ResourceExhausted,
            Store(StoreError::NotSaved(_) | StoreError::Unreachable(_)) => Code::Unavailable,
            _ => Code::InvalidArgument,
        };
        Self::new(code, error.to_string())
    }
}

pub(super) fn entries(text: &str) -> Result<Entries, Status> {
    text.parse().map_err(|error: BadDescriptor| match text {
        "" => Status::invalid_argument("the subject or descriptor is missing; write it as key=value,key=value"),
        _ => Status::invalid_argument(excerpt(error.to_string())),
    })
}

pub(super) fn subject(domain: String, text: &str) -> Result<Subject, Status> {
    Ok(Subject { domain, entries: entries(text)? })
}

pub(super) fn expiry(now: Millis, ttl: Option<prost_types::Duration>) -> Result<Millis, Status> {
    let Some(ttl) = ttl else { return Ok(NEVER) };
    let length = Duration::try_from(ttl).ok().and_then(|ttl| Millis::try_from(ttl.as_millis()).ok());
    let length = length.filter(|length| (1..=LONGEST).contains(length));
    Ok(now + length.ok_or_else(|| Status::invalid_argument("the ttl must be from 1 ms to a hundred years"))?)
}

fn timestamp(moment: Millis) -> Option<Timestamp> {
    (moment < NEVER).then(|| (UNIX_EPOCH + Duration::from_millis(moment)).into())
}

fn moment(timestamp: Timestamp) -> Millis {
    let since = SystemTime::try_from(timestamp).ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since.map_or(0, |since| since.as_millis().min(NEVER.into()) as Millis)
}

fn seconds(length: Millis) -> prost_types::Duration {
    prost_types::Duration { seconds: seconds_up(length) as i64, nanos: 0 }
}

pub(super) fn usage(domain: String, report: Report) -> wire::UsageResponse {
    let found = match report.kind {
        PartKind::Carrier | PartKind::Unmatched => Match::Unmatched,
        PartKind::Exempt => Match::Exempt,
        PartKind::Unlimited => Match::Unlimited,
        PartKind::Limited => Match::Limited,
    };
    let limits = report.limits.into_iter().map(limit_usage).collect();
    wire::UsageResponse { domain, descriptor: report.descriptor.to_string(), r#match: found.into(), limits }
}

fn limit_usage(standing: Standing) -> wire::LimitUsage {
    let (source, plan, override_expires_at) = match standing.origin {
        Origin::File => (Source::File, String::new(), None),
        Origin::Plan(plan) => (Source::Plan, plan, None),
        Origin::Override { expires } => (Source::Override, String::new(), timestamp(expires)),
    };
    wire::LimitUsage {
        rule: standing.rule,
        algorithm: standing.meter.algorithm.name().to_owned(),
        window: standing.meter.window().map(ToString::to_string).unwrap_or_default(),
        limit: standing.meter.amount,
        source: source.into(),
        plan,
        override_expires_at,
        used: standing.used,
        remaining: standing.remaining,
        resets_in: standing.reset.map(seconds),
        over: standing.over,
        shadow: standing.shadow,
        notify_below: standing.notify_below,
        balance: standing.funds.map(balance),
    }
}

pub(super) fn balance(funds: Funds) -> wire::Balance {
    wire::Balance {
        credit: funds.credit,
        allowance: funds.allowance,
        allowance_remaining: funds.allowance_remaining,
        allowance_renews_in: funds.renewal.map(seconds),
        remaining: funds.credit.saturating_add(funds.allowance_remaining),
        exhausted: funds.exhausted,
    }
}

pub(super) fn override_of(Subject { domain, entries }: Subject, set: Override) -> wire::Override {
    let Override { rule, limit, notify_below, expires } = set;
    let (rule, subject) = (rule.into(), entries.to_string());
    wire::Override { domain, rule, subject, limit, notify_below, expires_at: timestamp(expires) }
}

pub(super) fn plan_of(Subject { domain, entries }: Subject, plan: String) -> wire::Plan {
    wire::Plan { domain, subject: entries.to_string(), plan }
}

pub(super) fn exported(setting: Setting) -> Kind {
    match setting {
        Setting::Override(subject, set) => Kind::Override(override_of(subject, set)),
        Setting::Plan(subject, plan) => Kind::Plan(plan_of(subject, plan)),
        Setting::Credit(Subject { domain, entries }, credit) => {
            Kind::Balance(wire::Credit { domain, descriptor: entries.to_string(), credit })
        }
    }
}

pub(super) fn imported(setting: wire::Setting) -> Result<Setting, Status> {
    Ok(match setting.kind.ok_or_else(|| Status::invalid_argument("expected `override`, `plan` or `balance`"))? {
        Kind::Override(wire::Override { domain, rule, subject: text, limit, notify_below, expires_at }) => {
            let expires = expires_at.map_or(NEVER, moment);
            Setting::Override(subject(domain, &text)?, Override { rule: rule.into(), limit, notify_below, expires })
        }
        Kind::Plan(plan) => Setting::Plan(subject(plan.domain, &plan.subject)?, plan.plan),
        Kind::Balance(held) => Setting::Credit(subject(held.domain, &held.descriptor)?, held.credit),
    })
}
