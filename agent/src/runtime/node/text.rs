//! V8's strings as names and paths.

use rootward_ebpf::runtime::message::MAX_TEXT_BYTES;

/// Latin-1 or UTF-16.
pub fn decode(width: u32, bytes: &[u8]) -> Option<String> {
    let units = || bytes.chunks_exact(2).map(bytemuck::pod_read_unaligned).collect::<Vec<u16>>();
    match width {
        1 => Some(bytes.iter().copied().map(char::from).collect()),
        2 => Some(String::from_utf16_lossy(&units())),
        _ => None,
    }
}

/// None for what is no name.
pub fn shown(text: String) -> Option<Box<str>> {
    let is_name =
        (1..=MAX_TEXT_BYTES).contains(&(text.len() as u64)) && !text.contains(char::is_control);
    is_name.then(|| text.into())
}

/// An ES module is named by a URL.
pub fn path_in(name: String) -> String {
    let url = url::Url::parse(&name).ok().filter(|it| it.scheme() == "file");
    url.and_then(|it| it.to_file_path().ok()?.into_os_string().into_string().ok()).unwrap_or(name)
}
