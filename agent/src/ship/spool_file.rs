//! A window as a spool file holds it. Agents of later versions read this layout.
//!
//! | Bytes | Content |
//! |---|---|
//! | 17 | `rootward spool 1` and a line feed |
//! | 16 | a record that is written empty. In a stored file it may hold answers: the first request without one, a bit for each from there on that has one, and the number of requests. Bit 0 stands for a rejection |
//! | 4 | CRC-32 of the next two |
//! | | the names of the labels to push, with commas between them and a line feed after |
//! | | the window, as gzipped pprof |
//! | 16 each | a record for each [`Answer`], appended as it comes |
//!
//! A record is three numbers and their CRC-32. Numbers have 32 bits and are little-endian.

use std::io;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::bufread::GzDecoder;

use crate::format::pprof;
use crate::profile::Profile;

const MAGIC: &[u8] = b"rootward spool 1\n";

type Record = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub index: u32,
    /// From 1 for the requests that it was split into, and 0 for the whole.
    pub part: u32,
}

/// It is noted so that neither a retry nor a restart repeats what was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub id: RequestId,
    pub is_rejected: bool,
    /// Another version, or another kind of collector, may cut the window differently.
    pub requests: u32,
}

impl Answer {
    pub fn to_record(self) -> Vec<u8> {
        record([self.id.index, self.id.part << 1 | u32::from(self.is_rejected), self.requests])
    }

    fn of_record([index, bits, requests]: [u32; 3]) -> Self {
        Self { id: RequestId { index, part: bits >> 1 }, is_rejected: bits & 1 == 1, requests }
    }

    fn all_of_header([first_open, bits, requests]: [u32; 3]) -> impl Iterator<Item = Self> {
        let ahead = (1..u32::BITS).filter(move |bit| bits >> bit & 1 == 1);
        let ahead = ahead.map(move |bit| first_open.saturating_add(bit));
        let indexes = (0..first_open.min(u16::MAX.into())).chain(ahead);
        indexes.map(move |index| Self::of_record([index, bits & 1, requests]))
    }
}

fn record(numbers: [u32; 3]) -> Vec<u8> {
    let numbers = numbers.map(u32::to_le_bytes).concat();
    [&numbers[..], &crc32fast::hash(&numbers).to_le_bytes()].concat()
}

fn numbers_of(bytes: &Record) -> Option<[u32; 3]> {
    let numbers = [0, 1, 2].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    (record(numbers) == bytes).then_some(numbers)
}

#[derive(Clone)]
pub struct SpoolFile(pub Bytes);

pub struct SpooledWindow {
    pub window: Profile,
    pub pushed_labels: Vec<String>,
    pub answers: Vec<Answer>,
}

impl SpoolFile {
    pub fn new(gzipped_pprof: &[u8], pushed_labels: &[String]) -> Self {
        let rest = [pushed_labels.join(",").as_bytes(), b"\n", gzipped_pprof].concat();
        let checksum = crc32fast::hash(&rest).to_le_bytes();
        Self([MAGIC, &record([0; 3]), &checksum, &rest].concat().into())
    }

    pub fn open(&self) -> Result<SpooledWindow> {
        let rest = self.0.strip_prefix(MAGIC).context("it is no spool file of version 1")?;
        let (header, rest) = rest.split_first_chunk().context("it is cut short")?;
        let (checksum, rest) = rest.split_first_chunk().context("it is cut short")?;
        let (names, after_names) =
            rest.split_at(memchr::memchr(b'\n', rest).context("it has no labels")?);
        // Only gzip knows where the window ends. If it fails, so does the checksum.
        let mut records = &after_names[1..];
        let _ = io::copy(&mut GzDecoder::new(&mut records), &mut io::sink());
        let checked = &rest[..rest.len() - records.len()];
        ensure!(crc32fast::hash(checked).to_le_bytes() == *checksum, "its checksum is wrong");
        // A damaged record, such as one that a power cut tore, means sending again.
        let noted = numbers_of(header).into_iter().flat_map(Answer::all_of_header);
        let appended = records.as_chunks().0.iter().filter_map(numbers_of).map(Answer::of_record);
        let answers = noted.chain(appended).collect();
        Ok(SpooledWindow {
            window: pprof::decode(&checked[names.len() + 1..])?,
            pushed_labels: str::from_utf8(names)?.split_terminator(',').map(Into::into).collect(),
            answers,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_read_from_the_header_and_the_end_and_a_torn_one_costs_nothing_else() {
        let mut bytes = SpoolFile::new(&pprof::encode_gzipped(&Profile::default()), &[]).0.to_vec();
        bytes.splice(MAGIC.len()..MAGIC.len() + 16, record([2, 0b100, 90]));
        let last = Answer { id: RequestId { index: 80, part: 7 }, is_rejected: true, requests: 90 };
        bytes.extend([&[0; 16], &last.to_record()[..], &last.to_record()[..9]].concat());
        let answers = SpoolFile(bytes.into()).open().unwrap().answers;
        let found = answers.iter().map(|it| (it.id.index, it.id.part, it.is_rejected));
        assert!(found.eq([(0, 0, false), (1, 0, false), (4, 0, false), (80, 7, true)]));
    }

    #[test]
    fn no_cut_and_no_changed_byte_goes_unnoticed() {
        let window = Profile { period: 7, ..Profile::default() };
        let whole = SpoolFile::new(&pprof::encode_gzipped(&window), &["a".into(), "b".into()]).0;
        let contents = SpoolFile(whole.clone()).open().unwrap();
        assert_eq!((contents.window.period, contents.pushed_labels.join(" ")), (7, "a b".into()));
        for at in 0..whole.len() {
            assert!(SpoolFile(whole.slice(..at)).open().is_err(), "cut at {at}");
            let mut changed = whole.to_vec();
            changed[at] ^= 1;
            let answers = SpoolFile(changed.into()).open().ok().map(|contents| contents.answers);
            let is_in_header = (MAGIC.len()..MAGIC.len() + size_of::<Record>()).contains(&at);
            assert_eq!(answers, is_in_header.then(Vec::new), "changed at {at}");
        }
    }
}
