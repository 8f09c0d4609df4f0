//! tabled's query language, its patterns and its SSTables.

use super::{pair, scratch, split_once, texts, word};
use crate::target::{ALLOWANCE, Target};
use bytes::Bytes;
use cairn_tabled::parsers::{
    Action, Builder, Change, Entry, Family, FileRef, Files, Item, Order, Pending, Range, Span, Statement,
    Table, Tokens, anywhere, compile, file_name, literal, show_create, statements,
};
use std::{fs, io};

/// The table that a statement makes, if it makes one.
fn created(statement: &Statement) -> Option<Table> {
    let Statement::Order(order, _) = statement else { return None };
    let Order::Change { table, change: Change::Create(create) } = Order::clone(order) else { return None };
    Some(Table {
        name: table,
        families: create.families,
        retention: create.retention.unwrap_or_default(),
        micros: create.micros,
        ..Table::default()
    })
}

pub const HQL: Target = Target {
    name: "hql",
    examples: || {
        texts(&[
            "CREATE TABLE IF NOT EXISTS t (a MAX_VERSIONS = 3 TTL 2 WEEKS, 'b' COUNTER MIN READERS (ann, \"b\\x6f\"))
             COMPRESSOR none WRITERS (*) RETENTION 1 MONTH SPLIT AT ('k', 'p') GRANULARITY MICROS;",
            "ALTER TABLE t ADD (c TTL NONE) MODIFY (a MAX_VERSIONS ALL) DROP (b) RENAME COLUMN FAMILY (c, d) RETENTION 5",
            "INSERT INTO t VALUES ('2024-05-01 23:59:59', 'it''s', 'a:q', '\\n'), (r, a, +5); -- a comment",
            "DELETE a:q, b FROM t WHERE ROW = 'r' TIMESTAMP 17; DELETE * FROM t WHERE ROW = r VERSION '2024-05-01T00:00Z'",
            "SELECT a:^p, a:/x+\\/[0-9]/, b:*, 'c:d' FROM t WHERE ('a' <= ROW < 'b' OR ROW =^ 'c' OR ROW = d)
             AND TIMESTAMP > 5 AND ROW REGEXP '^a' AND VALUE = 'é' REVS 2 LIMIT 3 OFFSET 1 CELL_LIMIT 9 AS OF 7",
            "SELECT * FROM t WHERE VALUE REGEXP '(?i)x' DISPLAY_TIMESTAMPS KEYS_ONLY REVERSE # a comment",
            "BEGIN; COMMIT; ROLLBACK; SHOW TABLETS t; SHOW CREATE TABLE t; DESCRIBE t; GET LISTING; HELP; QUIT",
            "GRANT CREATE TO a, *; REVOKE CREATE FROM a; ALTER INSTANCE 'projects/p/instances/i'; DROP TABLE IF EXISTS t",
        ])
    },
    mend: |_| {},
    run: |input| {
        let source = String::from_utf8_lossy(input);
        let mut tokens = Tokens::new(&source, 1);
        let Ok(parsed) = statements(&mut tokens) else { return false };
        let mut pending = Pending::default();
        for line in source.split('\n').chain([";"]) {
            pending.add_line(line);
        }
        assert!(pending.is_complete(), "the shell would wait for more");
        for (offset, statement) in &parsed {
            assert!(tokens.point(*offset, "why").ends_with('^'));
            if let Statement::Select(select) = statement {
                let is_before = |a: &Range, b: &Range| !a.ends_after(&b.start);
                assert!(select.read.ranges.is_sorted_by(is_before), "a row would be read twice");
            }
            if let Some(table) = created(statement) {
                let shown = show_create(&table);
                let again = statements(&mut Tokens::new(&shown, 1)).expect("SHOW CREATE TABLE wrote it");
                assert_eq!(created(&again[0].1), Some(table), "{shown}");
            }
        }
        true
    },
    // A column of two bytes becomes a mutation or a family of some hundreds.
    allowance: 2 << 20,
};

/// A pattern, and a text to match.
pub const PATTERNS: Target = Target {
    name: "patterns",
    examples: || {
        vec![
            pair(r"(?i)a(?P<n>b|c+?)*\d{2,3}(?-i:\x41|\101|\x{41})", "AbcC12A"),
            pair(r"[^\]a-f[:digit:]\pL-]\P{^Greek}?\p{Lu}\C\Qa.*", "!A\0a.*"),
            pair(r"(?ms)^\w+\b.$\s\B\z|\A{,", "word!\n"),
        ]
    },
    mend: |_| {},
    run: |input| {
        let (pattern, text) = split_once(input);
        let text = &text[..text.len().min(64)];
        let exact = compile(literal(text).as_bytes()).expect("it is a short literal");
        assert!(exact.is_match(text) && !exact.is_match(&[text, b"x"].concat()));
        let Ok(wider) = anywhere(pattern) else {
            assert!(compile(pattern).is_err());
            return false;
        };
        match (compile(pattern), compile(&wider)) {
            (Ok(whole), Ok(wider)) => assert!(wider.is_match(text) || !whole.is_match(text)),
            (Err(refusal), _) | (_, Err(refusal)) => {
                assert!(refusal.message().ends_with("it is too large, or nested too deep"), "{refusal}");
                // Else the `regex` crate has refused our spelling of it.
                assert!(pattern.len() > 40 || pattern.contains(&b'{'), "{refusal}");
            }
        }
        true
    },
    // A compiled pattern may take 2 MiB, in lists that grow by doubling.
    allowance: 8 << 20,
};

const FAMILIES: [u64; 2] = [2, 3];

fn build(items: &[(u64, Item)]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new(), 200);
    for (id, item) in items {
        let family = Family { id: *id, uncompressed: *id == FAMILIES[0], ..Family::default() };
        builder.add(&family, item.clone()).expect("it is memory");
    }
    builder.finish().expect("it is memory").0
}

/// With sections so small that these few items fill several.
fn sstable() -> Vec<u8> {
    let actions = [
        (None, Action::Delete { until: 9, for_good: false }),
        (Some("a"), Action::Delete { until: 7, for_good: true }),
        (Some("a"), Action::Lost(4)),
        (Some("a"), Action::Put("value ".repeat(12).into())),
        (Some("b"), Action::Hidden("old".into(), 6)),
    ];
    let mut items = Vec::new();
    for (family, row) in [(FAMILIES[0], "row1"), (FAMILIES[0], "row2"), (FAMILIES[1], "row1")] {
        for (qualifier, action) in actions.clone() {
            let entry = Entry { written: (1, 0), timestamp: 5, action };
            items.push((family, Item { key: (row.into(), qualifier.map(Bytes::from)), entry }));
        }
    }
    build(&items)
}

fn mend_block(file: &mut [u8], block: std::ops::Range<usize>) -> Option<()> {
    let at = (block.start as u64).to_le_bytes();
    let (sum, rest) = file.get_mut(block)?.split_first_chunk_mut()?;
    *sum = crc32fast::hash(&[&at, &*rest].concat()).to_le_bytes();
    Some(())
}

/// Mends the blocks that lie before the index, as far as their own heads tell their lengths, and then the index.
fn mend_sstable(file: &mut [u8]) -> Option<()> {
    let end = file.len().checked_sub(8)?;
    let index = word(file, end)?;
    mend_block(file, index..end)?;
    let mut at = 12;
    while at < index {
        let stored = match file.get(at + 4)? {
            0 => word(file, at + 5)?,
            _ => zstd::zstd_safe::find_frame_compressed_size(file.get(at + 9..)?).ok()?,
        };
        mend_block(file, at..at + 9 + stored)?;
        at += 9 + stored;
    }
    Some(())
}

/// Reads it in every way that a tablet does, and returns all its items.
fn read_sstable(bytes: &[u8]) -> io::Result<Vec<(u64, Item)>> {
    let directory = scratch();
    fs::write(directory.path().join(file_name((0, 0))), bytes).expect("there is room");
    let files = Files::new(directory.path(), 1 << 20, 1 << 20);
    let file = FileRef { size: bytes.len() as u64, ..FileRef::default() };
    let read = |span: &Span, reverse| -> io::Result<Vec<Item>> {
        files.items(&file, span, reverse, reverse)?.into_iter().flatten().collect()
    };
    let mut items = Vec::new();
    for family in FAMILIES {
        let [deletes, column] = Span::column(family, &"row1".into(), &"a".into());
        for span in [deletes, column, Span::rows(family, &Range::new("row11", "row3"))] {
            drop((read(&span, false), read(&span, true), files.first_uncached(&file, &span)));
        }
        items.extend(
            read(&Span::rows(family, &Range::default()), false)?.into_iter().map(|item| (family, item)),
        );
    }
    Ok(items)
}

pub const SSTABLE: Target = Target {
    name: "sstable",
    examples: || {
        // In a section of the usual size, blocks have cuts between them.
        let mut builder = Builder::new(Vec::new(), 128 << 10);
        let family = Family { id: FAMILIES[1], ..Family::default() };
        for (row, qualifier) in [("row1", "a"), ("row1", "bb"), ("row2", "a")] {
            let entry = Entry { written: (1, 0), timestamp: 5, action: Action::Put(vec![7; 20_000].into()) };
            builder
                .add(&family, Item { key: (row.into(), Some(qualifier.into())), entry })
                .expect("it is memory");
        }
        vec![sstable(), builder.finish().expect("it is memory").0]
    },
    mend: |input| {
        mend_sstable(input);
    },
    run: |input| {
        let Ok(mut items) = read_sstable(input) else { return false };
        // What a compaction makes of them must be read as the same items.
        items.sort_by(|a, b| (a.0, &a.1.key).cmp(&(b.0, &b.1.key)));
        assert!(read_sstable(&build(&items)).expect("we wrote it") == items);
        true
    },
    // A block with a right checksum may say that it unpacks to this much, as one with a large cell does.
    allowance: (256 << 20) + ALLOWANCE,
};
