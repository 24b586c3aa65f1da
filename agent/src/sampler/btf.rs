//! Finding the fields of the kernel's structures in its BTF. aya keeps members private, and Rust's
//! eBPF target emits no relocations for them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Context, Result};
use rootward_ebpf::probe::MemoryOffsets;
use rootward_ebpf::settings::Offsets;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const STRUCT: u32 = 4;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
const KINDS: usize = 20;

pub struct KernelTypes {
    /// The whole file, which has several megabytes.
    words: Vec<u32>,
    strings: Range<usize>,
    /// Where in `words` each type begins. Type 0 is `void`, and is not listed.
    starts: Vec<u32>,
    /// The same by kind, which a search by name goes through.
    starts_by_kind: [Vec<u32>; KINDS],
}

impl KernelTypes {
    pub fn read() -> Result<Self> {
        let words = read_words().with_context(|| format!("cannot read {PATH}"))?;
        Self::parse(words).with_context(|| format!("{PATH} is in a format that we do not know"))
    }

    fn parse(words: Vec<u32>) -> Option<Self> {
        let [_, header, types, types_len, strings, strings_len] =
            words.first_chunk()?.map(|word| word as usize);
        let types = (header + types) / 4..(header + types + types_len) / 4;
        let (mut starts, mut start) = (Vec::new(), types.start);
        let mut starts_by_kind = [const { Vec::new() }; KINDS];
        while let Some(&info) = words.get(..types.end)?.get(start + 1) {
            starts.push(start as u32);
            starts_by_kind.get_mut(kind(info) as usize)?.push(start as u32);
            let members = (info & 0xff_ffff) as usize;
            start += 3 + match kind(info) {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * members,
                4 | 5 | 15 | 19 => 3 * members,
                _ => return None,
            };
        }
        let strings = header + strings..header + strings + strings_len;
        Some(Self { words, strings, starts, starts_by_kind })
    }

    fn is_text(&self, offset: u32, text: &str) -> bool {
        let strings = bytemuck::cast_slice::<_, u8>(&self.words).get(self.strings.clone());
        let found = strings.and_then(|it| it.get(offset as usize..)?.get(..=text.len()));
        found.and_then(<[u8]>::split_last) == Some((&0, text.as_bytes()))
    }

    fn find(&self, kind: u32, name: &str) -> Option<&[u32]> {
        let starts = self.starts_by_kind[kind as usize].iter();
        starts.map(|&start| &self.words[start as usize..]).find(|it| self.is_text(it[0], name))
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.find(FUNCTION, name).is_some()
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.find(TYPEDEF, &format!("btf_trace_{name}")).is_some()
    }

    /// Looks inside members that have no name, too.
    fn bit_of(&self, structure: &[u32], field: &str) -> Option<u32> {
        let members = structure.get(3..3 + 3 * (structure[1] & 0xff_ffff) as usize)?;
        members.chunks_exact(3).find_map(|member| {
            let position = member[2] & 0xff_ffff;
            if member[0] != 0 {
                return self.is_text(member[0], field).then_some(position);
            }
            let start = *self.starts.get((member[1] as usize).checked_sub(1)?)?;
            let inner = &self.words[start as usize..];
            let is_composite = matches!(kind(inner[1]), 4 | 5);
            Some(position + is_composite.then(|| self.bit_of(inner, field))??)
        })
    }

    pub fn memory_offsets(&self) -> Result<MemoryOffsets> {
        let byte = |structure, field| {
            let bit = self.find(STRUCT, structure).and_then(|within| self.bit_of(within, field));
            Ok(bit.with_context(|| format!("the kernel has no field {structure}.{field}"))? / 8)
        };
        // In each array of counts, that of anonymous pages is the second.
        let second =
            byte("mm_rss_stat", "count").map(|first: u32| first + 8).or_else(|_: anyhow::Error| {
                let size = self.find(STRUCT, "percpu_counter").map_or(0, |counter| counter[2]);
                byte("percpu_counter", "count").map(|count| size + count)
            });
        let own = byte("task_struct", "rss_stat");
        let own = own.and_then(|own| Ok(own + byte("task_rss_stat", "count")? + 4));
        Ok(MemoryOffsets {
            task_signal: byte("task_struct", "signal")?,
            task_anonymous_pages: own.unwrap_or(0),
            signal_live: byte("signal_struct", "live")?,
            signal_oom_mm: byte("signal_struct", "oom_mm")?,
            mm_anonymous_pages: byte("mm_struct", "rss_stat")? + second?,
            mm_start_brk: byte("mm_struct", "start_brk")?,
            mm_brk: byte("mm_struct", "brk")?,
        })
    }

    pub fn offsets(&self) -> Result<Offsets> {
        let structure = |name| {
            self.find(STRUCT, name).with_context(|| format!("the kernel has no struct {name}"))
        };
        let bit = |within: &[u32], field| {
            self.bit_of(within, field).with_context(|| format!("the kernel has no field {field}"))
        };
        let byte = |within: &[u32], field| bit(within, field).map(|bit| bit / 8);
        let (task, pid, upid) = (structure("task_struct")?, structure("pid")?, structure("upid")?);
        let fdtable = structure("fdtable")?;
        Ok(Offsets {
            task_flags: byte(task, "flags")?,
            task_state: byte(task, "__state")?,
            task_on_cpu: byte(task, "on_cpu")?,
            task_runtime: byte(task, "se")? + byte(structure("sched_entity")?, "sum_exec_runtime")?,
            task_stack: byte(task, "stack")?,
            task_mm: byte(task, "mm")?,
            task_group_leader: byte(task, "group_leader")?,
            task_thread_pid: byte(task, "thread_pid")?,
            task_start_time: byte(task, "start_time")?,
            task_self_exec_id: byte(task, "self_exec_id")?,
            task_comm: byte(task, "comm")?,
            task_files: byte(task, "files")?,
            task_fsbase: byte(task, "thread")? + byte(structure("thread_struct")?, "fsbase")?,
            task_sas_ss_sp: byte(task, "sas_ss_sp")?,
            task_sas_ss_size: byte(task, "sas_ss_size")?,
            task_in_execve_bit: bit(task, "in_execve")?,
            task_in_iowait_bit: bit(task, "in_iowait")?,
            mm_start_stack: byte(structure("mm_struct")?, "start_stack")?,
            mm_start_code: byte(structure("mm_struct")?, "start_code")?,
            mm_exe_file: byte(structure("mm_struct")?, "exe_file")?,
            pid_level: byte(pid, "level")?,
            pid_numbers: byte(pid, "numbers")?,
            upid_size: upid[2],
            upid_ns: byte(upid, "ns")?,
            files_fdt: byte(structure("files_struct")?, "fdt")?,
            fdtable_max_fds: byte(fdtable, "max_fds")?,
            fdtable_fd: byte(fdtable, "fd")?,
            file_inode: byte(structure("file")?, "f_inode")?,
            inode_mode: byte(structure("inode")?, "i_mode")?,
            inode_number: byte(structure("inode")?, "i_ino")?,
            inode_size: byte(structure("inode")?, "i_size")?,
        })
    }
}

fn kind(info: u32) -> u32 {
    info >> 24 & 0x7f
}

fn read_words() -> io::Result<Vec<u32>> {
    let mut file = File::open(PATH)?;
    let bytes = file.metadata()?.len() as usize;
    let mut words = vec![0; bytes.div_ceil(4)];
    file.read_exact(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
    Ok(words)
}
