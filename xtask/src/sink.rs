//! A collector that takes every HTTP/1 request, and keeps only their number.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

/// Its threads last as long as the process.
#[derive(Default)]
pub struct Sink {
    pub url: String,
    /// While this is set, it hangs up in place of an answer.
    pub is_down: AtomicBool,
    pub requests: AtomicU64,
}

impl Sink {
    pub fn start() -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let sink = Arc::new(Self { url, ..Self::default() });
        let shared = sink.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let sink = shared.clone();
                thread::spawn(move || sink.serve(&stream));
            }
        });
        Ok(sink)
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut input = BufReader::new(stream);
        loop {
            let head = input.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let Some(length) = length.filter(|_| !self.is_down.load(Relaxed)) else {
                return Ok(());
            };
            io::copy(&mut input.by_ref().take(length), &mut io::sink())?;
            self.requests.fetch_add(1, Relaxed);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
        }
    }
}
