//! Cloud Bigtable's v2 API. Each call is translated, and made through the server's own client.
//!
//! Every field of a request is honoured or refused. Those that `proto::data` and `proto::admin` lack fail to decode.

mod admin;
mod reads;
mod writes;

use cairn_edge::grpc::{self, Request, Response, reply_one};
use prost::Message;
use tonic::{Code, Status};

use crate::proto::data::PingAndWarmRequest;
use crate::proto::{Order, Result};
use crate::schema::check_instance_name;
use crate::{Client, limits};

const DATA: &str = "/google.bigtable.v2.Bigtable/";
const ADMIN: &str = "/google.bigtable.admin.v2.BigtableTableAdmin/";

pub async fn read_request<M: Message + Default + 'static>(request: Request) -> Result<M> {
    let too_large = || Status::invalid_argument("the request is over the limit of 256 MiB");
    grpc::read_within(request, limits::REQUEST, too_large).await.map_err(|status| match status.code() {
        // It cannot be decoded, has a field that tabled lacks, or is nested too deep.
        Code::Internal => Status::invalid_argument(status.message()),
        _ => status,
    })
}

fn invalid<T>(why: impl Into<String>) -> Result<T> {
    Err(Status::invalid_argument(why))
}

/// The store, as one caller sees it.
pub struct Instance {
    pub client: Client,
    /// Its name, if this server has heard of one.
    pub name: String,
}

impl Instance {
    /// Refuses the name of any other instance. A store that has no name yet takes this one.
    async fn check(&self, name: &str) -> Result<()> {
        if name.is_empty() || name != self.name {
            check_instance_name(name)?;
            self.client.order("", Order { claim_instance: name.to_owned(), ..Order::default() }).await?;
        }
        Ok(())
    }

    /// The table in `projects/P/instances/I/tables/TABLE`.
    async fn table<'a>(&self, name: &'a str, views: &[&str]) -> Result<&'a str> {
        if views.iter().any(|view| !view.is_empty()) {
            return Err(Status::unimplemented("tabled has no views"));
        }
        match name.rsplit_once("/tables/") {
            Some((instance, table)) if !table.contains('/') => self.check(instance).await.map(|()| table),
            _ => invalid(format!("{name:?} is not of the form projects/P/instances/I/tables/T")),
        }
    }
}

pub async fn answer(instance: Instance, request: Request) -> Result<Response> {
    let (path, it) = (request.uri().path().to_owned(), &instance);
    Ok(match (path.strip_prefix(DATA), path.strip_prefix(ADMIN)) {
        (Some("ReadRows"), _) => reads::read_rows(it, read_request(request).await?).await?,
        (Some("SampleRowKeys"), _) => reads::sample_row_keys(it, read_request(request).await?).await?,
        (Some("MutateRow"), _) => {
            writes::mutate_row(it, read_request(request).await?).await.map(reply_one)?
        }
        (Some("MutateRows"), _) => writes::mutate_rows(it, read_request(request).await?).await?,
        (Some("CheckAndMutateRow"), _) => {
            reply_one(writes::check_and_mutate(it, read_request(request).await?).await?)
        }
        (Some("ReadModifyWriteRow"), _) => {
            reply_one(writes::read_modify_write(it, read_request(request).await?).await?)
        }
        (Some("PingAndWarm"), _) => {
            it.check(&read_request::<PingAndWarmRequest>(request).await?.name).await.map(reply_one)?
        }
        (_, Some("CreateTable")) => reply_one(admin::create_table(it, read_request(request).await?).await?),
        (_, Some("ListTables")) => reply_one(admin::list_tables(it, read_request(request).await?).await?),
        (_, Some("GetTable")) => reply_one(admin::get_table(it, read_request(request).await?).await?),
        (_, Some("DeleteTable")) => {
            admin::delete_table(it, read_request(request).await?).await.map(reply_one)?
        }
        (_, Some("ModifyColumnFamilies")) => {
            reply_one(admin::modify_families(it, read_request(request).await?).await?)
        }
        (_, Some("DropRowRange")) => {
            admin::drop_rows(it, read_request(request).await?).await.map(reply_one)?
        }
        (_, Some("GenerateConsistencyToken")) => {
            reply_one(admin::consistency_token(it, read_request(request).await?).await?)
        }
        (_, Some("CheckConsistency")) => {
            reply_one(admin::check_consistency(it, read_request(request).await?).await?)
        }
        _ => return Err(Status::unimplemented(format!("tabled does not serve {path}"))),
    })
}
