//! The errors that decide what becomes of a task. After any other, it is tried again.

/// An error that another attempt would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(String);

pub fn fatal(why: impl ToString) -> anyhow::Error {
    Fatal(why.to_string()).into()
}

/// The output of these maps cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Lost {
    pub maps: Vec<usize>,
    pub why: String,
}
