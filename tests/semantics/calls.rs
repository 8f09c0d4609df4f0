//! System calls as tests need them: with exact flags, and with every error, that of `close` too.

use rand::{Rng, SeedableRng, rngs::StdRng};
use rustix::fs::{Mode, OFlags};
use std::{
    fmt::Debug,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, IntoRawFd},
        unix::fs::FileExt,
    },
    path::Path,
    ptr, slice,
    sync::mpsc,
    thread,
};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const APPEND: i32 = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND;

pub fn try_open(path: &Path, flags: i32) -> io::Result<File> {
    let flags = OFlags::from_bits_retain(flags as u32) | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?.into())
}

#[track_caller]
pub fn open(path: &Path, flags: i32) -> File {
    try_open(path, flags).unwrap()
}

pub fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    check(unsafe { libc::close(file.into_raw_fd()) })
}

/// Closes a duplicate, which has the effects of `close` but keeps the handle.
pub fn flush(file: &File) -> io::Result<()> {
    close(file.try_clone()?)
}

/// One `write`, which must not be short.
#[track_caller]
pub fn write(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    assert_eq!(file.write(bytes)?, bytes.len(), "a short write");
    Ok(())
}

/// Creates or replaces a file, as `>` does.
#[track_caller]
pub fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    let mut file = File::create(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    close(file).unwrap();
}

/// As `>>` does.
#[track_caller]
pub fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    let file = open(path, APPEND);
    write(&file, bytes.as_ref()).unwrap();
    close(file).unwrap();
}

#[track_caller]
pub fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

/// One `pread`.
pub fn read_at(file: &File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let got = file.read_at(&mut bytes, offset)?;
    bytes.truncate(got);
    Ok(bytes)
}

/// The attributes as they are now, which `stat` gives only for an open file.
#[track_caller]
pub fn fresh(path: &Path) -> fs::Metadata {
    open(path, libc::O_RDONLY).metadata().unwrap()
}

#[track_caller]
pub fn list(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, impl Into<io::Error>>, errno: i32) {
    let (got, expected) = (result.map_err(Into::into), io::Error::from_raw_os_error(errno));
    assert!(matches!(&got, Err(error) if error.raw_os_error() == Some(errno)), "{got:?}, not {expected}");
}

/// As `assert_eq`, but does not print megabytes.
#[track_caller]
pub fn assert_same(got: &[u8], expected: &[u8]) {
    if got != expected {
        let agree = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
        panic!("got {} bytes, expected {}; they differ from offset {agree}", got.len(), expected.len());
    }
}

#[track_caller]
pub fn assert_holds(path: &Path, expected: &[u8]) {
    assert_same(&fs::read(path).unwrap(), expected);
}

/// Returns once the thread or process is asleep in this system call.
#[track_caller]
pub fn await_call(task: u32, call: libc::c_long) {
    crate::harness::wait_until("a call to wait", || {
        fs::read_to_string(format!("/proc/{task}/syscall"))
            .is_ok_and(|line| line.starts_with(&format!("{call} ")))
    });
}

/// Runs `work` on a new thread, and returns once that is asleep in this system call.
#[track_caller]
pub fn spawn_waiting<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    call: libc::c_long,
    work: impl FnOnce() -> T + Send + 'scope,
) -> thread::ScopedJoinHandle<'scope, T> {
    let (report, task) = mpsc::channel();
    let waiter = scope.spawn(move || {
        // SAFETY: the call takes no pointers.
        report.send(unsafe { libc::gettid() }).unwrap();
        work()
    });
    await_call(task.recv().unwrap() as u32, call);
    waiter
}

/// The start of a file, in memory.
pub struct Mapping {
    start: *mut libc::c_void,
    len: usize,
}

impl Mapping {
    pub fn new(file: &File, len: usize, protection: i32, flags: i32) -> io::Result<Mapping> {
        // SAFETY: the kernel chooses the address, so no memory in use is affected.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Mapping { start, len }) }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range stays mapped until `self` is dropped.
        unsafe { slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }

    pub fn sync(&self) -> io::Result<()> {
        // SAFETY: the range is mapped.
        check(unsafe { libc::msync(self.start, self.len, libc::MS_SYNC) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no borrow of the range outlives `self`.
        unsafe { libc::munmap(self.start, self.len) };
    }
}
