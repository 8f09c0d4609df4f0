//! Keys of several parts whose bytes sort as the parts do. No part's encoding is a prefix of another's.

/// Ends with 0 0. A 0 in the text becomes 0 255.
pub fn put_text(key: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = memchr::memchr(0, text) {
        key.extend_from_slice(&text[..=at]);
        key.push(255);
        text = &text[at + 1..];
    }
    key.extend_from_slice(text);
    key.extend_from_slice(&[0, 0]);
}

/// Removes the text at the start of `key`.
pub fn take_text(key: &mut &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    while let Some(at) = memchr::memchr(0, key) {
        text.extend_from_slice(&key[..at]);
        let escaped = key.get(at + 1) == Some(&255);
        *key = key.get(at + 2..).unwrap_or_default();
        if !escaped {
            break;
        }
        text.push(0);
    }
    text
}

pub fn put_float(key: &mut Vec<u8>, value: f64) {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    key.extend_from_slice(&(if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }).to_be_bytes());
}

pub fn float(bytes: [u8; 8]) -> f64 {
    let bits = u64::from_be_bytes(bytes);
    f64::from_bits(if bits >> 63 == 1 { bits & !(1 << 63) } else { !bits })
}

/// Reverses the order of the parts that were put after the first `from` bytes.
pub fn reverse(key: &mut [u8], from: usize) {
    key[from..].iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_keep_their_order_whatever_follows() {
        let texts: [&[u8]; 6] = [b"", b"\0", b"\0\0", b"\0a", b"a", b"a\0\xff"];
        let keys = texts.map(|text| {
            let mut key = Vec::new();
            put_text(&mut key, text);
            key.push(255);
            let mut rest = &key[..];
            assert_eq!((take_text(&mut rest), rest), (text.to_vec(), &[255][..]));
            key
        });
        assert!(keys.is_sorted());
    }

    #[test]
    fn floats_keep_their_order() {
        let keys = [-1e300, -1.5, 0.0, 1e-300, 2.0, 1e300].map(|value| {
            let mut key = Vec::new();
            put_float(&mut key, value);
            assert_eq!(float(key[..].try_into().unwrap()), value);
            key
        });
        assert!(keys.is_sorted());
    }
}
