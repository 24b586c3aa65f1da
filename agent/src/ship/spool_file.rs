//! A window as a spool file holds it. Agents of later versions read this layout.
//!
//! | Bytes | Content |
//! |---|---|
//! | 17 | `rootward spool 1` and a line feed |
//! | 16 | [`Progress`]: three numbers and their CRC-32, rewritten in place |
//! | 4 | CRC-32 of the rest |
//! | | the names of the labels to push, with commas between them and a line feed after |
//! | | the window, as gzipped pprof |
//!
//! Numbers have 32 bits and are little-endian.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::format::pprof;
use crate::profile::Profile;

const MAGIC: &[u8] = b"rootward spool 1\n";
const PROGRESS_BYTES: usize = 16;

/// How far sending has come, so that neither a retry nor a restart repeats what was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// The first request without an answer.
    pub answered: u32,
    /// Bit N is set if request `answered` + N has one.
    pub ahead: u32,
    /// Stored as bit 0 of `ahead`, which is otherwise clear.
    pub is_rejected: bool,
    /// Another version, or another kind of collector, may cut the window differently.
    pub requests: u32,
}

impl Progress {
    pub const OFFSET: u64 = MAGIC.len() as u64;

    pub fn is_complete(self) -> bool {
        self.answered >= self.requests
    }

    /// The requests that may be sent now: those without an answer, as far as `ahead` reaches.
    pub fn open(self) -> impl Iterator<Item = u32> {
        let near = (self.answered..self.requests).zip(0..u32::BITS);
        near.filter(move |(_, bit)| self.ahead & (1 << bit) == 0).map(|(index, _)| index)
    }

    /// Notes the answer to one of [`Self::open`].
    pub fn answer(&mut self, index: u32) {
        let ahead = self.ahead | (1 << (index - self.answered));
        self.answered = self.answered.saturating_add(ahead.trailing_ones());
        self.ahead = ahead.unbounded_shr(ahead.trailing_ones());
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.answered, self.ahead | u32::from(self.is_rejected), self.requests];
        let numbers = numbers.map(u32::to_le_bytes).concat();
        [&numbers[..], &crc32fast::hash(&numbers).to_le_bytes()].concat()
    }

    /// Damage here means sending again, which beats skipping.
    fn from_bytes(bytes: &[u8; PROGRESS_BYTES]) -> Self {
        let [answered, bits, requests] =
            [0, 1, 2].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
        let progress = Self { answered, ahead: bits & !1, is_rejected: bits & 1 == 1, requests };
        if progress.to_bytes() == bytes { progress } else { Self::default() }
    }
}

#[derive(Clone)]
pub struct SpoolFile(pub Bytes);

pub struct SpooledWindow {
    pub window: Profile,
    pub pushed_labels: Vec<String>,
    pub progress: Progress,
}

impl SpoolFile {
    pub fn new(gzipped_pprof: &[u8], pushed_labels: &[String]) -> Self {
        let rest = [pushed_labels.join(",").as_bytes(), b"\n", gzipped_pprof].concat();
        let checksum = crc32fast::hash(&rest).to_le_bytes();
        Self([MAGIC, &Progress::default().to_bytes(), &checksum, &rest].concat().into())
    }

    pub fn open(&self) -> Result<SpooledWindow> {
        let rest = self.0.strip_prefix(MAGIC).context("it is no spool file of version 1")?;
        let (progress, rest) = rest.split_first_chunk().context("it is cut short")?;
        let (checksum, rest) = rest.split_first_chunk().context("it is cut short")?;
        ensure!(crc32fast::hash(rest).to_le_bytes() == *checksum, "its checksum is wrong");
        let (names, window) =
            rest.split_at(memchr::memchr(b'\n', rest).context("it has no labels")?);
        Ok(SpooledWindow {
            window: pprof::decode(&window[1..])?,
            pushed_labels: str::from_utf8(names)?.split_terminator(',').map(Into::into).collect(),
            progress: Progress::from_bytes(progress),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_in_any_order_leave_each_request_open_until_its_own() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut progress = Progress { requests: 500, is_rejected: true, ..Progress::default() };
        let mut answered = Vec::new();
        while let Some(index) = random.choice(Vec::from_iter(progress.open())) {
            answered.push(index);
            progress.answer(index);
            assert_eq!(Progress::from_bytes(&progress.to_bytes().try_into().unwrap()), progress);
        }
        answered.sort_unstable();
        assert!(progress.is_complete() && answered == Vec::from_iter(0..500));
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
            let progress = SpoolFile(changed.into()).open().ok().map(|contents| contents.progress);
            let is_in_progress = (MAGIC.len()..MAGIC.len() + PROGRESS_BYTES).contains(&at);
            assert_eq!(progress, is_in_progress.then(Progress::default), "changed at {at}");
        }
    }
}
