//! The messages of Cloud Bigtable's API. They are generated from the files in `tabled/proto`.

#[allow(dead_code, reason = "every enum comes with functions that spell its values")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

pub use generated::google::bigtable::admin::v2 as admin;
pub use generated::google::bigtable::{types, v2 as data};
