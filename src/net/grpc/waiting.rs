//! Calls that could not finish in the turn in which they arrived.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use http::Response;
use tonic::Status;

use super::reply::Reply;
use crate::net::body::BodyError;
use crate::net::budget::{Awaiting, Reservation};
use crate::net::session::Session;

/// Holds a handler's future. It is reused for as long as calls finish by their second poll.
pub(super) type Slot<F> = Pin<Box<Option<F>>>;

pub(super) fn poll_slot<F: Future>(slot: &mut Slot<F>, cx: &mut Context<'_>) -> Poll<F::Output> {
    let output = std::task::ready!(slot.as_mut().as_pin_mut().expect("the slot holds a future").poll(cx));
    slot.set(None);
    Poll::Ready(output)
}

/// A call that is waiting for its body, its handler or room for its reply. A reset ends it, unless its handler has
/// the whole request: that may have charged the call, and must still count it and queue its webhook.
pub(super) struct Waiting<F, B> {
    stage: Option<Stage<F, B>>,
    /// Bytes held for the request.
    held: usize,
    awaiting: Awaiting,
    reservation: Reservation,
    stall_timeout: Duration,
}

pub(super) enum Stage<F, B> {
    Handling(Slot<F>, SendResponse<Bytes>),
    Replying(Reply<B>),
}

impl<F, B> Waiting<F, B> {
    pub fn new(session: &Session, stage: Stage<F, B>, held: usize, awaiting: Awaiting) -> Self {
        let (reservation, stall_timeout) = (session.account.reservation(), session.limits.body_timeout);
        Self { stage: Some(stage), held, awaiting, reservation, stall_timeout }
    }
}

impl<F, B> Future for Waiting<F, B>
where
    F: Future<Output = Response<B>>,
    B: http_body::Body<Data = Bytes> + Unpin,
{
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        while let Some(stage) = this.stage.take() {
            match stage {
                Stage::Handling(mut slot, mut respond) => {
                    if matches!(this.awaiting, Awaiting::Client) && respond.poll_reset(cx).is_ready() {
                        break;
                    } else if let Poll::Ready(response) = poll_slot(&mut slot, cx) {
                        this.stage = Reply::begin(&mut respond, response).map(Stage::Replying);
                    } else if this.reservation.grow_to(this.held, this.awaiting).is_err() {
                        refuse(respond, BodyError::Overloaded.into());
                    } else {
                        this.stage = Some(Stage::Handling(slot, respond));
                        return Poll::Pending;
                    }
                }
                // Dropping an unfinished reply resets its stream.
                Stage::Replying(mut reply) => {
                    if reply.poll_send(cx, this.stall_timeout).is_pending()
                        && this.reservation.grow_to(this.held + reply.unsent_bytes(), Awaiting::Client).is_ok()
                    {
                        this.stage = Some(Stage::Replying(reply));
                        return Poll::Pending;
                    }
                }
            }
        }
        Poll::Ready(())
    }
}

pub(super) fn refuse(mut respond: SendResponse<Bytes>, status: Status) {
    // This fails only if the client has gone.
    let _ = respond.send_response(status.into_http(), true);
}
