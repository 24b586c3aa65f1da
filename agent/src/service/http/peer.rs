//! Who is at the other end of a loopback connection.

use std::net::SocketAddr;

use procfs::net::TcpState;

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Endpoints {
    /// Whether the client's socket belongs to a user who could read the state folder anyway.
    pub fn client_is_trusted(self) -> bool {
        let same = |a: SocketAddr, b: SocketAddr| {
            a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical()
        };
        let mut sockets = [procfs::net::tcp, procfs::net::tcp6]
            .into_iter()
            .flat_map(|table| table().unwrap_or_default());
        sockets.any(|socket| {
            same(socket.local_address, self.client)
                && same(socket.remote_address, self.server)
                // The kernel lists a closing socket as root's, whoever opened it.
                && socket.state == TcpState::Established
                && [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
        })
    }
}
