//! The handlers of `cupo.v1.Admin`. Each write is logged once it is saved.

use std::sync::Arc;

use tonic::{Request, Response, Status};
use tracing::info;

use super::access::Caller;
use super::convert::{self, subject};
use crate::decision::control::{Control, ControlError, Filter, Kind, Written};
use crate::descriptor::{Entries, Subject};
use crate::observe::write_masked;
use crate::proto::cupo::admin_server::Admin;
use crate::proto::cupo::import_response::Rejection;
use crate::proto::cupo::*;
use crate::rules::excerpt;
use crate::server::app::App;
use crate::server::webhooks;
use crate::store;

const DEFAULT_PAGE: usize = 1000;
const LARGEST_PAGE: usize = 5000;
const LARGEST_IMPORT: usize = 10_000;
const MOST_REJECTIONS: usize = 20;

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct AdminService {
    pub app: Arc<App>,
    pub has_webhook_secret: bool,
}

/// The log quotes a string, so neither it nor a subject can pass for other fields.
fn with_caller<T>(request: Request<T>) -> (String, T) {
    let (_, mut extensions, message) = request.into_parts();
    (extensions.remove::<Caller>().expect("the router identifies every caller").to_string(), message)
}

fn stated(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// For the log.
fn describe(subject: &Subject) -> String {
    format!("{} {}", excerpt(&subject.domain), subject.entries)
}

impl AdminService {
    fn control(&self) -> Control<'_> {
        self.app.engine.control()
    }

    /// For the log line of a reset, which stores nothing that names the descriptor.
    fn masked(&self, Subject { domain, entries }: &Subject) -> String {
        let (rules, mut text) = (self.app.engine.rules(), format!("{} ", excerpt(domain)));
        // Normalised, so that the fingerprints are those in the log of refusals.
        let entries =
            rules.domain(domain.as_bytes()).map_or_else(|| entries.clone(), |rules| rules.normalised(entries));
        write_masked(&mut text, entries.iter(), self.app.engine.store().secret(), |_| false);
        text
    }

    /// Gives the settings of one page that `pick` takes, and the next page's token.
    async fn list<T>(
        &self,
        kind: Kind,
        request: Request<ListRequest>,
        pick: fn(setting::Kind) -> Option<T>,
    ) -> Result<(Vec<T>, String), Status> {
        let ListRequest { domain, containing, page_size, page_token } = request.into_inner();
        let filter = match (stated(&domain), stated(&containing)) {
            (None, None) => None,
            (None, Some(_)) => return Err(Status::invalid_argument("`containing` needs a domain")),
            (Some(_), None) => Some(Filter { domain, containing: Entries::default() }),
            (Some(_), Some(text)) => Some(Filter { domain, containing: convert::entries(text)? }),
        };
        let most = if page_size == 0 { DEFAULT_PAGE } else { LARGEST_PAGE.min(page_size as usize) };
        let listed = self.control().list(kind, filter, &page_token, most).await?;
        Ok((listed.settings.into_iter().map(convert::exported).filter_map(pick).collect(), listed.next))
    }
}

#[tonic::async_trait]
impl Admin for AdminService {
    async fn status(&self, _: Request<StatusRequest>) -> Answer<StatusResponse> {
        Ok(self.app.report(super::status::read).await.into())
    }

    async fn usage(&self, request: Request<UsageRequest>) -> Answer<UsageResponse> {
        let UsageRequest { domain, descriptor } = request.into_inner();
        let descriptor = subject(domain, &descriptor)?;
        let report = self.control().usage(&descriptor).await?;
        Ok(convert::usage(descriptor.domain, report).into())
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Answer<UsageResponse> {
        let (by, ResetRequest { domain, descriptor, rule }) = with_caller(request);
        let (control, descriptor) = (self.control(), subject(domain, &descriptor)?);
        control.reset(&descriptor, stated(&rule)).await?;
        info!(by, subject = self.masked(&descriptor), rule = stated(&rule), "reset");
        let report = control.usage(&descriptor).await?;
        Ok(convert::usage(descriptor.domain, report).into())
    }

    async fn set_override(&self, request: Request<SetOverrideRequest>) -> Answer<Override> {
        let (by, SetOverrideRequest { domain, rule, subject: text, limit, notify_below, ttl }) = with_caller(request);
        let expires = convert::expiry(self.app.engine.store().now(), ttl)?;
        let set = store::Override { rule: rule.as_str().into(), limit, notify_below, expires };
        let subject = self.control().set_override(&subject(domain, &text)?, set.clone()).await?;
        let ttl = ttl.map(tracing::field::display);
        info!(by, subject = describe(&subject), rule, limit, notify_below, ttl, "override set");
        Ok(convert::override_of(subject, set).into())
    }

    async fn remove_override(&self, request: Request<RemoveOverrideRequest>) -> Answer<RemoveResponse> {
        let (by, RemoveOverrideRequest { domain, rule, subject: text }) = with_caller(request);
        let subject = self.control().remove_override(&subject(domain, &text)?, &rule).await?;
        info!(by, subject = describe(&subject), rule, "override removed");
        Ok(RemoveResponse { subject: subject.entries.to_string() }.into())
    }

    async fn list_overrides(&self, request: Request<ListRequest>) -> Answer<ListOverridesResponse> {
        let pick = |kind| if let setting::Kind::Override(set) = kind { Some(set) } else { None };
        let (overrides, next_page_token) = self.list(Kind::Overrides, request, pick).await?;
        Ok(ListOverridesResponse { overrides, next_page_token }.into())
    }

    async fn set_plan(&self, request: Request<Plan>) -> Answer<Plan> {
        let (by, Plan { domain, subject: text, plan }) = with_caller(request);
        let subject = self.control().set_plan(&subject(domain, &text)?, plan.clone()).await?;
        info!(by, subject = describe(&subject), plan, "plan set");
        Ok(convert::plan_of(subject, plan).into())
    }

    async fn remove_plan(&self, request: Request<RemovePlanRequest>) -> Answer<RemoveResponse> {
        let (by, RemovePlanRequest { domain, subject: text }) = with_caller(request);
        let subject = self.control().remove_plan(&subject(domain, &text)?).await?;
        info!(by, subject = describe(&subject), "plan removed");
        Ok(RemoveResponse { subject: subject.entries.to_string() }.into())
    }

    async fn list_plans(&self, request: Request<ListRequest>) -> Answer<ListPlansResponse> {
        let pick = |kind| if let setting::Kind::Plan(plan) = kind { Some(plan) } else { None };
        let (plans, next_page_token) = self.list(Kind::Plans, request, pick).await?;
        Ok(ListPlansResponse { plans, next_page_token }.into())
    }

    async fn add_credit(&self, request: Request<AddCreditRequest>) -> Answer<AddCreditResponse> {
        let (by, AddCreditRequest { domain, descriptor, amount, idempotency_key }) = with_caller(request);
        let descriptor = subject(domain, &descriptor)?;
        let added = self.control().top_up(&descriptor, amount, stated(&idempotency_key)).await?;
        let (credit, repeated) = (added.funds.credit, added.repeated);
        info!(by, subject = describe(&descriptor), amount, credit, repeated, "top-up");
        Ok(AddCreditResponse { balance: Some(convert::balance(added.funds)), repeated }.into())
    }

    async fn get_balance(&self, request: Request<UsageRequest>) -> Answer<Balance> {
        let UsageRequest { domain, descriptor } = request.into_inner();
        Ok(convert::balance(self.control().balance(&subject(domain, &descriptor)?).await?).into())
    }

    async fn list_credit(&self, request: Request<ListRequest>) -> Answer<ListCreditResponse> {
        let pick = |kind| if let setting::Kind::Balance(credit) = kind { Some(credit) } else { None };
        let (balances, next_page_token) = self.list(Kind::Credit, request, pick).await?;
        Ok(ListCreditResponse { balances, next_page_token }.into())
    }

    async fn export(&self, request: Request<ListRequest>) -> Answer<ExportResponse> {
        let pick = |kind| Some(Setting { kind: Some(kind) });
        let (settings, next_page_token) = self.list(Kind::Everything, request, pick).await?;
        Ok(ExportResponse { settings, next_page_token }.into())
    }

    async fn import(&self, request: Request<ImportRequest>) -> Answer<ImportResponse> {
        let (by, ImportRequest { settings, replace_credit }) = with_caller(request);
        if settings.len() > LARGEST_IMPORT {
            return Err(Status::invalid_argument(format!("one request imports at most {LARGEST_IMPORT} settings")));
        }
        let (mut positions, mut readable, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
        for (position, setting) in (0..).zip(settings) {
            match convert::imported(setting) {
                Ok(setting) => {
                    positions.push(position);
                    readable.push(setting);
                }
                Err(status) => rejections.push(Rejection { position, cause: status.message().to_owned() }),
            }
        }
        let outcomes = self.control().import(readable, replace_credit).await.map_err(|error| {
            tracing::warn!(by, %error, "import failed, perhaps with part of its batch saved");
            ControlError::Store(error)
        })?;
        let (mut imported, mut expired, mut kept) = (0, 0, 0);
        for (position, outcome) in positions.into_iter().zip(outcomes) {
            match outcome {
                Ok(Written::Stored) => imported += 1,
                Ok(Written::Expired) => expired += 1,
                Ok(Written::Kept) => kept += 1,
                Err(error) => rejections.push(Rejection { position, cause: error.to_string() }),
            }
        }
        let rejected = rejections.len() as u32;
        rejections.sort_by_key(|rejection| rejection.position);
        rejections.truncate(MOST_REJECTIONS);
        info!(by, imported, expired, kept, rejected, replace_credit, "import");
        Ok(ImportResponse { imported, expired, kept, rejected, rejections }.into())
    }

    async fn get_webhook_secret(&self, request: Request<GetWebhookSecretRequest>) -> Answer<WebhookSecret> {
        if self.has_webhook_secret {
            return Err(Status::failed_precondition("the server signs with the secret that it was started with"));
        }
        info!(by = with_caller(request).0, "webhook secret read");
        Ok(WebhookSecret { secret: webhooks::default_secret(self.app.engine.store().secret()) }.into())
    }
}
