//! Messages that refuse a field which they do not declare.
//!
//! Protocol Buffers skip such a field. In a request that changes the meaning: a filter of a new kind would read as no
//! filter at all. So the derived code is pointed at this module, which is `prost` with another `skip_field`.

pub use prost::*;

pub mod encoding {
    pub use prost::encoding::*;

    #[expect(deprecated, reason = "prost has no other way to make this error")]
    pub fn skip_field(
        _: WireType,
        number: u32,
        _: &mut impl ::bytes::Buf,
        _: DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        Err(prost::DecodeError::new(format!("tabled does not support the field with number {number}")))
    }
}

/// A field is `number name: Rust's type as the type on the wire`. A message's `oneof`s follow its other fields.
macro_rules! strict_messages {
    ($(
        message $name:ident { $($tag:tt $field:ident: $type:ty as $($kind:ident $(= $how:tt)?)+),* $(,)? }
        $(oneof $choice:ident: $choices:ident {
            $($case_tag:tt $case:ident: $case_type:ty as $case_kind:ident),* $(,)?
        })*;
    )*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        #[prost(prost_path = "crate::proto::strict")]
        pub struct $name {
            $(#[prost($($kind $(= $how)?),+, tag = $tag)] pub $field: $type,)*
            $(#[prost(oneof($choices), tags($($case_tag),*))] pub $choice: Option<$choices>,)*
        }
        $(
            #[derive(Clone, PartialEq, prost::Oneof)]
            pub enum $choices {
                $(#[prost($case_kind, tag = $case_tag)] $case($case_type),)*
            }
        )*
    )*};
}

pub(super) use strict_messages;
