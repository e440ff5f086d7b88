//! `cupo.v1.Holds`.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tonic::{Code, Request, Response, Status};

use crate::decision::{Call, HoldError};
use crate::observe::Method;
use crate::proto::cupo::holds_server::Holds;
use crate::proto::cupo::settle_response::Settlement;
use crate::proto::cupo::{ReserveRequest, ReserveResponse, SettleRequest, SettleResponse};
use crate::server::app::{App, request_id};
use crate::server::wire;
use crate::store::Secret;

/// In bytes. Decoded, a message of empty descriptors takes forty times its size.
pub(super) const LARGEST_MESSAGE: usize = 256 * 1024;

pub(super) struct HoldsService(pub Arc<App>);

fn status(error: HoldError) -> Status {
    let code = match error {
        HoldError::Call(error) => return wire::call_status(error),
        HoldError::IdInUse => Code::AlreadyExists,
        HoldError::NotFound | HoldError::UnknownDomain => Code::NotFound,
        _ => Code::InvalidArgument,
    };
    Status::new(code, error.to_string())
}

#[tonic::async_trait]
impl Holds for HoldsService {
    async fn reserve(&self, request: Request<ReserveRequest>) -> Result<Response<ReserveResponse>, Status> {
        let message = request.get_ref();
        let rules = self.0.engine.rules();
        let entries = wire::entries(&message.descriptors);
        let mut descriptors = wire::descriptors(&message.descriptors, &entries);
        for descriptor in descriptors.iter_mut().filter(|_| message.cost > 0) {
            descriptor.cost.get_or_insert(message.cost);
        }
        let call = Call {
            request_id: request_id(request.metadata().as_ref()),
            ..Call::new(message.domain.as_bytes(), &descriptors)
        };
        let id = match message.hold_id.as_str() {
            // Whoever guesses an id can draw on its hold.
            "" => format!("{:032x}", u128::from_be_bytes(Secret::generate().0)),
            chosen => chosen.to_owned(),
        };
        let millis = |ttl| Duration::try_from(ttl).ok().and_then(|ttl| ttl.as_millis().try_into().ok()).unwrap_or(0);
        let started = self.0.observer.start(Method::Reserve, request.metadata().as_ref());
        let held = self.0.engine.reserve(&rules, call, id.as_bytes(), message.ttl.map(millis)).await;
        match &held {
            Ok(held) => self.0.observer.record(started, &call, Ok(&held.decision)),
            Err(HoldError::Call(error)) => self.0.observer.record(started, &call, Err(error)),
            Err(_) => {}
        }
        let held = held.map_err(status)?;
        Ok(Response::new(ReserveResponse {
            decision: Some(wire::response(&held.decision)),
            hold_id: held.expires.map(|_| id).unwrap_or_default(),
            expires_at: held.expires.map(|expires| (UNIX_EPOCH + Duration::from_millis(expires)).into()),
        }))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Result<Response<SettleResponse>, Status> {
        let SettleRequest { domain, hold_id, cost, costs } = request.into_inner();
        let costs: Vec<_> = costs.into_iter().map(|(position, cost)| (position as usize, cost)).collect();
        let settled =
            self.0.engine.settle(domain.as_bytes(), hold_id.as_bytes(), cost, &costs).await.map_err(status)?;
        self.0.observer.record_settlement(&settled);
        let settlements = settled.parts.into_iter().map(|part| Settlement {
            descriptor: part.descriptor as u32,
            rule: part.rule,
            reserved: part.reserved,
            cost: part.cost,
            remaining: part.remaining,
        });
        let (shortfall, repeated) = (settled.shortfall, settled.repeated);
        Ok(Response::new(SettleResponse { settlements: settlements.collect(), shortfall, repeated }))
    }
}
