//! Limits on what reports read.

use std::time::Duration;

/// The largest source file that is shown. SQLite's amalgamation has 9 MiB.
pub const SOURCE_FILE_BYTES: u64 = 64 << 20;

/// The most source that one command reads. A large program's hot files come to some 30 MiB.
pub const SOURCE_BYTES: u64 = 256 << 20;

/// The most of one source line that is shown. Generated files can be a single line.
pub const SOURCE_LINE_CHARS: usize = 500;

/// The most code of one function that is disassembled. Generated interpreters reach some 100 KiB.
pub const FUNCTION_CODE_BYTES: u64 = 4 << 20;

/// The most source and assembly text in a page, costliest functions first, so that it opens at once.
pub const PAGE_LISTING_BYTES: usize = 24 << 20;

/// The most machine code that a page lists, costliest functions first, for the same reason.
pub const PAGE_CODE_BYTES: u64 = 256 << 10;

/// Frames of one stack in an SVG, past which its middle is left out. At 16 pixels each, that is as
/// tall as browsers draw.
pub const SVG_DEPTH: usize = 2048;

/// Frames in an SVG, past which the narrowest are counted in their callers. Each takes 200 bytes.
pub const SVG_FRAMES: usize = 100_000;

/// The folded text from which an SVG is drawn, likewise. It has a whole stack for each frame.
pub const SVG_FOLDED_BYTES: usize = 256 << 20;

/// The times that `view` loads from a history, past which the selection has no timeline. A CPU
/// sample has two, and each takes 32 bytes on the profiled host and 28 in the browser.
pub const VIEW_TIMES: usize = 1 << 22;

/// How long `view` reads windows before it answers with a chart that is estimated from them.
pub const VIEW_READING_TIME: Duration = Duration::from_millis(700);

/// Services or processes that a history's chart shows apart. No more colours can be told apart.
pub const CHART_SERIES: usize = 8;

/// The columns of that chart. The widest screens have room for 2,560.
pub const CHART_COLUMNS: usize = 4096;
