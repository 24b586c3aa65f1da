//! Downloading one debug file into a folder of bounded size.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use tempfile::NamedTempFile;

use super::Shared;
use crate::atomic_file::create_private_folder;
use crate::binary::{Binary, BuildId, DebugFiles};
use crate::limits::binaries::{MAX_DOWNLOAD_BYTES, MAX_DOWNLOAD_FOLDER_BYTES, MAX_DOWNLOAD_TIME};
use crate::symbolize::{Options, Server};
use crate::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server may have to unpack a large package before it says anything.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
/// A server that cannot be reached is left alone for this long.
const PAUSE: Duration = Duration::from_secs(60);

pub struct Fetcher {
    /// Each with the time at which it last could not be reached.
    servers: Vec<(Server, Option<Instant>)>,
    folder: PathBuf,
    timeout: Duration,
    client: Option<Client>,
    shared: Arc<Shared>,
}

impl Fetcher {
    pub(super) fn new(options: &Options, shared: Arc<Shared>) -> Self {
        let servers = options.servers.iter().map(|server| (server.clone(), None)).collect();
        let timeout = options.download_timeout.unwrap_or(MAX_DOWNLOAD_TIME);
        Self { servers, folder: options.download_dir.clone(), timeout, client: None, shared }
    }

    /// Fetches a debug file, and the one that dwz made it depend on.
    pub fn take(&mut self, id: &BuildId) {
        let file = self.fetch(id);
        if let Some(supplement) = file.as_ref().and_then(DebugFiles::supplement_id) {
            self.fetch(&supplement);
        }
        let mut state = self.shared.state();
        state.unfinished -= 1;
        state.arrivals += u64::from(file.is_some());
        self.shared.finished_one.notify_all();
    }

    fn fetch(&mut self, id: &BuildId) -> Option<Binary> {
        let path = self.folder.join(format!("{id}.debug"));
        let stored = || Binary::open_on_host(&path).ok().filter(|file| file.build_id() == Some(id));
        stored().or_else(|| {
            (0..self.servers.len()).find_map(|server| {
                if let Err(cause) = self.download(server, id, &path) {
                    let failure = format!("{}: {cause:#}", self.servers[server].0);
                    self.shared.state().failures.insert(failure);
                }
                stored()
            })
        })
    }

    /// It is no error that a server lacks the file.
    fn download(&mut self, server: usize, id: &BuildId, path: &Path) -> Result<()> {
        let is_paused = self.servers[server].1.is_some_and(|failed| failed.elapsed() < PAUSE);
        if is_paused || self.shared.state().is_abandoned {
            return Ok(());
        }
        let url = self.servers[server].0.url_of(id);
        let request = self.client()?.get(url);
        let response = request.send().map_err(|error| {
            self.servers[server].1 = Some(Instant::now());
            anyhow::anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
        })?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(());
        }
        ensure!(response.status().is_success(), "it answered {}", response.status());

        create_private_folder(&self.folder)?;
        let in_folder = || format!("cannot write in {}", self.folder.display());
        let room = make_room(&self.folder, response.content_length()).with_context(in_folder)?;
        let mut file = NamedTempFile::new_in(&self.folder).with_context(in_folder)?;
        self.copy(response, &mut file, room)?;
        let is_right =
            Binary::open_on_host(file.path()).is_ok_and(|file| file.build_id() == Some(id));
        ensure!(is_right, "what it sent is not the debug file that was asked for");
        file.as_file().sync_data().with_context(in_folder)?;
        file.persist(path).map(drop).with_context(in_folder)
    }

    fn copy(&self, mut response: Response, file: &mut impl Write, room: u64) -> Result<()> {
        let (start, due) = (Instant::now(), response.content_length().unwrap_or(0));
        let (mut buffer, mut done) = (vec![0; 64 << 10], 0);
        loop {
            ensure!(
                due.max(done) <= room,
                "a file is larger than the {} there is room for",
                ByteSize(room)
            );
            ensure!(start.elapsed() < self.timeout, "a download took too long");
            // The error would show the URL.
            let count = response.read(&mut buffer).ok().context("a download broke off")?;
            if count == 0 {
                return Ok(());
            }
            file.write_all(&buffer[..count]).context("cannot store a download")?;
            done += count as u64;
            let mut state = self.shared.state();
            ensure!(!state.is_abandoned, "the download is no longer wanted");
            (state.bytes_done, state.bytes_due) = (done as usize, due.max(done) as usize);
        }
    }

    fn client(&mut self) -> Result<&Client> {
        if let Some(client) = self.client.take() {
            return Ok(self.client.insert(client));
        }
        let client = Client::builder()
            .tls_backend_preconfigured(tls::trusting_the_host()?)
            .https_only(self.servers.iter().all(|(server, _)| server.is_https()))
            .user_agent(concat!("rootward/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(SILENCE_TIMEOUT.min(self.timeout));
        Ok(self.client.insert(client.build()?))
    }
}

/// Removes old files so that one of `size` fits, and gives the most that a file may take.
fn make_room(folder: &Path, size: Option<u64>) -> Result<u64> {
    let size = size.unwrap_or(MAX_DOWNLOAD_BYTES);
    if size <= MAX_DOWNLOAD_BYTES {
        prune(folder, MAX_DOWNLOAD_FOLDER_BYTES - size)?;
    }
    // The last tenth of the disk is for the host's own programs.
    let disk = rustix::fs::statvfs(folder)?;
    let spare = disk.f_bavail.saturating_sub(disk.f_blocks / 10).saturating_mul(disk.f_frsize);
    Ok(MAX_DOWNLOAD_BYTES.min(spare))
}

/// Keeps the files that were read last, up to `bytes`.
fn prune(folder: &Path, bytes: u64) -> Result<()> {
    let files = fs::read_dir(folder)?.flatten().filter_map(|entry| {
        let file = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((file.accessed().ok()?.max(file.modified().ok()?), file.len(), entry.path()))
    });
    let mut files: Vec<_> = files.collect();
    files.sort_unstable();
    let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
    for (_, size, path) in files {
        if total > bytes {
            // Another `rootward` may have been quicker.
            let _ = fs::remove_file(path);
            total -= size;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn the_files_that_were_used_last_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let day = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(number * 86_400);
        for (name, written, read) in [("old", 2, 2), ("old but read", 1, 9), ("new", 3, 3)] {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            file.set_len(100).unwrap();
            file.set_times(fs::FileTimes::new().set_modified(day(written)).set_accessed(day(read)))
                .unwrap();
        }
        prune(folder.path(), 250).unwrap();
        let is_kept = ["old", "old but read", "new"].map(|name| folder.path().join(name).exists());
        assert_eq!(is_kept, [false, true, true]);
    }
}
