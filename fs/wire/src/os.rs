//! The real machine: Linux behind the `Host` and `Disk` interfaces.

use crate::{
    disk::{Disk, DiskFile, PAGE_BYTES},
    host::{Host, Link, Listener, Work},
    time::Time,
};
use futures::{FutureExt, future::BoxFuture};
use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::SystemTime,
};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
};

pub(crate) const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// The user and group that this process acts as.
pub fn owner() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

pub struct OsHost {
    name: String,
    boot: u64,
    runtime: tokio::runtime::Handle,
}

impl OsHost {
    /// This machine, under its host name unless given another. Call it inside a Tokio runtime.
    pub fn shared(name: Option<String>) -> io::Result<Arc<dyn Host>> {
        // Now, while there are descriptors to spare.
        LazyLock::force(&LOOPBACK_NETWORK);
        let name = match name {
            Some(name) => name,
            None => fs::read_to_string("/proc/sys/kernel/hostname")?.trim().to_owned(),
        };
        let boot_id = blake3::hash(&fs::read(BOOT_ID)?);
        let boot = bytes::Buf::get_u64_le(&mut &boot_id.as_bytes()[..]);
        Ok(Arc::new(OsHost { name, boot, runtime: tokio::runtime::Handle::current() }))
    }
}

impl Host for OsHost {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn boot(&self) -> u64 {
        self.boot
    }

    fn now(&self) -> Time {
        SystemTime::now().into()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Link>> {
        let address = address.to_owned();
        async move {
            let stream = TcpStream::connect(address).await?;
            link(stream.local_addr()?, stream.peer_addr()?, stream)
        }
        .boxed()
    }

    fn open_to_read(&self, path: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::open(path)?))
    }

    fn start_blocking(&self, work: Work) {
        self.runtime.spawn_blocking(work);
    }

    fn start_computing(&self, work: Work) {
        PROCESSORS.spawn_blocking(work);
    }
}

/// Only its pool of threads is used, which has one for each processor and takes work in order.
static PROCESSORS: LazyLock<Runtime> = LazyLock::new(|| {
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    let pool = Builder::new_current_thread().max_blocking_threads(count).thread_name("compute").build();
    pool.expect("a runtime without I/O needs nothing from the system")
});

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Link>> {
        async move {
            let (stream, caller) = TcpListener::accept(self).await?;
            link(caller, stream.local_addr()?, stream)
        }
        .boxed()
    }
}

/// Tells this process's loopback network from that of any other machine or container. Without it, every
/// connection uses TLS.
static LOOPBACK_NETWORK: LazyLock<Option<String>> = LazyLock::new(|| {
    let boot = fs::read_to_string(BOOT_ID).ok()?;
    let namespace = fs::read_link("/proc/self/ns/net").ok()?;
    Some(format!("{} {}", boot.trim(), namespace.display()))
});

fn link(caller: SocketAddr, server: SocketAddr, stream: TcpStream) -> io::Result<Link> {
    stream.set_nodelay(true)?;
    // Without this, the connection of a machine that lost power would stay open for ever.
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    let [caller, server] = [caller, server].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
    let network =
        LOOPBACK_NETWORK.as_ref().filter(|_| caller.ip().is_loopback() && server.ip().is_loopback());
    let loopback = network.map(|network| format!("{network} {caller} {server}"));
    Ok(Link { socket: Box::new(stream), loopback })
}

/// A directory that only this process uses, and only its owner can read.
pub struct OsDisk {
    path: PathBuf,
    directory: File,
}

impl OsDisk {
    /// Creates the directory if need be, and locks it.
    pub fn shared(path: &Path) -> io::Result<Arc<dyn Disk>> {
        let open = || {
            let missing = path.ancestors().take_while(|step| !step.exists()).count();
            fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            for parent in path.canonicalize()?.ancestors().skip(1).take(missing) {
                File::open(parent)?.sync_all()?;
            }
            let directory = File::open(path)?;
            match directory.try_lock() {
                Ok(()) => Ok(directory),
                Err(fs::TryLockError::Error(error)) => Err(error),
                Err(fs::TryLockError::WouldBlock) => {
                    Err(io::Error::new(io::ErrorKind::ResourceBusy, "another Cairn server is using it"))
                }
            }
        };
        let directory = open().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot use data directory {}: {error}", path.display()))
        })?;
        Ok(Arc::new(OsDisk { path: path.to_owned(), directory }))
    }

    fn file(&self, name: &str, new: bool) -> io::Result<Arc<dyn DiskFile>> {
        let path = self.path.join(name);
        Ok(Arc::new(File::options().read(true).write(true).create_new(new).mode(0o600).open(path)?))
    }
}

impl Disk for OsDisk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, true)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.file(name, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let Some(metadata) = crate::disk::if_found(entry.metadata())?.filter(fs::Metadata::is_file) {
                files.push((entry.file_name().to_string_lossy().into_owned(), metadata.len()));
            }
        }
        files.sort();
        Ok(files)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.directory)?;
        Ok(space.f_bavail * space.f_frsize)
    }

    fn size_of(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn device(&self) -> Option<u64> {
        self.directory.metadata().ok().map(|metadata| metadata.dev())
    }
}

impl DiskFile for File {
    fn read_at(&self, at: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, at)
    }

    fn write_at(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, at)
    }

    /// Whole pages go round the page cache, which spares the sync the kernel's writeback.
    fn write_last(&self, at: u64, before: &[u8], bytes: &[u8]) -> io::Result<()> {
        use rustix::fs::{OFlags, fcntl_setfl};
        if fcntl_setfl(self, OFlags::DIRECT).is_err() {
            return self.write_all_at(bytes, at);
        }
        let len = (before.len() + bytes.len()).next_multiple_of(PAGE_BYTES);
        let mut buffer = vec![0; len + PAGE_BYTES];
        let aligned = buffer.as_ptr().align_offset(PAGE_BYTES);
        let pages = &mut buffer[aligned..aligned + len];
        pages[..before.len()].copy_from_slice(before);
        pages[before.len()..][..bytes.len()].copy_from_slice(bytes);
        let written = self.write_all_at(pages, at - before.len() as u64);
        fcntl_setfl(self, OFlags::empty())?;
        match written {
            // The filesystem wants larger units.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.write_all_at(bytes, at),
            written => written,
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn read_cached(&self, at: u64, len: usize) -> Option<Vec<u8>> {
        let mut out = Vec::<u8>::with_capacity(len);
        let target = libc::iovec { iov_base: out.as_mut_ptr().cast(), iov_len: len };
        // SAFETY: the kernel writes at most `len` bytes, into a buffer with that capacity.
        let read = unsafe { libc::preadv2(self.as_raw_fd(), &target, 1, at as i64, libc::RWF_NOWAIT) };
        (read == len as isize).then(|| {
            // SAFETY: the kernel has just written all `len` bytes.
            unsafe { out.set_len(len) };
            out
        })
    }

    fn allocate(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (flags, len) = (rustix::fs::FallocateFlags::empty(), range.end - range.start);
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(self, flags, range.start, len)) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.write_zeros(range),
            allocated => Ok(allocated?),
        }
    }

    fn hole_bytes(&self, before: u64) -> io::Result<u64> {
        use rustix::fs::{SeekFrom, seek};
        let (end, mut at, mut bytes) = (before.min(self.size()?), 0, 0);
        while at < end {
            let hole = seek(self, SeekFrom::Hole(at))?.min(end);
            at = match seek(self, SeekFrom::Data(hole)) {
                Err(rustix::io::Errno::NXIO) => end,
                data => data?.min(end),
            };
            bytes += at - hole;
        }
        Ok(bytes)
    }

    fn forget_range(&self, range: std::ops::Range<u64>) {
        let page = PAGE_BYTES as u64;
        let (start, end) = (range.start.next_multiple_of(page), range.end / page * page);
        if let Some(len) = std::num::NonZero::new(end.saturating_sub(start)) {
            let _advice_only = rustix::fs::fadvise(self, start, Some(len), rustix::fs::Advice::DontNeed);
        }
    }

    fn forget_cached(&self) {
        let _advice_only = rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed);
    }
}
