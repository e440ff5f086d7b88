//! HTTP/1.1 with one call at a time. Requests and replies are whole, head included.

use memchr::memmem::Finder;

use super::driver::{Codec, Ticket};
use super::socket::Socket;

pub struct Http1 {
    open: Option<Ticket>,
    blank_line: Finder<'static>,
}

impl Http1 {
    pub fn new() -> Self {
        Self { open: None, blank_line: Finder::new("\r\n\r\n") }
    }

    /// The length of the reply at the start of `bytes`, once its head is complete.
    fn reply_length(&self, bytes: &[u8]) -> Option<usize> {
        let head = std::str::from_utf8(&bytes[..self.blank_line.find(bytes)?]).unwrap();
        let mut headers = head.lines().filter_map(|line| line.split_once(':'));
        let length = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        Some(head.len() + 4 + length.expect("replies state their length").1.trim().parse::<usize>().unwrap())
    }
}

impl Codec for Http1 {
    fn encode(&mut self, socket: &mut Socket, request: &[u8], ticket: Ticket) {
        assert!(self.open.replace(ticket).is_none(), "an HTTP/1.1 connection takes one call at a time");
        socket.unsent.extend_from_slice(request);
    }

    fn decode(&mut self, socket: &mut Socket, finish: &mut dyn FnMut(Ticket, Option<&[u8]>)) {
        let Some(reply) = self.reply_length(&socket.unread).and_then(|length| socket.unread.get(..length)) else {
            return;
        };
        finish(self.open.take().expect("a reply follows a request"), Some(reply));
        socket.unread.clear();
    }
}
