//! Compiles `proto/`.

use cairn_protogen::{Config, PathConstants, generate};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut strict = Config::new();
    strict.prost_path("crate::proto::strict");
    generate(&mut strict, &["proto"], &["filter.proto", "garbage.proto"])?;

    // The others skip a field that they do not know, which a later release may have added.
    let mut lenient = Config::new();
    lenient
        .extern_path(".cairn.tabled.filter", "crate::proto::filter")
        .extern_path(".cairn.tabled.garbage", "crate::proto::garbage")
        .service_generator(Box::new(PathConstants));
    generate(&mut lenient, &["proto"], &["metadata.proto", "tabled.proto"])
}
