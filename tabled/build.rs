//! Compiles `proto/`. The messages that it shares with tabled's own calls come from the client's crate.

use cairn_protogen::{Config, PathConstants, generate};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = Config::new();
    config
        .extern_path(".cairn.tabled", "::cairn_tabled_client::proto")
        .prost_path("::cairn_tabled_client::proto::strict")
        // These are large and rare, and a request may have 100,000 mutations.
        .boxed(".google.bigtable.v2.Mutation.change.add_to_cell")
        .boxed(".google.bigtable.v2.Mutation.change.merge_to_cell")
        .service_generator(Box::new(PathConstants))
        .include_file("protos.rs");
    generate(&mut config, &["proto", "client/proto"], &["data.proto", "admin.proto"])
}
