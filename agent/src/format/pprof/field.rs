//! The field numbers of `profile.proto`, by message, and protobuf's wire types.

/// Our own field of a mapping and of a function, a string. Other readers skip it.
pub const FILE_ID: usize = 1000;

pub mod wire_type {
    pub const VARINT: u64 = 0;
    pub const FIXED_64: u64 = 1;
    pub const BYTES: u64 = 2;
    pub const FIXED_32: u64 = 5;
}

pub mod profile {
    pub const SAMPLE_TYPE: usize = 1;
    pub const SAMPLE: usize = 2;
    pub const MAPPING: usize = 3;
    pub const LOCATION: usize = 4;
    pub const FUNCTION: usize = 5;
    pub const STRING: usize = 6;
    pub const DROP_FRAMES: usize = 7;
    pub const KEEP_FRAMES: usize = 8;
    pub const TIME_NANOS: usize = 9;
    pub const DURATION_NANOS: usize = 10;
    pub const PERIOD_TYPE: usize = 11;
    pub const PERIOD: usize = 12;
    pub const COMMENT: usize = 13;
    pub const DEFAULT_SAMPLE_TYPE: usize = 14;
    pub const DOC_URL: usize = 15;
    /// Our own: a [`times`](super::times) message for each column that has them.
    pub const TIMES: usize = 1000;
}

/// All are packed numbers.
pub mod times {
    pub const COLUMN: usize = 1;
    pub const ANCHORS: usize = 2;
    pub const TIME_STEP: usize = 3;
    pub const AMOUNT_STEP: usize = 4;
    pub const STARTS: usize = 5;
    pub const ROWS: usize = 6;
    pub const LENGTHS: usize = 7;
    pub const AMOUNTS: usize = 8;
}

pub mod value_type {
    pub const NAME: usize = 1;
    pub const UNIT: usize = 2;
}

pub mod sample {
    pub const LOCATION_ID: usize = 1;
    pub const VALUE: usize = 2;
    pub const LABEL: usize = 3;
    /// Our own: a sample with no values.
    pub const WAKER: usize = 1000;
}

pub mod label {
    pub const KEY: usize = 1;
    pub const TEXT: usize = 2;
    pub const NUMBER: usize = 3;
    pub const UNIT: usize = 4;
}

pub mod mapping {
    pub const ID: usize = 1;
    pub const START: usize = 2;
    pub const LIMIT: usize = 3;
    pub const FILE_OFFSET: usize = 4;
    pub const FILE: usize = 5;
    pub const BUILD_ID: usize = 6;
    pub const HAS_FUNCTIONS: usize = 7;
    pub const HAS_FILENAMES: usize = 8;
    pub const HAS_LINE_NUMBERS: usize = 9;
    pub const HAS_INLINE_FRAMES: usize = 10;
}

pub mod location {
    pub const ID: usize = 1;
    pub const MAPPING_ID: usize = 2;
    pub const ADDRESS: usize = 3;
    pub const LINE: usize = 4;
    pub const IS_FOLDED: usize = 5;
}

pub mod line {
    pub const FUNCTION_ID: usize = 1;
    pub const LINE: usize = 2;
    pub const COLUMN: usize = 3;
}

pub mod function {
    pub const ID: usize = 1;
    pub const NAME: usize = 2;
    pub const SYSTEM_NAME: usize = 3;
    pub const FILE: usize = 4;
    pub const START_LINE: usize = 5;
}
