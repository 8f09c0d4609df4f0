//! Who is calling, and which code takes the call.

use std::sync::{Arc, Weak};

use cairn_edge::grpc::{self, Request, Response};
use cairn_lockd::proto::Call;
use cairn_lockd::proto::etcd::{AuthenticateRequest, AuthenticateResponse};
use cairn_tabled_client::access::User;
use cairn_tabled_client::order::{Envelope, Order};
use cairn_tabled_client::proto::{
    ASSIGN, Answer, EXECUTE, ORDER, Op, Ops, OrderRequest, Outcome, Outcomes, Result,
};
use futures::future::BoxFuture;
use tonic::{Code, Status};

use super::Roles;
use crate::google::{self, read_request};

/// Lets a server's own router call it without a connection.
pub(super) struct Home(pub Weak<Roles>);

impl cairn_tabled_client::Home for Home {
    fn execute(&self, ops: Vec<Op>) -> BoxFuture<'static, Result<Vec<Outcome>>> {
        let roles = self.0.upgrade();
        Box::pin(async move {
            execute(&*roles.ok_or_else(|| Status::unavailable("the server has stopped"))?, ops).await
        })
    }
}

async fn execute(roles: &Roles, ops: Vec<Op>) -> Result<Vec<Outcome>> {
    let Some(tenure) = roles.tenure.lock().clone() else { return Ok(vec![Outcome::moved(); ops.len()]) };
    let work = tokio::task::spawn_blocking(move || (tenure.execute(ops), tenure.log.confirm()));
    let (outcomes, confirmed) = work.await.map_err(|error| Status::unavailable(error.to_string()))?;
    confirmed.await.map(|()| outcomes)
}

pub(super) async fn answer(roles: Arc<Roles>, request: Request) -> Result<Response> {
    if request.uri().path() == AuthenticateRequest::PATH {
        let users =
            roles.users.as_ref().ok_or_else(|| Status::failed_precondition("this server has no users"))?;
        let AuthenticateRequest { name, password } = grpc::read_one(request).await?;
        let token = users.log_in(name, password).await?;
        return Ok(grpc::reply_one(AuthenticateResponse { header: None, token }));
    }
    let caller = caller(&roles, &request)?;
    match request.uri().path() {
        EXECUTE => {
            let Ops { mut ops } = read_request(request).await?;
            if caller != User::Root {
                for op in &mut ops {
                    op.user = caller.encode();
                }
            }
            Ok(grpc::reply_one(Outcomes { outcomes: execute(&roles, ops).await? }))
        }
        ORDER => {
            let mut envelope = Envelope::try_from(read_request::<OrderRequest>(request).await?)?;
            if let Order::Store(_) = envelope.order {
                check_is_server(&caller)?;
            }
            if caller != User::Root {
                envelope.user = caller;
            }
            order(&roles, envelope).await.map(grpc::reply_one)
        }
        ASSIGN => {
            check_is_server(&caller)?;
            let assignment = read_request(request).await?;
            let tenure = roles.tenure.lock().clone();
            let tenure = tenure.ok_or_else(|| Status::unavailable("the server is starting"))?;
            Ok(grpc::reply_one(tenure.assign(assignment)?))
        }
        _ => {
            let client = roles.node.router.acting_for(caller);
            let name = roles.tenure.lock().as_ref().map(|tenure| tenure.instance()).unwrap_or_default();
            google::answer(google::Instance { client, name }, request).await
        }
    }
}

/// Only root may speak for others, as a server does when it passes a call on.
fn caller(roles: &Roles, request: &Request) -> Result<User> {
    let Some(users) = &roles.users else { return Ok(User::Root) };
    match users.caller(request.headers()) {
        Ok("root") => Ok(User::Root),
        Ok(name) => Ok(User::Named(name.to_owned())),
        Err(status) if status.code() == Code::InvalidArgument => {
            Err(Status::unauthenticated("the server needs a user and a password"))
        }
        Err(status) => Err(status),
    }
}

fn check_is_server(caller: &User) -> Result<()> {
    match caller {
        User::Root => Ok(()),
        User::Named(_) => Err(Status::permission_denied("only servers make this call")),
    }
}

async fn order(roles: &Roles, envelope: Envelope) -> Result<Answer> {
    let router = &roles.node.router;
    if let Order::ClearRow { table, row } = &envelope.order {
        let cleared = Box::pin(router.acting_for(envelope.user).settle(table, row)).await?;
        return Ok(Answer { cleared, ..Answer::default() });
    }
    let master = roles.master.lock().clone();
    match master {
        Some(master) => master.obey(envelope).await,
        None if envelope.forwarded => Err(Status::unavailable("no server is the master yet")),
        None => router.order(envelope).await,
    }
}
