//! Sends a response on an `h2` stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::Response;
use tokio::time::{Sleep, sleep};

/// This much of a reply is queued without asking whether the client has room, which covers a usual reply whole.
/// h2 queues without limit, so the rest is handed over only as the client reads.
const UNMETERED_BYTES: usize = 2048;

pub(super) struct Reply<B> {
    stream: SendStream<Bytes>,
    body: B,
    /// Taken from the body, and waiting for room.
    unsent: Bytes,
    unmetered: usize,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<B: http_body::Body<Data = Bytes> + Unpin> Reply<B> {
    /// Sends the headers. Returns `None` if there is no body, or nobody to send it to.
    pub fn begin(respond: &mut SendResponse<Bytes>, response: Response<B>) -> Option<Self> {
        let (head, body) = response.into_parts();
        let is_empty = body.is_end_stream();
        let stream = respond.send_response(Response::from_parts(head, ()), is_empty).ok()?;
        (!is_empty).then(|| Self { stream, body, unsent: Bytes::new(), unmetered: UNMETERED_BYTES, stalled: None })
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// Ready once the reply is sent or abandoned.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, stall_timeout: Duration) -> Poll<()> {
        if let Err(error) = ready!(self.poll_frames(cx, stall_timeout)) {
            self.stream.send_reset(error.reason().unwrap_or(Reason::INTERNAL_ERROR));
        }
        Poll::Ready(())
    }

    fn poll_frames(&mut self, cx: &mut Context<'_>, stall_timeout: Duration) -> Poll<Result<(), h2::Error>> {
        loop {
            ready!(self.poll_unsent(cx, stall_timeout))?;
            let frame = match Pin::new(&mut self.body).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => frame,
                Poll::Ready(Some(Err(_))) => return Poll::Ready(Err(Reason::INTERNAL_ERROR.into())),
                Poll::Ready(None) => return Poll::Ready(self.stream.send_data(Bytes::new(), true)),
                Poll::Pending => return self.stream.poll_reset(cx).map_ok(drop),
            };
            match frame.into_data() {
                Ok(data) if data.len() <= self.unmetered => {
                    self.unmetered -= data.len();
                    self.stream.send_data(data, false)?;
                }
                Ok(data) => self.unsent = data,
                Err(frame) => return Poll::Ready(self.stream.send_trailers(frame.into_trailers().unwrap_or_default())),
            }
        }
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>, stall_timeout: Duration) -> Poll<Result<(), h2::Error>> {
        while !self.unsent.is_empty() {
            self.stream.reserve_capacity(self.unsent.len());
            let room = self.stream.capacity().min(self.unsent.len());
            if room > 0 {
                self.stalled = None;
                self.stream.send_data(self.unsent.split_to(room), false)?;
            } else if let Poll::Ready(granted) = self.stream.poll_capacity(cx) {
                granted.ok_or(Reason::CANCEL)??;
            } else {
                ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(stall_timeout))).as_mut().poll(cx));
                return Poll::Ready(Err(Reason::CANCEL.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}
