//! What lockd and tabled read before they know who calls: a connection's first request, the users file and a token.

use super::{pair, split_once};
use crate::target::{ALLOWANCE, Target};
use cairn_edge::grpc::{Authority, users::Users};
use http::{HeaderMap, HeaderValue};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADERS: u8 = 1;

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
}

/// Where the payload of the first HEADERS frame lies, or would if all of it had come.
fn first_headers(bytes: &[u8]) -> Option<std::ops::Range<usize>> {
    let mut at = PREFACE.len();
    loop {
        let [high, middle, low, kind, ..] = *bytes.get(at..)?.first_chunk::<9>()?;
        let payload = at + 9..at + 9 + u32::from_be_bytes([0, high, middle, low]) as usize;
        if kind == HEADERS {
            return Some(payload);
        }
        at = payload.end;
    }
}

pub const AUTHORITY: Target = Target {
    name: "authority",
    examples: || {
        let request = frame(HEADERS, b"\x83\x86\x45\x04/a/b\x41\x8fhttp://a.b:2379\x5f\x04grpc");
        vec![
            [PREFACE, &frame(4, &[0, 4, 0, 0, 255, 255]), &request, &frame(0, b"\x41\x02ab"), &request]
                .concat(),
        ]
    },
    mend: |_| {},
    run: |input| {
        let mended_in_pieces = |size: usize| {
            let (mut bytes, mut authority) = (input.to_vec(), Authority::default());
            bytes.chunks_mut(size).for_each(|piece| authority.mend(piece));
            bytes
        };
        let mended = mended_in_pieces(usize::MAX);
        assert!(mended == mended_in_pieces(1) && mended == mended_in_pieces(7));
        let changed: Vec<_> = (0..input.len()).filter(|at| mended[*at] != input[*at]).collect();
        let (Some(first), Some(last)) = (changed.first(), changed.last()) else { return false };
        let headers = first_headers(input).expect("only a request is changed");
        assert!(headers.contains(first) && headers.contains(last) && last - first < 127);
        // The first may be the length, which says no longer that the text is Huffman-coded.
        assert!(
            changed.iter().all(|at| mended[*at] == b'x' || at == first && mended[*at] == input[*at] & 0x7f)
        );
        true
    },
    allowance: ALLOWANCE,
};

fn with_token(token: &[u8]) -> HeaderMap {
    let name = http::header::AUTHORIZATION;
    HeaderValue::from_bytes(token).ok().map(|token| (name, token)).into_iter().collect()
}

/// The file, and a token that nobody signed.
pub const USERS: Target = Target {
    name: "users-file",
    examples: || {
        let line = |name| format!("{name}:pbkdf2-sha256:1000:{}:{}\n", "ab".repeat(16), "0f".repeat(32));
        let file = format!("lockd-users 1\n# A comment\n{}{}", line("ann"), line("bo@b"));
        vec![pair(file, format!("Bearer ann:99999999999:{}", "12".repeat(32)))]
    },
    mend: |_| {},
    run: |input| {
        let (file, token) = split_once(input);
        let Ok(users) = Users::parse(&String::from_utf8_lossy(file)) else { return false };
        assert!(users.caller(&with_token(token)).is_err());
        if let Some(token) = users.token_for("ann") {
            assert_eq!(users.caller(&with_token(token.as_bytes())).ok(), Some("ann"));
        }
        true
    },
    allowance: ALLOWANCE,
};
