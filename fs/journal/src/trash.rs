//! Keeping a store's own used-up files out of Cairn's trash.
//!
//! Each is marked just before it goes, and not the store's directory. So the trash still has a store that its
//! user has deleted, and whatever else the user keeps in that directory.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use rustix::fs::{XattrFlags, setxattr};

/// Has the trash keep nothing of a file, or of what is below a directory. Elsewhere than on a mount it has no effect.
pub fn skip_trash(path: &Path) {
    // If it fails, the trash merely holds more.
    let _ = setxattr(path, "user.cairn.trash", b"0", XattrFlags::empty());
}

/// Deletes a file for good. One that has another name must not be marked, and takes no room in the trash.
pub fn discard(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.nlink() == 1 {
        skip_trash(path);
    }
    fs::remove_file(path)
}
