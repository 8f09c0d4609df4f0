//! The messages on the wire: the part of etcd's v3 API that lockd serves, and its own service.
//!
//! Each field is `number name: type`, as in a `.proto` file. A `oneof` is written as optional fields and an
//! enum as `int32`, which are the same on the wire. A `reply` also has the header as field 1. A call is
//! marked `read` if it can be repeated freely, and `write` if not.
#![allow(missing_docs)]

/// A message that the server sends.
pub trait Reply: prost::Message + Default + 'static {
    fn header_mut(&mut self) -> &mut etcd::ResponseHeader;
}

/// A request of a call with one reply.
pub trait Call: prost::Message + Clone + Default + 'static {
    type Reply: Reply;
    /// The call's HTTP path.
    const PATH: &'static str;
    /// Whether making the call twice could differ from making it once.
    const WRITES: bool;
}

#[doc(hidden)]
#[macro_export]
macro_rules! fields {
    ($name:ident [$($done:tt)*]) => {
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $($done)* }
    };
    ($name:ident [$($done:tt)*] $tag:tt $field:ident: $kind:ident $(<$of:ident>)? $(, $($rest:tt)*)?) => {
        field!($name [$($done)*] $tag $field ($kind $($of)?) $($($rest)*)?);
    };
}

macro_rules! field_types {
    ($d:tt $(($($kind:tt)*) => [$($attribute:tt)*] [$($type:tt)*];)*) => {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! field {
            $(($d name:ident [$d($d done:tt)*] $d tag:tt $d field:ident ($($kind)*) $d($d rest:tt)*) => {
                fields!($d name [$d($d done)* #[prost($($attribute)*, tag = $d tag)] pub $d field: $($type)*,] $d($d rest)*);
            };)*
        }
    };
}

field_types! { $
    (bool) => [bool] [bool];
    (int32) => [int32] [i32];
    (int64) => [int64] [i64];
    (uint64) => [uint64] [u64];
    (string) => [string] [String];
    (bytes) => [bytes = "bytes"] [bytes::Bytes];
    (optional int64) => [int64, optional] [Option<i64>];
    (optional bytes) => [bytes = "bytes", optional] [Option<bytes::Bytes>];
    (optional $message:ident) => [message, optional] [Option<$message>];
    (repeated int32) => [int32, repeated] [Vec<i32>];
    (repeated int64) => [int64, repeated] [Vec<i64>];
    (repeated string) => [string, repeated] [Vec<String>];
    (repeated bytes) => [bytes = "bytes", repeated] [Vec<bytes::Bytes>];
    (repeated $message:ident) => [message, repeated] [Vec<$message>];
}

macro_rules! writes {
    (read) => {
        false
    };
    (write) => {
        true
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! messages {
    () => {};
    (message $name:ident { $($fields:tt)* } $($rest:tt)*) => {
        fields!($name [] $($fields)*);
        messages!($($rest)*);
    };
    (reply $name:ident { $($fields:tt)* } $($rest:tt)*) => {
        fields!($name [] 1 header: optional<ResponseHeader>, $($fields)*);
        impl $crate::proto::Reply for $name {
            fn header_mut(&mut self) -> &mut ResponseHeader {
                self.header.get_or_insert_default()
            }
        }
        messages!($($rest)*);
    };
    ($effect:ident $path:literal ($request:ident) -> $reply:ident; $($rest:tt)*) => {
        impl $crate::proto::Call for $request {
            type Reply = $reply;
            const PATH: &'static str = $path;
            const WRITES: bool = writes!($effect);
        }
        messages!($($rest)*);
    };
}

pub mod etcd;
pub(crate) mod journal;
pub mod lockd;
