//! CREATE TABLE and ALTER TABLE, read and written.

use super::sheet::escaped;
use super::tokens::{Token, Tokens};
use crate::Result;
use crate::access::EVERYBODY;
use crate::garbage::micros;
use crate::limits;
use crate::proto::garbage::GcRule;
use crate::proto::garbage::gc_rule::Rule;
use crate::proto::{Acl, Alter, Create, Family, FamilyChange, FamilyOptions, Table, UNLIMITED, aggregate};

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
    let count = i64::try_from(tokens.number::<u64>()?).unwrap_or(i64::MAX);
    let unit = UNITS.iter().find(|(name, _)| tokens.eat(name) || tokens.eat(&format!("{name}S")));
    Ok(count.saturating_mul(unit.map_or(1, |(_, seconds)| *seconds)).saturating_mul(1_000_000))
}

pub fn show_duration(micros: i64) -> String {
    let seconds = micros / 1_000_000 + i64::from(micros % 1_000_000 > 0);
    let (unit, size) = UNITS[2..].iter().find(|(_, size)| seconds % size == 0).unwrap_or(&UNITS[5]);
    format!("{} {unit}{}", seconds / size, if seconds == *size { "" } else { "S" })
}

fn in_quotes(name: &str) -> String {
    format!("\"{}\"", escaped(name.as_bytes()).replace('"', "\\\""))
}

pub fn user(tokens: &mut Tokens) -> Result<String> {
    if tokens.eat("*") { Ok(EVERYBODY.to_owned()) } else { tokens.name("a user, or *") }
}

/// Takes one option of a family, if one comes next.
fn option(tokens: &mut Tokens, options: &mut FamilyOptions) -> Result<bool> {
    let users = |tokens: &mut Tokens| tokens.bracketed(user).map(|users| Some(Acl { users }));
    if tokens.setting("MAX_VERSIONS") {
        options.versions = Some(if tokens.eat("ALL") { UNLIMITED } else { tokens.number::<i32>()?.into() });
    } else if tokens.setting("TTL") {
        options.age = Some(if tokens.eat("NONE") { UNLIMITED } else { duration(tokens)? });
    } else if tokens.setting("COMPRESSOR") {
        options.uncompressed = Some(tokens.take("'zstd' or 'none'", |token| {
            let name = match token {
                Token::Word(word) => word.as_bytes(),
                Token::Text(text) => text,
                _ => return None,
            };
            [b"zstd", b"none"].iter().position(|known| name.eq_ignore_ascii_case(*known)).map(|at| at as i64)
        })?);
    } else if tokens.eat("COUNTER") {
        let other =
            [("MIN", aggregate::MIN), ("MAX", aggregate::MAX)].into_iter().find(|(name, _)| tokens.eat(name));
        options.aggregate = Some(other.map_or(aggregate::SUM, |(_, kind)| kind).into());
    } else if tokens.setting("READERS") {
        options.readers = users(tokens)?;
    } else if tokens.setting("WRITERS") {
        options.writers = users(tokens)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn family(tokens: &mut Tokens) -> Result<FamilyOptions> {
    let mut options =
        FamilyOptions { name: tokens.name("the name of a column family")?, ..FamilyOptions::default() };
    while option(tokens, &mut options)? {}
    Ok(options)
}

/// A family of a new table, which has the table's options unless it has its own.
fn inherit(own: FamilyOptions, all: &FamilyOptions) -> Result<Family> {
    Ok(Family::of(FamilyOptions {
        versions: own.versions.or(all.versions),
        age: own.age.or(all.age),
        uncompressed: own.uncompressed.or(all.uncompressed),
        aggregate: own.aggregate.or(all.aggregate),
        readers: own.readers.or(all.readers.clone()),
        writers: own.writers.or(all.writers.clone()),
        ..own
    })?)
}

pub fn create(tokens: &mut Tokens) -> Result<Create> {
    let (families, mut all, mut create) =
        (tokens.bracketed(family)?, FamilyOptions::default(), Create::default());
    // Before each of them is given a copy of the table's lists of users.
    limits::check("the number of families", families.len(), limits::FAMILIES)?;
    loop {
        if tokens.setting("RETENTION") {
            create.retention = Some(duration(tokens)?);
        } else if tokens.setting("GRANULARITY") {
            create.micros = !tokens.eat("MILLIS");
            if create.micros && !tokens.eat("MICROS") {
                return tokens.expected("MILLIS or MICROS");
            }
        } else if tokens.eat("SPLIT AT") {
            create.splits = tokens.bracketed(|tokens| tokens.text("a row key").map(Into::into))?;
        } else if !option(tokens, &mut all)? {
            create.families = families.into_iter().map(|own| inherit(own, &all)).collect::<Result<_>>()?;
            return Ok(create);
        }
    }
}

pub fn alter(tokens: &mut Tokens) -> Result<Alter> {
    let mut alter = Alter::default();
    loop {
        let changes = if tokens.eat("ADD") {
            tokens.bracketed(|tokens| {
                Ok(FamilyChange { add: Some(Family::of(family(tokens)?)?), ..FamilyChange::default() })
            })?
        } else if tokens.eat("MODIFY") {
            tokens.bracketed(|tokens| {
                Ok(FamilyChange { update: Some(family(tokens)?), ..FamilyChange::default() })
            })?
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
            if *tokens.peek() == Token::Text(Vec::new()) {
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
        Some(Rule::MaxAge(age)) => format!("TTL {}", show_duration(micros(age))),
        Some(Rule::Union(any)) => each(&any.rules).join(" "),
        Some(Rule::Intersection(all)) => format!("ALL_OF ({})", each(&all.rules).join(", ")),
    }
}

pub fn show_options(family: &Family) -> String {
    let users = |right: &str, acl: &Option<Acl>| {
        acl.as_ref().map(|acl| {
            format!(
                "{right} ({})",
                acl.users.iter().map(|user| in_quotes(user)).collect::<Vec<_>>().join(", ")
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
    let families = table.families.iter().map(|family| {
        format!("  {} {}", in_quotes(&family.name), show_options(family)).trim_end().to_owned()
    });
    format!(
        "CREATE TABLE {} (\n{}\n) RETENTION {}{};",
        in_quotes(&table.name),
        families.collect::<Vec<_>>().join(",\n"),
        show_duration(table.retention),
        if table.micros { " GRANULARITY MICROS" } else { "" }
    )
}
