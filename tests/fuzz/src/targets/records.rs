//! CSV, TSV and JSON Lines, as `mr` and `tabled` read and write them.

use super::{join, pair, split, split_once, texts};
use crate::target::{ALLOWANCE, Target};
use cairn_records::{
    Charset, Decoder, Delimited, DelimitedOptions, Error, Fields, Format, Reader, Rows, Style, Text, Totals,
    quotes::ends_in_quotes,
};
use std::{
    io::{Cursor, Read},
    ops::Range,
};

const RECORD_BYTES: usize = 32 << 10;
/// A small file can rightly unpack to gigabytes. Only this much of it is read.
const TEXT_BYTES: u64 = 80 << 10;

const CSV: &str = "name,price,note\nfig,1.5,\"ripe, \"\"sweet\"\"\nand soft\"\r\nplum,'-x,\n";
const JSON: &str = "{\"name\":\"fig\\u00e9\",\"tags\":[1,{\"a\":null}]}\n\n{\"name\":null}\n";

/// The options are the letters before the file's name.
fn open(description: &str, file: &[u8]) -> cairn_records::Result<Rows> {
    let (letters, name) = description.split_once(' ').unwrap_or_default();
    let has = |letter| letters.contains(letter);
    let charset = match name.split_once('=') {
        Some((label, _)) => label.parse().unwrap_or_default(),
        None if has('g') => Charset::Guessed,
        None => Charset::Bytes,
    };
    let options = DelimitedOptions {
        delimiter: has(';').then_some(b';').or(has('_').then_some(b' ')),
        header: has('h'),
        no_header: has('n') && !has('h'),
        no_quotes: has('q'),
        totals: has('s').then_some(Totals::Skip).or(has('k').then_some(Totals::Keep)),
    };
    let mut text = Text::open(name, Cursor::new(file.to_vec()), &charset)?;
    text.bytes = Box::new(text.bytes.take(TEXT_BYTES));
    Rows::open(text, Format::of(name), &options, if has('c') { &["name"] } else { &[] }, RECORD_BYTES)
}

/// Options and a file's name, and then the file.
pub const READ: Target = Target {
    name: "records-read",
    examples: || {
        let wide: Vec<u8> = "\u{feff}name\tn\ré\t1\r".encode_utf16().flat_map(u16::to_le_bytes).collect();
        vec![
            pair(" a.csv", CSV),
            pair("cs a.csv", "sep=;\n# A title\n\nname; n;\n---;---\nfig; 1;\nTotal; 1\n(1 row)\n"),
            pair("nq a.tsv", "\"Heroes\"\t1\n\"Blue\" Live\t2\n"),
            pair("h_ a", "name n\nfig 1\n"),
            pair(" a.jsonl", JSON),
            pair(" a.tsv", wide),
            pair("g a.csv", b"name|n\ncaf\xe9 cr\xe8me|1\n"),
            pair(" shift_jis=a.csv", b"name,n\n\x93\xfa\x96\x7b,1\n"),
            pair(" a.csv.zst", zstd::encode_all(CSV.as_bytes(), 1).expect("it is memory")),
            // A block that is stored as it is.
            pair(" a.csv.deflate", b"\x01\x08\0\xf7\xffa,b\n1,2\n"),
        ]
    },
    mend: |_| {},
    run: |input| {
        let (description, file) = split_once(input);
        let Ok(mut rows) = open(&String::from_utf8_lossy(description), file) else { return false };
        let header = rows.dialect().and_then(|dialect| dialect.header.clone());
        let (mut line, mut accepted) = (0, false);
        loop {
            match rows.advance() {
                Ok(true) => accepted = true,
                Err(Error::Fields(why)) if why != Totals::QUESTION => continue,
                Ok(false) | Err(_) => return accepted,
            }
            assert!(std::mem::replace(&mut line, rows.line()) < line);
            assert!(header.as_ref().is_none_or(|header| rows.fields().len() <= header.names.len()));
        }
    },
    // bzip2 takes 3.6 MB, and a field 32 bytes.
    allowance: 4 << 20,
};

fn records_in(
    text: &[u8],
    range: Range<usize>,
    by: u8,
    in_quotes: bool,
) -> cairn_records::Result<Vec<Vec<u8>>> {
    let (source, range) = (&text[range.start.saturating_sub(1)..], range.start as u64..range.end as u64);
    let mut reader =
        Reader::new(source, range, Some(by), Decoder::default(), usize::MAX / 2).begin(in_quotes)?;
    let mut records = Vec::new();
    while let Some(record) = reader.record()? {
        records.push(record.to_vec());
    }
    Ok(records)
}

/// Two readers that share a file must find the records that one finds, wherever it is cut.
pub const CUT: Target = Target {
    name: "records-cut",
    examples: || texts(&[CSV, "\u{feff}a,\"x\n\ny\",b\n\"\n\"\n5\" disk,\"\"\"\n,\"\"\"\nc, \"d,\n\""]),
    mend: |_| {},
    run: |input| {
        let Ok(whole) = records_in(input, 0..input.len(), b',', false) else { return false };
        for cut in (1..input.len()).step_by(input.len() / 16 + 1) {
            // As `mr` works it out, from the lines that begin before the cut.
            let mut lines = Reader::new(input, 0..cut as u64, None, Decoder::default(), input.len())
                .begin(false)
                .expect("it is memory");
            let mut in_quotes = false;
            while let Some(line) = lines.record().expect("it is memory") {
                in_quotes = ends_in_quotes(line, in_quotes, b',');
            }
            let parts = [(0..cut, false), (cut..input.len(), in_quotes)].map(|(range, in_quotes)| {
                records_in(input, range, b',', in_quotes).expect("the whole is sound")
            });
            assert_eq!(parts.concat(), whole, "cut at {cut}");
        }
        true
    },
    allowance: ALLOWANCE,
};

/// Any values, which must be read as they were written.
pub const WRITTEN: Target = Target {
    name: "records-written",
    examples: || vec![join(texts(&["plain", "", " \"a\",\tb;\r\n", "=1+2", "'-x", "-1.5", "é\\"]))],
    mend: |_| {},
    run: |input| {
        let (values, mut fields) = (split(input), Fields::default());
        for style in [Style::Delimited(b','), Style::Delimited(b';'), Style::TSV, Style::Json] {
            let mut file = b"header\n".to_vec();
            values.iter().for_each(|value| style.put(&mut file, b"name", value, false));
            style.close(&mut file, b"header\n".len());
            file.push(b'\n');
            let mut expected: Vec<_> = values.iter().map(|value| value.to_vec()).collect();
            if let Style::Delimited(by) = style {
                let records = records_in(&file, 0..file.len(), by, false).expect("we wrote it");
                assert_eq!(records.len(), 2);
                let how = Delimited { by, quoting: true, sparing: by == b'\t', padded: false };
                fields.split_delimited(&records[1], how, None).expect("we wrote it");
            } else {
                fields.split_json(&file[b"header\n".len()..]).expect("we wrote it");
                expected =
                    values.iter().map(|value| String::from_utf8_lossy(value).as_bytes().to_vec()).collect();
            }
            assert_eq!(
                (0..fields.len()).map(|at| fields.value(at)).collect::<Vec<_>>(),
                expected,
                "{style:?}"
            );
        }
        true
    },
    allowance: ALLOWANCE,
};
