//! Names of the kernel's functions, asked of the kernel one address at a time.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};

use super::shared::Shared;

pub struct KernelNames {
    text: Shared,
    is_restricted: bool,
}

impl KernelNames {
    pub(super) fn new(text: Shared) -> Self {
        let mut names = Self { text, is_restricted: false };
        names.refresh();
        names
    }

    /// The kernel would answer us regardless, but its administrator has asked for silence.
    pub fn refresh(&mut self) {
        let setting = std::fs::read_to_string("/proc/sys/kernel/kptr_restrict");
        self.is_restricted = setting.is_ok_and(|setting| setting.trim() == "2");
    }

    pub fn name(&self, program: &RawTracePoint, address: u64) -> Option<String> {
        if self.is_restricted {
            return None;
        }
        let mut options = RawTracePointRunOptions::default();
        options.args[0] = address;
        program.test_run(options).ok()?;
        let bytes: Vec<u8> = self.text.bytes().iter().map(|byte| byte.load(Relaxed)).collect();
        let text = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        // A module's name may follow. An address that has no name is given back as it is.
        text.split(' ').next().filter(|name| !name.starts_with("0x")).map(str::to_owned)
    }
}
