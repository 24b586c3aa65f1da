//! The user behind `sudo`, to whom a command and its profile belong.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Gid, Uid};

pub struct Caller {
    uid: u32,
    gid: u32,
    name: CString,
}

impl Caller {
    pub fn behind_sudo() -> Option<Self> {
        let number = |key| std::env::var(key).ok()?.parse().ok();
        let (uid, gid) = (number("SUDO_UID")?, number("SUDO_GID")?);
        let name =
            CString::new(std::env::var_os("SUDO_USER").unwrap_or_default().as_bytes()).ok()?;
        (rustix::process::geteuid().is_root() && uid != 0).then_some(Self { uid, gid, name })
    }

    pub fn give(&self, file: &File) -> io::Result<()> {
        std::os::unix::fs::fchown(file, Some(self.uid), Some(self.gid))
    }

    pub fn run_as(&self, command: &mut Command) {
        let name = OsStr::from_bytes(self.name.as_bytes());
        command.env("USER", name).env("LOGNAME", name);
        // SAFETY: no other thread looks users up, and the entry is copied at once.
        unsafe {
            if let Some(entry) = libc::getpwuid(self.uid).as_ref() {
                command.env("HOME", OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()));
            }
        }
        let (uid, gid, groups) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid), self.groups());
        // SAFETY: these are bare system calls, and the child has one thread.
        unsafe {
            command.pre_exec(move || {
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_gid(gid)?;
                Ok(rustix::thread::set_thread_uid(uid)?)
            });
        }
    }

    fn groups(&self) -> Vec<Gid> {
        const MAX_GROUPS: i32 = 65_536;
        let (mut groups, mut count) = (vec![0; MAX_GROUPS as usize], MAX_GROUPS);
        // SAFETY: the buffer holds `count` ids.
        unsafe {
            libc::getgrouplist(self.name.as_ptr(), self.gid, groups.as_mut_ptr(), &mut count)
        };
        groups.into_iter().take(count as usize).map(Gid::from_raw).collect()
    }
}
