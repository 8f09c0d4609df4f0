//! Cloud Bigtable's v2 API. Each call is translated, and made through the server's own client.

mod admin;
mod reads;
mod writes;

use cairn_edge::grpc::{self, Request, Response, reply_one};
use prost::Message;
use tonic::{Code, Status};

use crate::proto::Result;
use crate::proto::data::{PingAndWarmRequest, PingAndWarmResponse};
use crate::{Client, limits};

const DATA: &str = "/google.bigtable.v2.Bigtable/";
const ADMIN: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/";

pub async fn read_request<M: Message + Default + 'static>(request: Request) -> Result<M> {
    let too_large = || Status::invalid_argument("the request is over the limit of 256 MiB");
    grpc::read_within(request, limits::REQUEST, too_large).await.map_err(|status| match status.code() {
        // It cannot be decoded, or is nested too deep to be.
        Code::Internal => Status::invalid_argument(status.message()),
        _ => status,
    })
}

/// The table in `projects/P/instances/I/tables/TABLE`. All projects and instances are the same here.
fn table<'a>(name: &'a str, views: &[&str]) -> Result<&'a str> {
    if views.iter().any(|view| !view.is_empty()) {
        return Err(Status::unimplemented("tabled has no views"));
    }
    match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", _, "instances", _, "tables", table] => Ok(table),
        _ => Err(Status::invalid_argument(format!(
            "{name:?} is not of the form projects/P/instances/I/tables/T"
        ))),
    }
}

pub async fn answer(client: Client, request: Request) -> Result<Response> {
    let path = request.uri().path().to_owned();
    Ok(match (path.strip_prefix(DATA), path.strip_prefix(ADMIN)) {
        (Some("ReadRows"), _) => reads::read_rows(client, read_request(request).await?).await?,
        (Some("SampleRowKeys"), _) => reads::sample_row_keys(client, read_request(request).await?).await?,
        (Some("MutateRow"), _) => reply_one(writes::mutate_row(client, read_request(request).await?).await?),
        (Some("MutateRows"), _) => writes::mutate_rows(client, read_request(request).await?).await?,
        (Some("CheckAndMutateRow"), _) => {
            reply_one(writes::check_and_mutate(client, read_request(request).await?).await?)
        }
        (Some("ReadModifyWriteRow"), _) => {
            reply_one(writes::read_modify_write(client, read_request(request).await?).await?)
        }
        (Some("PingAndWarm"), _) => {
            read_request::<PingAndWarmRequest>(request).await.map(|_| reply_one(PingAndWarmResponse {}))?
        }
        (_, Some("CreateTable")) => {
            reply_one(admin::create_table(client, read_request(request).await?).await?)
        }
        (_, Some("ListTables")) => reply_one(admin::list_tables(client, read_request(request).await?).await?),
        (_, Some("GetTable")) => reply_one(admin::get_table(client, read_request(request).await?).await?),
        (_, Some("DeleteTable")) => {
            admin::delete_table(client, read_request(request).await?).await.map(reply_one)?
        }
        (_, Some("ModifyColumnFamilies")) => {
            reply_one(admin::modify_families(client, read_request(request).await?).await?)
        }
        (_, Some("DropRowRange")) => {
            admin::drop_rows(client, read_request(request).await?).await.map(reply_one)?
        }
        (_, Some("GenerateConsistencyToken")) => {
            reply_one(admin::consistency_token(client, read_request(request).await?).await?)
        }
        (_, Some("CheckConsistency")) => {
            reply_one(admin::check_consistency(client, read_request(request).await?).await?)
        }
        _ => return Err(Status::unimplemented(format!("tabled does not serve {path}"))),
    })
}
