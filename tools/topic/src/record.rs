//! The records of a segment. `docs/internals/tools.md` has the table.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use crate::state::{Position, Settings, State, View};

const MAGIC: &[u8; 3] = b"TPC";
const VERSION: u8 = 1;
const NO_LIMIT: u64 = u64::MAX;
/// No topic has had this many messages or segments. Counting on from a lower number cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 63;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    /// The state at the last segment's seal. It comes first, and proves that the seal leads here.
    Begin(State),
    /// `packed` has `count` messages, each after its length.
    Messages {
        time: u64,
        count: u64,
        packed: Bytes,
    },
    Join {
        id: u64,
        name: String,
    },
    Leave {
        id: u64,
    },
    Settings(Settings),
    /// Ends a segment, and names the next. The first one voids all that follows it.
    Seal {
        time: u64,
        next: u64,
    },
}

pub(crate) fn pack(packed: &mut Vec<u8>, message: &[u8]) {
    packed.put_u32_le(message.len() as u32);
    packed.put_slice(message);
}

/// Takes the first message off `packed`.
pub(crate) fn unpack(packed: &mut Bytes) -> Option<Bytes> {
    let length = packed.try_get_u32_le().ok()? as usize;
    (length <= packed.len()).then(|| packed.split_to(length))
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        let mut rest = Vec::new();
        let (kind, numbers) = match self {
            Record::Begin(State { position, view, settings, time, begun }) => {
                for (name, id) in &view.members {
                    rest.put_u64_le(*id);
                    pack(&mut rest, name.as_bytes());
                }
                (0, [[position.message, position.view, *time, *begun], settings_to(settings)].concat())
            }
            Record::Messages { time, packed, .. } => return [&start(1, &[*time])[..], packed].concat(),
            Record::Join { id, name } => {
                pack(&mut rest, name.as_bytes());
                (2, vec![*id])
            }
            Record::Leave { id } => (3, vec![*id]),
            Record::Settings(settings) => (4, settings_to(settings).to_vec()),
            Record::Seal { time, next } => (5, vec![*time, *next]),
        };
        [start(kind, &numbers), rest].concat()
    }

    pub fn decode(bytes: Vec<u8>) -> Result<Record, String> {
        match bytes.strip_prefix(MAGIC) {
            Some(&[VERSION, kind, ..]) => {
                decode_body(kind, Bytes::from(bytes).split_off(5)).ok_or("a record is malformed".to_owned())
            }
            Some([version, _, ..]) => Err(format!("it has topic format version {version}; upgrade")),
            _ => Err("it is not a segment of a topic".to_owned()),
        }
    }
}

fn start(kind: u8, numbers: &[u64]) -> Vec<u8> {
    MAGIC
        .iter()
        .copied()
        .chain([VERSION, kind])
        .chain(numbers.iter().flat_map(|number| number.to_le_bytes()))
        .collect()
}

fn decode_body(kind: u8, mut body: Bytes) -> Option<Record> {
    let body = &mut body;
    let number = |body: &mut Bytes| body.try_get_u64_le().ok();
    let name = |body: &mut Bytes| String::from_utf8(unpack(body)?.into()).ok();
    let settings = |body: &mut Bytes| {
        let limit = |value| Some(value).filter(|&value| value != NO_LIMIT);
        Some(Settings {
            segment_size: number(body)?,
            segment_age: Duration::from_millis(number(body)?),
            keep_size: limit(number(body)?),
            keep_age: limit(number(body)?).map(Duration::from_millis),
        })
    };
    let record = match kind {
        0 => {
            let message = number(body).filter(|&message| message < MAX_COUNT)?;
            let position = Position { message, view: number(body)? };
            let (time, begun, settings) = (number(body)?, number(body)?, settings(body)?);
            let mut view = View { number: position.view, ..Default::default() };
            while let Some(id) = number(body) {
                view.members.insert(name(body)?, id);
            }
            Record::Begin(State { position, view, settings, time, begun })
        }
        1 => {
            let (time, packed) = (number(body)?, std::mem::take(body));
            let (mut rest, mut count) = (&packed[..], 0);
            while !rest.is_empty() {
                let (length, after) = rest.split_first_chunk()?;
                (rest, count) = (after.get(u32::from_le_bytes(*length) as usize..)?, count + 1);
            }
            Record::Messages { time, count, packed }
        }
        2 => Record::Join { id: number(body)?, name: name(body)? },
        3 => Record::Leave { id: number(body)? },
        4 => Record::Settings(settings(body)?),
        5 => Record::Seal { time: number(body)?, next: number(body)? },
        _ => return None,
    };
    body.is_empty().then_some(record)
}

fn settings_to(settings: &Settings) -> [u64; 4] {
    let milliseconds = |age: Duration| age.as_millis().try_into().unwrap_or(NO_LIMIT);
    let keep =
        [settings.keep_size, settings.keep_age.map(milliseconds)].map(|limit| limit.unwrap_or(NO_LIMIT));
    [settings.segment_size, milliseconds(settings.segment_age), keep[0], keep[1]]
}
