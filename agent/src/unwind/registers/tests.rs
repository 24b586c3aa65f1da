//! The kernel's walker against this unwinder, over every row of real libraries.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rootward_ebpf::rule::Rule;
use rootward_ebpf::walk::{Cursor, KNOWS_BP, KNOWS_BX, Operands, Stack, Stop};

use super::*;
use crate::binary::{Binary, DebugFiles, ElfAddress};
use crate::unwind_info::{LongRules, UnwindInfo, UnwindPlan};

/// Every word holds a value of its own.
struct Noise;

impl Stack for Noise {
    fn word(&mut self, address: u64) -> Option<u64> {
        Some(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 18 | 1)
    }
}

impl Memory for Noise {
    fn page(&mut self, _: u64) -> Result<&[u8; 4096], Truncation> {
        unreachable!("words are made up one by one")
    }

    fn word(&mut self, address: u64) -> Result<u64, Truncation> {
        Stack::word(self, address).ok_or(Truncation::NotResident)
    }
}

fn ask(program: &str, argument: &str) -> PathBuf {
    let output = Command::new(program).arg(argument).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn assert_same_caller(index: &mut UnwindInfo, address: u64, rule: Rule, long_rules: &LongRules) {
    let mut values = std::array::from_fn(|number| 0x7000_1000 + 0x100 * number as u64);
    (values[register::SP], values[register::IP]) = (0x7000_0000, address);
    let frame = Registers { values, known: register::ALL, ip_source: IpSource::Interrupted };
    let (bp, bx, known) = (values[register::BP], values[register::BX], KNOWS_BP | KNOWS_BX);
    let mut cursor =
        Cursor { ip: address, sp: frame.sp(), bp, bx, known, ip_source: IpSource::Interrupted };
    let mut operands = Operands::default();
    operands.set(&cursor, Some(&values));
    let outcome = match rule.long_index().and_then(|index| long_rules.all().nth(index as usize)) {
        Some(rule) => operands.step(rule, &mut cursor, &mut Noise),
        None => cursor.step(rule, &mut Noise),
    };
    let caller = match index.describe(ElfAddress(address), true).unwrap() {
        _ if outcome == Err(Stop::Miss) => return,
        UnwindPlan::Root => return assert_eq!(outcome, Err(Stop::Root), "{address:#x}"),
        UnwindPlan::Signal => frame.leave_signal_frame(&mut Noise).unwrap(),
        UnwindPlan::Row(row) | UnwindPlan::Interruption(row) => {
            frame.follow_row(&row, &mut Noise).unwrap()
        }
        other => panic!("{address:#x} has {rule:?}, but is {other:?}"),
    };
    let kept = |bit, value| (cursor.known & bit != 0).then_some(value);
    assert_eq!(
        (cursor.ip, cursor.sp, kept(KNOWS_BP, cursor.bp), kept(KNOWS_BX, cursor.bx)),
        (caller.ip(), caller.sp(), caller.get(register::BP).ok(), caller.get(register::BX).ok()),
        "{address:#x}"
    );
    assert_eq!(cursor.ip_source, caller.ip_source, "{address:#x}");
}

fn assert_rules_agree(path: PathBuf, least_rows: usize) {
    let binary = Arc::new(Binary::open_on_host(&path).unwrap());
    let mut index = UnwindInfo::new(binary.clone(), &DebugFiles::new(&[]).unwrap());
    let (mut rows, mut long_rules) = (0, LongRules::default());
    for segment in binary.code() {
        let end = segment.address + segment.size;
        for start in (segment.address..end).step_by(1 << 16) {
            let stop = end.min(start + (1 << 16));
            let rules = index.rules(start..stop, &mut long_rules).unwrap();
            let ends = rules.iter().skip(1).map(|&(next, _)| next).chain([stop]);
            for (&(first, rule), next) in
                rules.iter().zip(ends).filter(|((_, r), _)| *r != Rule::MISS)
            {
                // Neighbouring rows with one rule are joined, so look at both ends.
                assert_same_caller(
                    &mut index,
                    if rows % 2 == 0 { first } else { next - 1 },
                    rule,
                    &long_rules,
                );
                rows += 1;
            }
        }
    }
    assert!(rows >= least_rows, "only {rows} rules in {}", path.display());
}

#[test]
fn the_kernels_rules_give_the_same_caller_in_libc() {
    assert_rules_agree(ask("gcc", "-print-file-name=libc.so.6"), 15_000);
}

#[test]
fn the_kernels_rules_give_the_same_caller_in_libstdcxx() {
    assert_rules_agree(ask("gcc", "-print-file-name=libstdc++.so.6"), 15_000);
}

#[test]
#[ignore = "needs OpenSSL"]
fn the_kernels_rules_give_the_same_caller_in_openssls_assembly() {
    assert_rules_agree(ask("gcc", "-print-file-name=libcrypto.so.3"), 15_000);
}

#[test]
#[ignore = "needs as long as all the others together"]
fn the_kernels_rules_give_the_same_caller_in_rustc() {
    let libraries = ask("rustc", "--print=sysroot").join("lib").read_dir().unwrap();
    let mut paths = libraries.map(|entry| entry.unwrap().path());
    let driver = paths.find(|path| path.to_string_lossy().contains("librustc_driver"));
    assert_rules_agree(driver.unwrap(), 300_000);
}
