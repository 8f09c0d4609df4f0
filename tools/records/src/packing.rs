//! Compressed files, which are read, and other packed or binary ones, which are refused by name.

use std::io::{self, BufRead, Read};
use std::path::Path;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Gzip,
    Bzip2,
    Zstd,
    Xz,
    /// With zlib's frame, as Hadoop writes it, or bare.
    Deflate,
}

const UNPACK: &str = "unpack it first";
const EXPORT: &str = "export it as CSV or JSON Lines";
const SAVE: &str = "save it as CSV or text";

/// Where a format's mark stands, the mark, the format, and what to do about it. No text begins with one of these.
const MARKS: [(usize, &[u8], &str, &str); 20] = [
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (0, b"PK\x05\x06", "a zip archive", UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (0, b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (257, b"ustar\0", "a tar archive", UNPACK),
    (257, b"ustar  \0", "a tar archive", UNPACK),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", UNPACK),
    (0, b"\x02\x21\x4c\x18", "compressed with lz4", UNPACK),
    (0, b"\xff\x06\0\0sNaPpY", "compressed with snappy", UNPACK),
    (0, b"\x82SNAPPY\0", "compressed with snappy", UNPACK),
    (0, b"\x89LZO\0", "compressed with LZO", UNPACK),
    (0, b"\x1f\x9d", "compressed with `compress`", UNPACK),
    (0, b"PAR1\x15", "a Parquet file", EXPORT),
    (0, b"Obj\x01", "an Avro file", EXPORT),
    (0, b"ARROW1\0", "an Arrow file", EXPORT),
    (0, b"SEQ\x06", "a Hadoop SequenceFile", EXPORT),
    (0, b"SQLite format 3\0", "an SQLite database", EXPORT),
    (0, b"\xd0\xcf\x11\xe0", "an xls workbook or another Office document", SAVE),
    (0, b"%PDF-", "a PDF document", SAVE),
    (0, b"\x7fELF", "a program", "leave it out"),
];

/// Formats that have no mark, or that of a zip archive.
const ENDINGS: [(&str, &str, &str); 12] = [
    ("xlsx", "an xlsx workbook", SAVE),
    ("xlsm", "an xlsm workbook", SAVE),
    ("ods", "an ods workbook", SAVE),
    ("docx", "a docx document", SAVE),
    ("parquet", "a Parquet file", EXPORT),
    ("orc", "an ORC file", EXPORT),
    ("lz4", "compressed with lz4", UNPACK),
    ("snappy", "compressed with snappy", UNPACK),
    ("sz", "compressed with snappy", UNPACK),
    ("lzo", "compressed with LZO", UNPACK),
    ("lzma", "compressed with LZMA", UNPACK),
    ("br", "compressed with Brotli", UNPACK),
];

/// Whether a file's ending promises something other than plain text.
pub fn is_named_as_binary(name: &str) -> bool {
    let extension = crate::extension(name);
    let is_known = ENDINGS.iter().any(|(known, ..)| *known == extension);
    Packing::named(name).is_some() || is_known || ["xls", "zip"].contains(&&*extension)
}

/// Refuses a file whose first bytes show a format that is not read. Its extension counts only if those are not plain text,
/// since `example.com.br` is a fair name for a log.
pub fn refuse_foreign(extension: &str, head: &[u8]) -> Result<()> {
    let is_plain = head.utf8_chunks().next().is_none_or(|chunk| {
        chunk.valid().len() + 3 >= head.len() && !chunk.valid().contains(|c: char| c < '\t')
    });
    let by_name = ENDINGS.iter().find(|(known, ..)| *known == extension && !is_plain);
    let by_mark = MARKS.iter().find(|(at, mark, ..)| head.get(*at..).is_some_and(|it| it.starts_with(mark)));
    match (by_name, by_mark) {
        (Some((_, format, remedy)), _) | (_, Some((_, _, format, remedy))) => {
            Err(Error::File(format!("it is {format}; {remedy}")))
        }
        (None, None) => Ok(()),
    }
}

impl Packing {
    /// The packing that a file's name announces.
    pub fn named(name: &str) -> Option<Packing> {
        match Path::new(name).extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" => Some(Packing::Gzip),
            "bz2" => Some(Packing::Bzip2),
            "zst" => Some(Packing::Zstd),
            "xz" => Some(Packing::Xz),
            "deflate" => Some(Packing::Deflate),
            _ => None,
        }
    }

    /// The packing that a file's first bytes show, or else its name.
    pub fn of(name: &str, head: &[u8]) -> Option<Packing> {
        match head {
            [] => None,
            [0x1f, 0x8b, ..] => Some(Packing::Gzip),
            [b'B', b'Z', b'h', _, rest @ ..] if rest.starts_with(b"1AY&SY") => Some(Packing::Bzip2),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Packing::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Packing::Xz),
            [0x78, 0x9c, ..] => Some(Packing::Deflate),
            _ => Packing::named(name),
        }
    }

    /// Reads all the members of the file, one after another.
    pub fn unpack(self, mut stored: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Packing::Gzip => Box::new(MultiGzDecoder::new(stored)),
            Packing::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Packing::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
            Packing::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stored)),
            Packing::Deflate => match *stored.fill_buf()? {
                // The header of RFC 1950: the method, and a check of both bytes.
                [method, flags, ..]
                    if method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0 =>
                {
                    Box::new(ZlibMembers(Some(ZlibDecoder::new(stored))))
                }
                _ => Box::new(DeflateDecoder::new(stored)),
            },
        })
    }
}

/// flate2 stops after the first zlib stream, and `cat` of a job's parts makes several.
struct ZlibMembers<R>(Option<ZlibDecoder<R>>);

impl<R: BufRead> Read for ZlibMembers<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let read = member.read(out)?;
            if read > 0 || out.is_empty() || member.get_mut().fill_buf()?.is_empty() {
                return Ok(read);
            }
            self.0 = self.0.take().map(|ended| ZlibDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}
