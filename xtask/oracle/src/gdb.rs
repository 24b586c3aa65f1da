//! gdb, attached to one process.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use rootward::internals::Thread;

const DONE: &str = "-- done --";
const REGISTERS: &str = "$rax, $rdx, $rcx, $rbx, $rsi, $rdi, $rbp, $rsp, $r8, $r9, $r10, $r11, $r12, \
                         $r13, $r14, $r15, $rip, $orig_rax";
const SETTINGS: &str = "\
set confirm off
set pagination off
set width 0
set auto-load off
set debuginfod enabled off
set debug-file-directory
set backtrace past-main on
set backtrace past-entry on
set backtrace limit 5000
set print frame-arguments none
set print thread-events off
handle all nostop noprint pass
handle SIGSTOP stop print nopass";

/// Go's unwind information marks no root, so gdb reads a zero past these.
const GO_ROOTS: [&str; 3] = ["runtime.goexit", "runtime.rt0_go", "runtime.clone"];

pub struct Gdb {
    process: Child,
    output: BufReader<PipeReader>,
}

pub struct Backtrace {
    pub tid: u32,
    pub thread: Thread,
    /// The instruction pointer of each frame, leaf first.
    pub ips: Vec<u64>,
    /// Whether gdb ended at a frame that it knows to be the outermost.
    pub is_complete: bool,
}

impl Gdb {
    pub fn start() -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new("gdb");
        command
            .args(["--nx", "--quiet", "-iex", "set prompt"])
            .env("LC_ALL", "C")
            .stdin(Stdio::piped());
        let process = command
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()
            .context("cannot start gdb")?;
        let mut gdb = Self { process, output: BufReader::new(reader) };
        let formats = "%lx ".repeat(REGISTERS.split(',').count());
        gdb.run(&format!(
            "{SETTINGS}
             define state
               printf \"registers {formats}\\n\", {REGISTERS}
               frame apply all -q -c printf \"frame %lx %lx\\n\", $rip, $rsp
               backtrace -2
             end"
        ))?;
        Ok(gdb)
    }

    pub fn send(&mut self, commands: &str) -> Result<()> {
        Ok(writeln!(self.process.stdin.as_ref().context("gdb has no input")?, "{commands}")?)
    }

    /// Gives all that gdb has printed since the last call.
    pub fn run(&mut self, commands: &str) -> Result<String> {
        self.send(&format!("{commands}\necho \\n{DONE}\\n"))?;
        let mut printed = Vec::new();
        while !printed.ends_with(format!("{DONE}\n").as_bytes()) {
            if self.output.read_until(b'\n', &mut printed)? == 0 {
                bail!("gdb has ended: {}", String::from_utf8_lossy(&printed));
            }
        }
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    /// Empty once the process has exited.
    pub fn backtraces(&mut self) -> Result<Vec<Backtrace>> {
        let printed = self.run("thread apply all -c state")?;
        let threads = printed.split("\nThread ").skip(1);
        threads
            .filter_map(|text| self.real_frames(text).map(|ips| parse(text, ips)).transpose())
            .collect()
    }

    /// Without those that gdb makes up from debug information, for inlined and tail calls.
    fn real_frames(&mut self, text: &str) -> Result<Vec<u64>> {
        let frames: Vec<_> =
            numbers(text, "frame ").filter_map(|it| <[u64; 2]>::try_from(it).ok()).collect();
        let (thread, mut ips) = (text.split(' ').next().unwrap_or_default(), Vec::new());
        for (level, &[ip, sp]) in frames.iter().enumerate() {
            // Asking is slow, and such a frame takes no room on the stack.
            let is_suspect = frames.get(level + 1).is_some_and(|[_, next]| next.abs_diff(sp) <= 8);
            let ask = format!("thread apply {thread} -q frame apply level {level} -q info frame");
            let answer = if is_suspect { self.run(&ask)? } else { String::new() };
            let is_made_up =
                answer.contains("inlined into frame") || answer.contains("tail call frame");
            ips.extend((!is_made_up).then_some(ip));
        }
        Ok(ips)
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Those of each line that starts with `key`.
fn numbers(text: &str, key: &str) -> impl Iterator<Item = Vec<u64>> {
    let lines = text.lines().filter_map(move |line| line.strip_prefix(key));
    lines.map(|line| {
        line.split_whitespace().filter_map(|it| u64::from_str_radix(it, 16).ok()).collect()
    })
}

fn parse(text: &str, mut ips: Vec<u64>) -> Option<Backtrace> {
    let (_, after) =
        text.lines().next()?.split_once("LWP ").or_else(|| text.split_once("(process "))?;
    let tid = after.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    let registers = numbers(text, "registers ").next()?;
    let (&syscall, registers) = registers.split_last()?;
    let before_last =
        text.lines().rfind(|line| line.starts_with('#') && !line.contains(" 0x0000000000000000 "));
    let is_go_root =
        before_last.is_some_and(|line| GO_ROOTS.iter().any(|root| line.contains(root)));
    let ends_in_zero = ips.pop_if(|ip| *ip == 0).is_some();
    let is_complete = if ends_in_zero { is_go_root } else { !text.contains("Backtrace stopped") };
    Some(Backtrace {
        tid,
        thread: Thread::new(registers.try_into().ok()?, syscall as i64),
        ips,
        is_complete,
    })
}
