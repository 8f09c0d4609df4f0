//! MutateRow, MutateRows, CheckAndMutateRow and ReadModifyWriteRow.

use bytes::Bytes;
use cairn_edge::grpc::{Response, reply_stream};
use cairn_tabled_client::proto::{Mutation, Result, Write, kind, now};
use cairn_tabled_client::{Client, limits};
use futures::{StreamExt, stream};
use tonic::Status;

use super::admin::is_integer;
use super::proto::data::mutation::Change;
use super::proto::data::read_modify_write_rule::Rule;
use super::proto::data::value::Kind as ValueKind;
use super::proto::data::{self, AddToCell, Origin};
use super::{Instance, invalid};

const ROWS_AT_ONCE: usize = 1024;
/// The timestamp of a cell that asks for the server's time.
const SERVER_TIME: i64 = -1;

fn value(given: Option<data::Value>) -> Result<Option<ValueKind>> {
    let data::Value { value_type, kind } = given.unwrap_or_default();
    let fits = |given| is_integer(given) && matches!(kind, Some(ValueKind::Int(_)) | None);
    if value_type.iter().all(fits) {
        Ok(kind)
    } else {
        invalid("only an int_value may have a type, which is Int64")
    }
}

/// `None` for an input of NULL.
fn addition(add: AddToCell) -> Result<Option<Mutation>> {
    let (Some(ValueKind::Raw(qualifier)), Some(ValueKind::RawTimestampMicros(time))) =
        (value(add.column_qualifier)?, value(add.timestamp)?)
    else {
        return invalid(
            "an aggregate's qualifier must be a raw_value, and its timestamp a raw_timestamp_micros",
        );
    };
    let value = match value(add.input)? {
        Some(ValueKind::Int(number)) => number.to_be_bytes().to_vec().into(),
        Some(ValueKind::Raw(bytes) | ValueKind::Bytes(bytes)) => bytes,
        Some(ValueKind::RawTimestampMicros(_)) => return invalid("an aggregate's input must be an integer"),
        None => return Ok(None),
    };
    Ok(Some(Mutation {
        kind: kind::ADD,
        family: add.family_name,
        qualifier: Some(qualifier),
        timestamp: Some(time),
        value,
        ..Mutation::default()
    }))
}

fn delete(family: String) -> Result<Mutation> {
    if family.is_empty() {
        return invalid("a delete lacks the name of its family");
    }
    Ok(Mutation { kind: kind::DELETE, family, ..Mutation::default() })
}

fn mutation(given: data::Mutation) -> Result<Mutation> {
    let made_up = match Origin::try_from(given.timestamp_origin) {
        Ok(Origin::Unspecified | Origin::User) => false,
        Ok(Origin::Client) => true,
        Err(_) => {
            return invalid(format!("tabled does not know the timestamp_origin {}", given.timestamp_origin));
        }
    };
    let mutation = match given.change {
        Some(Change::SetCell(set)) => Mutation {
            family: set.family_name,
            qualifier: Some(set.column_qualifier),
            timestamp: Some(set.timestamp_micros).filter(|time| *time != SERVER_TIME),
            value: set.value,
            ..Mutation::default()
        },
        Some(Change::AddToCell(add)) => {
            addition(*add)?.ok_or_else(|| Status::invalid_argument("an aggregate's input is missing"))?
        }
        Some(Change::MergeToCell(merge)) => {
            // Merging NULL has no effect, like a delete of no timestamps.
            let nothing = Mutation {
                until: Some(0),
                qualifier: Some(Bytes::new()),
                ..delete(merge.family_name.clone())?
            };
            addition(*merge)?.unwrap_or(nothing)
        }
        Some(Change::DeleteFromColumn(column)) => {
            let range = column.time_range.unwrap_or_default();
            Mutation {
                qualifier: Some(column.column_qualifier),
                timestamp: Some(range.start_timestamp_micros),
                until: Some(range.end_timestamp_micros).filter(|end| *end != 0),
                ..delete(column.family_name)?
            }
        }
        Some(Change::DeleteFromFamily(family)) => delete(family.family_name)?,
        Some(Change::DeleteFromRow(_)) => Mutation { kind: kind::DELETE, ..Mutation::default() },
        None => return invalid("a mutation is empty"),
    };
    Ok(Mutation { made_up, ..mutation })
}

fn mutations(all: Vec<data::Mutation>) -> Result<Vec<Mutation>> {
    limits::check("the number of mutations", all.len(), limits::MUTATIONS)?;
    all.into_iter().map(mutation).collect()
}

async fn mutate(
    client: &Client,
    table: &str,
    row: Bytes,
    all: Vec<data::Mutation>,
    once: Option<data::Idempotency>,
) -> Result<()> {
    let mut write = Write { mutations: mutations(all)?, granular: true, ..Write::default() };
    if let Some(once) = once.filter(|once| !once.token.is_empty()) {
        if !(8..=1024).contains(&once.token.len()) {
            return invalid("an idempotency token has 8 to 1,024 bytes");
        }
        if once.start_time.is_some_and(|start| {
            start.seconds != 0 && start.seconds < (now() - limits::micros(limits::MEMORY)) / 1_000_000
        }) {
            return Err(Status::failed_precondition(
                "the first attempt is too long ago to tell whether it was applied",
            ));
        }
        write.token = once.token;
    }
    // Whether to repeat any other write whose fate is unknown is for the caller to say.
    let repeatable = !write.token.is_empty();
    client.write(table, row, write, repeatable).await.map(drop)
}

pub async fn mutate_row(instance: &Instance, request: data::MutateRowRequest) -> Result<()> {
    let name = instance.table(&request.table_name, &[&request.authorized_view_name]).await?;
    mutate(&instance.client, name, request.row_key, request.mutations, request.idempotency).await
}

pub async fn mutate_rows(instance: &Instance, request: data::MutateRowsRequest) -> Result<Response> {
    let name = instance.table(&request.table_name, &[&request.authorized_view_name]).await?.to_owned();
    limits::check(
        "the number of mutations",
        request.entries.iter().map(|entry| entry.mutations.len().max(1)).sum(),
        limits::MUTATIONS,
    )?;
    if request.entries.is_empty() {
        return invalid("there must be at least one entry");
    }
    let writes = request.entries.into_iter().zip(0..).map(|(entry, index)| {
        let (client, name) = (instance.client.clone(), name.clone());
        async move {
            let status = mutate(&client, &name, entry.row_key, entry.mutations, entry.idempotency)
                .await
                .err()
                .unwrap_or(Status::ok(""));
            let status = data::Status { code: status.code().into(), message: status.message().to_owned() };
            data::EntryStatus { index, status: Some(status) }
        }
    });
    let entries: Vec<_> = stream::iter(writes).buffer_unordered(ROWS_AT_ONCE).boxed().collect().await;
    if entries.iter().all(|entry| {
        entry.status.as_ref().is_some_and(|status| status.code == i32::from(tonic::Code::NotFound))
    }) {
        // If it is the table that is missing, the whole call fails.
        instance.client.locate(&name).await?;
    }
    let messages = entries
        .chunks(ROWS_AT_ONCE)
        .map(|entries| Ok(data::MutateRowsResponse { entries: entries.to_vec() }));
    Ok(reply_stream(stream::iter(messages.collect::<Vec<_>>())))
}

pub async fn check_and_mutate(
    instance: &Instance,
    request: data::CheckAndMutateRowRequest,
) -> Result<data::CheckAndMutateRowResponse> {
    let name = instance.table(&request.table_name, &[&request.authorized_view_name]).await?;
    let write = Write {
        predicate: Some(request.predicate_filter.unwrap_or_default()),
        mutations: mutations(request.true_mutations)?,
        otherwise: mutations(request.false_mutations)?,
        granular: true,
        ..Write::default()
    };
    Ok(data::CheckAndMutateRowResponse {
        predicate_matched: instance.client.write(name, request.row_key, write, false).await?.matched,
    })
}

pub async fn read_modify_write(
    instance: &Instance,
    request: data::ReadModifyWriteRowRequest,
) -> Result<data::ReadModifyWriteRowResponse> {
    let name = instance.table(&request.table_name, &[&request.authorized_view_name]).await?;
    let mutation = |rule: data::ReadModifyWriteRule| {
        let (kind, value) = match rule.rule {
            Some(Rule::AppendValue(value)) => (kind::APPEND, value),
            Some(Rule::IncrementAmount(amount)) => (kind::INCREMENT, amount.to_be_bytes().to_vec().into()),
            None => return invalid("a rule is empty"),
        };
        Ok(Mutation {
            kind,
            family: rule.family_name,
            qualifier: Some(rule.column_qualifier),
            value,
            ..Mutation::default()
        })
    };
    let write = Write {
        mutations: request.rules.into_iter().map(mutation).collect::<Result<_>>()?,
        granular: true,
        ..Write::default()
    };
    let row =
        instance.client.write(name, request.row_key, write, false).await?.rows.pop().unwrap_or_default();
    let families = row.cells.chunk_by(|a, b| a.family == b.family).map(|cells| {
        let columns = cells.iter().map(|cell| data::Column {
            qualifier: cell.qualifier.clone(),
            cells: vec![data::Cell { timestamp_micros: cell.timestamp, value: cell.value.clone() }],
        });
        data::Family { name: cells[0].family.clone(), columns: columns.collect() }
    });
    Ok(data::ReadModifyWriteRowResponse {
        row: Some(data::Row { families: families.collect(), key: row.key }),
    })
}
