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

    /// None once the process has exited.
    pub fn backtraces(&mut self) -> Result<Vec<Backtrace>> {
        let printed = self.run("thread apply all -c state")?;
        Ok(printed.split("\nThread ").skip(1).filter_map(parse).collect())
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn parse(text: &str) -> Option<Backtrace> {
    let (_, after) =
        text.lines().next()?.split_once("LWP ").or_else(|| text.split_once("(process "))?;
    let tid = after.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?;
    let numbers = |key| {
        let lines = text.lines().filter_map(move |line| line.strip_prefix(key));
        lines.map(|line: &str| {
            line.split_whitespace()
                .filter_map(|it| u64::from_str_radix(it, 16).ok())
                .collect::<Vec<_>>()
        })
    };
    let registers = numbers("registers ").next()?;
    let (&syscall, registers) = registers.split_last()?;
    // An inlined function is a frame with the registers of the next.
    let mut frames: Vec<_> = numbers("frame ").collect();
    frames.dedup();
    let mut ips: Vec<_> = frames.iter().filter_map(|frame| frame.first().copied()).collect();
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
