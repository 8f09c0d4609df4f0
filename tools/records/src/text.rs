//! Turns a file's bytes into text whose lines end with LF.
//!
//! Most files need nothing done to them as a whole, so they can be read from any offset. In those, a [`Decoder`] takes
//! each record that is not UTF-8. A log with one stray byte thus keeps the accents of its other lines.

use std::borrow::Cow;
use std::io::{self, BufReader, Cursor, Read};
use std::str::FromStr;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use crate::packing::{Packing, refuse_foreign};
use crate::{Error, Result};

pub const BOM: &[u8] = b"\xef\xbb\xbf";
/// How much of a file's start tells its form.
pub const HEAD_BYTES: usize = 64 << 10;
/// Large enough for the mount.
const PACKED_READ_BYTES: usize = 256 << 10;

/// How to take bytes that are not UTF-8. A byte order mark overrules it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Charset {
    /// They pass as they are.
    #[default]
    Bytes,
    /// They are text in the encoding that the file's start suggests.
    Guessed,
    /// The user has named the encoding, and so vouches that the file is text. Under UTF-8 they pass as they are.
    Named(String),
}

impl FromStr for Charset {
    type Err = &'static str;

    fn from_str(label: &str) -> std::result::Result<Charset, Self::Err> {
        match Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(encoding) => Ok(Charset::Named(encoding.name().to_owned())),
            None => Err("give an encoding such as utf-8, utf-16le, windows-1250 or shift_jis"),
        }
    }
}

impl Charset {
    fn foreign(&self) -> Option<&'static Encoding> {
        let Charset::Named(name) = self else { return None };
        Encoding::for_label(name.as_bytes()).filter(|encoding| *encoding != UTF_8)
    }
}

/// Decodes the records of one file that are not UTF-8. The default leaves them as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder(Option<&'static Encoding>);

impl Decoder {
    pub fn new(charset: &Charset, head: &[u8]) -> Decoder {
        if *charset != Charset::Guessed {
            return Decoder(None);
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        for line in head.split_inclusive(|&byte| byte == b'\n') {
            // A head may end in the middle of a character, which is no error.
            if str::from_utf8(line).is_err_and(|error| error.error_len().is_some()) {
                detector.feed(line, false);
            }
        }
        // A Western domain makes Windows-1252 the answer where a few letters would fit several encodings.
        Decoder(Some(detector.guess(Some(b"uk"), Utf8Detection::Deny)))
    }

    /// Whether it would leave these bytes as they are.
    #[inline]
    pub fn passes(self, bytes: &[u8]) -> bool {
        self.0.is_none() || Encoding::utf8_valid_up_to(bytes) == bytes.len()
    }

    pub fn decode(self, line: &[u8]) -> Cow<'_, [u8]> {
        match self.0 {
            Some(encoding) if !self.passes(line) => {
                encoding.decode_without_bom_handling(line).0.into_owned().into_bytes().into()
            }
            _ => line.into(),
        }
    }
}

/// What has to be done to a file before it is lines of text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// Nothing, so it can be read from any offset.
    #[default]
    Plain,
    Packed,
    /// It is in UTF-16 or a named encoding, or its lines end with CR.
    Recoded,
}

impl Form {
    /// Refuses a file that is not text. What a packed file holds shows only once it is opened.
    pub fn of(name: &str, head: &[u8], charset: &Charset) -> Result<Form> {
        if Packing::of(name, head).is_some() {
            return Ok(Form::Packed);
        }
        check(&crate::extension(name), head, charset)?;
        Ok(if is_transcoded(head, charset) || ends_lines_with_cr(head) { Form::Recoded } else { Form::Plain })
    }
}

fn is_transcoded(head: &[u8], charset: &Charset) -> bool {
    Encoding::for_bom(head).map(|(encoding, _)| encoding).or(charset.foreign()).is_some_and(|it| it != UTF_8)
}

/// Text may have a stray control character. Compressed and binary data have one in every twelve bytes, or more.
fn check(extension: &str, head: &[u8], charset: &Charset) -> Result<()> {
    refuse_foreign(extension, head)?;
    if matches!(charset, Charset::Named(_)) || is_transcoded(head, charset) {
        return Ok(());
    }
    // Hive separates fields with 1, 2 and 3, and manual pages overstrike with 8.
    let controls = head.iter().filter(|byte| matches!(byte, 0 | 4..=6 | 14..=26)).count();
    if controls >= 4 && controls * 40 > head.len() {
        return Err(Error::File(
            "it is binary data, or UTF-16 with no byte order mark; if it is text, name its --encoding".into(),
        ));
    }
    Ok(())
}

/// A CR in a file whose lines end with LF is text, as in a quoted field or a progress bar.
fn ends_lines_with_cr(head: &[u8]) -> bool {
    let is_lone = |&at: &usize| head[at] == b'\r' && head.get(at + 1) != Some(&b'\n');
    if !memchr::memchr2(b'\r', b'\n', head).is_some_and(|first| is_lone(&first)) {
        return false;
    }
    let unquoted = head.split(|&byte| byte == b'"').step_by(2);
    let line_feeds: usize = unquoted.map(|text| memchr::memchr_iter(b'\n', text).count()).sum();
    memchr::memchr_iter(b'\r', head).filter(is_lone).count() >= line_feeds
}

/// Reads CR and CRLF as LF.
struct LineFeeds<R> {
    text: R,
    after_cr: bool,
}

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.text.read(out)?, 0);
            for at in 0..read {
                let byte = out[at];
                if !(self.after_cr && byte == b'\n') {
                    out[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_cr = byte == b'\r';
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Reads the start of a text, up to `limit` bytes if its first line is long. Returns how many of the bytes are whole
/// lines, and all of them.
pub fn read_head(text: &mut impl Read, limit: usize) -> io::Result<(usize, Vec<u8>)> {
    let (mut head, mut wanted) = (Vec::with_capacity(HEAD_BYTES), HEAD_BYTES);
    loop {
        text.by_ref().take((wanted - head.len()) as u64).read_to_end(&mut head)?;
        if head.len() < wanted || wanted > limit {
            return Ok((head.len(), head));
        }
        if let Some(end) = memchr::memrchr(b'\n', head.trim_ascii_end())
            && !head[..end].trim_ascii().is_empty()
        {
            return Ok((end + 1, head));
        }
        wanted *= 4;
    }
}

/// A file's text from its start.
pub struct Text {
    pub bytes: Box<dyn Read + Send>,
    pub decoder: Decoder,
}

/// The first bytes, and a reader that begins with them again.
fn peek(mut bytes: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    bytes.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

impl Text {
    pub fn open(name: &str, stored: impl Read + Send + 'static, charset: &Charset) -> Result<Text> {
        let (mut head, mut bytes) = peek(Box::new(stored))?;
        if let Some(packing) = Packing::of(name, &head) {
            let unpacked = packing.unpack(BufReader::with_capacity(PACKED_READ_BYTES, bytes))?;
            (head, bytes) = peek(Box::new(Unpacked(unpacked)))?;
            if Packing::of("", &head).is_some() {
                return Err(Error::File("it is compressed twice; unpack it once".into()));
            }
        }
        check(&crate::extension(name), &head, charset)?;
        if is_transcoded(&head, charset) {
            let mut decoding = DecodeReaderBytesBuilder::new();
            decoding.encoding(charset.foreign()).bom_override(true).strip_bom(true);
            (head, bytes) = peek(Box::new(decoding.build(bytes)))?;
        }
        if ends_lines_with_cr(&head) {
            (head, bytes) = peek(Box::new(LineFeeds { text: bytes, after_cr: false }))?;
        }
        Ok(Text { bytes, decoder: Decoder::new(charset, &head) })
    }
}

/// Marks the errors that come from the data, and not from the system, as `InvalidData`.
struct Unpacked(Box<dyn Read + Send>);

impl Read for Unpacked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::new(io::ErrorKind::InvalidData, format!("cannot decompress it: {error}")),
        })
    }
}
