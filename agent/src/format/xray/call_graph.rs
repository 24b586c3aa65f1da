//! Whether a program can have written a log. The log holds only numbers of functions, so the sign of
//! a wrong program is a call that its machine code cannot make.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::calls::Call;
use super::sleds::Program;
use crate::binary::ElfAddress;
use crate::limits::reports::FUNCTION_CODE_BYTES;
use crate::unwind_info::FunctionBounds;

/// A library can call back any function that the program exports, such as its `operator new`, so a
/// few unlikely calls prove nothing.
const MOST_UNLIKELY_PERCENT: usize = 10;

/// Counts of distinct pairs of caller and callee.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fit {
    pub calls: usize,
    /// Only a library could make them, and the callee does not look like a callback.
    pub unlikely: usize,
    /// Those among them that not even a library could make.
    pub impossible: usize,
}

impl Fit {
    pub fn is_bad(self) -> bool {
        100 * self.unlikely > MOST_UNLIKELY_PERCENT * self.calls
    }
}

/// Where one function's instructions lead.
#[derive(Default)]
struct Code {
    calls: Vec<u64>,
    jumps: Vec<u64>,
    addresses_taken: Vec<u64>,
    calls_indirectly: bool,
    jumps_indirectly: bool,
}

/// What the log may show directly under a function.
#[derive(Default)]
struct Callees {
    known: HashSet<u64>,
    has_library: bool,
    has_unknown: bool,
}

struct CallGraph<'a> {
    program: &'a Program<'a>,
    bounds: FunctionBounds,
    library_stubs: Vec<Range<u64>>,
    /// The functions that are in the log. It shows nothing of the others.
    logged: HashSet<u64>,
    code: HashMap<u64, Rc<Code>>,
}

/// After an exception, a call stands under functions that have ended, so if the log `lacks_exits`
/// any of its callers may have made it.
pub fn fit(program: &Program, calls: &[Call], lacks_exits: bool) -> Fit {
    let address = |call: &Call| program.function(call.function).ok().map(|it| it.address);
    let stubs = [".plt", ".plt.sec", ".plt.got"].map(|name| program.binary.section_addresses(name));
    let mut graph = CallGraph {
        program,
        bounds: FunctionBounds::of(program.binary),
        library_stubs: stubs.into_iter().flatten().collect(),
        logged: calls.iter().filter_map(address).collect(),
        code: HashMap::default(),
    };
    let all: Vec<_> = program.functions.iter().map(|it| graph.code_at(it.address)).collect();
    let called: HashSet<_> =
        all.iter().flat_map(|code| code.calls.iter().chain(&code.jumps)).collect();
    let taken: HashSet<_> = all.iter().flat_map(|code| &code.addresses_taken).collect();

    let caller_of = |call: &Call| call.caller.map(|caller| &calls[caller as usize]);
    let (mut callees, mut seen, mut fit) = (HashMap::default(), HashSet::default(), Fit::default());
    for call in calls {
        let Some((caller, callee)) = caller_of(call).and_then(address).zip(address(call)) else {
            continue;
        };
        if !seen.insert((caller, callee)) {
            continue;
        }
        let callers =
            std::iter::successors(caller_of(call), |call| caller_of(call).filter(|_| lacks_exits));
        let (mut is_possible, mut has_library) = (taken.contains(&callee), false);
        for caller in callers.filter_map(address) {
            let callees = callees.entry(caller).or_insert_with(|| graph.callees_of(caller));
            is_possible |= callees.has_unknown || callees.known.contains(&callee);
            has_library |= callees.has_library;
        }
        fit.calls += 1;
        fit.unlikely += usize::from(!is_possible && (!has_library || called.contains(&callee)));
        fit.impossible += usize::from(!is_possible && !has_library);
    }
    fit
}

impl CallGraph<'_> {
    fn callees_of(&mut self, function: u64) -> Callees {
        let code = self.code_at(function);
        // Its own indirect jumps stay inside it, or end it.
        let mut callees = Callees { has_unknown: code.calls_indirectly, ..Callees::default() };
        let mut pending = [&code.calls[..], &code.jumps].concat();
        while !callees.has_unknown
            && let Some(target) = pending.pop()
        {
            if self.library_stubs.iter().any(|stubs| stubs.contains(&target)) {
                callees.has_library = true;
            } else if callees.known.insert(target) {
                let (code, is_logged) = (self.code_at(target), self.logged.contains(&target));
                if !is_logged {
                    pending.extend(&code.calls);
                    callees.has_unknown |= code.calls_indirectly;
                }
                if !is_logged || self.program.tail_callers.contains(&target) {
                    pending.extend(&code.jumps);
                    callees.has_unknown |= code.jumps_indirectly;
                }
            }
        }
        callees
    }

    fn code_at(&mut self, address: u64) -> Rc<Code> {
        let Self { program, bounds, code, .. } = self;
        let read = || {
            let extent = bounds.around(ElfAddress(address));
            let Some(extent) =
                extent.filter(|it| it.end.wrapping_sub(it.start) <= FUNCTION_CODE_BYTES)
            else {
                return Code { calls_indirectly: true, jumps_indirectly: true, ..Code::default() };
            };
            let mut buffer = vec![0; (extent.end - extent.start) as usize];
            decode(program.binary.read(ElfAddress(extent.start), &mut buffer), extent)
        };
        code.entry(address).or_insert_with(|| read().into()).clone()
    }
}

fn decode(bytes: &[u8], extent: Range<u64>) -> Code {
    let mut code = Code::default();
    for instruction in Decoder::with_ip(64, bytes, extent.start, DecoderOptions::NONE) {
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::IndirectCall => code.calls_indirectly = true,
            FlowControl::IndirectBranch => code.jumps_indirectly = true,
            FlowControl::Call if target != 0 => code.calls.push(target),
            _ if target != 0 => code.jumps.extend(Some(target).filter(|it| !extent.contains(it))),
            _ if instruction.is_ip_rel_memory_operand() => {
                code.addresses_taken.push(instruction.ip_rel_memory_address());
            }
            _ => code.addresses_taken.extend(instruction.try_immediate(1).ok()),
        }
    }
    code
}
