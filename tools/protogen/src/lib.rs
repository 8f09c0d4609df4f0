//! Turns `.proto` files into Rust, for the build scripts of lockd and tabled. It needs no `protoc`.
//!
//! Each package becomes a file `PACKAGE.rs` in `OUT_DIR`, for the crate to `include!`. A field of type `bytes` is a `Bytes`.

use std::error::Error;

use heck::ToShoutySnakeCase;
pub use prost_build::{Config, Method, Service, ServiceGenerator};

/// Compiles `files`, which like their imports are looked for in `directories`.
pub fn generate(config: &mut Config, directories: &[&str], files: &[&str]) -> Result<(), Box<dyn Error>> {
    for directory in directories {
        println!("cargo::rerun-if-changed={directory}");
    }
    let descriptors = protox::compile(files, directories)?;
    Ok(config.bytes(["."]).compile_fds(descriptors)?)
}

/// A call's HTTP path.
pub fn path(service: &Service, method: &Method) -> String {
    format!("/{}.{}/{}", service.package, service.proto_name, method.proto_name)
}

/// The declaration of a constant that holds a call's path: `READ_ROWS` for `ReadRows`.
pub fn path_constant(service: &Service, method: &Method) -> String {
    let name = method.proto_name.to_shouty_snake_case();
    format!("pub const {name}: &str = {:?};\n", path(service, method))
}

/// Gives each call a [`path_constant`].
pub struct PathConstants;

impl ServiceGenerator for PathConstants {
    fn generate(&mut self, service: Service, code: &mut String) {
        for method in &service.methods {
            code.push_str(&path_constant(&service, method));
        }
    }
}
