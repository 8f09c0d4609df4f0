//! The calls on tables and their families.

use tonic::Status;

use super::table;
use crate::Client;
use crate::proto::admin::drop_row_range_request::Target;
use crate::proto::admin::modify_column_families_request::modification::Mod;
use crate::proto::admin::table::{TimestampGranularity, View};
use crate::proto::admin::r#type::aggregate::{Aggregator, Max, Min, Sum};
use crate::proto::admin::r#type::{Aggregate, Int64, Kind, int64};
use crate::proto::admin::{self, ColumnFamily, Type};
use crate::proto::{Alter, Answer, Create, Family, FamilyChange, Order, Range, Result, Table, aggregate};

fn family(name: String, given: ColumnFamily) -> Result<Family> {
    let aggregate = match given.value_type.and_then(|it| it.kind) {
        None => aggregate::NONE,
        Some(Kind::AggregateType(given)) => match (given.aggregator, given.input_type.and_then(|it| it.kind))
        {
            (Some(Aggregator::HllppUniqueCount(_)), _) => {
                return Err(Status::unimplemented("tabled has no HyperLogLog++ aggregates"));
            }
            (Some(Aggregator::Sum(_)), Some(Kind::Int64Type(_))) => aggregate::SUM,
            (Some(Aggregator::Min(_)), Some(Kind::Int64Type(_))) => aggregate::MIN,
            (Some(Aggregator::Max(_)), Some(Kind::Int64Type(_))) => aggregate::MAX,
            _ => {
                return Err(Status::invalid_argument(
                    "an aggregate is the sum, minimum or maximum of Int64 inputs",
                ));
            }
        },
        Some(_) => return Err(Status::invalid_argument("the only value_type of a family is Aggregate")),
    };
    Ok(Family {
        name,
        aggregate,
        gc_rule: given.gc_rule.filter(|rule| rule.rule.is_some()),
        ..Family::default()
    })
}

fn value_type(aggregate: i32) -> Option<Type> {
    let aggregator = Some(match aggregate {
        aggregate::SUM => Aggregator::Sum(Sum {}),
        aggregate::MIN => Aggregator::Min(Min {}),
        aggregate::MAX => Aggregator::Max(Max {}),
        _ => return None,
    });
    let encoding = Some(int64::Encoding {
        encoding: Some(int64::encoding::Encoding::BigEndianBytes(Default::default())),
    });
    let integer = Some(Box::new(Type { kind: Some(Kind::Int64Type(Int64 { encoding })) }));
    Some(Type {
        kind: Some(Kind::AggregateType(Box::new(Aggregate {
            input_type: integer.clone(),
            state_type: integer,
            aggregator,
        }))),
    })
}

fn shown(name: String, table: Option<Table>) -> admin::Table {
    let Some(table) = table else { return admin::Table { name, ..admin::Table::default() } };
    let families = table
        .families
        .into_iter()
        .map(|it| (it.name, ColumnFamily { gc_rule: it.gc_rule, value_type: value_type(it.aggregate) }));
    admin::Table {
        name,
        column_families: families.collect(),
        granularity: TimestampGranularity::Millis.into(),
        ..admin::Table::default()
    }
}

async fn order(client: Client, name: &str, order: Order) -> Result<Answer> {
    client.order(table(name, &[])?, order).await
}

pub async fn create_table(client: Client, request: admin::CreateTableRequest) -> Result<admin::Table> {
    let given = request.table.unwrap_or_default();
    let extras = [
        given.change_stream_config.is_some(),
        given.tiered_storage_config.is_some(),
        given.automated_backup_config.is_some(),
    ];
    if given.deletion_protection || given.row_key_schema.is_some() || extras.contains(&true) {
        return Err(Status::unimplemented(
            "tabled has no deletion protection, row key schemas, change streams, tiers or backups",
        ));
    }
    let families =
        given.column_families.into_iter().map(|(name, given)| family(name, given)).collect::<Result<_>>()?;
    let splits =
        request.initial_splits.into_iter().map(|split| split.key).filter(|key| !key.is_empty()).collect();
    let create = Order { create: Some(Create { families, splits, retention: None }), ..Order::default() };
    let table = client.order(&request.table_id, create).await?.tables.pop();
    Ok(shown(format!("{}/tables/{}", request.parent, request.table_id), table))
}

pub async fn list_tables(
    client: Client,
    request: admin::ListTablesRequest,
) -> Result<admin::ListTablesResponse> {
    let size = usize::try_from(request.page_size)
        .map_err(|_| Status::invalid_argument("page_size cannot be negative"))?;
    let mut tables = client.order("", Order { list: true, ..Order::default() }).await?.tables;
    tables.retain(|table| table.name >= request.page_token);
    let later = tables.split_off(if size == 0 { tables.len() } else { size.min(tables.len()) });
    let with_schema = matches!(request.view(), View::SchemaView | View::Full);
    let show = |table: Table| {
        shown(format!("{}/tables/{}", request.parent, table.name), with_schema.then_some(table))
    };
    let next_page_token = later.into_iter().next().map(|table| table.name).unwrap_or_default();
    Ok(admin::ListTablesResponse { tables: tables.into_iter().map(show).collect(), next_page_token })
}

pub async fn get_table(client: Client, request: admin::GetTableRequest) -> Result<admin::Table> {
    let table = order(client, &request.name, Order { locate: true, ..Order::default() }).await?.tables.pop();
    let with_schema = matches!(request.view(), View::Unspecified | View::SchemaView | View::Full);
    Ok(shown(request.name, table.filter(|_| with_schema)))
}

pub async fn delete_table(client: Client, request: admin::DeleteTableRequest) -> Result<()> {
    order(client, &request.name, Order { drop: true, ..Order::default() }).await.map(drop)
}

pub async fn modify_families(
    client: Client,
    request: admin::ModifyColumnFamiliesRequest,
) -> Result<admin::Table> {
    let mut changes = Vec::new();
    for modification in request.modifications {
        if modification.update_mask.iter().flat_map(|mask| &mask.paths).any(|path| path != "gc_rule") {
            return Err(Status::invalid_argument("only a family's gc_rule can be updated"));
        }
        changes.push(match modification.r#mod {
            Some(Mod::Create(given)) => {
                FamilyChange { add: Some(family(modification.id, given)?), ..FamilyChange::default() }
            }
            Some(Mod::Update(given)) => FamilyChange {
                update: Some(family(modification.id, given)?),
                only_gc: true,
                ..FamilyChange::default()
            },
            Some(Mod::Drop(true)) => FamilyChange { drop: modification.id, ..FamilyChange::default() },
            _ => return Err(Status::invalid_argument("a modification must create, update or drop a family")),
        });
    }
    if changes.is_empty() {
        return Err(Status::invalid_argument("there must be at least one modification"));
    }
    let table = order(
        client,
        &request.name,
        Order { alter: Some(Alter { changes, retention: None }), ..Order::default() },
    )
    .await?
    .tables
    .pop();
    Ok(shown(request.name, table))
}

pub async fn drop_rows(client: Client, request: admin::DropRowRangeRequest) -> Result<()> {
    let drop_rows = match request.target {
        Some(Target::RowKeyPrefix(prefix)) if !prefix.is_empty() => Some(Range::prefix(&prefix)),
        Some(Target::DeleteAllDataFromTable(all)) => all.then(Range::default),
        _ => {
            return Err(Status::invalid_argument(
                "give a row_key_prefix that is not empty, or delete_all_data_from_table",
            ));
        }
    };
    order(client, &request.name, Order { locate: drop_rows.is_none(), drop_rows, ..Order::default() })
        .await
        .map(drop)
}

/// There is one cluster, in which every read sees every earlier write. So any token is consistent at once.
pub async fn consistency_token(
    client: Client,
    request: admin::GenerateConsistencyTokenRequest,
) -> Result<admin::GenerateConsistencyTokenResponse> {
    order(client, &request.name, Order { locate: true, ..Order::default() }).await?;
    Ok(admin::GenerateConsistencyTokenResponse { consistency_token: crate::proto::now().to_string() })
}

pub async fn check_consistency(
    client: Client,
    request: admin::CheckConsistencyRequest,
) -> Result<admin::CheckConsistencyResponse> {
    order(client, &request.name, Order { locate: true, ..Order::default() })
        .await
        .map(|_| admin::CheckConsistencyResponse { consistent: true })
}
