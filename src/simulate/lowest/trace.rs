//! Calls kept for replaying again: in memory while they are few, then in a temporary file that has no name.

use std::io::{self, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::clock::Millis;

const MOST_BYTES_IN_MEMORY: usize = 4 << 20;
const CALL_BYTES: usize = 24;
const BUFFER_BYTES: usize = 4096 * CALL_BYTES;

pub(super) struct Traced {
    pub limit: usize,
    pub counter: u64,
    pub time: Millis,
}

pub(super) struct Trace {
    file: BufWriter<SpooledTempFile>,
    bytes: usize,
}

impl Trace {
    pub fn new() -> Self {
        Self { file: BufWriter::with_capacity(BUFFER_BYTES, SpooledTempFile::new(MOST_BYTES_IN_MEMORY)), bytes: 0 }
    }

    pub fn push(&mut self, call: Traced) -> io::Result<()> {
        self.bytes += CALL_BYTES;
        self.file
            .write_all([call.limit as u64, call.counter, call.time].map(u64::to_le_bytes).as_flattened())
            .map_err(explain)
    }

    pub fn replay(&mut self, mut visit: impl FnMut(Traced)) -> io::Result<()> {
        self.file.rewind().map_err(explain)?;
        let mut buffer = vec![0; BUFFER_BYTES];
        for start in (0..self.bytes).step_by(BUFFER_BYTES) {
            let part = &mut buffer[..BUFFER_BYTES.min(self.bytes - start)];
            self.file.get_mut().read_exact(part).map_err(explain)?;
            for [limit, counter, time] in part.as_chunks().0.as_chunks().0 {
                let number = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
                visit(Traced { limit: number(limit) as usize, counter: number(counter), time: number(time) });
            }
        }
        Ok(())
    }
}

fn explain(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot use a temporary file: {error}; set TMPDIR to a folder with room"))
}
