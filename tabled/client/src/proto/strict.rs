//! Messages that refuse a field which they do not declare.
//!
//! Protocol Buffers skip such a field. In a request that changes the meaning: a filter of a new kind would read as no
//! filter at all. So the build scripts point the generated code at this module, which is `prost` with another
//! `skip_field`.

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
#[cfg(test)]
mod tests {
    use prost::Message;

    use crate::proto::{Family, Read};

    /// The field 63, with the value 1.
    const UNKNOWN: [u8; 3] = [0xf8, 0x03, 1];

    fn nested(number: u8, inner: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, inner.len() as u8], inner].concat()
    }

    #[test]
    fn an_unknown_field_is_refused_only_in_a_filter_or_a_rule_for_garbage() {
        assert_eq!(Read::decode(&UNKNOWN[..]).unwrap(), Read::default());
        assert_eq!(Family::decode(&UNKNOWN[..]).unwrap(), Family::default());
        let in_filter = Read::decode(&nested(4, &UNKNOWN)[..]).unwrap_err();
        let in_chain = Read::decode(&nested(4, &nested(1, &UNKNOWN))[..]).unwrap_err();
        let in_rule = Family::decode(&nested(3, &UNKNOWN)[..]).unwrap_err();
        for error in [in_filter, in_chain, in_rule] {
            assert!(error.to_string().contains("field with number 63"), "{error}");
        }
    }
}
