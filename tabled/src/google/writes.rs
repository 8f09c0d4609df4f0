//! MutateRow, MutateRows, CheckAndMutateRow and ReadModifyWriteRow.

use bytes::Bytes;
use cairn_edge::grpc::{Response, reply_stream};
use futures::{StreamExt, stream};
use tonic::Status;

use super::table;
use crate::proto::data::mutation::{AddToCell, MergeToCell, Mutation as Wire};
use crate::proto::data::{self, read_modify_write_rule::Rule, value::Kind};
use crate::proto::{Mutation, Order, Result, Write, kind, now};
use crate::{Client, limits};

const ROWS_AT_ONCE: usize = 1024;

fn invalid<T>(why: impl Into<String>) -> Result<T> {
    Err(Status::invalid_argument(why))
}

/// Tables have the granularity of a millisecond, which is the only one that the API knows.
fn timestamp(micros: i64) -> Result<i64> {
    if micros % 1000 == 0 {
        Ok(micros)
    } else {
        invalid(format!("the timestamp {micros} is not a whole number of milliseconds"))
    }
}

/// `None` for an input of NULL.
fn addition(family: String, [qualifier, time, input]: [Option<data::Value>; 3]) -> Result<Option<Mutation>> {
    let [qualifier, time, input] = [qualifier, time, input].map(|value| value?.kind);
    let (Some(Kind::RawValue(qualifier)), Some(Kind::RawTimestampMicros(time))) = (qualifier, time) else {
        return invalid(
            "an aggregate's qualifier must be a raw_value, and its timestamp a raw_timestamp_micros",
        );
    };
    let value = match input {
        Some(Kind::IntValue(number)) => number.to_be_bytes().to_vec().into(),
        Some(Kind::RawValue(bytes) | Kind::BytesValue(bytes)) => bytes,
        None => return Ok(None),
        _ => return invalid("an aggregate's input must be an integer"),
    };
    Ok(Some(Mutation {
        kind: kind::ADD,
        family,
        qualifier: Some(qualifier),
        timestamp: Some(timestamp(time)?),
        until: None,
        value,
    }))
}

fn mutation(mutation: data::Mutation) -> Result<Mutation> {
    let delete = |family: String| match family.is_empty() {
        true => invalid("a delete lacks the name of its family"),
        false => Ok(Mutation { kind: kind::DELETE, family, ..Mutation::default() }),
    };
    match mutation.mutation {
        Some(Wire::SetCell(set)) => Ok(Mutation {
            family: set.family_name,
            qualifier: Some(set.column_qualifier),
            timestamp: (set.timestamp_micros != -1).then(|| timestamp(set.timestamp_micros)).transpose()?,
            value: set.value,
            ..Mutation::default()
        }),
        Some(Wire::AddToCell(AddToCell { family_name, column_qualifier, timestamp, input })) => {
            addition(family_name, [column_qualifier, timestamp, input])?
                .map_or_else(|| invalid("an aggregate's input is missing"), Ok)
        }
        Some(Wire::MergeToCell(MergeToCell { family_name, column_qualifier, timestamp, input })) => {
            // Merging NULL has no effect, like a delete of no timestamps.
            let nothing =
                Mutation { until: Some(0), qualifier: Some(Bytes::new()), ..delete(family_name.clone())? };
            Ok(addition(family_name, [column_qualifier, timestamp, input])?.unwrap_or(nothing))
        }
        Some(Wire::DeleteFromColumn(column)) => {
            let range = column.time_range.unwrap_or_default();
            let (timestamp, until) = (
                Some(range.start_timestamp_micros),
                Some(range.end_timestamp_micros).filter(|end| *end != 0),
            );
            Ok(Mutation {
                qualifier: Some(column.column_qualifier),
                timestamp,
                until,
                ..delete(column.family_name)?
            })
        }
        Some(Wire::DeleteFromFamily(family)) => delete(family.family_name),
        Some(Wire::DeleteFromRow(_)) => Ok(Mutation { kind: kind::DELETE, ..Mutation::default() }),
        None => invalid("a mutation is empty"),
    }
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
    let mut write = Write { mutations: mutations(all)?, millis: true, ..Write::default() };
    let adds = write.mutations.iter().any(|mutation| mutation.kind == kind::ADD);
    if let Some(once) = once.filter(|once| adds && !once.token.is_empty()) {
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

pub async fn mutate_row(client: Client, request: data::MutateRowRequest) -> Result<data::MutateRowResponse> {
    let name = table(&request.table_name, &[&request.authorized_view_name])?;
    mutate(&client, name, request.row_key, request.mutations, request.idempotency)
        .await
        .map(|()| data::MutateRowResponse {})
}

pub async fn mutate_rows(client: Client, request: data::MutateRowsRequest) -> Result<Response> {
    let name = table(&request.table_name, &[&request.authorized_view_name])?.to_owned();
    limits::check(
        "the number of mutations",
        request.entries.iter().map(|entry| entry.mutations.len().max(1)).sum(),
        limits::MUTATIONS,
    )?;
    if request.entries.is_empty() {
        return invalid("there must be at least one entry");
    }
    let writes = request.entries.into_iter().zip(0..).map(|(entry, index)| {
        let (client, name) = (client.clone(), name.clone());
        async move {
            let status = mutate(&client, &name, entry.row_key, entry.mutations, entry.idempotency)
                .await
                .err()
                .unwrap_or(Status::ok(""));
            let mut result = data::mutate_rows_response::Entry { index, status: None };
            let told = result.status.get_or_insert_default();
            (told.code, told.message) = (status.code().into(), status.message().to_owned());
            result
        }
    });
    let entries: Vec<_> = stream::iter(writes).buffer_unordered(ROWS_AT_ONCE).boxed().collect().await;
    if entries.iter().all(|entry| {
        entry.status.as_ref().is_some_and(|status| status.code == i32::from(tonic::Code::NotFound))
    }) {
        // If it is the table that is missing, the whole call fails.
        client.order(&name, Order { locate: true, ..Order::default() }).await?;
    }
    let messages = entries
        .chunks(ROWS_AT_ONCE)
        .map(|entries| Ok(data::MutateRowsResponse { entries: entries.to_vec(), rate_limit_info: None }));
    Ok(reply_stream(stream::iter(messages.collect::<Vec<_>>())))
}

pub async fn check_and_mutate(
    client: Client,
    request: data::CheckAndMutateRowRequest,
) -> Result<data::CheckAndMutateRowResponse> {
    let name = table(&request.table_name, &[&request.authorized_view_name])?;
    let write = Write {
        predicate: Some(request.predicate_filter.unwrap_or_default()),
        mutations: mutations(request.true_mutations)?,
        otherwise: mutations(request.false_mutations)?,
        millis: true,
        ..Write::default()
    };
    Ok(data::CheckAndMutateRowResponse {
        predicate_matched: client.write(name, request.row_key, write, false).await?.matched,
    })
}

pub async fn read_modify_write(
    client: Client,
    request: data::ReadModifyWriteRowRequest,
) -> Result<data::ReadModifyWriteRowResponse> {
    let name = table(&request.table_name, &[&request.authorized_view_name])?;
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
        millis: true,
        ..Write::default()
    };
    let row = client.write(name, request.row_key, write, false).await?.rows.pop().unwrap_or_default();
    let families = row.cells.chunk_by(|a, b| a.family == b.family).map(|cells| {
        let columns = cells.iter().map(|cell| data::Column {
            qualifier: cell.qualifier.clone(),
            cells: vec![data::Cell {
                timestamp_micros: cell.timestamp,
                value: cell.value.clone(),
                labels: Vec::new(),
            }],
        });
        data::Family { name: cells[0].family.clone(), columns: columns.collect() }
    });
    Ok(data::ReadModifyWriteRowResponse {
        row: Some(data::Row { families: families.collect(), key: row.key }),
    })
}
