//! Finds the separators between the fields of a line.

/// Where `separator` first stands in `text`. An empty one stands nowhere.
#[inline]
pub fn find(text: &[u8], separator: &[u8]) -> Option<usize> {
    match separator {
        [] => None,
        [byte] => memchr::memchr(*byte, text),
        _ => memchr::memmem::find(text, separator),
    }
}
