//! Names of generated code, from the `/tmp/perf-PID.map` that a JIT compiler appends to.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use super::symbol_cache::{Detail, Mangling, SymbolCache};
use crate::binary::Root;
use crate::limits::binaries::{MAX_NAME_BYTES, MAX_PERF_MAP_BYTES};

const MIN_NAME_BYTES: usize = 64;

/// The file is read afresh each time, since later lines give addresses to other code. Names are
/// cut short where they could otherwise take more than `room` bytes together.
pub fn find(
    root: &Root,
    pid: u32,
    user: Option<u32>,
    addresses: &[u64],
    room: usize,
) -> SymbolCache {
    let mut answers = SymbolCache::default();
    let open = || {
        let mut file = root.open_in_shared_folder(format!("/tmp/perf-{pid}.map").as_ref())?;
        let status = file.metadata()?;
        // Anyone can make the file before the process does.
        if user.is_some_and(|user| ![0, user].contains(&status.uid())) {
            return Err(std::io::ErrorKind::PermissionDenied.into());
        }
        let start = status.len().saturating_sub(MAX_PERF_MAP_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut map = BufReader::with_capacity(64 << 10, file.take(MAX_PERF_MAP_BYTES));
        if start > 0 {
            map.skip_until(b'\n')?;
        }
        std::io::Result::Ok(map)
    };
    let longest = (room / addresses.len().max(1)).max(MIN_NAME_BYTES);
    let names = open().map(|map| latest_names(map, addresses, longest)).unwrap_or_default();
    for (&address, name) in addresses.iter().zip(names) {
        if let Some(name) = name {
            answers.add_name(address, &name, Mangling::Plain, Detail::Name);
        }
    }
    answers
}

fn latest_names(mut map: impl BufRead, addresses: &[u64], longest: usize) -> Vec<Option<Rc<str>>> {
    let (mut names, mut line) = (vec![None; addresses.len()], Vec::new());
    // Lines that each cover every address would cost their product.
    let mut effort_left = MAX_PERF_MAP_BYTES as usize / 4;
    loop {
        line.clear();
        let read = map.by_ref().take(MAX_NAME_BYTES as u64).read_until(b'\n', &mut line);
        let is_whole =
            line.ends_with(b"\n") || line.len() == MAX_NAME_BYTES && map.skip_until(b'\n').is_ok();
        // The last line may be half written.
        if read.is_err() || !is_whole {
            return names;
        }
        let Some((start, size, name)) = parse(&line) else { continue };
        let first = addresses.partition_point(|&address| address < start);
        let count = addresses[first..].partition_point(|&address| address - start < size);
        if count > 0 && count <= effort_left {
            effort_left -= count;
            let name = String::from_utf8_lossy(name);
            let name = &name[..name.floor_char_boundary(longest)];
            names[first..first + count].fill(Some(name.into()));
        }
    }
}

/// `START SIZE NAME`, in hexadecimal with or without `0x`.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let mut number = || {
        let digits;
        (digits, rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = rest.trim_ascii_start();
        let digits = digits.strip_prefix(b"0x").or(digits.strip_prefix(b"0X")).unwrap_or(digits);
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    Some((number()?, number()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(map: &str, addresses: &[u64]) -> Vec<String> {
        let names = latest_names(map.as_bytes(), addresses, usize::MAX).into_iter();
        names.map(|name| name.as_deref().unwrap_or("-").to_owned()).collect()
    }

    #[test]
    fn the_last_whole_line_that_holds_an_address_names_it() {
        let map = "1000 20 old\n2000 10 JS:*f /app/a b.js:1\n1010 10 new\n1000 8 half writt";
        assert_eq!(
            names(map, &[0xfff, 0x1000, 0x101f, 0x1020, 0x2000]),
            ["-", "old", "new", "-", "JS:*f /app/a b.js:1"]
        );
    }

    #[test]
    fn only_the_end_of_a_huge_map_is_read_and_names_fit_their_room() {
        use std::os::unix::fs::FileExt;
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("tmp")).unwrap();
        let map = std::fs::File::create(folder.path().join("tmp/perf-1.map")).unwrap();
        map.write_all_at(b"1000 1 early\n", 0).unwrap();
        map.write_all_at(format!("\n2000 1 {}\n", "x".repeat(4000)).as_bytes(), 1 << 40).unwrap();
        let answers = find(&Root::at(folder.path()).unwrap(), 1, None, &[0x1000, 0x2000], 200);
        assert_eq!(answers.lacking(&[0x1000, 0x2000]), [0x1000]);
        assert!(answers.bytes() < 1000);
    }

    #[test]
    fn every_runtimes_spelling_is_read_and_nonsense_is_passed_over() {
        let long = "x".repeat(3 * MAX_NAME_BYTES);
        let map = format!(
            "\u{feff}0x0000000000001000 0x10 void A.run()\r\n\nno entry\n5000 1 {long}\n\
             2A00\t 0X10  b\nffffffffffffffff ffffffffffffffff edge\n"
        );
        assert_eq!(names(&map, &[0x1000, 0x2a0f, 0x3000]), ["void A.run()", "b", "-"]);
        assert_eq!(names(&map, &[0x5000])[0].len(), MAX_NAME_BYTES - "5000 1 ".len());
    }
}
