//! Bounds that more than one process must agree on.

use std::time::Duration;

/// The most data in a chunk: seconds to copy, yet few enough chunks for the master to track.
pub const CHUNK_BYTES: u32 = 64 << 20;
/// The most blocks in a chunk, which bounds a replica's index when every block is one short line.
pub const CHUNK_BLOCKS: usize = 1 << 18;
/// The size that blocks aim for: enough to compress well, little enough to fetch for a small read.
pub const BLOCK_BYTES: usize = 64 << 10;
/// The longest record. A record is never split between blocks, so this is also the longest block.
pub const RECORD_BYTES: usize = 512 << 10;
/// A new file that compresses to this or less is kept in the master, which saves it a chunk.
pub const INLINE_BYTES: usize = 8 << 10;
/// The most pieces that are published in one step. They fit in a message, and take a master about a second.
pub const PIECES: usize = 1 << 17;
/// The most entries in one page of a directory's listing.
pub const PAGE_ENTRIES: usize = 2048;
/// The most nodes that one answer describes.
pub const DESCRIBED: usize = 256;
/// The most blocks in an index that is sent to a client, which is then 128 KiB.
pub const LOCATED_BLOCKS: usize = 8192;
/// The largest file, as on ext4 with room to spare.
pub const FILE_BYTES: u64 = 1 << 60;
/// The longest name in a directory, and of an extended attribute.
pub const NAME_BYTES: usize = 255;
/// The longest target of a symbolic link.
pub const LINK_BYTES: usize = 4095;
/// The most that one node's extended attributes may take, names included.
pub const XATTR_BYTES: usize = 128 << 10;
/// The most replicas that a file may ask for.
pub const REPLICAS: u8 = 16;
/// How long a client may trust what it was told under a lease, counted from when it asked.
pub const LEASE: Duration = Duration::from_secs(1);
/// How often a client with locks or open files says so.
pub const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// How often a chunkd reports to the leading master.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
