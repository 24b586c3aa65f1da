/* 3 million CFI rows, for 30,000 functions that are never called. Directives would take the
   assembler a minute, so the entries are spelled out. */
    .text
.Lcode:
    .skip 30000 * 100, 0x90

    .section .eh_frame, "a", @unwind
.Lcie:
    .long 20, 0
    .byte 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b
    /* CFA = rsp + 8, with the return address just below. */
    .byte 0x0c, 7, 8, 0x90, 1, 0, 0
    .set .Loffset, 0
    .rept 30000
    .long 416
    .long . - .Lcie
    .long .Lcode + .Loffset - .
    .long 100, 0
    /* Each row: advance by one byte, and set the CFA's offset to 8. */
    .rept 25
    .ascii "\x41\x0e\x08\0\x41\x0e\x08\0\x41\x0e\x08\0\x41\x0e\x08\0"
    .endr
    .set .Loffset, .Loffset + 100
    .endr
    .section .note.GNU-stack, "", @progbits
