//! What the mount tells the kernel unasked.
//!
//! A notice can wait for a lock that the kernel holds for one of its requests, and not even `kill -9` ends that
//! wait. A thread that is stuck so would keep its process's descriptors open: the keeper would not learn of
//! the death, and the request would never be answered. So notices are sent from threads that have a table of
//! descriptors of their own.

use cairn_client::internal::ids::Inode;
use std::{
    fs::File,
    io::{self, Write},
    os::fd::RawFd,
    sync::{Arc, mpsc},
    thread,
};
use tokio::sync::oneshot;

/// The codes and the flag are those of the kernel's `fuse.h`.
const INVALIDATE_INODE: i32 = 2;
const INVALIDATE_ENTRY: i32 = 3;
const STORE: i32 = 4;
const RESEND: i32 = 7;
const EXPIRE_ONLY: u32 = 1;
const HEADER_BYTES: usize = 16;

/// A notice fails for what the kernel does not have, which is as good, so none of these returns an error.
pub struct Kernel<'a>(pub &'a File);

impl Kernel<'_> {
    fn send(&self, code: i32, fields: &[&[u8]]) {
        let body = fields.concat();
        let len = (HEADER_BYTES + body.len()) as u32;
        let notice = [&len.to_ne_bytes()[..], &code.to_ne_bytes(), &0u64.to_ne_bytes(), &body].concat();
        let mut device = self.0;
        drop(device.write(&notice));
    }

    /// This one never waits.
    pub fn forget_attributes(&self, inode: Inode) {
        self.invalidate(inode, -1);
    }

    pub fn drop_pages(&self, inode: Inode, from: u64) {
        self.invalidate(inode, from as i64);
    }

    fn invalidate(&self, inode: Inode, from: i64) {
        self.send(INVALIDATE_INODE, &[&inode.0.to_ne_bytes(), &from.to_ne_bytes(), &0i64.to_ne_bytes()]);
    }

    pub fn store(&self, inode: Inode, offset: u64, data: &[u8]) {
        let len = (data.len() as u32).to_ne_bytes();
        self.send(STORE, &[&inode.0.to_ne_bytes(), &offset.to_ne_bytes(), &len, &[0; 4], data]);
    }

    /// Has the name looked up at its next use.
    pub fn expire_name(&self, parent: Inode, name: &[u8]) {
        self.invalidate_name(parent, name, EXPIRE_ONLY);
    }

    /// Forgets the name, and unmounts whatever is on it or below it.
    pub fn drop_name(&self, parent: Inode, name: &[u8]) {
        self.invalidate_name(parent, name, 0);
    }

    fn invalidate_name(&self, parent: Inode, name: &[u8], flags: u32) {
        let len = (name.len() as u32).to_ne_bytes();
        self.send(INVALIDATE_ENTRY, &[&parent.0.to_ne_bytes(), &len, &flags.to_ne_bytes(), name, &[0]]);
    }

    pub fn resend(&self) {
        self.send(RESEND, &[]);
    }
}

type Job = Box<dyn FnOnce(Kernel<'_>) + Send>;

pub struct Notices {
    device: Arc<File>,
    jobs: mpsc::Sender<Job>,
}

impl Notices {
    /// The threads keep a copy of every descriptor that is open now, except `withheld`. So call it once the
    /// runtime exists, which they must be able to wake, and before any connection is made.
    pub fn start(device: File, withheld: Vec<RawFd>) -> io::Result<Notices> {
        let (device, (jobs, queue)) = (Arc::new(device), mpsc::channel::<Job>());
        let (report, started) = mpsc::channel();
        let shared_device = device.clone();
        thread::Builder::new().name("notices".into()).spawn(move || {
            drop(report.send(separate_descriptors(&withheld)));
            // One job may wait for another, so each has a thread. There is at most one for each call that waits.
            for job in queue {
                let device = shared_device.clone();
                thread::spawn(move || job(Kernel(&device)));
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Notices { device, jobs })
    }

    /// Starts the job at once. The future, which may be dropped, ends when the job has.
    pub(crate) fn send<J>(&self, job: J) -> impl Future<Output = ()> + use<J>
    where
        J: FnOnce(Kernel<'_>) + Send + 'static,
    {
        let (done, ended) = oneshot::channel::<()>();
        drop(self.jobs.send(Box::new(move |kernel| {
            job(kernel);
            drop(done);
        })));
        async move { drop(ended.await) }
    }

    pub(crate) fn forget_attributes(&self, inode: Inode) {
        Kernel(&self.device).forget_attributes(inode);
    }
}

fn separate_descriptors(withheld: &[RawFd]) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    if unsafe { libc::unshare(libc::CLONE_FILES) } < 0 {
        return Err(io::Error::last_os_error());
    }
    for descriptor in withheld {
        // SAFETY: this closes only the thread's own copy, which nothing on the thread refers to.
        unsafe { libc::close(*descriptor) };
    }
    Ok(())
}
