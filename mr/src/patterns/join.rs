//! `join` and `nest`.
//!
//! Maps write each row as fragments of the final output: its key columns, and the rest. A key's right rows
//! sort before its left rows, so the reducer holds only the right ones, and joins by putting fragments together.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Kind, Pattern, draft};
use crate::draft::Draft;
use crate::failure::fatal;
use crate::input::{self, Piece};
use crate::meter::Meter;
use crate::options::Options;
use crate::shuffle::{Bag, Merge, Sorted, Sorter, hash_partition, pair, unpair};
use crate::table::{Column, Grid, OutputOptions, ReadOptions, Row, Shape, Style, Table, View};
use crate::task::{Part, Task};

const LEFT: usize = 0;
const RIGHT: usize = 1;
/// What a row costs in the table of a replicated join, beside its bytes.
const ROW_OVERHEAD: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
enum Type {
    /// Pairs of rows with equal keys
    Inner,
    /// Those, and the left rows that have no pair
    Left,
    /// Those, and the right rows that have no pair
    Right,
    /// Those, and all rows that have no pair
    #[value(alias = "full")]
    Outer,
    /// Only the left rows that have no pair
    Anti,
    /// Every left row with every right row
    Cross,
}

#[derive(clap::Args)]
struct Sides {
    /// The left or parent rows: a file, directory or glob
    left: PathBuf,
    /// The right or child rows
    right: PathBuf,
    /// The key columns, as NAME or LEFT=RIGHT
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    on: Vec<String>,
    /// Keep only these right rows; --where is for the left
    #[arg(long, value_name = "CONDITION")]
    right_where: Option<String>,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// Which rows to write
    #[arg(long = "type", default_value = "inner", value_name = "TYPE")]
    kind: Type,
    /// Load the right rows into every map, and skip the shuffle; they must fit in --memory
    #[arg(long)]
    replicated: bool,
    #[command(flatten)]
    sides: Sides,
    #[command(flatten)]
    write: OutputOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tree {
    Json,
    Xml,
}

#[derive(clap::Args)]
pub struct NestArgs {
    /// The output's format, with one parent on each line
    #[arg(long, default_value = "json", value_name = "FORMAT")]
    to: Tree,
    /// The name of the list of children, or of each child's element [default: children, or child]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    sides: Sides,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Side {
    keys: Vec<Column>,
    /// The other columns. `None` takes whichever fields each row has.
    rest: Option<Vec<Column>>,
    /// Where its other columns lie among the output's names.
    names: std::ops::Range<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    kind: Type,
    /// The name under which right rows are nested, for `nest`.
    nest: Option<String>,
    sides: Vec<Side>,
    pub grid: Grid,
}

struct Opened {
    table: Table,
    files: Vec<Piece>,
    keys: Vec<Column>,
    shape: Shape,
}

impl Sides {
    fn open(&self, side: usize) -> Result<Opened> {
        let filter = [&self.read.filter, &self.right_where][side].clone();
        let mut table = Table::new(ReadOptions { filter, ..self.read.clone() })?;
        let path = std::slice::from_ref([&self.left, &self.right][side]);
        let files = input::list(path, side, &self.options.text_charset())?;
        let names =
            self.on.iter().map(|on| on.split_once('=').map_or(&**on, |(left, right)| [left, right][side]));
        let keys = names.map(|name| table.column(name, View::Text)).collect();
        table.all_columns = true;
        let shape = table.settle(&files)?;
        Ok(Opened { table, files, keys, shape })
    }

    /// The output has the keys, the left's other columns, then the right's. `grid` has no names yet.
    fn draft(
        self,
        opened: [Opened; 2],
        mut join: Join,
        replicated: bool,
    ) -> Result<(Draft<Pattern>, Options)> {
        let (mut tables, mut files) = (Vec::new(), Vec::new());
        for (side, Opened { mut table, files: own, keys, mut shape }) in opened.into_iter().enumerate() {
            let tabular = matches!(join.grid.style, Style::Delimited(_));
            if tabular {
                table.survey(&own, &mut shape);
            }
            let titles: Vec<String> = keys.iter().map(|key| table.title(key, &shape)).collect();
            if side == LEFT {
                join.grid.names.clone_from(&titles);
            }
            let numbers = || (1..=shape.width).map(|number| number.to_string()).collect();
            let mut others: Vec<String> =
                if shape.names.is_empty() { numbers() } else { shape.names.clone() };
            others.retain(|name| !titles.contains(name) && (side == LEFT || join.kind != Type::Anti));
            let fixed = !shape.names.is_empty() && (tabular || !shape.kind.names_fields());
            let rest = fixed.then(|| others.iter().map(|name| table.column_named(name)).collect());
            table.is_complete = fixed && (side == LEFT || join.kind != Type::Anti);
            let first = join.grid.names.len();
            for name in others {
                let name = if side == RIGHT { join.right_name(&name, first) } else { name };
                join.grid.names.push(name);
            }
            join.sides.push(Side { keys, rest, names: first..join.grid.names.len() });
            tables.push(table);
            files.extend(own);
        }
        let name = if join.nest.is_some() { "nest" } else { "join" };
        let reducers = if replicated { 0 } else { self.options.reducers_for(&files, 64 << 20) };
        let (side, files) = files.into_iter().partition(|file| replicated && file.input == RIGHT);
        Ok((Draft { side, ..draft(name, tables, Kind::Join(join), files, reducers) }, self.options))
    }
}

impl JoinArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        let cross = self.kind == Type::Cross;
        ensure!(
            cross == self.sides.on.is_empty(),
            "every join but --type cross needs --on, and that one takes none"
        );
        let keeps_right = matches!(self.kind, Type::Right | Type::Outer);
        ensure!(
            !(self.replicated && keeps_right),
            "a replicated join cannot keep right rows that have no pair"
        );
        let opened = [self.sides.open(LEFT)?, self.sides.open(RIGHT)?];
        let loose = opened.iter().map(|side| &side.shape).find(|shape| shape.kind.names_fields());
        let usual = if loose.is_some() { Style::Json } else { Style::TSV };
        let grid = self.write.for_job(&self.sides.options).grid(
            loose.unwrap_or(&opened[LEFT].shape),
            usual,
            Vec::new(),
        );
        let small =
            opened[RIGHT].files.iter().map(Piece::weight).sum::<u64>() < self.sides.options.memory / 256;
        let join = Join { kind: self.kind, nest: None, sides: Vec::new(), grid };
        self.sides.draft(opened, join, self.replicated || (cross && small))
    }
}

impl NestArgs {
    pub fn draft(self) -> Result<(Draft<Pattern>, Options)> {
        ensure!(!self.sides.on.is_empty(), "nest needs --on PARENT_COLUMN=CHILD_COLUMN");
        let (style, name) = match self.to {
            Tree::Json => (Style::Json, self.name.unwrap_or("children".into())),
            Tree::Xml => (Style::Xml, Style::xml_name(self.name.as_deref().unwrap_or("child"))),
        };
        let opened = [self.sides.open(LEFT)?, self.sides.open(RIGHT)?];
        let taken = style == Style::Json && opened[LEFT].shape.names.contains(&name);
        ensure!(!taken, "the parents have a column `{name}` already; choose another name with --as");
        let grid = Grid { style, names: Vec::new(), header: false };
        self.sides.draft(opened, Join { kind: Type::Left, nest: Some(name), sides: Vec::new(), grid }, false)
    }
}

/// A row's key for the shuffle, and its two fragments as a `pair`.
#[derive(Default)]
struct Encoded {
    key: Vec<u8>,
    value: Vec<u8>,
    keys: Vec<u8>,
    /// As in SQL, a row with an empty key equals no other.
    has_key: bool,
}

impl Join {
    /// A right column's name, set apart from the first `left` names of the output.
    fn right_name(&self, name: &str, left: usize) -> String {
        let clashes = self.nest.is_none() && self.grid.names[..left].iter().any(|other| other == name);
        if clashes { self.right_name(&format!("right_{name}"), left) } else { name.to_owned() }
    }

    fn encode(&self, row: &Row, into: &mut Encoded) -> Result<()> {
        let side = &self.sides[row.piece.input];
        [&mut into.key, &mut into.value, &mut into.keys].into_iter().for_each(Vec::clear);
        row.put_labels(&side.keys, &mut into.key)?;
        into.has_key = true;
        for key in &side.keys {
            into.has_key &= !row.label(key)?.is_empty();
        }
        self.grid.put(&mut into.keys, row, &side.keys, 0)?;
        pair(&mut into.value, &into.keys, b"");
        if let Some(rest) = &side.rest {
            return self.grid.put(&mut into.value, row, rest, side.names.start);
        }
        let is_key = |at| side.keys.iter().any(|key| row.position(key) == Some(at));
        for (_, cell) in row.cells().enumerate().filter(|(at, _)| !is_key(*at)) {
            let name = String::from_utf8_lossy(&cell.name);
            let name =
                if row.piece.input == RIGHT { self.right_name(&name, side.names.start).into() } else { name };
            self.grid.style.put(&mut into.value, name.as_bytes(), cell.value, cell.literal);
        }
        Ok(())
    }

    pub fn map(&self, tables: &[Table], task: &Task) -> Result<()> {
        if task.job.reducers == 0 {
            return self.map_replicated(tables, task);
        }
        let (mut sorter, mut row_of) = (Sorter::create(task, task.budget())?, Encoded::default());
        for pieces in task.pieces.chunk_by(|a, b| a.input == b.input) {
            let side = pieces[0].input;
            tables[side].scan(pieces, &task.meter, |row| {
                self.encode(row, &mut row_of)?;
                let Encoded { key, value, has_key, .. } = &mut row_of;
                let partitions = match self.kind {
                    // Right rows go to every reducer, and each left row to one.
                    Type::Cross if side == RIGHT => 0..task.job.reducers,
                    _ => {
                        let spread = *has_key && self.kind != Type::Cross;
                        let partition = hash_partition(if spread { key } else { value }, task.job.reducers);
                        partition..partition + 1
                    }
                };
                if !*has_key {
                    key.push(side as u8);
                }
                key.push(u8::from(side == LEFT));
                partitions.into_iter().try_for_each(|partition| sorter.emit(partition, key, value))
            })?;
        }
        sorter.finish()
    }

    fn map_replicated(&self, tables: &[Table], task: &Task) -> Result<()> {
        let (mut rights, mut row_of, mut bytes) = (HashMap::<_, Vec<_>>::new(), Encoded::default(), 0);
        // Every map reads these rows, and only the first counts them.
        let uncounted = Meter::default();
        tables[RIGHT].scan(&task.side, if task.index() == 0 { &task.meter } else { &uncounted }, |row| {
            self.encode(row, &mut row_of)?;
            bytes += row_of.key.len() + row_of.value.len() + ROW_OVERHEAD;
            ensure!(
                bytes <= task.budget(),
                fatal("the right rows do not fit in --memory; raise it, or leave out --replicated")
            );
            if row_of.has_key {
                rights.entry(row_of.key.clone()).or_default().push(row_of.value.clone());
            }
            Ok(())
        })?;
        let mut out = Part::create(task)?;
        self.grid.begin(&mut out);
        tables[LEFT].scan(&task.pieces, &task.meter, |row| {
            self.encode(row, &mut row_of)?;
            match rights.get(&row_of.key) {
                None => self.write_unpaired(&mut out, &row_of.value),
                Some(_) if self.kind == Type::Anti => Ok(()),
                Some(rights) => {
                    rights.iter().try_for_each(|right| self.write(&mut out, Some(&row_of.value), Some(right)))
                }
            }
        })?;
        out.finish()
    }

    pub fn reduce(&self, task: &Task, input: &mut Merge, out: &mut Part) -> Result<()> {
        self.grid.begin(out);
        let (mut group, mut rights, mut orphans) = (Vec::new(), Bag::new(task), 0);
        while let Some((key, _)) = input.peek() {
            key[..key.len() - 1].clone_into(&mut group);
            rights.clear()?;
            let (mut count, mut paired) = (0, false);
            while let Some((key, value)) = input.peek().filter(|(key, _)| key[..key.len() - 1] == group) {
                if key.last() == Some(&0) {
                    rights.push(if self.kind == Type::Anti { b"" } else { value })?;
                    count += 1;
                } else {
                    paired = true;
                    match &self.nest {
                        Some(name) => self.write_nest(out, name, value, &rights)?,
                        None if rights.is_empty() => self.write_unpaired(out, value)?,
                        None if self.kind == Type::Anti => {}
                        None => rights.for_each(|right| self.write(out, Some(value), Some(right)))?,
                    }
                }
                input.advance()?;
            }
            orphans += if paired { 0 } else { count };
            if !paired && matches!(self.kind, Type::Right | Type::Outer) {
                rights.for_each(|right| self.write(out, None, Some(right)))?;
            }
        }
        if self.nest.is_some() {
            task.meter.count("children without a parent", orphans);
        }
        Ok(())
    }

    fn write_unpaired(&self, out: &mut Part, left: &[u8]) -> Result<()> {
        if matches!(self.kind, Type::Left | Type::Outer | Type::Anti) {
            self.write(out, Some(left), None)
        } else {
            Ok(())
        }
    }

    fn write(&self, out: &mut Part, left: Option<&[u8]>, right: Option<&[u8]>) -> Result<()> {
        let (from, style) = (out.text.len(), self.grid.style);
        out.text.extend_from_slice(unpair(left.or(right).unwrap_or_default()).0);
        for (side, row) in self.sides.iter().zip([left, right]) {
            match row {
                Some(row) => out.text.extend_from_slice(unpair(row).1),
                None => self.grid.names[side.names.clone()]
                    .iter()
                    .for_each(|name| style.put(&mut out.text, name.as_bytes(), b"", true)),
            }
        }
        style.close(&mut out.text, from);
        out.end_record()
    }

    fn write_nest(&self, out: &mut Part, name: &str, parent: &[u8], children: &Bag) -> Result<()> {
        let (keys, rest) = unpair(parent);
        if self.grid.style == Style::Xml {
            out.text.extend([b"<row", keys, rest, b">"].concat());
            children.for_each(|child| {
                out.text.extend([b"<", name.as_bytes(), unpair(child).1, b"/>"].concat());
                out.relieve()
            })?;
            return out.record(b"</row>");
        }
        out.text.extend([b"{", &keys[1..], rest].concat());
        Style::Json.put(&mut out.text, name.as_bytes(), b"[", true);
        let mut separator: &[u8] = b"";
        children.for_each(|child| {
            out.text.extend([separator, b"{", unpair(child).1.get(1..).unwrap_or_default(), b"}"].concat());
            separator = b",";
            out.relieve()
        })?;
        out.record(b"]}")
    }
}
