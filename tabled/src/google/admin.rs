//! The calls on tables and their families.

use cairn_tabled_client::order::{Change, Order};
use cairn_tabled_client::proto::{
    Alter, Create, Family, FamilyChange, FamilyOptions, Range, Result, Table, aggregate,
};
use tonic::Status;

use super::proto::admin::drop_row_range_request::Target;
use super::proto::admin::modification::Change as Mod;
use super::proto::admin::{
    self, ClusterState, ColumnFamily, Granularity, Modification, NamedCluster, NamedFamily, ReplicationState,
    View,
};
use super::proto::types::aggregate::Aggregator;
use super::proto::types::r#type::Kind;
use super::proto::types::{Aggregate, Empty, Int64, Int64Encoding, Type};
use super::{Instance, invalid};

/// The name of a store's only cluster.
const CLUSTER: &str = "tabled";

pub fn is_integer(given: &Type) -> bool {
    matches!(given.kind, Some(Kind::Int64(_)))
}

fn aggregate_of(given: Type) -> Result<Option<i32>> {
    let given = match given.kind {
        None => return Ok(None),
        Some(Kind::Aggregate(given)) => given,
        Some(Kind::Int64(_)) => return invalid("the only value_type of a family is Aggregate"),
    };
    let takes_integers = given.input_type.as_deref().is_some_and(is_integer)
        && given.state_type.as_deref().is_none_or(is_integer);
    match given.aggregator {
        Some(Aggregator::HllppUniqueCount(_)) => {
            Err(Status::unimplemented("tabled has no HyperLogLog++ aggregates"))
        }
        Some(Aggregator::Sum(_)) if takes_integers => Ok(Some(aggregate::SUM)),
        Some(Aggregator::Min(_)) if takes_integers => Ok(Some(aggregate::MIN)),
        Some(Aggregator::Max(_)) if takes_integers => Ok(Some(aggregate::MAX)),
        _ => invalid("an aggregate is the sum, minimum or maximum of Int64 inputs"),
    }
}

fn options(name: String, given: ColumnFamily) -> Result<FamilyOptions> {
    Ok(FamilyOptions {
        name,
        aggregate: aggregate_of(given.value_type.unwrap_or_default())?.map(i64::from),
        gc_rule: Some(given.gc_rule.unwrap_or_default()),
        ..FamilyOptions::default()
    })
}

fn value_type(aggregate: i32) -> Option<Type> {
    let aggregator = Some(match aggregate {
        aggregate::SUM => Aggregator::Sum(Empty {}),
        aggregate::MIN => Aggregator::Min(Empty {}),
        aggregate::MAX => Aggregator::Max(Empty {}),
        _ => return None,
    });
    let encoding = Some(Int64Encoding { big_endian_bytes: Some(Default::default()) });
    let integer = Some(Box::new(Type { kind: Some(Kind::Int64(Int64 { encoding })) }));
    let aggregate = Aggregate { input_type: integer.clone(), state_type: integer, aggregator };
    Some(Type { kind: Some(Kind::Aggregate(Box::new(aggregate))) })
}

/// The view that a request asks for.
fn chosen(given: i32, default: View) -> Result<View> {
    match View::try_from(given) {
        Ok(View::Unspecified) => Ok(default),
        Ok(view) => Ok(view),
        Err(_) => Err(Status::unimplemented("tabled shows only a table's name, schema and replication")),
    }
}

fn shown(name: String, table: Table, view: View) -> admin::Table {
    let mut shown = admin::Table { name, ..admin::Table::default() };
    if matches!(view, View::Schema | View::Full) {
        let family = |it: Family| NamedFamily {
            name: it.name,
            family: Some(ColumnFamily { gc_rule: it.gc_rule, value_type: value_type(it.aggregate) }),
        };
        shown.column_families = table.families.into_iter().map(family).collect();
        shown.set_granularity(if table.micros { Granularity::Micros } else { Granularity::Millis });
    }
    if matches!(view, View::Replication | View::Full) {
        let state = Some(ClusterState { replication_state: ReplicationState::Ready.into() });
        shown.cluster_states.push(NamedCluster { name: CLUSTER.to_owned(), state });
    }
    shown
}

/// Returns the table as it is afterwards.
async fn change_table(instance: &Instance, name: &str, change: Change) -> Result<Table> {
    instance.client.change(instance.table(name, &[]).await?, change).await
}

async fn describe(instance: &Instance, name: &str) -> Result<Table> {
    let mut answer = instance.client.locate(instance.table(name, &[]).await?).await?;
    Ok(answer.tables.pop().unwrap_or_default())
}

pub async fn create_table(instance: &Instance, request: admin::CreateTableRequest) -> Result<admin::Table> {
    let (name, given) =
        (format!("{}/tables/{}", request.parent, request.table_id), request.table.unwrap_or_default());
    let extras = [
        ("cluster_states", !given.cluster_states.is_empty()),
        ("change_stream_config", given.change_stream_config.is_some()),
        ("deletion_protection", given.deletion_protection),
        ("automated_backup_policy", given.automated_backup_policy.is_some()),
        ("tiered_storage_config", given.tiered_storage_config.is_some()),
        ("row_key_schema", given.row_key_schema.is_some()),
    ];
    if let Some((field, _)) = extras.iter().find(|(_, is_set)| *is_set) {
        return Err(Status::unimplemented(format!("tabled does not support a table's {field}")));
    }
    if !["", &name, &request.table_id].contains(&given.name.as_str()) {
        return invalid(format!("the table is named both {:?} and {name:?}", given.name));
    }
    let micros = match Granularity::try_from(given.granularity) {
        Ok(Granularity::Unspecified | Granularity::Millis) => false,
        Ok(Granularity::Micros) => true,
        Err(_) => return invalid(format!("tabled does not know the granularity {}", given.granularity)),
    };
    let family = |it: NamedFamily| Family::of(options(it.name, it.family.unwrap_or_default())?);
    let create = Create {
        families: given.column_families.into_iter().map(family).collect::<Result<_>>()?,
        splits: request.initial_splits.into_iter().map(|split| split.key).collect(),
        retention: None,
        micros,
    };
    let table = change_table(instance, &name, Change::Create(create)).await?;
    Ok(shown(name, table, View::Schema))
}

pub async fn list_tables(
    instance: &Instance,
    request: admin::ListTablesRequest,
) -> Result<admin::ListTablesResponse> {
    instance.check(&request.parent).await?;
    let view = chosen(request.view, View::NameOnly)?;
    let Ok(size) = usize::try_from(request.page_size) else { return invalid("page_size cannot be negative") };
    let first = match request.page_token.strip_prefix("from ") {
        Some(first) => first,
        None if request.page_token.is_empty() => "",
        None => return invalid("the page_token is not one that ListTables gave"),
    };
    let mut tables = instance.client.order(Order::List).await?.tables;
    tables.retain(|table| table.name.as_str() >= first);
    let later = tables.split_off(if size == 0 { tables.len() } else { size.min(tables.len()) });
    let show = |table: Table| shown(format!("{}/tables/{}", request.parent, table.name), table, view);
    let next_page_token = later.first().map(|table| format!("from {}", table.name)).unwrap_or_default();
    Ok(admin::ListTablesResponse { tables: tables.into_iter().map(show).collect(), next_page_token })
}

pub async fn get_table(instance: &Instance, request: admin::GetTableRequest) -> Result<admin::Table> {
    let view = chosen(request.view, View::Schema)?;
    let table = describe(instance, &request.name).await?;
    Ok(shown(request.name, table, view))
}

pub async fn delete_table(instance: &Instance, request: admin::DeleteTableRequest) -> Result<()> {
    change_table(instance, &request.name, Change::Drop).await.map(drop)
}

fn change(Modification { id, update_mask, change }: Modification) -> Result<FamilyChange> {
    if update_mask.iter().flat_map(|mask| &mask.paths).any(|path| path != "gc_rule") {
        return invalid("only a family's gc_rule can be updated");
    }
    let none = FamilyChange::default();
    match change {
        Some(Mod::Create(given)) => Ok(FamilyChange { add: Some(Family::of(options(id, given)?)?), ..none }),
        Some(Mod::Update(given)) => Ok(FamilyChange { update: Some(options(id, given)?), ..none }),
        Some(Mod::Drop(true)) => Ok(FamilyChange { drop: id, ..none }),
        Some(Mod::Drop(false)) | None => invalid("a modification must create, update or drop a family"),
    }
}

pub async fn modify_families(
    instance: &Instance,
    request: admin::ModifyColumnFamiliesRequest,
) -> Result<admin::Table> {
    let changes: Vec<_> = request.modifications.into_iter().map(change).collect::<Result<_>>()?;
    if changes.is_empty() {
        return invalid("there must be at least one modification");
    }
    let alter = Alter { changes, retention: None };
    let table = change_table(instance, &request.name, Change::Alter(alter)).await?;
    Ok(shown(request.name, table, View::Schema))
}

pub async fn drop_rows(instance: &Instance, request: admin::DropRowRangeRequest) -> Result<()> {
    let rows = match request.target {
        Some(Target::RowKeyPrefix(prefix)) if !prefix.is_empty() => Range::prefix(&prefix),
        Some(Target::DeleteAllDataFromTable(true)) => Range::default(),
        Some(Target::DeleteAllDataFromTable(false)) => {
            return describe(instance, &request.name).await.map(drop);
        }
        _ => return invalid("give a row_key_prefix that is not empty, or delete_all_data_from_table"),
    };
    change_table(instance, &request.name, Change::DropRows(rows)).await.map(drop)
}

/// There is one cluster, in which every read sees every earlier write. So a token need only say which table it is for.
async fn token(instance: &Instance, name: &str) -> Result<String> {
    Ok(format!("table-{}", describe(instance, name).await?.id))
}

pub async fn consistency_token(
    instance: &Instance,
    request: admin::GenerateConsistencyTokenRequest,
) -> Result<admin::GenerateConsistencyTokenResponse> {
    Ok(admin::GenerateConsistencyTokenResponse { consistency_token: token(instance, &request.name).await? })
}

pub async fn check_consistency(
    instance: &Instance,
    request: admin::CheckConsistencyRequest,
) -> Result<admin::CheckConsistencyResponse> {
    if request.consistency_token != token(instance, &request.name).await? {
        return invalid("the consistency_token was not generated for this table");
    }
    Ok(admin::CheckConsistencyResponse { consistent: true })
}
