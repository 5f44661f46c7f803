//! Where one `syncfs` can stand in for a sync of each file.
//!
//! Linux has reported failed writes from it since 5.8, and a failure of the file system's own sync
//! since 5.17. FUSE and network file systems may do nothing at all. So only a recent kernel with a
//! well-known local file system is trusted.

use std::io;
use std::path::Path;

use super::disk::FileSystem;

/// The file system that holds `folder`, if it is trusted.
#[cfg(target_os = "linux")]
pub fn open(folder: &Path) -> io::Result<Option<Box<dyn FileSystem>>> {
    struct Handle(std::fs::File);

    impl FileSystem for Handle {
        fn sync(&mut self) -> io::Result<()> {
            Ok(rustix::fs::syncfs(&self.0)?)
        }
    }

    let folder = std::fs::File::open(folder)?;
    let magic = rustix::fs::fstatfs(&folder)?.f_type as u32;
    let is_trusted = is_trusted(&rustix::system::uname().release().to_string_lossy(), magic);
    Ok(is_trusted.then(|| Box::new(Handle(folder)) as _))
}

#[cfg(not(target_os = "linux"))]
pub fn open(_folder: &Path) -> io::Result<Option<Box<dyn FileSystem>>> {
    Ok(None)
}

#[cfg(target_os = "linux")]
fn is_trusted(kernel_release: &str, file_system_magic: u32) -> bool {
    const EXT4: u32 = 0xEF53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683E;

    let mut numbers = kernel_release.split(['.', '-']).map(|part| part.parse().unwrap_or(0_u32));
    (numbers.next(), numbers.next()) >= (Some(5), Some(17))
        && [EXT4, XFS, BTRFS].contains(&file_system_magic)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::is_trusted;

    #[test]
    fn only_a_recent_kernel_with_a_local_file_system_is_trusted() {
        let (ext4, fuse, nfs, overlay) = (0xEF53, 0x6573_5546, 0x6969, 0x794C_7630);
        for release in ["5.17.0", "5.19-rc1", "6.1.0-18-amd64", "10.0"] {
            assert!(is_trusted(release, ext4), "{release}");
            assert!([fuse, nfs, overlay].iter().all(|magic| !is_trusted(release, *magic)));
        }
        for release in ["4.18.0-513.el8.x86_64", "5.4.0", "5.16.20", "", "unknown"] {
            assert!(!is_trusted(release, ext4), "{release}");
        }
    }
}
