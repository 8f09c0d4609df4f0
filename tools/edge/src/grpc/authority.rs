//! Mends the first request of a connection for etcd 3.4's clients.
//!
//! For `endpoint status` they send the whole URL as `:authority`. That is not valid HTTP/2, and the `h2` crate
//! resets the stream before any handler sees it. No server here reads the authority, so it is overwritten in place
//! with as many letters. The entry in HPACK's table gets no larger, which keeps later references valid.

const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
const HEADERS: u8 = 1;
const PADDED_OR_PRIORITY: u8 = 0x08 | 0x20;
/// HPACK's first bytes of a literal that joins the table, for the names `:authority` and `:path`.
const AUTHORITY: u8 = 0x41;
const PATH: [u8; 2] = [0x44, 0x45];
/// Marks a field that is only an index, and a string that is Huffman-coded.
const HIGH_BIT: u8 = 0x80;
/// Any further byte of an index or length follows this one.
const LONG: u8 = 0x7f;

/// What the next byte is. Anything unexpected ends the search, and leaves the connection as it is.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    FrameHeader(usize),
    Field,
    PathLength,
    AuthorityLength,
    Authority(u8),
    Nothing,
}

pub struct Authority {
    /// Bytes to pass over before `next`.
    skip: usize,
    next: Next,
    header: [u8; FRAME_HEADER],
    /// What is left of the HEADERS frame.
    left: usize,
}

impl Default for Authority {
    fn default() -> Authority {
        Authority { skip: PREFACE, next: Next::FrameHeader(0), header: [0; FRAME_HEADER], left: usize::MAX }
    }
}

impl Authority {
    /// Takes the bytes that the client sends, in pieces of any size.
    pub fn mend(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            if self.next == Next::Nothing || self.left == 0 {
                return;
            }
            self.left -= 1;
            match self.skip.checked_sub(1) {
                Some(skip) => self.skip = skip,
                None => self.next = self.step(byte),
            }
        }
    }

    fn step(&mut self, byte: &mut u8) -> Next {
        let low = *byte & !HIGH_BIT;
        match self.next {
            Next::FrameHeader(at) => {
                self.header[at] = *byte;
                if at + 1 < FRAME_HEADER { Next::FrameHeader(at + 1) } else { self.begin_frame() }
            }
            Next::Field if *byte == AUTHORITY => Next::AuthorityLength,
            Next::Field if PATH.contains(byte) => Next::PathLength,
            Next::Field if *byte != low && low != LONG => Next::Field,
            Next::PathLength if low != LONG => {
                self.skip = low.into();
                Next::Field
            }
            Next::AuthorityLength if (1..LONG).contains(&low) => {
                *byte = low;
                Next::Authority(low)
            }
            Next::Authority(left @ 1..) => {
                *byte = b'x';
                Next::Authority(left - 1)
            }
            _ => Next::Nothing,
        }
    }

    fn begin_frame(&mut self) -> Next {
        let [high, middle, low, kind, flags, ..] = self.header;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if kind != HEADERS {
            self.skip = length;
            return Next::FrameHeader(0);
        }
        self.left = length;
        if flags & PADDED_OR_PRIORITY == 0 { Next::Field } else { Next::Nothing }
    }
}
