use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use proptest::prelude::*;

use super::scan::{Finding, Place, Value, to_return};
use super::*;
use crate::binary::Fixture;

proptest! {
    #![proptest_config(crate::seeded(4096))]

    #[test]
    fn a_call_is_known_by_its_last_bytes_as_a_disassembler_knows_it(
        mut bytes in any::<[u8; 8]>(),
        at in 0..7usize,
        opcode in prop::sample::select(&[0xff, 0xff, 0xe8][..]),
    ) {
        bytes[at] = opcode;
        let is_call = (0..7).any(|start| {
            let instruction = Decoder::new(64, &bytes[start..], DecoderOptions::NONE).decode();
            instruction.mnemonic() == Mnemonic::Call
                && !instruction.is_call_far_indirect()
                && instruction.len() == 8 - start
        });
        prop_assert_eq!(Call::ending(u64::from_le_bytes(bytes)).is_some(), is_call);
    }
}

fn sp(offset: i64) -> Place {
    Place { base: register::SP, offset }
}

fn bp(offset: i64) -> Place {
    Place { base: register::BP, offset }
}

/// Where the return address and the caller's `rbp` are.
type Found = Option<(Place, Value)>;

/// At each `@` of each function.
fn assert_layouts(cases: &[(&str, &[Found])]) {
    let mut labels = 0..;
    let mut label = |part| format!("{part} at{}: ", labels.next().unwrap());
    let source: String =
        cases.iter().flat_map(|(code, _)| code.split('@')).map(&mut label).collect();
    let fixture = Fixture::from_assembly(&source);
    let (binary, mut number) = (fixture.open(), 0);
    for (code, wanted) in cases {
        let found = (number..number + wanted.len()).map(|number| {
            let address = fixture.address_of(&format!("at{number}"));
            let is_exact = (&*binary).call_before(address).is_none();
            to_return(&mut &*binary, address, is_exact).map(|finding| match finding {
                Finding::Returns(layout) => (layout.return_address, layout.registers[0]),
                Finding::KeepsFramePointer => (bp(8), Value::At(bp(0))),
            })
        });
        assert_eq!(found.collect::<Vec<_>>(), *wanted, "{code}");
        number += wanted.len() + 1;
    }
}

#[test]
fn every_instruction_of_a_prologue_and_an_epilogue_has_its_own_layout() {
    let same = Value::Is(bp(0));
    let framed = Some((bp(8), Value::At(bp(0))));
    assert_layouts(&[
        (
            "@push %rbp; @mov %rsp, %rbp; @and $-64, %rsp; call *%rax; @leave; @ret;",
            &[
                Some((sp(0), same)),
                Some((sp(8), Value::At(sp(0)))),
                framed,
                framed,
                Some((sp(0), same)),
            ],
        ),
        // As HotSpot's optimizing compiler writes it.
        (
            "sub $24, %rsp; @mov %rbp, 16(%rsp); @xor %ebp, %ebp; add $16, %rsp; pop %rbp; ret;",
            &[Some((sp(24), same)), Some((sp(24), Value::At(sp(16))))],
        ),
        ("@mov 8(%rsp), %rbp; add $24, %rsp; ret;", &[Some((sp(24), Value::At(sp(8))))]),
        ("@xor %ebp, %ebp; ret;", &[Some((sp(0), Value::Unknown))]),
    ]);
}

#[test]
fn the_end_of_a_huge_function_is_found() {
    let code = "@je 1f; .skip 9000, 0x90; 1: mov %rbx, %rsp; add $8, %rsp; ret;";
    assert_layouts(&[(code, &[Some((Place { base: register::BX, offset: 8 }, Value::Is(bp(0))))])]);
}

#[test]
fn a_stub_does_not_lead_to_the_code_that_lies_after_it() {
    let fixture =
        Fixture::from_assembly("stub: jmp *8(%rip); entry: je far; ret; other: nop; far: jmp far");
    let (binary, at) = (fixture.open(), |name| fixture.address_of(name));
    let reaches = |from, to| scan::reaches(&mut &*binary, at(from), at(to));
    assert!(reaches("entry", "far") && !reaches("stub", "far") && !reaches("entry", "other"));
}

#[test]
fn a_jump_is_a_way_out_only_once_the_frame_is_gone() {
    assert_layouts(&[
        ("@mov %rbp, %rsp; pop %rbp; jmp *%rcx;", &[Some((bp(8), Value::At(bp(0))))]),
        ("@pop %rax; jmp *(%r10,%rax,8);", &[None]),
        // As V8's functions and HotSpot's interpreter return, and as the latter goes on.
        (
            "@leave; pop %r10; lea (%rsp,%rcx,8), %rsp; push %r10; ret;",
            &[Some((bp(8), Value::At(bp(0))))],
        ),
        ("@pop %rax; jmp *(%r10,%rbx,8);", &[Some((bp(8), Value::At(bp(0))))]),
        ("@push %rbp; mov %rsp, %rbp; jmp *(%r10,%rbx,8);", &[None]),
        // As its barrier at a method's entry ends.
        ("@mov 80(%rsp), %rbp; leave; add $8, %rsp; ret;", &[Some((bp(16), Value::At(bp(0))))]),
        ("1: @dec %rdi; jmp 1b;", &[None]),
        ("@mov %rax, %rsp; ret;", &[None]),
    ]);
}

#[test]
fn the_function_after_a_call_that_never_returns_is_not_taken_for_this_one() {
    let same = Value::Is(bp(0));
    assert_layouts(&[
        ("call *%rax; @nop; xor %eax, %eax; ret;", &[None]),
        ("call *%rax; @push %rbx; call *%rax; pop %rbx; ret;", &[None]),
        ("@je 1f; call *%rax; add $8, %rsp; ret; 1: add $40, %rsp; ret;", &[Some((sp(40), same))]),
        ("call *%rax; @ret;", &[Some((sp(0), same))]),
        ("call *%rax; @nop; add $8, %rsp; ret;", &[Some((sp(8), same))]),
    ]);
}
