//! The calls that a master takes.

mod change;
mod reply;
mod request;
mod rules;

pub use crate::heartbeat::{Heartbeat, Load};
pub use change::{Change, Changed, Role};
pub use reply::{Answer, Failure, Identity, Mark, Recall, Reply};
pub use request::{Detail, Guard, Question, Request, RequestId, Stamp, Unsynced, Wish};
pub use rules::{Directories, Growth, Rules, Sealing, SliceWork};
