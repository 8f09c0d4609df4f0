//! What a path, a lock or a barrier may be called.

use tonic::Status;

use super::Result;
use crate::MAX_NAME;

pub(super) fn validate_name(name: &[u8]) -> Result<()> {
    match name.len() {
        1..=MAX_NAME => Ok(()),
        length => {
            Err(Status::invalid_argument(format!("a name must have 1 to {MAX_NAME} bytes, not {length}")))
        }
    }
}
