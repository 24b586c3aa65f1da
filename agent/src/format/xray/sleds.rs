//! From XRay's function ids to code, by the program's table of patch points ("sleds").

use std::io::Read;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;

use crate::binary::{Binary, FileOffset};

const SECTION: &str = "xray_instr_map";
const SLED_BYTES: usize = 32;
const FUNCTION_AT: usize = 8;
const KIND_AT: usize = 16;
const TAIL_CALL: u8 = 2;
const VERSION_AT: usize = 18;
/// From LLVM 11 on, a sled's addresses are relative to where they are stored.
const FIRST_RELATIVE_VERSION: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Function {
    pub address: u64,
    pub offset: FileOffset,
}

pub struct Program<'a> {
    pub(super) binary: &'a Binary,
    pub(super) path: String,
    pub(super) build_id: String,
    /// The runtime numbers functions from 1, in the order of their sleds.
    pub(super) functions: Vec<Function>,
    /// The addresses of the functions that may end in a tail call.
    pub(super) tail_callers: HashSet<u64>,
}

impl<'a> Program<'a> {
    pub fn new(binary: &'a Binary) -> Result<Self> {
        let path = binary.path().display().to_string();
        let (mut stream, addresses) =
            binary.stream(SECTION).zip(binary.section_addresses(SECTION)).with_context(|| {
                format!("{path} has no section {SECTION}: it was not built with -fxray-instrument")
            })?;
        let mut table = Vec::new();
        stream.read_to_end(&mut table).with_context(|| format!("cannot read {path}"))?;

        let (mut functions, mut tail_callers) = (Vec::new(), HashSet::default());
        for (index, sled) in table.as_chunks::<SLED_BYTES>().0.iter().enumerate() {
            let mut address = u64::from_le_bytes(std::array::from_fn(|at| sled[FUNCTION_AT + at]));
            if sled[VERSION_AT] >= FIRST_RELATIVE_VERSION {
                let stored_at =
                    addresses.start.wrapping_add((index * SLED_BYTES + FUNCTION_AT) as u64);
                address = address.wrapping_add(stored_at);
            }
            let code = binary.code().find(|code| address.wrapping_sub(code.address) < code.size);
            let code =
                code.with_context(|| format!("sled {index} of {path} lies outside its code"))?;
            functions.push(Function {
                address,
                offset: FileOffset(code.offset + (address - code.address)),
            });
            tail_callers.extend((sled[KIND_AT] == TAIL_CALL).then_some(address));
        }
        functions.dedup();
        ensure!(!functions.is_empty(), "{path} has no instrumented function");
        let build_id = binary.build_id().map(ToString::to_string).unwrap_or_default();
        Ok(Self { binary, path, build_id, functions, tail_callers })
    }

    pub(super) fn function(&self, function: u32) -> Result<Function> {
        let found = self.functions.get((function as usize).wrapping_sub(1)).copied();
        found.with_context(|| {
            format!(
                "it names function {function}, but {} has {}: give the program that wrote the log",
                self.path,
                self.functions.len()
            )
        })
    }
}
