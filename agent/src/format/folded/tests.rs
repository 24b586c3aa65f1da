use super::{read, write};
use crate::format::decode;

fn rewritten(bytes: &[u8]) -> String {
    let mut out = Vec::new();
    write(&decode(bytes).unwrap(), 0, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn text_as_people_save_it_reads_like_clean_text() {
    let clean = "main;café 2\nmain;operator new(unsigned long) 5\n";
    let utf_16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        utf_16(&format!("\u{feff}{clean}")),
        format!("# taken on day 3\n\n{}", clean.replace('\n', " \n\n")).into_bytes(),
        "main; operator new(unsigned long)\t4.0\n  main;café   2\nmain;operator new(unsigned long); 1"
            .into(),
    ] {
        assert_eq!(rewritten(&saved), clean, "{}", saved.escape_ascii());
    }
}

#[test]
fn fractions_are_counted_in_thousandths() {
    let profile = read(b"a 1.5\nb -2\nc 1e-3").unwrap();
    assert_eq!((profile.type_of(0).1, &*profile.values), ("thousandths", &[1500, -2000, 1][..]));
    assert_eq!(rewritten(b"a 1.5\nb -2\nc 1e-3"), "a 1.5\nb -2\nc 0.001\n");
}

#[test]
fn a_count_alone_has_an_empty_stack() {
    assert_eq!(rewritten(b" 3\nmain 2\n[no stack] 1\n"), "[no stack] 4\nmain 2\n");
}

#[test]
fn a_name_may_end_in_a_number() {
    assert_eq!(rewritten(b"main;worker 1 7\nmain 2\n"), "main 2\nmain;worker 1 7\n");
}

#[test]
fn what_is_not_folded_text_is_refused_with_its_line() {
    for (text, cause) in [
        ("a 1\nmain;parse\n", "line 2 is not a folded stack"),
        ("a 1,234\n", "it ends in \"1,234\""),
        ("a NaN\n", "line 1"),
        ("a 99999999999999999999\n", "line 1"),
        ("\n \n", "empty"),
        ("a;b 1 2\na 3 4\n", "differential"),
        (
            &format!("{} 1", "a;".repeat((1 << 20) + 1)),
            "line 1: its stack is deeper than the limit",
        ),
    ] {
        let refusal = format!("{:#}", decode(text.as_bytes()).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_name_cannot_end_its_frame_or_its_line() {
    let mut profile = read(b"main;x 1").unwrap();
    profile.functions[crate::profile::FunctionId(0)].name = profile.strings.intern("[u8; 4] 9\nb");
    let mut out = Vec::new();
    write(&profile, 0, &mut out).unwrap();
    assert_eq!(rewritten(&out), "main;[u8: 4] 9\u{fffd}b 1\n");
}
