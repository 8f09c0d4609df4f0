//! What leads to tabled's cells: row filters, the records of a commit log, and the fields of an import.

use super::texts;
use crate::target::{ALLOWANCE, Target};
use bytes::Bytes;
use cairn_tabled::{
    Cell,
    parsers::{
        Action, Entry, Family, Filter, Item, Record, ServedTablet, Table,
        filter::{Condition, Filters, RowFilter, TimestampRange, row_filter::Filter as Part},
        from_field, to_field,
    },
};
use prost::Message;

const VERSIONS: i64 = 3;

fn row() -> Vec<Cell> {
    let mut cells = Vec::new();
    for (family, qualifier) in [("a", "p"), ("a", "q"), ("b", "p")] {
        for timestamp in (1..=VERSIONS).rev() {
            let (family, qualifier, value) = (family.into(), qualifier.into(), timestamp.to_string().into());
            cells.push(Cell { family, qualifier, timestamp, value, ..Cell::default() });
        }
    }
    cells
}

fn filters() -> Vec<Vec<u8>> {
    let one = |part| RowFilter { filter: Some(part) };
    let all = |parts: Vec<Part>| Filters { filters: parts.into_iter().map(one).collect() };
    let times = TimestampRange { start_timestamp_micros: 1, end_timestamp_micros: 3 };
    let condition = Condition {
        predicate_filter: Some(Box::new(one(Part::ValueRegex("2".into())))),
        true_filter: Some(Box::new(one(Part::CellsPerRowOffset(1)))),
        false_filter: Some(Box::new(one(Part::StripValue(true)))),
    };
    let either = all(vec![Part::TimestampRange(times), Part::ApplyLabel("x".into()), Part::Sink(true)]);
    let examples = [
        Part::Chain(all(vec![Part::FamilyNameRegex("a".into()), Part::CellsPerColumnLimit(2)])),
        Part::Chain(all(vec![
            Part::ColumnQualifierRegex("p".into()),
            Part::Interleave(either),
            Part::CellsPerRowLimit(4),
        ])),
        Part::Condition(Box::new(condition)),
    ];
    examples.map(|part| one(part).encode_to_vec()).into()
}

pub const FILTER: Target = Target {
    name: "tabled-filter",
    examples: filters,
    mend: |_| {},
    run: |input| {
        let Ok(given) = RowFilter::decode(input) else { return false };
        let Ok(filter) = Filter::compile(Some(&given)) else { return false };
        let Ok(passed) = filter.apply(b"row", row()) else { return true };
        // A server reads only the families and versions that the filter says it needs.
        let oldest = VERSIONS - filter.versions().map_or(VERSIONS, |newest| newest as i64);
        let mut needed = row();
        needed.retain(|cell| filter.needs(&cell.family) && cell.timestamp > oldest);
        if !filter.has(|part| matches!(part, Filter::Sample(_))) {
            assert_eq!(filter.apply(b"row", needed).ok(), Some(passed), "{given:?}");
        }
        true
    },
    // Interleaves may make 500,000 cells of a row.
    allowance: 256 << 20,
};

fn table() -> Table {
    Table { families: vec![Family { id: 2, ..Family::default() }], ..Table::default() }
}

pub const LOG: Target = Target {
    name: "tabled-log",
    examples: || {
        let table = table();
        let item = |qualifier: Option<&'static str>, action| {
            let entry = Entry { written: (1, 0), timestamp: 5, action };
            (&table.families[0], Item { key: ("row".into(), qualifier.map(Bytes::from)), entry })
        };
        let items = [
            item(Some("a"), Action::Put("value".into())),
            item(Some("a"), Action::Delete { until: 7, for_good: true }),
            item(None, Action::Delete { until: 9, for_good: false }),
        ];
        vec![Record::new(1, &items).at(6).to_vec()]
    },
    mend: |_| {},
    run: |input| {
        let tablet = ServedTablet::new(Default::default());
        Record::head(input).is_ok()
            && tablet.state.write().apply(&table(), &Bytes::copy_from_slice(input)).is_ok()
    },
    allowance: ALLOWANCE,
};

pub const FIELDS: Target = Target {
    name: "tabled-fields",
    examples: || texts(&["plain", "\u{1}", r#"{"hex":"ff00"}"#, r#"{"hex": "41"}"#]),
    mend: |_| {},
    run: |input| {
        let field = to_field(input);
        assert!(str::from_utf8(&field).is_ok(), "an export is not text");
        assert_eq!(from_field(&field), input, "a cell is not imported as it was exported");
        true
    },
    allowance: ALLOWANCE,
};
