//! The conditions of `--where`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::iter::Peekable;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use regex::bytes::Regex;

use super::{Clock, Column, Number, Row, Table, View};

const MAX_DEPTH: usize = 64;
const OPERATOR_CHARACTERS: &str = "=!<>~";

pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Matches(Column, Regex),
    /// True if the column stands to the value in one of these orders.
    Compare(Column, &'static [Ordering], Value),
}

pub enum Value {
    Text(String),
    /// Text that the user may have meant as a number or a time. Each row's field shows whether that matters.
    Word(String),
    Number(Number),
    Time(Timestamp),
}

#[derive(Debug, PartialEq)]
enum Token {
    Bare(String),
    Quoted(String),
    Sign(String),
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let (mut tokens, mut rest) = (Vec::new(), text.chars().peekable());
    let is_operator = |c: &char| OPERATOR_CHARACTERS.contains(*c);
    let is_bare = |c: &char| !c.is_whitespace() && !is_operator(c) && !"(),".contains(*c);
    while let Some(first) = rest.next() {
        let mut word = String::from(first);
        match first {
            '\'' | '"' | '`' => {
                word.clear();
                loop {
                    let next = rest.next().with_context(|| format!("a closing {first} is missing"))?;
                    if next == first && rest.next_if_eq(&first).is_none() {
                        break;
                    }
                    word.push(next);
                }
                tokens.push(Token::Quoted(word));
            }
            _ if first.is_whitespace() => {}
            _ if is_bare(&first) => {
                word.extend(std::iter::from_fn(|| rest.next_if(is_bare)));
                tokens.push(Token::Bare(word));
            }
            _ => {
                word.extend(std::iter::from_fn(|| rest.next_if(|c| is_operator(&first) && is_operator(c))));
                tokens.push(Token::Sign(word));
            }
        }
    }
    Ok(tokens)
}

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    table: &'a mut Table,
    clock: &'a Clock,
}

impl Parser<'_> {
    fn eat(&mut self, word: &str) -> bool {
        self.tokens
            .next_if(
                |token| matches!(token, Token::Bare(it) | Token::Sign(it) if it.eq_ignore_ascii_case(word)),
            )
            .is_some()
    }

    fn expected(&mut self, what: &str) -> anyhow::Error {
        match self.tokens.peek() {
            Some(Token::Bare(it) | Token::Quoted(it) | Token::Sign(it)) => {
                anyhow::anyhow!("expected {what} before `{it}`")
            }
            None => anyhow::anyhow!("expected {what} at the end"),
        }
    }

    /// A name or a value, and whether it was quoted.
    fn word(&mut self, what: &str) -> Result<(String, bool)> {
        match self.tokens.next_if(|token| !matches!(token, Token::Sign(_))) {
            Some(Token::Bare(word)) => Ok((word, false)),
            Some(Token::Quoted(word)) => Ok((word, true)),
            _ => Err(self.expected(what)),
        }
    }

    fn any(&mut self, depth: usize) -> Result<Filter> {
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat("or") || self.eat("||") {
            let mut terms = vec![self.term(depth)?];
            while self.eat("and") || self.eat("&&") {
                terms.push(self.term(depth)?);
            }
            alternatives.push(Filter::All(terms));
        }
        Ok(Filter::Any(alternatives))
    }

    fn term(&mut self, depth: usize) -> Result<Filter> {
        ensure!(depth < MAX_DEPTH, "it is nested over {MAX_DEPTH} deep");
        if self.eat("not") {
            return Ok(Filter::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.eat("(") {
            let inner = self.any(depth + 1)?;
            return if self.eat(")") { Ok(inner) } else { Err(self.expected("`)`")) };
        }
        let name = self.word("a column")?.0;
        let column = self.table.column(&name, View::Text);
        let as_text = name.to_ascii_lowercase().ends_with(":text");
        let (negated, unlike) = (self.eat("not"), self.eat("!~"));
        let filter = if unlike || self.eat("~") {
            Filter::Matches(column, super::regex(&self.word("a regular expression")?.0, false)?)
        } else if self.eat("contains") {
            Filter::Matches(column, super::regex(&regex::escape(&self.word("some text")?.0), false)?)
        } else if self.eat("in") {
            self.list(&column, as_text)?
        } else {
            let orders = self.operator()?;
            self.comparison(column, as_text, orders)?
        };
        Ok(if negated != unlike { Filter::Not(Box::new(filter)) } else { filter })
    }

    fn operator(&mut self) -> Result<&'static [Ordering]> {
        let operators: [(&str, &[Ordering]); 8] = [
            ("=", &[Equal]),
            ("==", &[Equal]),
            ("!=", &[Less, Greater]),
            ("<>", &[Less, Greater]),
            ("<", &[Less]),
            ("<=", &[Less, Equal]),
            (">", &[Greater]),
            (">=", &[Greater, Equal]),
        ];
        let found = operators.into_iter().find(|(sign, _)| self.eat(sign));
        found.map(|(_, orders)| orders).ok_or_else(|| self.expected("one of = != < <= > >= ~ !~ contains in"))
    }

    fn list(&mut self, column: &Column, as_text: bool) -> Result<Filter> {
        let mut choices = Vec::new();
        while self.eat(if choices.is_empty() { "(" } else { "," }) {
            choices.push(self.comparison(column.clone(), as_text, &[Equal])?);
        }
        if !choices.is_empty() && self.eat(")") {
            Ok(Filter::Any(choices))
        } else {
            Err(self.expected("a list like (1, 2)"))
        }
    }

    /// The value's form chooses how to compare, unless the column has a suffix.
    fn comparison(&mut self, column: Column, as_text: bool, orders: &'static [Ordering]) -> Result<Filter> {
        let (text, quoted) = self.word("a value")?;
        let number = Number::parse(text.as_bytes(), None).ok().flatten();
        let time = self.clock.parse(text.as_bytes()).ok().flatten();
        let is_relative = ["now", "today", "yesterday", "tomorrow"].contains(&&*text.to_ascii_lowercase());
        let is_doubtful = is_ordered(orders) || is_relative || is_figures(text.as_bytes());
        let value = match (column.view, number, time) {
            _ if as_text => Value::Text(text),
            (View::Period(_), ..) if begins_a_label(&text) => Value::Text(text),
            (View::Period(period), _, Some(time)) => Value::Text(self.clock.label(time, period)),
            (View::Number, Some(number), _) => Value::Number(number),
            (View::Time, _, Some(time)) => Value::Time(time),
            (View::Number, ..) => bail!("`{text}` is not a number"),
            (View::Time | View::Period(_), ..) => bail!("`{text}` is not a time; write one as 2024-03-05"),
            // As doubles, two such ids would be equal.
            (View::Text, Some(_), _) if !is_ordered(orders) && is_past_64_bits(&text) => Value::Text(text),
            (View::Text, Some(number), _) if !quoted => Value::Number(number),
            (View::Text, None, Some(time)) => Value::Time(time),
            (View::Text, None, None) if is_doubtful => Value::Word(text),
            (View::Text, ..) => Value::Text(text),
        };
        Ok(Filter::Compare(column, orders, value))
    }
}

/// Whether it is a period's label, or the start of one.
fn begins_a_label(text: &str) -> bool {
    let fits = |(byte, shape): (u8, u8)| if shape == b'0' { byte.is_ascii_digit() } else { byte == shape };
    [0, 4, 7, 10, 13, 16].contains(&text.len()) && text.bytes().zip("0000-00-00 00:00".bytes()).all(fits)
}

fn is_past_64_bits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<u64>().is_err()
}

fn is_ordered(orders: &[Ordering]) -> bool {
    orders.contains(&Less) != orders.contains(&Greater)
}

fn is_figures(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_digit)
        && text.iter().all(|byte| byte.is_ascii_digit() || b"+-.,/: ".contains(byte))
}

/// By bytes, unless the field is a time, or a number that is to be ordered. Then the bytes would answer another question.
fn compare_word(row: &Row, column: &Column, word: &str, is_ordered: bool) -> Result<Ordering> {
    let text = row.text(column)?;
    // Every form of a date has a year of four digits. Digits alone may as well be a phone number.
    let is_date = text.windows(4).any(|digits| digits.iter().all(u8::is_ascii_digit))
        && !text.iter().all(u8::is_ascii_digit)
        && row.time(column).is_ok();
    if is_date || (is_ordered && is_figures(text)) {
        let why = format!(
            "{} is a number or a time, and `{word}` cannot be read as one; write a date as 2024-03-05, or add :text to the column to compare them as text",
            super::number::quoted(text)
        );
        return Err(row.refuse(column, &why));
    }
    Ok(text.cmp(word.as_bytes()))
}

impl Filter {
    pub fn parse(text: &str, table: &mut Table, clock: &Clock) -> Result<Filter> {
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), table, clock };
        let filter = parser.any(0)?;
        if parser.tokens.peek().is_some() { Err(parser.expected("`and` or `or`")) } else { Ok(filter) }
    }

    /// `None` is SQL's unknown, which a comparison with a missing number or time gives.
    pub fn test(&self, row: &Row) -> Result<Option<bool>> {
        Ok(match self {
            Filter::Any(filters) | Filter::All(filters) => {
                let decisive = matches!(self, Filter::Any(_));
                let mut result = Some(!decisive);
                for filter in filters {
                    match filter.test(row)? {
                        Some(found) if found == decisive => return Ok(Some(decisive)),
                        found => result = result.and(found),
                    }
                }
                result
            }
            Filter::Not(filter) => filter.test(row)?.map(|found| !found),
            Filter::Matches(column, regex) => Some(regex.is_match(&row.label(column)?)),
            Filter::Compare(column, orders, value) => {
                let order = match value {
                    Value::Text(text) => Some((*row.label(column)?).cmp(text.as_bytes())),
                    Value::Word(word) => Some(compare_word(row, column, word, is_ordered(orders))?),
                    Value::Number(number) => row.number(column)?.and_then(|found| found.partial_cmp(number)),
                    Value::Time(time) => row.time(column)?.map(|found| found.cmp(time)),
                };
                order.map(|order| orders.contains(&order))
            }
        })
    }
}
