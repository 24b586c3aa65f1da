//! The walkers' messages, which come ahead of their samples.

use foldhash::HashMap;
use rootward_ebpf::record::Header;
use rootward_ebpf::runtime::message::{
    CHAIN_TAG, ChainEnd, ChainPart, DEFINITION_TAG, Definition, DefinitionHeader, Entry,
};

use super::Runtime;

pub enum Message<'a> {
    Chain(&'a ChainPart, &'a [Entry]),
    Definition(Runtime, &'a Definition, &'a [u8]),
}

impl<'a> Message<'a> {
    /// None for a record. `bytes` are aligned to a word.
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        match u32::from_ne_bytes(*bytes.first_chunk()?) {
            CHAIN_TAG => {
                let part = bytes.split_off(..size_of::<ChainPart>())?;
                let part = bytemuck::checked::try_from_bytes(part).ok()?;
                Some(Self::Chain(part, bytemuck::try_cast_slice(bytes).ok()?))
            }
            DEFINITION_TAG => {
                let header = bytes.split_off(..size_of::<DefinitionHeader>())?;
                let header: &DefinitionHeader = bytemuck::try_from_bytes(header).ok()?;
                Some(Self::Definition(
                    Runtime::with_number(header.runtime)?,
                    &header.definition,
                    bytes,
                ))
            }
            _ => None,
        }
    }
}

pub struct Received {
    pub runtime: u32,
    pub entries: Vec<Entry>,
    pub end: ChainEnd,
}

/// By the thread and time of the sample.
#[derive(Default)]
pub struct PendingChains(HashMap<(u32, u64), Received>);

impl PendingChains {
    pub fn add(
        &mut self,
        &ChainPart { runtime, time, tid, end, .. }: &ChainPart,
        entries: &[Entry],
    ) {
        let new = || Received { runtime, entries: Vec::new(), end };
        let received = self.0.entry((tid, time)).or_insert_with(new);
        received.entries.extend_from_slice(entries);
        received.end = end;
    }

    pub fn take(&mut self, sample: &Header) -> Option<Received> {
        self.0.remove(&(sample.tid, sample.time))
    }

    /// Their samples found no room in the ring, or were not wanted.
    pub fn forget_before(&mut self, time: u64) {
        self.0.retain(|&(_, sampled_at), _| sampled_at >= time);
    }
}
