//! A whole cluster on this machine, kept in one directory.

pub mod down;
mod launch;
pub mod rescue;
mod settings;
pub mod supervisor;
pub mod up;
