//! Request bodies, bounded in size, time and memory.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as _, Frame};
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};
use tonic::{Code, Status};

use super::budget::{Awaiting, Exhausted, Reservation};

/// The largest gRPC message or HTTP body accepted.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The flag and length in front of a gRPC message.
pub const GRPC_PREFIX_BYTES: usize = 5;

/// A request's body. Pass it to a tonic service, or read it with [`Body::bytes`].
pub struct Body(State);

enum State {
    /// Everything that is left has arrived.
    Complete(Bytes),
    Arriving(Box<Arriving>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("the request body is over the limit of {MAX_MESSAGE_BYTES} bytes")]
    TooLarge,
    #[error("the request body took too long to arrive")]
    TimedOut,
    #[error("the server is holding too many unfinished requests")]
    Overloaded,
    #[error("the request body was cut short or malformed")]
    Broken,
}

impl BodyError {
    pub fn http_status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<BodyError> for Status {
    fn from(error: BodyError) -> Self {
        let code = match error {
            // The code that tonic gives a message whose prefix is over the limit.
            BodyError::TooLarge => Code::OutOfRange,
            BodyError::TimedOut => Code::DeadlineExceeded,
            BodyError::Overloaded => Code::Unavailable,
            BodyError::Broken => Code::Aborted,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Exhausted> for BodyError {
    fn from(_: Exhausted) -> Self {
        Self::Overloaded
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(State::Complete(bytes))
    }
}

impl Body {
    /// While the body is awaited, `overhead` bytes are reserved beside those received.
    pub(super) fn arriving(source: Source, overhead: usize, reservation: Reservation, timeout: Duration) -> Self {
        Self(State::Arriving(Box::new(Arriving {
            source,
            received: 0,
            overhead,
            reservation,
            timeout,
            deadline: None,
        })))
    }

    /// Reads the whole body.
    pub async fn bytes(mut self) -> Result<Bytes, BodyError> {
        let mut whole = Vec::new();
        while let Some(chunk) = poll_fn(|cx| self.poll_chunk(cx)).await.transpose()? {
            if whole.len() + chunk.len() > MAX_MESSAGE_BYTES {
                return Err(BodyError::TooLarge);
            }
            if whole.is_empty() && self.is_end_stream() {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BodyError>>> {
        match &mut self.0 {
            State::Complete(bytes) if bytes.is_empty() => Poll::Ready(None),
            State::Complete(bytes) => Poll::Ready(Some(Ok(std::mem::take(bytes)))),
            State::Arriving(arriving) => arriving.poll_chunk(cx),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        self.poll_chunk(cx).map(|next| next.map(|chunk| chunk.map(Frame::data).map_err(Status::from)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            State::Complete(bytes) => bytes.is_empty(),
            State::Arriving(arriving) => arriving.source.is_finished(),
        }
    }
}

struct Arriving {
    source: Source,
    received: usize,
    overhead: usize,
    /// Covers what has been received, since the reader keeps that until the rest comes.
    reservation: Reservation,
    timeout: Duration,
    /// Set at the first wait.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Arriving {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BodyError>>> {
        if self.source.announced().saturating_add(self.received as u64) > (MAX_MESSAGE_BYTES + GRPC_PREFIX_BYTES) as u64
        {
            return Poll::Ready(Some(Err(BodyError::TooLarge)));
        }
        if let Poll::Ready(next) = self.source.poll_chunk(cx)? {
            self.received += next.as_ref().map_or(0, Bytes::len);
            return Poll::Ready(next.map(Ok));
        }
        self.reservation.grow_to(self.overhead + self.received, Awaiting::Client).map_err(BodyError::from)?;
        ready!(self.deadline.get_or_insert_with(|| Box::pin(sleep(self.timeout))).as_mut().poll(cx));
        Poll::Ready(Some(Err(BodyError::TimedOut)))
    }
}

pub(super) enum Source {
    /// `first` was taken from the stream before it was known to be incomplete.
    H2 {
        first: Option<Bytes>,
        stream: h2::RecvStream,
    },
    Hyper(Incoming),
}

impl Source {
    /// How many more bytes the client has said it will send.
    fn announced(&self) -> u64 {
        match self {
            Self::H2 { .. } => 0,
            Self::Hyper(body) => body.size_hint().lower(),
        }
    }

    fn is_finished(&self) -> bool {
        match self {
            Self::H2 { first, stream } => first.is_none() && stream.is_end_stream(),
            Self::Hyper(body) => body.is_end_stream(),
        }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BodyError>>> {
        let next = match self {
            Self::H2 { first, stream } => {
                let next = if first.is_some() { first.take().map(Ok) } else { ready!(stream.poll_data(cx)) };
                next.map(|chunk| {
                    let chunk = chunk.map_err(|_| BodyError::Broken)?;
                    stream.flow_control().release_capacity(chunk.len()).map_err(|_| BodyError::Broken)?;
                    Ok(chunk)
                })
            }
            // Trailers end the body, and nothing reads them.
            Self::Hyper(body) => ready!(Pin::new(body).poll_frame(cx))
                .and_then(|frame| frame.map(|frame| frame.into_data().ok()).map_err(|_| BodyError::Broken).transpose()),
        };
        Poll::Ready(next)
    }
}
