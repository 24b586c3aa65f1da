//! The rights of the recipient: whoever gets the result. A program or a profile can name any path,
//! and our privilege must not read it for a user who could not.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

use crate::sudo_user::{Ids, SudoUser};

enum Recipient {
    /// Root, or a user who runs us with no privilege.
    Ourselves,
    /// The agent's results go to root, or where root has said.
    Administrator,
    SudoUser(Ids),
    /// A user who runs us with capabilities, which are for sampling.
    WithoutCapabilities,
}

static RECIPIENT: OnceLock<Recipient> = OnceLock::new();
static WAS_DENIED: AtomicBool = AtomicBool::new(false);

fn recipient() -> &'static Recipient {
    let has_none = || capabilities(None).is_ok_and(|sets| sets.effective.is_empty());
    RECIPIENT.get_or_init(|| match SudoUser::find() {
        Some(user) => Recipient::SudoUser(user.ids()),
        None if geteuid().is_root() || has_none() => Recipient::Ourselves,
        None => Recipient::WithoutCapabilities,
    })
}

/// To be called before any file is opened.
pub fn set_agent() {
    RECIPIENT.get_or_init(|| Recipient::Administrator);
}

pub fn is_agent() -> bool {
    matches!(recipient(), Recipient::Administrator)
}

/// Whether [`open_as_recipient`] has been denied anything that our own rights might have got.
pub fn was_denied() -> bool {
    WAS_DENIED.load(Relaxed)
}

/// Does `work` with the recipient's credentials, in this thread alone. So the kernel checks each
/// step of the very lookup that yields a file, and nothing can change in between.
pub fn as_recipient<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let user = match recipient() {
        Recipient::Ourselves | Recipient::Administrator => return Ok(work()),
        Recipient::SudoUser(ids) => Some(ids),
        Recipient::WithoutCapabilities => None,
    };
    let own = Ids { uid: geteuid(), gid: getegid(), groups: getgroups()? };
    let saved = Saved { ids: user.map(|_| own), capabilities: capabilities(None)? };
    if let Some(user) = user {
        set_thread_groups(&user.groups)?;
        set_thread_res_gid(None, user.gid, None)?;
        // Not just the file system's id: the effective one says whose user namespaces we own.
        set_thread_res_uid(None, user.uid, None)?;
    }
    let none = CapabilitySets { effective: CapabilitySet::empty(), ..saved.capabilities };
    set_capabilities(None, none)?;
    Ok(work())
}

/// As [`as_recipient`], with an error that says who was denied.
pub fn open_as_recipient<T>(open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    as_recipient(open)?.map_err(|error| {
        let who = match recipient() {
            _ if error.kind() != io::ErrorKind::PermissionDenied => return error,
            Recipient::Ourselves | Recipient::Administrator => return error,
            Recipient::SudoUser(_) => "the user who called sudo",
            Recipient::WithoutCapabilities => "you",
        };
        WAS_DENIED.store(true, Relaxed);
        io::Error::new(error.kind(), format!("permission denied to {who}"))
    })
}

/// Puts our own credentials back when dropped.
struct Saved {
    ids: Option<Ids>,
    capabilities: CapabilitySets,
}

impl Drop for Saved {
    fn drop(&mut self) {
        // A call fails only where it also failed to change anything.
        if let Some(own) = &self.ids {
            let _ = set_thread_res_uid(None, own.uid, None);
            let _ = set_thread_res_gid(None, own.gid, None);
            let _ = set_thread_groups(&own.groups);
        }
        let _ = set_capabilities(None, self.capabilities);
    }
}
