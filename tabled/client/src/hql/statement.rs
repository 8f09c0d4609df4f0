//! The statements of HQL.

use bytes::Bytes;

use super::definition;
use super::select::{Select, column, select, split_column};
use super::tokens::{Token, Tokens};
use crate::Result;
use crate::order::{Change, Order};
use crate::proto::{Configure, Mutation, kind};

pub enum Show {
    Tables,
    Servers,
    Instance,
    Grants,
    Create(String),
    Families(String),
    Tablets(String),
}

pub enum Statement {
    /// With whether the table may be there already, or be missing.
    Order(Box<Order>, bool),
    Show(Show),
    /// A table, and mutations with their rows.
    Change(String, Vec<(Bytes, Mutation)>),
    Select(Box<Select>),
    Begin,
    Commit,
    Rollback,
    Help,
    Quit,
}

fn inserted(tokens: &mut Tokens) -> Result<(Bytes, Mutation)> {
    tokens.expect("(")?;
    let timestamp = if *tokens.ahead(5) == Token::Symbol(",") { Some(tokens.time()?) } else { None };
    let mut field = |what: &str, is_first: bool| {
        if !is_first {
            tokens.expect(",")?;
        }
        tokens.text(what)
    };
    let (row, column, value) = (
        field("a row key", timestamp.is_none())?,
        split_column(&field("a column", false)?),
        field("a value", false)?,
    );
    tokens.expect(")")?;
    let qualifier = Some(column.qualifier.unwrap_or_default());
    Ok((
        row.into(),
        Mutation { family: column.family, qualifier, timestamp, value: value.into(), ..Mutation::default() },
    ))
}

fn delete(tokens: &mut Tokens) -> Result<Statement> {
    let named = |tokens: &mut Tokens| match tokens.peek() {
        Token::Text(text) if text.first().is_none_or(|first| *first == b':') => tokens.expected("a column"),
        _ => column(tokens),
    };
    let columns = if tokens.eat("*") { vec![Default::default()] } else { tokens.list(named)? };
    tokens.expect("FROM")?;
    let table = tokens.name("a table")?;
    tokens.expect("WHERE ROW =")?;
    let row = Bytes::from(tokens.text("a row key")?);
    let (kind, timestamp, until) = if tokens.eat("TIMESTAMP") {
        (kind::ERASE, None, Some(tokens.time()? + 1))
    } else if tokens.eat("VERSION") {
        tokens.time().map(|time| (kind::DELETE, Some(time), Some(time + 1)))?
    } else {
        (kind::DELETE, None, None)
    };
    let mutations = columns.into_iter().map(|it| Mutation {
        kind,
        family: it.family,
        qualifier: it.qualifier,
        timestamp,
        until,
        ..Mutation::default()
    });
    Ok(Statement::Change(table, mutations.map(|mutation| (row.clone(), mutation)).collect()))
}

fn show(tokens: &mut Tokens) -> Result<Show> {
    Ok(if tokens.eat("TABLES") {
        Show::Tables
    } else if tokens.eat("SERVERS") {
        Show::Servers
    } else if tokens.eat("INSTANCE") {
        Show::Instance
    } else if tokens.eat("GRANTS") {
        Show::Grants
    } else if tokens.eat("CREATE TABLE") {
        Show::Create(tokens.name("a table")?)
    } else if tokens.eat("TABLETS") {
        Show::Tablets(tokens.name("a table")?)
    } else {
        return tokens.expected("TABLES, SERVERS, INSTANCE, GRANTS, CREATE TABLE or TABLETS");
    })
}

fn configure(change: Configure) -> Statement {
    Statement::Order(Box::new(Order::Configure(change)), false)
}

fn statement(tokens: &mut Tokens) -> Result<Statement> {
    let verbs = "CREATE ALTER DROP COMPACT GRANT REVOKE SHOW GET DESCRIBE INSERT DELETE SELECT BEGIN COMMIT ROLLBACK HELP QUIT EXIT";
    let Some(verb) = verbs.split(' ').find(|verb| tokens.eat(verb)) else {
        return tokens.expected("a statement (HELP lists them)");
    };
    Ok(match verb {
        "ALTER" if tokens.eat("INSTANCE") => {
            let instance = tokens.name("a name such as 'projects/P/instances/I'")?;
            crate::schema::check_instance_name(&instance)?;
            configure(Configure { instance, ..Configure::default() })
        }
        "GRANT" => {
            tokens.expect("CREATE TO")?;
            configure(Configure { grant: tokens.list(definition::user)?, ..Configure::default() })
        }
        "REVOKE" => {
            tokens.expect("CREATE FROM")?;
            configure(Configure { revoke: tokens.list(definition::user)?, ..Configure::default() })
        }
        "CREATE" | "ALTER" | "DROP" | "COMPACT" => {
            tokens.expect("TABLE")?;
            let is_lenient =
                verb == "CREATE" && tokens.eat("IF NOT EXISTS") || verb == "DROP" && tokens.eat("IF EXISTS");
            let table = tokens.name("a table")?;
            let order = match verb {
                "CREATE" => Order::Change { table, change: Change::Create(definition::create(tokens)?) },
                "ALTER" => Order::Change { table, change: Change::Alter(definition::alter(tokens)?) },
                "DROP" => Order::Change { table, change: Change::Drop },
                _ => Order::Compact { table },
            };
            Statement::Order(Box::new(order), is_lenient)
        }
        "SHOW" => Statement::Show(show(tokens)?),
        "GET" => tokens.expect("LISTING").map(|()| Statement::Show(Show::Tables))?,
        "DESCRIBE" => {
            tokens.eat("TABLE");
            Statement::Show(Show::Families(tokens.name("a table")?))
        }
        "INSERT" => {
            tokens.expect("INTO")?;
            let table = tokens.name("a table")?;
            tokens.expect("VALUES")?;
            Statement::Change(table, tokens.list(inserted)?)
        }
        "DELETE" => delete(tokens)?,
        "SELECT" => Statement::Select(Box::new(select(tokens)?)),
        "BEGIN" => Statement::Begin,
        "COMMIT" => Statement::Commit,
        "ROLLBACK" => Statement::Rollback,
        "HELP" => Statement::Help,
        _ => Statement::Quit,
    })
}

/// Every statement, with its offset. The last needs no semicolon.
pub fn statements(tokens: &mut Tokens) -> Result<Vec<(usize, Statement)>> {
    let mut all = Vec::new();
    while *tokens.peek() != Token::End {
        if !tokens.eat(";") {
            all.push((tokens.offset(), statement(tokens)?));
            if *tokens.peek() != Token::End {
                tokens.expect(";")?;
            }
        }
    }
    Ok(all)
}
