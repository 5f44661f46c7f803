//! A listening Unix socket that only its owner can reach.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{UnixListener, UnixStream};

const MODE: u32 = 0o600;
const IN_USE: &str = "another server is listening there";

/// Its file is removed on drop.
pub struct UnixSocket {
    listener: UnixListener,
    path: PathBuf,
    /// Without it, of two servers that find one stale file, each could remove the other's socket.
    _lock: File,
}

impl UnixSocket {
    pub fn bind(path: &Path, backlog: i32) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        // Looking before locking leaves no lock file beside what is not ours.
        is_stale(path, &address)?;
        let lock = lock(path)?;
        if is_stale(path, &address)? {
            fs::remove_file(path)?;
        }
        let socket = new_socket()?;
        socket.bind(&address)?;
        // Nobody can connect before `listen`, so the looser mode until here lets nobody in.
        fs::set_permissions(path, Permissions::from_mode(MODE))?;
        socket.listen(backlog)?;
        Ok(Self {
            listener: UnixListener::from_std(socket.into())?,
            path: path.into(),
            _lock: lock,
        })
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        // One that stays is found stale at the next start.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether a dead server's socket is there. Anything else that is there is an error.
fn is_stale(path: &Path, address: &SockAddr) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_socket() => {}
        Ok(_) => return Err(io::Error::other("something that is not a socket is there")),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(error),
    }
    match new_socket()?.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(true),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        Ok(()) | Err(_) => Err(io::Error::other(IN_USE)),
    }
}

fn lock(socket: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(MODE)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed())
        .open(socket.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(io::Error::other(IN_USE)),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
