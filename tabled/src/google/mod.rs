//! Cloud Bigtable's v2 API. Each call is translated, and made through the server's own client.
//!
//! Every field of a request is honoured or refused. Those that the files in `tabled/proto` lack fail to decode.

mod admin;
mod proto;
mod reads;
mod writes;

use cairn_edge::grpc::{self, Request, Response, reply_one};
use cairn_tabled_client::order::Order;
use cairn_tabled_client::proto::Result;
use cairn_tabled_client::schema::check_instance_name;
use cairn_tabled_client::{Client, limits};
use prost::Message;
use tonic::{Code, Status};

use proto::data::PingAndWarmRequest;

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
            self.client.order(Order::ClaimInstance(name.to_owned())).await?;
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
    Ok(match path.as_str() {
        proto::data::READ_ROWS => reads::read_rows(it, read_request(request).await?).await?,
        proto::data::SAMPLE_ROW_KEYS => reads::sample_row_keys(it, read_request(request).await?).await?,
        proto::data::MUTATE_ROW => {
            writes::mutate_row(it, read_request(request).await?).await.map(reply_one)?
        }
        proto::data::MUTATE_ROWS => writes::mutate_rows(it, read_request(request).await?).await?,
        proto::data::CHECK_AND_MUTATE_ROW => {
            reply_one(writes::check_and_mutate(it, read_request(request).await?).await?)
        }
        proto::data::READ_MODIFY_WRITE_ROW => {
            reply_one(writes::read_modify_write(it, read_request(request).await?).await?)
        }
        proto::data::PING_AND_WARM => {
            it.check(&read_request::<PingAndWarmRequest>(request).await?.name).await.map(reply_one)?
        }
        proto::admin::CREATE_TABLE => reply_one(admin::create_table(it, read_request(request).await?).await?),
        proto::admin::LIST_TABLES => reply_one(admin::list_tables(it, read_request(request).await?).await?),
        proto::admin::GET_TABLE => reply_one(admin::get_table(it, read_request(request).await?).await?),
        proto::admin::DELETE_TABLE => {
            admin::delete_table(it, read_request(request).await?).await.map(reply_one)?
        }
        proto::admin::MODIFY_COLUMN_FAMILIES => {
            reply_one(admin::modify_families(it, read_request(request).await?).await?)
        }
        proto::admin::DROP_ROW_RANGE => {
            admin::drop_rows(it, read_request(request).await?).await.map(reply_one)?
        }
        proto::admin::GENERATE_CONSISTENCY_TOKEN => {
            reply_one(admin::consistency_token(it, read_request(request).await?).await?)
        }
        proto::admin::CHECK_CONSISTENCY => {
            reply_one(admin::check_consistency(it, read_request(request).await?).await?)
        }
        _ => return Err(Status::unimplemented(format!("tabled does not serve {path}"))),
    })
}
