//! What the kernel sees of a container: a mount of overlayfs of its own, as its root.

use std::ffi::CString;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;
use std::{fs, io, ptr};

use tempfile::TempDir;

use crate::{Cgroup, CommandExt as _, scratch};

/// A layer that holds one program, as `/app`, and copies of its libraries.
pub struct ContainerImage(TempDir);

impl ContainerImage {
    pub fn of(program: &Path) -> Self {
        let folder = scratch();
        let script = r#"mkdir layer empty root; cp "$0" layer/app
            ldd "$0" | grep -o '/[^ ]*' | xargs -r cp --parents -L -t layer"#;
        Command::new("sh").args(["-ec", script]).arg(program).current_dir(&folder).succeeds();
        Self(folder)
    }

    /// Runs `/app` in `cgroup`, and in a new mount namespace.
    pub fn command(&self, cgroup: &Cgroup) -> Command {
        let folder = fs::canonicalize(&self.0).expect("the image is gone").display().to_string();
        let text = |text: String| CString::new(text).expect("a path has no NUL");
        let (root, layers) = (
            text(format!("{folder}/root")),
            text(format!("lowerdir={folder}/layer:{folder}/empty")),
        );
        let (mut command, overlay, top) = (cgroup.command("/app"), c"overlay", c"/");
        let private = libc::MS_REC | libc::MS_PRIVATE;
        // SAFETY: these are bare system calls, on strings that the closure owns.
        unsafe {
            command.pre_exec(move || {
                let (kind, layers) = (overlay.as_ptr(), layers.as_ptr().cast());
                let is_done = libc::unshare(libc::CLONE_NEWNS) == 0
                    && libc::mount(ptr::null(), top.as_ptr(), ptr::null(), private, ptr::null())
                        == 0
                    && libc::mount(kind, root.as_ptr(), kind, 0, layers) == 0
                    && libc::chroot(root.as_ptr()) == 0
                    && libc::chdir(top.as_ptr()) == 0;
                if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
            })
        };
        command
    }
}
