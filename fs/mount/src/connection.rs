//! The kernel's end of a mount, as the keeper holds it. It lives while any process has its descriptor.

use crate::{ledger::Ledger, notices};
use fuser::{InitFlags, KernelConfig, MountOption, Request, Session, SessionACL};
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd},
    path::Path,
    sync::{Arc, OnceLock},
};

/// The most that the kernel sends in one write, with its default limit on pages.
const WRITE_BYTES: u32 = 1 << 20;
const BACKGROUND_REQUESTS: u16 = 1024;
/// `FUSE_DEV_IOC_CLONE`.
const CLONE: libc::Ioctl = libc::_IOR::<u32>(229, 0);

/// What was agreed with the kernel. It asks only once, so this holds for every process that serves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Terms {
    pub(crate) version: (u32, u32),
    /// The capabilities that the kernel has, and those of them that were asked for.
    pub(crate) offered: u64,
    pub(crate) taken: u64,
    pub(crate) allow_other: bool,
}

impl Terms {
    pub(crate) fn apply(&self, config: &mut KernelConfig) -> io::Result<()> {
        config
            .add_capabilities(InitFlags::from_bits_retain(self.taken))
            .map_err(|missing| io::Error::other(format!("the kernel's FUSE lacks {missing:?}")))?;
        config
            .set_max_write(WRITE_BYTES)
            .map_err(|most| io::Error::other(format!("FUSE takes writes of only {most} bytes")))?;
        _ = config.set_max_background(BACKGROUND_REQUESTS);
        Ok(())
    }

    /// Whether the kernel asks for the attributes before each read from its cache. On a mount that an earlier
    /// release made it does not, and there any handle can be mapped.
    pub(crate) fn checks_cached_reads(&self) -> bool {
        InitFlags::from_bits_retain(self.taken).contains(InitFlags::FUSE_AUTO_INVAL_DATA)
    }

    /// Whether the kernel can be told to look a name up again, without unmounting what is on it.
    pub(crate) fn can_expire_names(&self) -> bool {
        InitFlags::from_bits_retain(self.offered).contains(InitFlags::FUSE_HAS_EXPIRE_ONLY)
    }
}

fn access(allow_other: bool) -> SessionACL {
    if allow_other { SessionACL::All } else { SessionACL::Owner }
}

/// A filesystem that answers only the kernel's first request.
struct Greeter {
    allow_other: bool,
    agreed: Arc<OnceLock<Terms>>,
}

impl fuser::Filesystem for Greeter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // `FUSE_DIRECT_IO_ALLOW_MMAP` is left out, so that a handle with direct I/O cannot store through a mapping.
        let needed = InitFlags::FUSE_AUTO_INVAL_DATA
            | InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_POSIX_LOCKS;
        let mut useful = InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS;
        let (version, offered) = (config.kernel_abi(), config.capabilities());
        // A listing with attributes saves nothing unless the kernel may keep the names.
        if offered.contains(InitFlags::FUSE_HAS_EXPIRE_ONLY) {
            useful |= InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_READDIRPLUS_AUTO;
        }
        let terms = Terms {
            version: (version.0, version.1),
            offered: offered.bits(),
            taken: (needed | useful & offered).bits(),
            allow_other: self.allow_other,
        };
        self.agreed.get_or_init(|| terms).apply(config)
    }
}

/// Who may do what through a mount.
#[derive(Clone, Copy)]
pub struct Access {
    pub allow_other: bool,
    pub read_only: bool,
    /// Whether its grant makes every call one user's, so that the kernel is to check no permissions.
    pub is_one_user: bool,
}

/// All that must outlive a serving process.
pub struct Connection {
    /// The `/dev/fuse` descriptor that was mounted. No request is read through it.
    pub device: File,
    /// The shared memory that holds the record of open handles.
    pub ledger: File,
    pub terms: Terms,
}

impl Connection {
    /// Mounts. Calls on the mount wait until a process serves it.
    pub fn mount(
        point: &Path,
        Access { allow_other, read_only, is_one_user }: Access,
    ) -> io::Result<Connection> {
        let mut config = fuser::Config::default();
        config.acl = access(allow_other);
        config.mount_options = vec![
            MountOption::FSName("cairn".into()),
            // fuser drops its own `Subtype` when it mounts as root.
            MountOption::CUSTOM("subtype=cairn".into()),
            MountOption::NoAtime,
            if read_only { MountOption::RO } else { MountOption::RW },
        ];
        if !is_one_user {
            config.mount_options.push(MountOption::DefaultPermissions);
        }
        let (ledger, agreed) = (Ledger::create()?, Arc::new(OnceLock::new()));
        let session = Session::new(Greeter { allow_other, agreed: agreed.clone() }, point, &config)?;
        let terms = *agreed.get().ok_or_else(|| io::Error::other("the kernel did not greet the mount"))?;
        let device = session.as_fd().try_clone_to_owned()?.into();
        // Dropping the session would unmount.
        std::mem::forget(session);
        Ok(Connection { device, ledger, terms })
    }

    /// A descriptor to serve through. When its last copy is closed, the requests that were read through it
    /// and not answered fail with `ECONNABORTED`.
    pub fn open_channel(&self) -> io::Result<File> {
        let channel = File::options().read(true).write(true).open("/dev/fuse")?;
        let device = self.device.as_raw_fd() as u32;
        // SAFETY: the call reads one `u32` through the pointer.
        if unsafe { libc::ioctl(channel.as_raw_fd(), CLONE, &raw const device) } < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(channel)
    }

    /// Has the kernel queue again every request that was read and not answered. Before Linux 6.9 it cannot,
    /// and they fail when their channel is closed.
    pub fn ask_again(&self) {
        notices::Kernel(&self.device).resend();
    }

    /// Whether the last copy of the mount has been unmounted, or the connection aborted.
    pub fn has_ended(&self) -> bool {
        let mut device = libc::pollfd { fd: self.device.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: the pointer is to the one entry that the call is told of.
        unsafe { libc::poll(&raw mut device, 1, 0) };
        device.revents & libc::POLLERR != 0
    }

    pub(crate) fn access(&self) -> SessionACL {
        access(self.terms.allow_other)
    }
}
