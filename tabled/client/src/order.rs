//! What clients and servers ask of the master, and how that travels.

use bytes::Bytes;
use tonic::Status;

use crate::access::User;
use crate::proto::order_request::Kind;
use crate::proto::{self, Alter, Configure, Create, LoadStep, OrderRequest, Range, Result, Store};

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Asks for the tables that the user may see, and the store's settings.
    List,
    /// Asks for a table's schema, and where its tablets are.
    Locate { table: String },
    /// Asks for a timestamp later than all that were given before.
    Timestamp,
    /// Makes, changes or drops a table. The answer has the table as it is afterwards.
    Change { table: String, change: Change },
    /// Returns once all of a table's tablets have been compacted.
    Compact { table: String },
    /// Takes one step of a load that is all or nothing.
    Load { staging: String, step: Load },
    /// Changes the store's settings.
    Configure(Configure),
    /// Gives the store this name if it has none, and fails if it has another.
    ClaimInstance(String),
    /// Records a tablet's files. Only its server sends this.
    Store(Store),
    /// Finishes or undoes the transaction that has locked a row. Any server does this itself.
    ClearRow { table: String, row: Bytes },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create(Create),
    Alter(Alter),
    Drop,
    DropRows(Range),
    /// Makes a table of this name with the same content.
    SnapshotTo(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Load {
    Begin { target: String },
    Renew,
    Commit,
    Discard,
}

/// An order, with what travels beside it.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    /// The same in every attempt, so that the order takes effect once.
    pub id: i64,
    pub user: User,
    /// A server has sent it to the one that it takes for the master, so it is not passed on again.
    pub forwarded: bool,
    pub order: Order,
}

impl Envelope {
    pub fn new(user: User, order: Order) -> Envelope {
        Envelope { id: rand::random_range(1..i64::MAX), user, forwarded: false, order }
    }
}

impl From<Envelope> for OrderRequest {
    fn from(Envelope { id, user, forwarded, order }: Envelope) -> OrderRequest {
        let (table, kind) = match order {
            Order::List => (String::new(), Kind::List(true)),
            Order::Locate { table } => (table, Kind::Locate(true)),
            Order::Timestamp => (String::new(), Kind::Timestamp(true)),
            Order::Change { table, change } => (table, change.into()),
            Order::Compact { table } => (table, Kind::Compact(true)),
            Order::Load { staging, step } => (staging, Kind::Load(step.into())),
            Order::Configure(change) => (String::new(), Kind::Configure(change)),
            Order::ClaimInstance(name) => (String::new(), Kind::ClaimInstance(name)),
            Order::Store(store) => (String::new(), Kind::Store(store)),
            Order::ClearRow { table, row } => (table, Kind::ClearRow(row)),
        };
        OrderRequest { id, user: user.encode(), table, forwarded, kind: Some(kind) }
    }
}

impl From<Change> for Kind {
    fn from(change: Change) -> Kind {
        match change {
            Change::Create(create) => Kind::Create(create),
            Change::Alter(alter) => Kind::Alter(alter),
            Change::Drop => Kind::Drop(true),
            Change::DropRows(rows) => Kind::DropRows(rows),
            Change::SnapshotTo(name) => Kind::SnapshotTo(name),
        }
    }
}

impl From<Load> for proto::Load {
    fn from(load: Load) -> proto::Load {
        let (step, target) = match load {
            Load::Begin { target } => (LoadStep::Begin, target),
            Load::Renew => (LoadStep::Renew, String::new()),
            Load::Commit => (LoadStep::Commit, String::new()),
            Load::Discard => (LoadStep::Discard, String::new()),
        };
        proto::Load { step: step.into(), target }
    }
}

impl TryFrom<OrderRequest> for Envelope {
    type Error = Status;

    fn try_from(OrderRequest { id, user, table, forwarded, kind }: OrderRequest) -> Result<Envelope> {
        let order = match kind {
            Some(Kind::List(true)) => Order::List,
            Some(Kind::Locate(true)) => Order::Locate { table },
            Some(Kind::Timestamp(true)) => Order::Timestamp,
            Some(Kind::Create(create)) => Order::Change { table, change: Change::Create(create) },
            Some(Kind::Alter(alter)) => Order::Change { table, change: Change::Alter(alter) },
            Some(Kind::Drop(true)) => Order::Change { table, change: Change::Drop },
            Some(Kind::DropRows(rows)) => Order::Change { table, change: Change::DropRows(rows) },
            Some(Kind::SnapshotTo(name)) => Order::Change { table, change: Change::SnapshotTo(name) },
            Some(Kind::Compact(true)) => Order::Compact { table },
            Some(Kind::Load(load)) => Order::Load { staging: table, step: load.try_into()? },
            Some(Kind::Configure(change)) => Order::Configure(change),
            Some(Kind::ClaimInstance(name)) => Order::ClaimInstance(name),
            Some(Kind::Store(store)) => Order::Store(store),
            Some(Kind::ClearRow(row)) => Order::ClearRow { table, row },
            Some(
                Kind::List(false)
                | Kind::Locate(false)
                | Kind::Timestamp(false)
                | Kind::Drop(false)
                | Kind::Compact(false),
            )
            | None => return Err(Status::unimplemented("this server does not know the order; upgrade it")),
        };
        Ok(Envelope { id, user: User::decode(&user), forwarded, order })
    }
}

impl TryFrom<proto::Load> for Load {
    type Error = Status;

    fn try_from(proto::Load { step, target }: proto::Load) -> Result<Load> {
        match LoadStep::try_from(step) {
            Ok(LoadStep::Begin) => Ok(Load::Begin { target }),
            Ok(LoadStep::Renew) => Ok(Load::Renew),
            Ok(LoadStep::Commit) => Ok(Load::Commit),
            Ok(LoadStep::Discard) => Ok(Load::Discard),
            Err(_) => Err(Status::unimplemented("this server does not know the step of a load; upgrade it")),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tonic::Code;

    use super::*;

    fn decode(bytes: &[u8]) -> Result<Envelope> {
        OrderRequest::decode(bytes).unwrap().try_into()
    }

    #[test]
    fn every_order_has_the_bytes_that_release_0_7_sends() {
        let table = || "t".to_owned();
        let change = |change| Order::Change { table: table(), change };
        let load = |step| Order::Load { staging: table(), step };
        let orders: [(Order, &[u8]); 17] = [
            (Order::List, b"\x20\x01"),
            (Order::Locate { table: table() }, b"\x1a\x01t\x28\x01"),
            (change(Change::Create(Create::default())), b"\x1a\x01t\x32\x00"),
            (change(Change::Alter(Alter::default())), b"\x1a\x01t\x3a\x00"),
            (change(Change::Drop), b"\x1a\x01t\x40\x01"),
            (change(Change::DropRows(Range::default())), b"\x1a\x01t\x4a\x00"),
            (change(Change::SnapshotTo("u".into())), b"\x1a\x01t\x52\x01u"),
            (Order::Compact { table: table() }, b"\x1a\x01t\x58\x01"),
            (Order::Timestamp, b"\x60\x01"),
            (Order::Store(Store::default()), b"\x6a\x00"),
            (Order::ClaimInstance("i".into()), b"\x7a\x01i"),
            (Order::Configure(Configure::default()), b"\x82\x01\x00"),
            (Order::ClearRow { table: table(), row: "r".into() }, b"\x1a\x01t\x8a\x01\x01r"),
            (load(Load::Begin { target: "u".into() }), b"\x1a\x01t\xa2\x01\x03\x12\x01u"),
            (load(Load::Renew), b"\x1a\x01t\xa2\x01\x02\x08\x01"),
            (load(Load::Commit), b"\x1a\x01t\xa2\x01\x02\x08\x02"),
            (load(Load::Discard), b"\x1a\x01t\xa2\x01\x02\x08\x03"),
        ];
        for (order, bytes) in orders {
            let envelope = Envelope { id: 0, user: User::Root, forwarded: false, order };
            assert_eq!(decode(bytes).unwrap(), envelope);
            assert_eq!(OrderRequest::from(envelope).encode_to_vec(), bytes);
        }
    }

    #[test]
    fn the_envelope_has_the_bytes_that_release_0_7_sends() {
        let bytes = b"\x08\x07\x12\x03ann\x20\x01\x70\x01";
        let envelope =
            Envelope { id: 7, user: User::Named("ann".into()), forwarded: true, order: Order::List };
        assert_eq!(decode(bytes).unwrap(), envelope);
        assert_eq!(OrderRequest::from(envelope).encode_to_vec(), bytes);
    }

    #[test]
    fn an_order_that_this_release_lacks_is_refused() {
        let unknown_kind = b"\x1a\x01t\xf8\x01\x01".as_slice();
        let unknown_step = b"\x1a\x01t\xa2\x01\x02\x08\x09";
        let drop_is_false = b"\x1a\x01t\x40\x00";
        for bytes in [unknown_kind, unknown_step, drop_is_false] {
            assert_eq!(decode(bytes).unwrap_err().code(), Code::Unimplemented);
        }
    }
}
