//! The files in a job's output, which the next job may take as its input.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const SUCCESS: &str = "_SUCCESS";
/// Holds `csv` or `tsv` if each part starts with a header, which the parts' names do not tell the next job.
pub const FORMAT: &str = ".format";

/// How a job's output is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
}

impl Codec {
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Bzip2 => ".bz2",
            Codec::Zstd => ".zst",
        }
    }
}

/// What the `.format` of each directory says, read once however many parts it has.
#[derive(Default)]
pub struct Formats(HashMap<PathBuf, Option<String>>);

impl Formats {
    /// The extension that stands for a file's format, if it is a part with a header.
    pub fn of(&mut self, file: &Path) -> Option<String> {
        if !is_part(file.file_name()?.as_bytes()) {
            return None;
        }
        let read = |path: &PathBuf| {
            let format = fs::read_to_string(path).ok()?;
            ["csv", "tsv"].contains(&format.trim()).then(|| format.trim().to_owned())
        };
        self.0.entry(file.with_file_name(FORMAT)).or_insert_with_key(read).clone()
    }
}

/// Such as `part-00000.gz`, or Hadoop's `part-r-00000`.
pub fn is_part(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"part-") else { return false };
    let number = rest.strip_prefix(b"r-").or(rest.strip_prefix(b"m-")).unwrap_or(rest);
    number.get(..5).is_some_and(|digits| digits.iter().all(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_of_each_directory_is_read_once() {
        let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(first.path().join(FORMAT), "csv\n").unwrap();
        let mut formats = Formats::default();
        assert_eq!(formats.of(&first.path().join("part-00000")).as_deref(), Some("csv"));
        fs::remove_file(first.path().join(FORMAT)).unwrap();
        assert_eq!(formats.of(&second.path().join("part-00000")), None);
        assert_eq!(formats.of(&first.path().join("part-00001")).as_deref(), Some("csv"));
        assert_eq!(formats.of(&first.path().join("notes")), None);
    }
}
