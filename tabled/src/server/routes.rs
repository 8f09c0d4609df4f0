//! Who is calling, and which code takes the call.

use std::sync::{Arc, Weak};

use cairn_edge::grpc::{self, Request, Response};
use cairn_lockd::proto::Call;
use cairn_lockd::proto::etcd::{AuthenticateRequest, AuthenticateResponse};
use futures::future::BoxFuture;
use tonic::Status;

use super::Node;
use crate::client::router;
use crate::google::{self, read_request};
use crate::proto::{ASSIGN, Answer, EXECUTE, ORDER, Op, Ops, Order, Outcome, Outcomes, Result};

/// Lets a server's own router call it without a connection.
pub struct Home(pub Weak<Node>);

impl router::Home for Home {
    fn execute(&self, ops: Vec<Op>) -> BoxFuture<'static, Result<Vec<Outcome>>> {
        let node = self.0.upgrade();
        Box::pin(async move {
            execute(&*node.ok_or_else(|| Status::unavailable("the server has stopped"))?, ops).await
        })
    }
}

async fn execute(node: &Node, ops: Vec<Op>) -> Result<Vec<Outcome>> {
    let Some(tenure) = node.tenure.lock().clone() else { return Ok(vec![Outcome::moved(); ops.len()]) };
    let work = tokio::task::spawn_blocking(move || (tenure.execute(ops), tenure.log.confirm()));
    let (outcomes, confirmed) = work.await.map_err(|error| Status::unavailable(error.to_string()))?;
    confirmed.await.map(|()| outcomes)
}

pub async fn answer(node: Arc<Node>, request: Request) -> Result<Response> {
    if request.uri().path() == AuthenticateRequest::PATH {
        let users =
            node.users.as_ref().ok_or_else(|| Status::failed_precondition("this server has no users"))?;
        let AuthenticateRequest { name, password } = grpc::read_one(request).await?;
        let token = users.log_in(name, password).await?;
        return Ok(grpc::reply_one(AuthenticateResponse { header: None, token }));
    }
    let unknown = |status: Status| match status.code() {
        tonic::Code::InvalidArgument => Status::unauthenticated("the server needs a user and a password"),
        _ => status,
    };
    let caller =
        node.users.as_ref().map(|users| users.caller(request.headers()).map_err(unknown)).transpose()?;
    // Root, whose name is empty from here on, may speak for others, as a server does when it passes a call on.
    let user = caller.map(str::to_owned).filter(|name| name != "root");
    let only_root =
        || user.as_ref().map_or(Ok(()), |_| Err(Status::permission_denied("only servers make this call")));
    match request.uri().path() {
        EXECUTE => {
            let Ops { mut ops } = read_request(request).await?;
            user.iter().for_each(|user| ops.iter_mut().for_each(|op| op.user.clone_from(user)));
            Ok(grpc::reply_one(Outcomes { outcomes: execute(&node, ops).await? }))
        }
        ORDER => {
            let mut order: Order = read_request(request).await?;
            order.store.iter().try_for_each(|_| only_root())?;
            order.user = user.unwrap_or(order.user);
            if let Some(row) = &order.clear_row {
                let cleared =
                    Box::pin(node.router().acting_for(order.user).settle(&order.table, row)).await?;
                return Ok(grpc::reply_one(Answer { cleared, ..Answer::default() }));
            }
            let master = node.master.lock().clone();
            Ok(grpc::reply_one(match master {
                Some(master) => master.obey(order).await?,
                None if order.forwarded => return Err(Status::unavailable("no server is the master yet")),
                None => node.router().order(order).await?,
            }))
        }
        ASSIGN => {
            only_root()?;
            let assignment = read_request(request).await?;
            let tenure = node.tenure.lock().clone();
            let tenure = tenure.ok_or_else(|| Status::unavailable("the server is starting"))?;
            Ok(grpc::reply_one(tenure.assign(assignment)?))
        }
        _ => {
            let client = node.router().acting_for(user.unwrap_or_default());
            let name = node.tenure.lock().as_ref().map(|tenure| tenure.instance()).unwrap_or_default();
            google::answer(google::Instance { client, name }, request).await
        }
    }
}
