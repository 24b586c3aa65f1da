//! Finding and reading the source files that a profile names.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

use super::provenance::Provenance;
use crate::binary::{FileId, Root};
use crate::limits::reports::{SOURCE_BYTES, SOURCE_FILE_BYTES, SOURCE_LINE_CHARS};

const ADVICE: &str = "--source-map FROM=TO says where the right one is";

const SOURCE_EXTENSIONS: &str = "adb ads asm c c++ cc cjs clj cpp cppm cr cs cts cu cuh cxx d def erl ex \
    f f03 f08 f77 f90 f95 for go groovy h h++ hh hpp hs hxx inc inl ipp java jl js jsx kt kts l ll \
    lua m mjs ml mm mts nim odin pas php pl pm pxd py pyx rake rb rl rs s scala swift tcc tpp ts \
    tsx v y yy zig";

/// `FROM=TO`: what was built in the folder FROM is now in the folder TO.
#[derive(Clone, Debug)]
pub struct SourceMap {
    from: PathBuf,
    to: PathBuf,
}

impl FromStr for SourceMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (from, to) =
            text.split_once('=').ok_or("expected FROM=TO, such as /build/app=/home/me/app")?;
        // Shells expand `~` only at the start of a word.
        let in_home = || {
            Some(Path::new(&std::env::var_os("HOME")?).join(Path::new(to).strip_prefix("~").ok()?))
        };
        Ok(Self { from: from.into(), to: in_home().unwrap_or_else(|| to.into()) })
    }
}

impl SourceMap {
    fn apply(&self, path: &Path) -> Option<PathBuf> {
        let plain = |path| Path::strip_prefix(path, ".").unwrap_or(path);
        Some(self.to.join(plain(path).strip_prefix(plain(&self.from)).ok()?))
    }
}

/// Who will see the text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    User,
    /// A page gets passed on, and a profile or a binary can name any file, such as a private key.
    Anyone,
    /// No file is opened.
    Nobody,
}

pub struct SourceFile {
    text: String,
    line_starts: Vec<u32>,
    /// Whether it was written after the profile was taken, so that its lines may have moved.
    pub is_newer: bool,
}

impl SourceFile {
    pub fn line(&self, number: i64) -> Option<String> {
        let start = self.line_starts.get(usize::try_from(number).ok()?.checked_sub(1)?)?;
        let chars = self.text[*start as usize..].chars().take_while(|&c| c != '\n');
        let (mut line, mut column) = (String::new(), 0);
        for c in chars.take(SOURCE_LINE_CHARS) {
            let (c, count) = if c == '\t' { (' ', 4 - column % 4) } else { (c, 1) };
            line.extend(std::iter::repeat_n(c, count));
            column += count;
        }
        line.truncate(line.trim_end().len());
        Some(line)
    }
}

pub struct Sources<'a> {
    maps: &'a [SourceMap],
    audience: Audience,
    provenance: &'a Provenance<'a>,
    bytes_read: u64,
    /// By name and id.
    known: HashMap<(String, String), Result<Rc<SourceFile>, String>>,
}

impl<'a> Sources<'a> {
    pub fn new(provenance: &'a Provenance, maps: &'a [SourceMap], audience: Audience) -> Self {
        Self { maps, audience, provenance, bytes_read: 0, known: HashMap::new() }
    }

    /// The file that the profile calls `name`, or why it cannot be shown. It has several `ids` if
    /// several programs were built from that path.
    pub fn get(&mut self, name: &str, ids: &BTreeSet<&str>) -> Result<Rc<SourceFile>, String> {
        let mut files = ids.iter().map(|id| self.get_one(name, id));
        let first = files.next().ok_or("the profile has no lines in it")??;
        for other in files {
            if other?.text != first.text {
                return Err("it differs between the profile's programs; --where picks one".into());
            }
        }
        Ok(first)
    }

    fn get_one(&mut self, name: &str, id: &str) -> Result<Rc<SourceFile>, String> {
        let key = (name.to_owned(), id.to_owned());
        if !self.known.contains_key(&key) {
            let file = self.find(name.as_ref(), &self.provenance.id(id));
            self.known.insert(key.clone(), file.map(Rc::new).map_err(|error| format!("{error:#}")));
        }
        self.known[&key].clone()
    }

    fn find(&mut self, name: &Path, id: &FileId) -> Result<SourceFile> {
        ensure!(self.audience != Audience::Nobody, "left out by --no-source");
        let mapped: Vec<_> = self.maps.iter().filter_map(|map| map.apply(name)).collect();
        let (host, roots) = (Root::host()?, self.provenance.roots(id));
        let places = mapped.iter().map(|path| (&host, path.as_path(), true));
        let mut problem = None;
        for (root, path, is_mapped) in places.chain(roots.iter().map(|it| (&**it, name, false))) {
            let is_in_own_root = id.root.is_some() && !is_mapped;
            let path = if is_in_own_root { path.into() } else { std::path::absolute(path)? };
            let file = match root.open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => file.map_err(Into::into),
            };
            match file.and_then(|file| self.read(file, id, is_mapped)) {
                Ok(source) => return Ok(source),
                Err(error) => drop(problem.get_or_insert(error)),
            }
        }
        Err(problem.unwrap_or_else(|| match (mapped.first(), &id.root) {
            (Some(tried), _) => anyhow!("not found, nor is {}", tried.display()),
            (None, Some(_)) => anyhow!("not found in the program's own root; {ADVICE}"),
            (None, None) => anyhow!("not found; {ADVICE}"),
        }))
    }

    /// Without a checksum, the user's word is taken for a file that `is_mapped`.
    fn read(&mut self, file: File, id: &FileId, is_mapped: bool) -> Result<SourceFile> {
        if self.audience == Audience::Anyone {
            let behind_links = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            ensure!(is_named_as_source(&behind_links), "left out: not named as source code is");
        }
        let metadata = file.metadata()?;
        let limit = ByteSize(SOURCE_FILE_BYTES);
        ensure!(metadata.len() <= limit.0, "larger than the limit of {limit} for a source file");
        if id.md5.is_none() && !is_mapped {
            self.provenance.check(id, &metadata).map_err(|cause| anyhow!("{cause}; {ADVICE}"))?;
        }
        self.bytes_read += metadata.len();
        ensure!(
            self.bytes_read <= SOURCE_BYTES,
            "past the limit of {} for all source files",
            ByteSize(SOURCE_BYTES)
        );
        let mut bytes = Vec::new();
        file.take(limit.0).read_to_end(&mut bytes)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(
            id.md5.as_ref().is_none_or(|md5| has_checksum(&bytes, &text, md5)),
            "not the text that was compiled, by its checksum; {ADVICE}"
        );
        let after_breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1);
        let starts = std::iter::once(0).chain(after_breaks).filter(|&start| start < text.len());
        Ok(SourceFile {
            line_starts: starts.map(|start| start as u32).collect(),
            text: text.into_owned(),
            is_newer: id.md5.is_none() && is_mapped && self.provenance.is_newer(&metadata),
        })
    }
}

/// A checkout may have changed the line breaks, which moves no line.
fn has_checksum(bytes: &[u8], text: &str, wanted: &str) -> bool {
    let agrees = |bytes: &[u8]| hex::encode(*md5::compute(bytes)) == wanted;
    agrees(bytes) || {
        let plain = text.replace("\r\n", "\n");
        agrees(plain.as_bytes()) || agrees(plain.replace('\n', "\r\n").as_bytes())
    }
}

fn is_named_as_source(path: &Path) -> bool {
    match path.extension() {
        Some(end) => SOURCE_EXTENSIONS.split(' ').any(|known| end.eq_ignore_ascii_case(known)),
        // The headers of C++'s standard library.
        None => path.iter().any(|folder| folder == "include"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_takes_the_source_of_each_runtime_and_no_key() {
        for name in ["a.py", "A.java", "a.cjs", "a.tsx", "a.rb", "a.php", "a.pl", "A.pm"] {
            assert!(is_named_as_source(name.as_ref()), "{name}");
        }
        assert!(!is_named_as_source("a.pem".as_ref()) && !is_named_as_source("id_rsa".as_ref()));
    }

    #[test]
    fn a_map_replaces_whole_folders() {
        let apply = |map: &str, path: &str| map.parse::<SourceMap>().unwrap().apply(path.as_ref());
        assert_eq!(apply("/build/=/src", "/build/a/b.c"), Some("/src/a/b.c".into()));
        assert_eq!(apply("/build=/src", "/builder/b.c"), None);
        assert_eq!(apply(".=/src", "./a/b.c"), Some("/src/a/b.c".into()));
        assert_eq!(apply("a=/src", "./a/b.c"), Some("/src/b.c".into()));
        assert_eq!(apply("=/go/src", "runtime/proc.go"), Some("/go/src/runtime/proc.go".into()));
    }
}
