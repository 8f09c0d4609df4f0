//! Compiles `proto/`, and ties each request to its call.

use std::collections::HashSet;

use cairn_protogen::{Config, Service, ServiceGenerator, generate, path, path_constant};

/// Implements `Reply` for every reply, and `Call` for the request of every call without a stream. A call with a stream
/// gets a constant for its path.
#[derive(Default)]
struct Calls {
    /// Several calls may have the same reply.
    replies: HashSet<String>,
}

impl ServiceGenerator for Calls {
    fn generate(&mut self, service: Service, code: &mut String) {
        for method in &service.methods {
            let (request, reply) = (&method.input_type, &method.output_type);
            if self.replies.insert(method.output_proto_type.clone()) {
                code.push_str(&format!(
                    "impl crate::proto::Reply for {reply} {{
                        fn header_mut(&mut self) -> &mut crate::proto::etcd::ResponseHeader {{
                            self.header.get_or_insert_default()
                        }}
                    }}\n"
                ));
            }
            if method.client_streaming || method.server_streaming {
                code.push_str(&path_constant(&service, method));
                continue;
            }
            let path = path(&service, method);
            let writes = method.options.idempotency_level().as_str_name() != "NO_SIDE_EFFECTS";
            code.push_str(&format!(
                "impl crate::proto::Call for {request} {{
                    type Reply = {reply};
                    const PATH: &'static str = {path:?};
                    const WRITES: bool = {writes};
                }}\n"
            ));
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["etcd.proto", "lock.proto", "election.proto", "lockd.proto", "journal.proto"];
    let mut config = Config::new();
    config.service_generator(Box::new(Calls::default())).include_file("protos.rs");
    generate(&mut config, &["proto"], &files)
}
