//! CREATE TABLE and ALTER TABLE, read and written.

use super::tokens::Tokens;
use crate::Result;
use crate::proto::admin::{GcRule, gc_rule::Rule};
use crate::proto::{Acl, Alter, Create, Family, FamilyChange, Table, aggregate};
use crate::schema::gc_rule;

const UNITS: [(&str, i64); 6] = [
    ("MONTH", 30 * 86_400),
    ("WEEK", 7 * 86_400),
    ("DAY", 86_400),
    ("HOUR", 3600),
    ("MINUTE", 60),
    ("SECOND", 1),
];

/// In microseconds.
fn duration(tokens: &mut Tokens) -> Result<i64> {
    let count = i64::from(tokens.number::<u32>()?);
    let unit = UNITS.iter().find(|(name, _)| tokens.eat(name) || tokens.eat(&format!("{name}S")));
    Ok((count * unit.map_or(1, |(_, seconds)| *seconds)).saturating_mul(1_000_000))
}

pub fn show_duration(micros: i64) -> String {
    let seconds = (micros + 999_999) / 1_000_000;
    let (unit, size) = UNITS[2..].iter().find(|(_, size)| seconds % size == 0).unwrap_or(&UNITS[5]);
    format!("{} {unit}{}", seconds / size, if seconds == *size { "" } else { "S" })
}

/// What is said of a family, or of all in a new table.
#[derive(Clone, Default)]
struct Options {
    versions: Option<i32>,
    age: Option<i64>,
    uncompressed: Option<bool>,
    family: Family,
}

impl Options {
    /// Takes one option, if one comes next.
    fn take(&mut self, tokens: &mut Tokens) -> Result<bool> {
        let users = |tokens: &mut Tokens| {
            tokens.bracketed(|tokens| tokens.name("a user")).map(|users| Some(Acl { users }))
        };
        if tokens.setting("MAX_VERSIONS") {
            self.versions = Some(tokens.number()?);
        } else if tokens.setting("TTL") {
            self.age = Some(duration(tokens)?);
        } else if tokens.setting("COMPRESSOR") {
            self.uncompressed = Some(tokens.take("'zstd' or 'none'", |token| {
                let name = match token {
                    super::tokens::Token::Word(word) => word.as_bytes(),
                    super::tokens::Token::Text(text) => text,
                    _ => return None,
                };
                [b"zstd", b"none"]
                    .iter()
                    .position(|known| name.eq_ignore_ascii_case(*known))
                    .map(|at| at == 1)
            })?);
        } else if tokens.eat("COUNTER") {
            let other = [("MIN", aggregate::MIN), ("MAX", aggregate::MAX)]
                .into_iter()
                .find(|(name, _)| tokens.eat(name));
            self.family.aggregate = other.map_or(aggregate::SUM, |(_, kind)| kind);
        } else if tokens.setting("READERS") {
            self.family.readers = users(tokens)?;
        } else if tokens.setting("WRITERS") {
            self.family.writers = users(tokens)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn of_family(tokens: &mut Tokens) -> Result<Options> {
        let mut options = Options::default();
        options.family.name = tokens.name("the name of a column family")?;
        while options.take(tokens)? {}
        Ok(options)
    }

    fn or(self, all: &Options) -> Family {
        let Options { versions, age, uncompressed, family } = self;
        Family {
            gc_rule: gc_rule(versions.or(all.versions), age.or(all.age)),
            uncompressed: uncompressed.or(all.uncompressed).unwrap_or(false),
            aggregate: family.aggregate.max(all.family.aggregate),
            readers: family.readers.or(all.family.readers.clone()),
            writers: family.writers.or(all.family.writers.clone()),
            ..family
        }
    }
}

pub fn create(tokens: &mut Tokens) -> Result<Create> {
    let (families, mut all, mut create) =
        (tokens.bracketed(Options::of_family)?, Options::default(), Create::default());
    loop {
        if tokens.setting("RETENTION") {
            create.retention = Some(duration(tokens)?);
        } else if tokens.eat("SPLIT AT") {
            create.splits = tokens.bracketed(|tokens| tokens.text("a row key").map(Into::into))?;
        } else if !all.take(tokens)? {
            return Ok(Create {
                families: families.into_iter().map(|family| family.or(&all)).collect(),
                ..create
            });
        }
    }
}

pub fn alter(tokens: &mut Tokens) -> Result<Alter> {
    let family =
        |tokens: &mut Tokens| Options::of_family(tokens).map(|options| Some(options.or(&Options::default())));
    let mut alter = Alter::default();
    loop {
        let changes = if tokens.eat("ADD") {
            tokens.bracketed(|tokens| Ok(FamilyChange { add: family(tokens)?, ..FamilyChange::default() }))?
        } else if tokens.eat("MODIFY") {
            tokens
                .bracketed(|tokens| Ok(FamilyChange { update: family(tokens)?, ..FamilyChange::default() }))?
        } else if tokens.eat("DROP") {
            tokens.bracketed(|tokens| {
                Ok(FamilyChange {
                    drop: tokens.name("the name of a column family")?,
                    ..FamilyChange::default()
                })
            })?
        } else if tokens.eat("RENAME") {
            tokens.expect("COLUMN FAMILY (")?;
            let drop = tokens.name("the family's name")?;
            tokens.expect(",")?;
            if *tokens.peek() == super::tokens::Token::Text(Vec::new()) {
                return tokens.expected("the family's new name");
            }
            let rename = tokens.name("the family's new name")?;
            tokens.expect(")")?;
            vec![FamilyChange { drop, rename, ..FamilyChange::default() }]
        } else if tokens.setting("RETENTION") {
            alter.retention = Some(duration(tokens)?);
            continue;
        } else if alter == Alter::default() {
            return tokens.expected("ADD, MODIFY, DROP, RENAME or RETENTION");
        } else {
            return Ok(alter);
        };
        alter.changes.extend(changes);
    }
}

/// An intersection can be made only through Google's API, and has no spelling that CREATE TABLE takes.
fn show_rule(rule: &GcRule) -> String {
    let each = |rules: &[GcRule]| rules.iter().map(show_rule).collect::<Vec<_>>();
    match &rule.rule {
        None => String::new(),
        Some(Rule::MaxNumVersions(versions)) => format!("MAX_VERSIONS {versions}"),
        Some(Rule::MaxAge(age)) => format!(
            "TTL {}",
            show_duration(age.seconds.min(1 << 40) * 1_000_000 + i64::from(age.nanos / 1000))
        ),
        Some(Rule::Union(any)) => each(&any.rules).join(" "),
        Some(Rule::Intersection(all)) => format!("ALL_OF ({})", each(&all.rules).join(", ")),
    }
}

pub fn show_options(family: &Family) -> String {
    let users = |right: &str, acl: &Option<Acl>| {
        acl.as_ref().map(|acl| {
            format!(
                "{right} ({})",
                acl.users.iter().map(|user| format!("{user:?}")).collect::<Vec<_>>().join(", ")
            )
        })
    };
    let options = [
        family.gc_rule.as_ref().map(show_rule),
        family.uncompressed.then(|| "COMPRESSOR none".to_owned()),
        ["", "COUNTER", "COUNTER MIN", "COUNTER MAX"]
            .get(family.aggregate as usize)
            .map(|name| (*name).to_owned()),
        users("READERS", &family.readers),
        users("WRITERS", &family.writers),
    ];
    options.into_iter().flatten().filter(|option| !option.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn show_create(table: &Table) -> String {
    let families = table
        .families
        .iter()
        .map(|family| format!("  {:?} {}", family.name, show_options(family)).trim_end().to_owned());
    format!(
        "CREATE TABLE {:?} (\n{}\n) RETENTION {};",
        table.name,
        families.collect::<Vec<_>>().join(",\n"),
        show_duration(table.retention)
    )
}
