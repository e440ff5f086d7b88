//! Keys: keyed digests of what a record is about, so that no API key or address is stored as text.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

/// What kind of record a key names. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A fixed window.
    Window = 0,
    /// A sliding window, bucket or set of slots.
    Counter = 1,
    Balance = 2,
    Hold = 3,
    /// The trace of an idempotent call, or of a webhook sent for a window.
    Receipt = 4,
    /// The trace of a top-up.
    Payment = 5,
    /// A subject's plan and overrides.
    Assignment = 6,
    /// Webhooks yet to be delivered.
    Outbox = 7,
}

impl Class {
    pub const ALL: [Self; 8] = [
        Self::Window,
        Self::Counter,
        Self::Balance,
        Self::Hold,
        Self::Receipt,
        Self::Payment,
        Self::Assignment,
        Self::Outbox,
    ];

    /// Counters change on every call, and a crash may lose their last moments. Other records are saved as they change.
    pub fn is_counter(self) -> bool {
        matches!(self, Self::Window | Self::Counter)
    }
}

/// 128 bits, three of which give the class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub(super) high: u64,
    pub(super) low: u64,
}

impl Key {
    pub fn class(self) -> Class {
        Class::ALL[(self.high & 7) as usize]
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self { high: (number >> 64) as u64, low: number as u64 }
    }

    /// 64 of the bits, where a shorter digest will do.
    pub fn short(self) -> NonZeroU64 {
        NonZeroU64::new(self.low).unwrap_or(NonZeroU64::MIN)
    }
}

/// Keys the digests. A store makes it once and keeps it, so that restarts and replicas agree.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    pub fn generate() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
        Self(bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret")
    }
}

/// What a record is about, as a sequence of parts. Different sequences never give the same bytes.
/// The encoding decides stored keys, so it must not change.
#[derive(Clone)]
pub struct Name {
    secret: Secret,
    bytes: Vec<u8>,
}

impl Name {
    pub fn new(secret: Secret) -> Self {
        Self { secret, bytes: Vec::with_capacity(128) }
    }

    #[inline]
    pub fn push(&mut self, part: &[u8]) -> &mut Self {
        match u8::try_from(part.len()) {
            Ok(length) if length < 0xFE => self.bytes.push(length),
            _ => {
                self.bytes.push(0xFE);
                self.bytes.extend_from_slice(&(part.len() as u64).to_le_bytes());
            }
        }
        self.bytes.extend_from_slice(part);
        self
    }

    /// Adds something that no part can imitate.
    pub fn mark(&mut self, mark: u8) -> &mut Self {
        self.bytes.extend_from_slice(&[0xFF, mark]);
        self
    }

    /// `variant` tells apart records of one class and name. The name stays as it is.
    pub fn key(&mut self, class: Class, variant: u64) -> Key {
        let length = self.bytes.len();
        self.bytes.extend_from_slice(&variant.to_le_bytes());
        let digest = SipHasher13::new_with_key(&self.secret.0).hash(&self.bytes);
        self.bytes.truncate(length);
        Key { high: digest.h1 & !7 | class as u64, low: digest.h2 }
    }
}
