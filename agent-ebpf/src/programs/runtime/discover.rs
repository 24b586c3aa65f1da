//! Finding where a process has loaded its runtime, with no help from the agent.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;
use rootward_ebpf::runtime::tables::{Description, Instance};

use super::output::read_user;
use super::{INSTANCES, known_instance};
use crate::maps;
use crate::task::Task;
use crate::walker::{GO_ON, STOP};

/// Libraries in the loader's list that are looked at.
const MAX_LIBRARIES: u32 = 256;
/// In `r_debug`, for glibc and musl alike.
const FIRST_LIBRARY: u64 = 8;

#[repr(C)]
pub struct Search {
    /// A `link_map`: its bias, name and dynamic section, and the next.
    library: [u64; 4],
    wanted_dynamic: u64,
}

impl Search {
    /// The runtime's bias, if the process has it loaded.
    #[inline(always)]
    pub fn find(
        &mut self,
        number: u32,
        description: &Description,
        process_key: u64,
    ) -> Option<u64> {
        let known = known_instance(process_key).filter(|known| known.description == number);
        let bias = match known {
            Some(known) => known.bias,
            None => self.search(description)?,
        };
        let (signature, mut found) = (description.signature, [0]);
        let is_there = read_user(bias.wrapping_add(signature.address), &mut found, 8)
            && found[0] == bias.wrapping_add(signature.points_to);
        if is_there != known.is_some() {
            let entry = Instance { description: number, bias }.entry(process_key);
            *maps::value(&INSTANCES, Instance::slot(process_key))? =
                if is_there { entry } else { 0 };
        }
        is_there.then_some(bias)
    }

    #[inline(always)]
    fn search(&mut self, description: &Description) -> Option<u64> {
        let bias = Task::current().code_start().wrapping_sub(description.code_start);
        if description.loader_list == 0 {
            return Some(bias);
        }
        let mut word = [0];
        if !read_user(bias.wrapping_add(description.loader_list), &mut word, 8)
            || !read_user(word[0].wrapping_add(FIRST_LIBRARY), &mut word, 8)
        {
            return None;
        }
        (self.library[3], self.wanted_dynamic) = (word[0], description.library_dynamic);
        let mut context = core::ptr::from_mut(self);
        // SAFETY: `visit_library` takes a pointer to a pointer to the search.
        unsafe {
            bpf_loop(MAX_LIBRARIES, visit_library as *mut c_void, (&raw mut context).cast(), 0)
        };
        self.is_found().then_some(self.library[0])
    }

    #[inline(always)]
    fn is_found(&self) -> bool {
        self.library[2].wrapping_sub(self.library[0]) == self.wanted_dynamic
    }
}

extern "C" fn visit_library(_index: u32, search: &mut &mut Search) -> u64 {
    if !read_user(search.library[3], &mut search.library, 32) || search.is_found() {
        return STOP;
    }
    // A faulting read is slow.
    if search.library[3] == 0 { STOP } else { GO_ON }
}
