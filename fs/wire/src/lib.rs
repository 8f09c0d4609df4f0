//! What all of Cairn's processes share.
