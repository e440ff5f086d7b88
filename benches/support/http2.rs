//! Unary gRPC calls to one method, as HTTP/2 frames written by hand. A library's client costs as much as the server.
//!
//! Reply headers are not decoded: a unary call that fails has no message, which is enough to tell.

use std::collections::VecDeque;

use super::driver::{Codec, Ticket};
use super::socket::Socket;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const FRAME_HEAD: usize = 9;
const MESSAGE_PREFIX: usize = 5;
const FIRST_WINDOW: usize = 65_535;
/// Reply bytes granted to the server at a time.
const GRANT: usize = 1 << 24;

pub struct Grpc {
    /// Refers to the headers that the first call put in the HPACK table.
    indexed_headers: Vec<u8>,
    first_headers: Option<Vec<u8>>,
    /// From the oldest open stream on, each with its reply so far.
    streams: VecDeque<Option<(Ticket, Vec<u8>)>>,
    oldest_stream: u32,
    /// Frames that wait for the server's window, each run with the bytes that it takes of it.
    held: VecDeque<(usize, Vec<u8>)>,
    may_send: usize,
    may_receive: usize,
}

fn frame_head(out: &mut Vec<u8>, length: usize, kind: u8, flags: u8, stream: u32) {
    out.extend(((length as u32) << 8 | u32::from(kind)).to_be_bytes());
    out.push(flags);
    out.extend(stream.to_be_bytes());
}

fn control_frame(out: &mut Vec<u8>, kind: u8, flags: u8, payload: &[u8]) {
    frame_head(out, payload.len(), kind, flags, 0);
    out.extend_from_slice(payload);
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(*bytes.first_chunk().unwrap())
}

impl Grpc {
    pub fn new(socket: &mut Socket, method: &str, tls: bool) -> Self {
        socket.unsent.extend(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        control_frame(&mut socket.unsent, SETTINGS, 0, &[]);
        // What Envoy sends, with a deadline long enough that no call is shed.
        let headers = [
            [":path", method],
            [":authority", "localhost"],
            ["te", "trailers"],
            ["grpc-timeout", "9000m"],
            ["content-type", "application/grpc"],
            ["x-envoy-internal", "true"],
            ["x-forwarded-for", "127.0.0.1"],
            ["x-envoy-expected-rq-timeout-ms", "9000"],
        ];
        // RFC 7541: entries 3, 6 and 7 are POST, http and https, and the newest entry added is 62.
        let indexed = |entry: u8| 0x80 | entry;
        let post = [3, if tls { 7 } else { 6 }].map(indexed);
        let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let added = headers.map(|[name, value]| [vec![0x40], literal(name), literal(value)].concat());
        Self {
            indexed_headers: post.into_iter().chain((62..62 + headers.len() as u8).rev().map(indexed)).collect(),
            first_headers: Some([&post[..], &added.concat()].concat()),
            streams: VecDeque::new(),
            oldest_stream: 1,
            held: VecDeque::new(),
            may_send: FIRST_WINDOW,
            may_receive: FIRST_WINDOW,
        }
    }

    fn stream(&mut self, id: u32) -> Option<&mut Option<(Ticket, Vec<u8>)>> {
        self.streams.get_mut(id.checked_sub(self.oldest_stream)? as usize / 2)
    }

    fn keep_windows(&mut self, out: &mut Vec<u8>) {
        while let Some((size, frames)) = self.held.pop_front_if(|(size, _)| *size <= self.may_send) {
            self.may_send -= size;
            out.extend(frames);
        }
        if self.may_receive < GRANT {
            self.may_receive += GRANT;
            control_frame(out, WINDOW_UPDATE, 0, &(GRANT as u32).to_be_bytes());
        }
    }
}

impl Codec for Grpc {
    fn encode(&mut self, socket: &mut Socket, message: &[u8], ticket: Ticket) {
        let (id, size) = (self.oldest_stream + 2 * self.streams.len() as u32, MESSAGE_PREFIX + message.len());
        self.streams.push_back(Some((ticket, Vec::new())));
        let out = if self.held.is_empty() && size <= self.may_send {
            self.may_send -= size;
            &mut socket.unsent
        } else {
            &mut self.held.push_back_mut((size, Vec::new())).1
        };
        let first = self.first_headers.take();
        let headers = first.as_ref().unwrap_or(&self.indexed_headers);
        frame_head(out, headers.len(), HEADERS, END_HEADERS, id);
        out.extend_from_slice(headers);
        frame_head(out, size, DATA, END_STREAM, id);
        out.push(0);
        out.extend((message.len() as u32).to_be_bytes());
        out.extend_from_slice(message);
    }

    fn decode(&mut self, socket: &mut Socket, finish: &mut dyn FnMut(Ticket, Option<&[u8]>)) {
        let mut rest = &socket.unread[..];
        while let Some((head, after)) = rest.split_first_chunk::<FRAME_HEAD>()
            && let Some((payload, after)) = after.split_at_checked(word(head) as usize >> 8)
        {
            rest = after;
            let (kind, flags, id) = (head[3], head[4], word(&head[5..]));
            let ends = kind == RST_STREAM || matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
            if ends && let Some((ticket, reply)) = self.stream(id).and_then(Option::take) {
                // Only trailers end a call well.
                finish(ticket, reply.get(MESSAGE_PREFIX..).filter(|_| kind == HEADERS));
            }
            match kind {
                DATA => {
                    self.may_receive -= payload.len();
                    if let Some(Some((_, reply))) = self.stream(id) {
                        reply.extend_from_slice(payload);
                    }
                }
                SETTINGS if flags & ACK == 0 => control_frame(&mut socket.unsent, SETTINGS, ACK, &[]),
                PING if flags & ACK == 0 => control_frame(&mut socket.unsent, PING, ACK, payload),
                WINDOW_UPDATE if id == 0 => self.may_send += word(payload) as usize,
                _ => {}
            }
        }
        let used = socket.unread.len() - rest.len();
        socket.unread.drain(..used);
        while self.streams.pop_front_if(|stream| stream.is_none()).is_some() {
            self.oldest_stream += 2;
        }
        self.keep_windows(&mut socket.unsent);
    }
}
