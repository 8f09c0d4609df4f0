//! SELECT, read into a query.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::tokens::{Token, Tokens};
use crate::Result;
use crate::pattern::{anywhere, literal};
use crate::proto::filter::row_filter::Filter;
use crate::proto::filter::{Filters, RowFilter, TimestampRange};
use crate::proto::{Column, Range, Read};
use crate::range::after;

/// Brackets in a condition nest no deeper.
const DEPTH: usize = 20;

#[derive(Default)]
pub struct Select {
    pub table: String,
    pub read: Read,
    pub offset: u64,
    pub cell_limit: Option<u64>,
    pub keys_only: bool,
}

fn wrap(filters: Vec<Filter>) -> Vec<RowFilter> {
    filters.into_iter().map(|filter| RowFilter { filter: Some(filter) }).collect()
}

/// `family`, or `family:qualifier`, which may be in one pair of quotes.
pub fn column(tokens: &mut Tokens) -> Result<Column> {
    let mut column = split_column(&tokens.text("a column")?);
    if column.qualifier.is_none()
        && matches!(tokens.ahead(1), Token::Word(_) | Token::Text(_))
        && tokens.eat(":")
    {
        column.qualifier = Some(tokens.text("a qualifier")?.into());
    }
    Ok(column)
}

pub fn split_column(name: &[u8]) -> Column {
    let mut parts = name.splitn(2, |byte| *byte == b':');
    Column {
        family: String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(),
        qualifier: parts.next().map(Bytes::copy_from_slice),
    }
}

/// A column, and the pattern for its qualifier if it has one.
fn selected(tokens: &mut Tokens) -> Result<(Column, Option<Vec<u8>>)> {
    let column = column(tokens)?;
    let pattern = if column.qualifier.is_some() || tokens.eat(": *") || !tokens.eat(":") {
        None
    } else if tokens.eat("^") {
        Some(format!(r"{}\C*", literal(&tokens.text("the start of a qualifier")?)).into_bytes())
    } else {
        Some(anywhere(&tokens.take("a qualifier, *, ^prefix or /pattern/", |token| {
            if let Token::Pattern(pattern) = token { Some(pattern.clone()) } else { None }
        })?)?)
    };
    Ok((column, pattern))
}

fn column_filter(columns: &[(Column, Option<Vec<u8>>)]) -> Filter {
    let mut families: BTreeMap<&str, Vec<Vec<u8>>> = BTreeMap::new();
    for (column, pattern) in columns {
        let exact = || {
            column.qualifier.as_ref().map_or(br"\C*".to_vec(), |qualifier| literal(qualifier).into_bytes())
        };
        families.entry(&column.family).or_default().push(pattern.clone().unwrap_or_else(exact));
    }
    let chains = families.into_iter().map(|(family, patterns)| {
        let parts = vec![
            Filter::FamilyNameRegex(literal(family.as_bytes())),
            Filter::ColumnQualifierRegex(patterns.join(&b'|').into()),
        ];
        Filter::Chain(Filters { filters: wrap(parts) })
    });
    Filter::Interleave(Filters { filters: wrap(chains.collect()) })
}

/// What a WHERE clause asks for.
struct Condition {
    rows: Vec<Range>,
    filters: Vec<Filter>,
}

fn relation(tokens: &mut Tokens) -> Option<&'static str> {
    ["=^", "<=", ">=", "=", "<", ">"].into_iter().find(|relation| tokens.eat(relation))
}

impl Condition {
    fn of(rows: Option<Range>, filter: Option<Filter>) -> Condition {
        Condition { rows: rows.into_iter().collect(), filters: filter.into_iter().collect() }
    }

    fn and(mut self, other: Condition) -> Condition {
        self.rows = self
            .rows
            .iter()
            .flat_map(|own| other.rows.iter().filter_map(|other| own.intersect(other)))
            .collect();
        self.filters.extend(other.filters);
        self
    }

    /// `ROW` or `TIMESTAMP`, in this relation to the value that comes next.
    fn compare(tokens: &mut Tokens, is_row: bool, relation: &str) -> Result<Condition> {
        if is_row {
            let key = Bytes::from(tokens.text("a row key")?);
            let rows = match relation {
                "=" => Some(Range::single(&key)),
                "=^" => Some(Range::prefix(&key)),
                "<" => (!key.is_empty()).then(|| Range::new("", key)),
                "<=" => Some(Range::new("", after(&key))),
                ">" => Some(Range::new(after(&key), "")),
                _ => Some(Range::new(key, "")),
            };
            return Ok(Condition::of(rows, None));
        }
        let time = tokens.time()?;
        let (start_timestamp_micros, end_timestamp_micros) = match relation {
            "<" => (0, time),
            "<=" => (0, time + 1),
            ">" => (time + 1, i64::MAX),
            ">=" => (time, i64::MAX),
            _ => (time, time + 1),
        };
        let filter = Filter::TimestampRange(TimestampRange { start_timestamp_micros, end_timestamp_micros });
        Ok(Condition::of((end_timestamp_micros > 0).then(Range::default), Some(filter)))
    }

    fn term(tokens: &mut Tokens, depth: usize) -> Result<Condition> {
        let everywhere = |filter| Ok(Condition::of(Some(Range::default()), Some(filter)));
        if depth < DEPTH && tokens.eat("(") {
            let inner = Condition::any(tokens, depth + 1)?;
            return tokens.expect(")").map(|()| inner);
        } else if tokens.eat("ROW REGEXP") {
            return everywhere(Filter::RowKeyRegex(anywhere(&tokens.text("a pattern")?)?.into()));
        } else if tokens.eat("VALUE REGEXP") {
            return everywhere(Filter::ValueRegex(anywhere(&tokens.text("a pattern")?)?.into()));
        } else if tokens.eat("VALUE =") {
            return everywhere(Filter::ValueRegex(literal(&tokens.text("a value")?).into()));
        }
        // A bound may come first, as in 'a' <= ROW < 'b'.
        let subject = |token: &Token| {
            ["ROW", "TIMESTAMP"]
                .iter()
                .position(|name| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(name)))
        };
        let mut before = None;
        if let (None, Token::Symbol(relation), Some(which)) =
            (subject(tokens.peek()), tokens.ahead(1).clone(), subject(tokens.ahead(2)))
            && let Some((_, mirrored)) = [("<", ">"), ("<=", ">="), (">", "<"), (">=", "<="), ("=", "=")]
                .iter()
                .find(|(own, _)| *own == relation)
        {
            before = Some(Condition::compare(tokens, which == 0, mirrored)?);
            tokens.eat(relation);
        }
        let is_row = tokens.take("ROW, TIMESTAMP or VALUE", subject)? == 0;
        match (before, relation(tokens)) {
            (Some(before), Some(relation)) => Ok(before.and(Condition::compare(tokens, is_row, relation)?)),
            (None, Some(relation)) => Condition::compare(tokens, is_row, relation),
            (Some(before), None) => Ok(before),
            (None, None) => tokens.expected("=, <, <=, >, >= or =^"),
        }
    }

    fn all(tokens: &mut Tokens, depth: usize) -> Result<Condition> {
        let mut all = Condition::term(tokens, depth)?;
        while tokens.eat("AND") {
            all = all.and(Condition::term(tokens, depth)?);
        }
        Ok(all)
    }

    fn any(tokens: &mut Tokens, depth: usize) -> Result<Condition> {
        let mut any = Condition::all(tokens, depth)?;
        while let (place, true) = (tokens.offset(), tokens.eat("OR")) {
            let other = Condition::all(tokens, depth)?;
            if !any.filters.is_empty() || !other.filters.is_empty() {
                return Err(crate::Error::Invalid(
                    tokens.point(place, "OR joins only comparisons of ROW; put those in brackets"),
                ));
            }
            any.rows.extend(other.rows);
        }
        Ok(Condition { rows: crate::range::normalise(any.rows), ..any })
    }
}

pub fn select(tokens: &mut Tokens) -> Result<Select> {
    let columns = if tokens.eat("*") { Vec::new() } else { tokens.list(selected)? };
    tokens.expect("FROM")?;
    let mut select = Select { table: tokens.name("a table")?, ..Select::default() };
    let Condition { mut rows, mut filters } = if tokens.eat("WHERE") {
        Condition::any(tokens, 0)?
    } else {
        Condition::of(Some(Range::default()), None)
    };
    if columns.iter().any(|(_, pattern)| pattern.is_some()) {
        filters.insert(0, column_filter(&columns));
    }
    let mut limit = None;
    loop {
        if tokens.setting("REVS") || tokens.setting("MAX_VERSIONS") {
            filters.push(Filter::CellsPerColumnLimit(tokens.number()?));
        } else if tokens.setting("LIMIT") {
            limit = Some(tokens.number::<u64>()?);
        } else if tokens.setting("OFFSET") {
            select.offset = tokens.number()?;
        } else if tokens.setting("CELL_LIMIT") {
            select.cell_limit = Some(tokens.number()?);
        } else if tokens.eat("AS") {
            tokens.expect("OF")?;
            select.read.as_of = Some(tokens.time()?);
        } else if tokens.eat("DISPLAY_TIMESTAMPS") {
            select.read.deleted = true;
        } else if tokens.eat("KEYS_ONLY") {
            select.keys_only = true;
        } else if tokens.eat("REVERSE") {
            select.read.reverse = true;
        } else {
            break;
        }
    }
    if select.keys_only {
        filters.extend([Filter::CellsPerRowLimit(1), Filter::StripValue(true)]);
    }
    rows.retain(|_| limit != Some(0));
    select.read.limit = limit.map_or(0, |limit| limit.saturating_add(select.offset));
    select.read.filter = (!filters.is_empty())
        .then(|| RowFilter { filter: Some(Filter::Chain(Filters { filters: wrap(filters) })) });
    (select.read.ranges, select.read.columns) =
        (rows, columns.into_iter().map(|(column, _)| column).collect());
    Ok(select)
}
