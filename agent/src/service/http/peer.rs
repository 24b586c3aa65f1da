//! Who is at the other end of a loopback connection.
//!
//! A socket's owner says who connected, and not who asked: a proxy or a tunnel that runs as root
//! connects for anyone. So the program counts too.

use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use procfs::net::TcpState;
use procfs::process::{FDInfo, FDPermissions, FDTarget, Process};

/// These ask only on their user's behalf, whatever else they have open.
const HTTP_CLIENTS: [&str; 3] = ["curl", "wget", "pprof"];

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Endpoints {
    /// Whether the request is surely from a user who could read the state folder anyway.
    pub fn client_is_trusted(self) -> bool {
        let Some(socket) = self.trusted_users_socket() else { return false };
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        let answers: Vec<_> =
            processes.filter_map(|process| asks_for_itself(&process, socket)).collect();
        !answers.is_empty() && !answers.contains(&false)
    }

    /// The inode of the client's socket, if that belongs to root or to us.
    fn trusted_users_socket(self) -> Option<u64> {
        let same = |a: SocketAddr, b: SocketAddr| {
            a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical()
        };
        let mut sockets = [procfs::net::tcp, procfs::net::tcp6]
            .into_iter()
            .flat_map(|table| table().unwrap_or_default());
        let socket = sockets.find(|socket| {
            same(socket.local_address, self.client)
                && same(socket.remote_address, self.server)
                // The kernel lists a closing socket as root's, whoever opened it.
                && socket.state == TcpState::Established
                && [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
        });
        socket.map(|socket| socket.inode)
    }
}

/// None if the process does not hold `socket`.
fn asks_for_itself(process: &Process, socket: u64) -> Option<bool> {
    let (connection, others): (Vec<_>, Vec<_>) =
        process.fd().ok()?.flatten().partition(|open| open.target == FDTarget::Socket(socket));
    connection.first()?;
    let is_client = |path: &Path| HTTP_CLIENTS.iter().any(|name| path.ends_with(name));
    Some(
        process.exe().is_ok_and(|path| is_client(&path))
            || !others.iter().any(|open| can_bring_requests(process, open)),
    )
}

/// Whether somebody else's request could reach the process through this descriptor.
fn can_bring_requests(process: &Process, open: &FDInfo) -> bool {
    const OUTPUTS: [i32; 2] = [libc::STDOUT_FILENO, libc::STDERR_FILENO];
    match &open.target {
        _ if OUTPUTS.contains(&open.fd) || !open.mode().contains(FDPermissions::READ) => false,
        FDTarget::AnonInode(_) | FDTarget::MemFD(_) => false,
        FDTarget::Path(_) => !Path::new(&format!("/proc/{}/fd/{}", process.pid, open.fd))
            .metadata()
            .is_ok_and(|file| {
                // Memory devices such as /dev/null, then consoles and terminals.
                let is_harmless_device = file.file_type().is_char_device()
                    && matches!(rustix::fs::major(file.rdev()), 1 | 4 | 5 | 136..=143);
                file.is_file() || file.is_dir() || is_harmless_device
            }),
        _ => true,
    }
}
