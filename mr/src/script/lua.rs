//! The Lua that a script runs in.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use mlua::{Function, Lua, LuaOptions, StdLib, Table, Value, Variadic};

use super::Script;
use super::aggregator::{Aggregator, Emission};
use crate::input::MAX_RECORD;
use crate::shuffle::key;
use crate::table::{Decimal, Number, Period, Row, bad};

/// An aggregator's number is one byte of the key.
const MAX_AGGREGATORS: usize = 256;
/// A reducer holds this many values of a group.
const MAX_COUNT: usize = 100_000;
/// Takes away the ways to read files, and returns the metatable of a row with fixed columns.
const PRELUDE: &str = r#"
dofile, loadfile = nil, nil
return { __index = function(row, name)
  if type(name) ~= "string" then return nil end
  for other, value in pairs(row) do
    if type(other) == "string" and other:lower() == name:lower() then return value end
  end
  error("the row has no column `" .. name .. "`; names come from a header (see --header) or --regex", 2)
end }
"#;

#[derive(Default)]
struct State {
    declared: Vec<(Aggregator, Table)>,
    /// Of the current record. They count only if the script gets through it.
    emissions: Vec<Emission>,
    bytes: usize,
    running: bool,
}

pub struct Interpreter {
    lua: Lua,
    state: Rc<RefCell<State>>,
    map: Function,
    strict: Table,
    pub takes_row: bool,
}

fn cause(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause: inner, .. } => cause(inner),
        mlua::Error::MemoryError(_) => "the script is out of memory; raise --memory".into(),
        mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => {
            let text = text.split("\nstack traceback").next().unwrap_or(text);
            let compares =
                text.contains("compare string with number") || text.contains("compare number with string");
            format!("{text}{}", if compares { "; use number(…) on a field" } else { "" })
        }
        other => other.to_string(),
    }
}

fn refuse<T>(why: impl ToString) -> mlua::Result<T> {
    Err(mlua::Error::RuntimeError(why.to_string()))
}

fn text(value: &Value) -> mlua::Result<Vec<u8>> {
    Ok(match value {
        Value::Nil => Vec::new(),
        Value::String(text) => text.as_bytes().to_vec(),
        Value::Integer(integer) => integer.to_string().into(),
        Value::Number(number) => Number::from(*number).to_string().into(),
        Value::Boolean(truth) => truth.to_string().into(),
        other => return refuse(format!("a {} cannot be a key or a value", other.type_name())),
    })
}

/// `None` for a missing value.
fn number(value: &Value, decimal: Option<Decimal>) -> mlua::Result<Option<Number>> {
    match value {
        Value::Number(number) if number.is_finite() => Ok(Some((*number).into())),
        Value::Number(_) => refuse("a number is infinite or not a number"),
        Value::Integer(integer) if integer.unsigned_abs() < 1 << 53 => Ok(Some((*integer as f64).into())),
        _ => Number::parse(&text(value)?, if value.is_string() { decimal } else { None }).or_else(refuse),
    }
}

fn lua_number(number: Number) -> Value {
    number.as_integer().map_or(Value::Number(number.value), Value::Integer)
}

fn aggregator(kind: &str, count: Option<usize>, option: Value) -> mlua::Result<Aggregator> {
    let needed = |least| match count.filter(|count| (least..=MAX_COUNT).contains(count)) {
        Some(count) => Ok(count),
        None => refuse(format!("{kind}(n) needs n from {least} to {MAX_COUNT}")),
    };
    Ok(match (kind, &*text(&option)?) {
        ("sum", b"") => Aggregator::Sum,
        ("unique", b"") => Aggregator::Unique,
        ("collection", b"") => Aggregator::Collection,
        ("sample", b"") => Aggregator::Sample(needed(1)?),
        ("maximum" | "minimum", b"") => {
            Aggregator::Extreme { greatest: kind == "maximum", count: count.map(|_| needed(1)).transpose()? }
        }
        ("top", how @ (b"" | b"weighted")) => {
            Aggregator::Top { count: needed(1)?, weighted: !how.is_empty() }
        }
        ("quantile", b"") => Aggregator::Quantile { points: needed(2)?, digits: 3 },
        ("quantile", _) if matches!(option, Value::Integer(1..=17)) => {
            Aggregator::Quantile { points: needed(2)?, digits: option.as_usize().unwrap_or(3) }
        }
        (_, other) => return refuse(format!("{kind} does not take `{}`", other.escape_ascii())),
    })
}

/// `None` if the number is missing, which leaves the aggregator as it is.
fn emission(
    index: u8,
    aggregator: Aggregator,
    values: &[Value],
    decimal: Option<Decimal>,
) -> mlua::Result<Option<Emission>> {
    let (takes_text, takes_number) = aggregator.takes();
    let Some(key_count) = values.len().checked_sub(usize::from(takes_text) + usize::from(takes_number))
    else {
        return refuse(if takes_text && takes_number {
            "emit needs a value and a weight"
        } else {
            "emit needs a value"
        });
    };
    let amount = if takes_number { number(&values[values.len() - 1], decimal)? } else { Some(1.0.into()) };
    let mut group = vec![index];
    for value in &values[..key_count] {
        group.push(1);
        key::put_text(&mut group, &text(value)?);
    }
    group.push(0);
    let text = if takes_text { text(&values[key_count])? } else { Vec::new() };
    Ok(amount.map(|number| Emission { aggregator, group, text, number }))
}

fn declare(
    lua: &Lua,
    state: &Rc<RefCell<State>>,
    aggregator: Aggregator,
    decimal: Option<Decimal>,
) -> mlua::Result<Table> {
    let index = state.borrow().declared.len();
    if state.borrow().running || index == MAX_AGGREGATORS {
        return refuse(format!("declare aggregators outside `map`, and at most {MAX_AGGREGATORS}"));
    }
    let shared = state.clone();
    let emit = lua.create_function(move |_, values: Variadic<Value>| {
        let mut state = shared.borrow_mut();
        let (Some((Value::Table(_), values)), true) = (values.split_first(), state.running) else {
            return refuse("call emit inside `map`, with a colon: name:emit(…)");
        };
        let Some(emission) = emission(index as u8, aggregator, values, decimal)? else { return Ok(()) };
        state.bytes += emission.group.len() + emission.text.len() + size_of::<Emission>();
        state.emissions.push(emission);
        if state.bytes > 2 * MAX_RECORD { refuse("one record's emissions are over 128 MiB") } else { Ok(()) }
    })?;
    let handle = lua.create_table_from([("emit", emit)])?;
    state.borrow_mut().declared.push((aggregator, handle.clone()));
    Ok(handle)
}

impl Interpreter {
    /// Runs the script's top level. `seed` is for `math.random`, so that a task's attempts agree.
    pub fn load(script: &Script, memory: usize, seed: usize) -> Result<Interpreter> {
        let (clock, decimal) = (Rc::new(script.table.clock()?), script.table.decimal());
        let state = Rc::new(RefCell::new(State::default()));
        let load = || {
            let lua = Lua::new_with(
                StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::UTF8,
                LuaOptions::default(),
            )?;
            lua.set_memory_limit(memory)?;
            let globals = lua.globals();
            for kind in ["sum", "maximum", "minimum", "sample", "quantile", "top", "unique", "collection"] {
                let state = state.clone();
                let make = move |lua: &Lua, (count, option)| {
                    declare(lua, &state, aggregator(kind, count, option)?, decimal)
                };
                globals.set(kind, lua.create_function(make)?)?;
            }
            for (name, period) in Period::ALL {
                let clock = clock.clone();
                let label = move |_: &Lua, value: Value| {
                    Ok(clock.parse(&text(&value)?).or_else(refuse)?.map(|time| clock.label(time, period)))
                };
                globals.set(name, lua.create_function(label)?)?;
            }
            globals.set(
                "number",
                lua.create_function(move |_, value: Value| Ok(number(&value, decimal)?.map(lua_number)))?,
            )?;
            let strict: Table = lua.load(PRELUDE).eval()?;
            lua.load(format!("math.randomseed({seed})")).exec()?;
            lua.load(&script.source).set_name(format!("={}", script.name)).exec()?;
            let map: Option<Function> = globals.get("map")?;
            mlua::Result::Ok((lua, strict, map))
        };
        let (lua, strict, map) = load().map_err(|error| anyhow!(cause(&error)))?;
        let map = map.context("the script must define `function map(line)` or `function map(line, row)`")?;
        let takes_row = map.info().num_params > 1 || map.info().is_vararg;
        state.borrow_mut().running = true;
        Ok(Interpreter { lua, state, map, strict, takes_row })
    }

    /// Each is named after the global variable that holds it.
    pub fn aggregators(&self) -> Result<Vec<(String, Aggregator)>> {
        let globals: Vec<(Value, Value)> = self.lua.globals().pairs().flatten().collect();
        let state = self.state.borrow();
        ensure!(!state.declared.is_empty(), "the script declares no aggregator, such as `hits = sum()`");
        let named = |(aggregator, handle): &(Aggregator, Table)| {
            let name = globals
                .iter()
                .filter(|(_, value)| value.as_table() == Some(handle))
                .filter_map(|(name, _)| name.to_string().ok())
                .min();
            Ok((
                name.context("every aggregator must be a global variable, which names it in the output")?,
                *aggregator,
            ))
        };
        state.declared.iter().map(named).collect()
    }

    fn row(&self, row: &Row) -> mlua::Result<Table> {
        let (shape, lua) = (row.shape(), &self.lua);
        let table = lua.create_table_with_capacity(shape.width, shape.names.len())?;
        for (at, cell) in row.cells().enumerate() {
            let value = match (cell.literal, cell.value) {
                (true, b"") => continue,
                (true, truth @ (b"true" | b"false")) => Value::Boolean(truth == b"true"),
                (true, digits) if let Ok(Some(number)) = Number::parse(digits, None) => lua_number(number),
                (_, text) => Value::String(lua.create_string(text)?),
            };
            table.raw_set(at + 1, &value)?;
            if !shape.names.is_empty() {
                table.raw_set(lua.create_string(&cell.name)?, value)?;
            }
        }
        if !shape.kind.names_fields() {
            table.set_metatable(Some(self.strict.clone()))?;
        }
        Ok(table)
    }

    pub fn call(&self, row: &Row) -> Result<Vec<Emission>> {
        let call = || {
            let fields = self.takes_row.then(|| self.row(row)).transpose()?;
            self.map.call::<()>((self.lua.create_string(row.record)?, fields))
        };
        let called = call();
        let mut state = self.state.borrow_mut();
        state.bytes = 0;
        let emissions = std::mem::take(&mut state.emissions);
        called.map(|()| emissions).map_err(|error| bad(cause(&error)))
    }
}
