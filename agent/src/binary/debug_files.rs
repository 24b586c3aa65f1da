//! Finding the files that hold a binary's debug information. One that does not match is never used.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Binary, BuildId, Root};
use crate::limits::binaries::{
    MAX_CHECKSUMMED_BYTES, MAX_CHECKSUMMED_UNWIND_BYTES, MAX_MINI_DEBUG_INFO_BYTES, MAX_NAME_BYTES,
};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The host's folders of debug files. These are searched by build id alone, whatever root the
/// binary is in; paths that a binary names are only ever followed inside its own root.
#[derive(Clone, Debug)]
pub struct DebugFiles {
    host: Arc<Root>,
    /// Those that the user gave us, which are read with our own rights.
    folders: Vec<PathBuf>,
}

impl DebugFiles {
    pub fn new(extra_folders: &[PathBuf]) -> io::Result<Self> {
        let folders = extra_folders.iter().map(std::path::absolute);
        Ok(Self { host: Arc::new(Root::host()?), folders: folders.collect::<io::Result<_>>()? })
    }

    pub fn find(&self, binary: &Binary) -> Option<Binary> {
        self.search(binary, MAX_CHECKSUMMED_BYTES)
    }

    /// For the sampling thread, which cannot wait for the checksum of a large file.
    pub fn find_quickly(&self, binary: &Binary) -> Option<Binary> {
        self.search(binary, MAX_CHECKSUMMED_UNWIND_BYTES)
    }

    fn search(&self, binary: &Binary, max_checksummed: u64) -> Option<Binary> {
        let by_link = std::iter::once_with(|| find_by_link(binary, max_checksummed));
        let root = binary.root();
        let by_id = binary.build_id().into_iter().flat_map(|id| self.with_id(id, root.as_ref()));
        most_complete(by_id.chain(by_link.flatten()))
    }

    pub fn find_by_id(&self, id: &BuildId, root: Option<&Arc<Root>>) -> Option<Binary> {
        most_complete(self.with_id(id, root))
    }

    fn with_id<'a>(
        &'a self,
        id: &BuildId,
        root: Option<&'a Arc<Root>>,
    ) -> impl Iterator<Item = Binary> {
        let text = id.to_string();
        let in_tree = format!(".build-id/{}/{}.debug", &text[..2], &text[2..]);
        // The second is how debuginfod's clients keep files.
        let names = [in_tree.clone(), format!("{text}/debuginfo"), format!("{text}.debug")];
        let below = move |folder: &Path| names.clone().map(|name| folder.join(name));
        let on_host = below(SYSTEM_FOLDER.as_ref()).map(|path| (&self.host, path));
        let in_root = root.map(|root| (root, Path::new(SYSTEM_FOLDER).join(&in_tree)));
        let given = self.folders.iter().flat_map(move |folder| below(folder));
        let others = on_host.into_iter().chain(in_root);
        (given.flat_map(|path| Binary::open_on_host(&path)))
            .chain(others.flat_map(|(root, path)| Binary::open(root, &path)))
            .filter(move |found| id_of(found).as_ref() == Some(id))
    }

    /// The file into which dwz moved what `debug` shares with others.
    pub fn find_supplement(&self, debug: &Binary) -> Option<Binary> {
        let (path, id) = supplement_link(debug)?;
        let named = || open_with_id(&debug.root()?, &debug.path().parent()?.join(&path), &id);
        // A debug file that was reached through a build-id symlink lies elsewhere than it seems.
        let in_dwz_folder = || {
            let tail: PathBuf = path.iter().skip_while(|&part| part != ".dwz").collect();
            open_with_id(&debug.root()?, &Path::new(SYSTEM_FOLDER).join(tail), &id)
        };
        named().or_else(|| self.find_by_id(&id, debug.root().as_ref())).or_else(in_dwz_folder)
    }

    pub fn supplement_id(debug: &Binary) -> Option<BuildId> {
        Some(supplement_link(debug)?.1)
    }

    /// The symbol table that Fedora and its kin leave in stripped binaries.
    pub fn mini_debug_info(binary: &Binary) -> Option<Binary> {
        let packed = BufReader::new(binary.stream(".gnu_debugdata")?);
        let mut unpacked = lzma_rust2::XzReader::new(packed, false).take(MAX_MINI_DEBUG_INFO_BYTES);
        Binary::in_memory(".gnu_debugdata", |file| io::copy(&mut unpacked, file).map(drop)).ok()
    }
}

/// The first that has DWARF, or else the first.
fn most_complete(mut files: impl Iterator<Item = Binary>) -> Option<Binary> {
    let first = files.next()?;
    if first.has_dwarf() { Some(first) } else { files.find(Binary::has_dwarf).or(Some(first)) }
}

fn open_with_id(root: &Arc<Root>, path: &Path, id: &BuildId) -> Option<Binary> {
    Binary::open(root, path).ok().filter(|found| id_of(found).as_ref() == Some(id))
}

fn read_start(binary: &Binary, section: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    binary.stream(section)?.take(MAX_NAME_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn read_link(binary: &Binary, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    split_link(&read_start(binary, section)?)
}

/// A path, a zero byte, and more.
fn split_link(bytes: &[u8]) -> Option<(PathBuf, Vec<u8>)> {
    let end = memchr::memchr(0, bytes)?;
    Some((OsStr::from_bytes(&bytes[..end]).into(), bytes[end + 1..].to_vec()))
}

fn supplement_link(debug: &Binary) -> Option<(PathBuf, BuildId)> {
    match read_link(debug, ".gnu_debugaltlink") {
        Some((path, id)) => Some((path, BuildId::new(&id)?)),
        None => read_debug_sup(debug, false),
    }
}

/// DWARF 5's form of that link: a version, which side of it this file is, a path and a checksum.
fn read_debug_sup(file: &Binary, is_supplement: bool) -> Option<(PathBuf, BuildId)> {
    let bytes = read_start(file, ".debug_sup")?;
    let (path, checksum) = split_link(bytes.strip_prefix(&[5, 0, is_supplement.into()])?)?;
    let (&length, checksum) = checksum.split_first()?;
    Some((path, BuildId::new(checksum.get(..length.into())?)?))
}

fn id_of(file: &Binary) -> Option<BuildId> {
    file.build_id().cloned().or_else(|| Some(read_debug_sup(file, true)?.1))
}

fn find_by_link(binary: &Binary, max_checksummed: u64) -> Option<Binary> {
    let (name, rest) = read_link(binary, ".gnu_debuglink")?;
    let checksum = u32::from_le_bytes(*rest.last_chunk()?);
    let (root, folder) = (binary.root()?, binary.path().parent()?);
    let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    let matches = |found: &Binary| match binary.build_id() {
        Some(id) => found.build_id() == Some(id),
        None => found.len() <= max_checksummed && checksum_of(found) == Some(checksum),
    };
    [folder.to_owned(), folder.join(".debug"), mirrored]
        .iter()
        .filter_map(|folder| Binary::open(&root, &folder.join(&name)).ok())
        // A link may lead back to the stripped file itself.
        .filter(|found| found.has_dwarf() || !found.has_section(".gnu_debuglink"))
        .find(matches)
}

fn checksum_of(file: &Binary) -> Option<u32> {
    let mut summed = flate2::CrcReader::new(file.contents());
    io::copy(&mut summed, &mut io::sink()).ok()?;
    Some(summed.crc().sum())
}
