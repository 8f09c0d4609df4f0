//! No program's calls make a mount's memory grow without end.

use crate::{calls::*, harness::wait_until, mounts::Mounts};
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

#[test]
fn writes_that_wait_take_bounded_memory() {
    const WRITERS: usize = 400;
    let mounts = Mounts::start();
    let chunkds = mounts.chunkds();
    let files: Vec<_> = (0..WRITERS).map(|number| open(&mounts.b.join(number.to_string()), APPEND)).collect();
    let (server, data) = (mounts.mount_pid(&mounts.b), vec![b'x'; MIB - 4 * KIB]);
    chunkds.iter().for_each(|chunkd| chunkd.pause());
    let begun = AtomicUsize::new(0);
    thread::scope(|scope| {
        for file in &files {
            scope.spawn(|| {
                begun.fetch_add(1, Relaxed);
                write(file, &data).unwrap();
            });
        }
        wait_until("every write to begin", || begun.load(Relaxed) == WRITERS);
        // The master takes seconds to notice, which is ample for the mount to read all that it is going to.
        wait_until("the chunkds to be missed", || {
            text(&mounts.data.join("logs/master-1.log")).contains("is down")
        });
        chunkds.iter().for_each(|chunkd| chunkd.resume());
    });
    files.into_iter().for_each(|file| close(file).unwrap());
    assert!(server.memory("VmHWM") < 320 * MIB as u64, "{} MiB", server.memory("VmHWM") >> 20);
    assert_holds(&mounts.a.join("0"), &data);
    wait_until("the log to say that a chunkd is back", || {
        text(&mounts.data.join("logs/master-1.log")).contains("is up again")
    });
}
