//! What `mr` reads: `--where`, rows of every format, numbers and times, and the runs that its maps write.

use super::{pair, scratch, split_once, texts, word};
use crate::target::{ALLOWANCE, Target};
use cairn_mr::parsers::{
    Clock, Cursor, Decimal, Meter, Number, Period, ReadOptions, RunWriter, Table, View, list, spans,
};
use cairn_records::Charset;
use std::{fs, time::UNIX_EPOCH};

const PEOPLE: &str =
    "name,n,time\nann,1,2024-03-05 13:07\nbo,-2.5,1709644029\né,,\n,18446744073709551615,5.3.2024\n";

/// The offsets of the rows that pass. The columns are read in every view.
fn scan(name: &str, text: &[u8], options: ReadOptions, columns: &[&str]) -> Option<Vec<u64>> {
    let directory = scratch();
    let path = directory.path().join(name);
    // `mr` would wait for the rest of a last line that has just been written.
    fs::write(&path, text)
        .and_then(|()| fs::File::open(&path)?.set_modified(UNIX_EPOCH))
        .expect("there is room");
    let mut table = Table::new(options).ok()?;
    let views = [View::Text, View::Number, View::Time, View::Period(Period::Hour)];
    let columns: Vec<_> = columns
        .iter()
        .flat_map(|name| views.map(|view| (name, view)))
        .map(|(name, view)| table.column(name, view))
        .collect();
    let (pieces, mut offsets) = (list(&[path], 0, &Charset::Guessed).ok()?, Vec::new());
    let scanned = table.scan(&pieces, &Meter::default(), |row| {
        assert!(offsets.last().is_none_or(|last| *last < row.offset));
        offsets.push(row.offset);
        row.cells().for_each(drop);
        for column in columns.chunks(1) {
            assert_eq!(row.label(&column[0]).is_ok(), row.put_order(column, &mut Vec::new()).is_ok());
        }
        Ok(())
    });
    scanned.ok().map(|()| offsets)
}

pub const WHERE: Target = Target {
    name: "mr-where",
    examples: || {
        texts(&[
            "n >= 1 and (name ~ '^a.n$' or not name contains \"b\"\"\") || `n` <> 18446744073709551615",
            "time:day = 2024-03-05 && time < '2024-03-05 14:00' or time:time > 1709644029.5",
            "name not in (ann, 'é') and 2:num != 1e3 and name:text <= m and @line !~ '[0-9]{3}'",
        ])
    },
    mend: |_| {},
    run: |input| {
        let passing = |filter| {
            scan(
                "a.csv",
                PEOPLE.as_bytes(),
                ReadOptions { filter: Some(filter), ..ReadOptions::default() },
                &[],
            )
        };
        let condition = String::from_utf8_lossy(input);
        let Some(rows) = passing(condition.to_string()) else { return false };
        // Only two more levels of nesting can keep its opposite from being understood.
        match passing(format!("not ({condition})")) {
            Some(others) => assert!(!others.iter().any(|row| rows.contains(row)), "a row passes both"),
            None => assert!(condition.len() > 120, "its opposite is refused"),
        }
        true
    },
    // The `regex` crate lets a compiled pattern take 10 MiB, in lists that grow by doubling.
    allowance: 32 << 20,
};

/// A file whose format is told from what it holds.
pub const ROWS: Target = Target {
    name: "mr-rows",
    examples: || {
        texts(&[
            PEOPLE,
            "# Words\nname  n\nann   1,234.5\n",
            "{\"name\":{\"first\":\"ann\"},\"n\":1e3}\n{\"name\":null}\n",
            "<?xml version=\"1.0\"?>\n<rows>\n<row name=\"a&amp;b\"><n>1</n>text</row>\n</rows>\n",
            "1.2.3.4 - ann [05/Mar/2024:06:07:09 -0700] \"GET /a?b HTTP/1.1\" 200 5 \"-\" \"agent \\\"x\\\"\"\n",
        ])
    },
    mend: |_| {},
    run: |input| {
        // A small file can rightly unpack to gigabytes. `records-read` has those.
        if cairn_records::Packing::of("", input).is_some() {
            return false;
        }
        let options = ReadOptions { skip_bad: true, ..ReadOptions::default() };
        let mut accepted = false;
        for columns in [&["1", "2", "3"][..], &["name", "n"], &["name.first"]] {
            accepted |= scan("a", input, options.clone(), columns).is_some_and(|rows| !rows.is_empty());
        }
        accepted
    },
    allowance: ALLOWANCE,
};

/// A field, and what `--time-format` says.
pub const VALUES: Target = Target {
    name: "mr-values",
    examples: || {
        let mut examples = texts(&[
            "-1,234.5e3",
            "1.234,5",
            "−1\u{a0}234",
            "18446744073709551615",
            "1709644029.25",
            "20240305130709123",
            "2024-03-05 14:07:09.5+01:00",
            "Tue, 05 Mar 2024 13:07:09 GMT",
            "March 5, 2024 1:07 PM",
        ]);
        examples.extend([pair("01/02/2024 7", "%d/%m/%Y %H"), pair("-12 +0100", "%s %z")]);
        examples
    },
    mend: |_| {},
    run: |input| {
        let ((field, format), mut accepted) = (split_once(input), false);
        for decimal in [None, Some(Decimal::Point), Some(Decimal::Comma)] {
            let Ok(Some(number)) = Number::parse(field, decimal) else { continue };
            assert_eq!(Number::parse(number.to_string().as_bytes(), None), Ok(Some(number)));
            let mut key = Vec::new();
            number.put(&mut key);
            assert_eq!(Number::from_key(&key), number);
            accepted = true;
        }
        let format = (!format.is_empty()).then(|| String::from_utf8_lossy(format).into_owned());
        let clock = Clock::new(format, None).expect("no zone is named");
        if let Ok(Some(time)) = clock.parse(field) {
            assert!(clock.label(time, Period::Minute).starts_with(&clock.label(time, Period::Day)));
            let plain = Clock::new(None, None).expect("no zone is named");
            assert_eq!(plain.parse(time.to_string().as_bytes()), Ok(Some(time)));
            accepted = true;
        }
        accepted
    },
    allowance: ALLOWANCE,
};

const PARTITIONS: usize = 2;

fn runs() -> cairn_mr::Result<Vec<u8>> {
    let (directory, meter) = (scratch(), Meter::default());
    let path = directory.path().join("runs");
    let mut writer = RunWriter::create(&path, PARTITIONS, &meter)?;
    for _ in 0..2 {
        writer.begin_run();
        writer.put(0, b"", b"a key that is longer than its prefix", b"1")?;
        writer.put(0, b"a key that is longer than its prefix", b"a key that is longer too", b"")?;
        writer.put(1, b"", b"", &[7; 130])?;
    }
    writer.finish()?;
    Ok(fs::read(path)?)
}

fn mend_runs(file: &mut [u8]) -> Option<()> {
    let end = file.len().checked_sub(9)?;
    for at in (end.checked_sub(word(file, end)? * PARTITIONS * 20)?..end).step_by(20) {
        let sum = crc32fast::hash(file.get(word(file, at)?..word(file, at + 8)?)?);
        file[at + 16..at + 20].copy_from_slice(&sum.to_le_bytes());
    }
    Some(())
}

pub const RUNS: Target = Target {
    name: "mr-runs",
    examples: || vec![runs().expect("the directory can be written")],
    mend: |input| {
        mend_runs(input);
    },
    run: |input| {
        let directory = scratch();
        let path = directory.path().join("runs");
        fs::write(&path, input).expect("there is room");
        let read = |span, buffer| {
            let (mut cursor, mut records) = (Cursor::new(&path, span, buffer, false), Vec::new());
            cursor.advance().ok()?;
            while !cursor.ended {
                let (key, value) = cursor.record();
                let padded = std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
                assert_eq!(cursor.prefix, u128::from_be_bytes(padded));
                records.push((key.to_vec(), value.to_vec()));
                cursor.advance().ok()?;
            }
            Some(records)
        };
        let mut accepted = false;
        for partition in 0..PARTITIONS {
            for span in spans(&path, input.len() as u64, partition, PARTITIONS).unwrap_or_default() {
                let records = read(span, 1 << 20);
                assert_eq!(records, read(span, 24), "the size of the buffer makes a difference");
                accepted |= records.is_some();
            }
        }
        accepted
    },
    allowance: ALLOWANCE,
};
