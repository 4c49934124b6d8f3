//! Bytes that have arrived and are not yet part of a whole message.

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Inbox {
    const USUAL_BYTES: usize = 16 << 10;

    /// Room for more bytes. It grows with what has really arrived, not with what a header claims.
    pub fn space(&mut self) -> &mut [u8] {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let wanted = Self::USUAL_BYTES.max(2 * self.unread.end);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        &mut self.buffer[self.unread.end..]
    }

    /// Notes that `count` bytes of [`space`](Self::space) were filled.
    pub fn fill(&mut self, count: usize) {
        self.unread.end += count;
    }

    /// Adds bytes that were read elsewhere.
    pub fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let space = self.space();
            let count = space.len().min(bytes.len());
            space[..count].copy_from_slice(&bytes[..count]);
            self.fill(count);
            bytes = &bytes[count..];
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Notes that `count` bytes of [`unread`](Self::unread) were decoded.
    pub fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}
