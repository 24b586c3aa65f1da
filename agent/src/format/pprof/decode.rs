//! pprof into the model. It refuses what google/pprof refuses, and says why.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::field::{self, profile::*};
use super::ids::Ids;
use super::outline::{Occurrences, Outline, TIMES_SLOT, outline};
use super::reader::{Fields, Malformed, numbers};
use super::times;
use crate::limits::profiles::{
    MAX_LOCATION_LINES, MAX_SAMPLE_LABELS, MAX_SAMPLE_TYPES, MAX_STACK_DEPTH, MAX_TABLE_ROWS,
};
use crate::profile::{
    Function, Interner, Label, Line, Location, LocationId, Mapping, Profile, Sample, Slices,
    StackId, StringId, ValueType, Waker,
};

/// Samples may share their stacks, so room for more frames than this is made only as they come.
const FRAMES_RESERVED_AHEAD: usize = 1 << 24;

type Stacks<'a> = Interner<'a, StackId, LocationId>;

pub fn decode_plain(bytes: &[u8]) -> Result<Profile> {
    ensure!(!bytes.is_empty(), "the profile is empty");
    let outline = outline(bytes).map_err(|fault| match fault {
        Malformed::CutShort => anyhow!("the profile is cut short, or is not pprof"),
        _ => anyhow!("not a pprof profile: {fault}"),
    })?;
    ensure!(
        outline[STRING].count > 0,
        "the profile has no strings: it is cut short, or is not pprof"
    );
    ensure!(
        outline[TIME_NANOS].count < 2,
        "it is several profiles end to end; `rootward merge` adds profiles"
    );

    let table = |field: usize, noun| outline[field].at_most(MAX_TABLE_ROWS, noun);
    let (strings, samples) = (table(STRING, "string")?, table(SAMPLE, "sample")?);
    let (mappings, functions) = (table(MAPPING, "mapping")?, table(FUNCTION, "function")?);
    let locations = table(LOCATION, "location")?;

    let mut decoder = Decoder::default();
    decoder.strings(strings)?;
    decoder.header(&outline)?;
    let mapping_ids = decoder.mappings(mappings)?;
    let function_ids = decoder.functions(functions)?;
    let location_ids = decoder.locations(locations, &mapping_ids, &function_ids)?;
    decoder.samples(samples, &location_ids)?;
    let mut times = times::Decoder::default();
    // The samples are whole without times, so times that do not fit them are no error.
    let _ = outline[TIMES_SLOT].at_most(MAX_SAMPLE_TYPES, "time").and_then(|columns| {
        columns.each("time", |it| times.column(it.bytes()?, &mut decoder.profile).context("unfit"))
    });
    Ok(decoder.profile)
}

#[derive(Default)]
struct Decoder {
    profile: Profile,
    /// By position in the file's string table, which may hold a string twice.
    strings: Vec<StringId>,
}

impl Decoder {
    fn strings(&mut self, table: Occurrences) -> Result<()> {
        self.strings.reserve_exact(table.count);
        self.profile.strings.reserve(table.count, table.bytes);
        table.each("string", |value| {
            let bytes = value.bytes()?;
            let id = match str::from_utf8(bytes) {
                Ok(text) => self.profile.strings.intern(text),
                Err(_) => self.profile.strings.intern(&String::from_utf8_lossy(bytes)),
            };
            self.strings.push(id);
            Ok(())
        })?;
        ensure!(
            self.strings[0] == StringId::default(),
            "not a pprof profile: its first string is not empty"
        );
        Ok(())
    }

    #[inline]
    fn string(&self, index: u64) -> Result<StringId> {
        let count = self.strings.len();
        let missing = || format!("it names string {}, but there are only {count}", index as i64);
        self.strings.get(index as usize).copied().with_context(missing)
    }

    fn header(&mut self, outline: &Outline) -> Result<()> {
        outline[SAMPLE_TYPE].at_most(MAX_SAMPLE_TYPES, "sample type")?.each(
            "sample type",
            |value| {
                self.profile.sample_types.push(self.value_type(value.bytes()?)?);
                Ok(())
            },
        )?;
        outline[PERIOD_TYPE].each("period type", |value| {
            self.profile.period_type = Some(self.value_type(value.bytes()?)?);
            Ok(())
        })?;
        let mut comments = Vec::new();
        outline[COMMENT].each("comment", |value| {
            let fits = value.append_numbers(&mut comments, MAX_TABLE_ROWS)?;
            ensure!(fits, "there are more than the limit of {MAX_TABLE_ROWS}");
            Ok(())
        })?;
        let comments = comments.into_iter().map(|index| self.string(index));
        self.profile.comments = comments.collect::<Result<_>>().context("a comment")?;

        let text = |field: usize| self.string(outline[field].number()?).context("the header");
        let texts =
            (text(DROP_FRAMES)?, text(KEEP_FRAMES)?, text(DEFAULT_SAMPLE_TYPE)?, text(DOC_URL)?);
        let profile = &mut self.profile;
        (profile.drop_frames, profile.keep_frames, profile.default_sample_type, profile.doc_url) =
            texts;
        profile.time_nanos = outline[TIME_NANOS].number()? as i64;
        profile.duration_nanos = outline[DURATION_NANOS].number()? as i64;
        profile.period = outline[PERIOD].number()? as i64;
        Ok(())
    }

    fn value_type(&self, message: &[u8]) -> Result<ValueType> {
        use field::value_type::*;
        let fields = numbers::<{ UNIT + 1 }>(message)?;
        Ok(ValueType { name: self.string(fields[NAME])?, unit: self.string(fields[UNIT])? })
    }

    /// Another writer may use our field's number otherwise, so nothing in it is an error.
    fn with_file_id<const N: usize>(&self, message: &[u8]) -> Result<([u64; N], StringId)> {
        let (mut numbers, mut file_id, mut fields) = ([0; N], None, Fields::of(message));
        while let Some((field, value)) = fields.read()? {
            if let Some(slot) = numbers.get_mut(field) {
                *slot = value.number()?;
            } else if field == field::FILE_ID {
                file_id = value.number().ok().and_then(|index| self.string(index).ok());
            }
        }
        Ok((numbers, file_id.unwrap_or_default()))
    }

    fn mappings(&mut self, table: Occurrences) -> Result<Ids> {
        use field::mapping::*;
        let mut ids = Ids::new("mapping", table.count);
        self.profile.mappings.reserve(table.count);
        table.each("mapping", |value| {
            let (fields, file_id) =
                self.with_file_id::<{ HAS_INLINE_FRAMES + 1 }>(value.bytes()?)?;
            let mapping = Mapping {
                start: fields[START],
                limit: fields[LIMIT],
                file_offset: fields[FILE_OFFSET],
                file: self.string(fields[FILE])?,
                build_id: self.string(fields[BUILD_ID])?,
                file_id,
                has_functions: fields[HAS_FUNCTIONS] != 0,
                has_filenames: fields[HAS_FILENAMES] != 0,
                has_line_numbers: fields[HAS_LINE_NUMBERS] != 0,
                has_inline_frames: fields[HAS_INLINE_FRAMES] != 0,
            };
            ids.insert(fields[ID], self.profile.mappings.push(mapping))
        })?;
        Ok(ids)
    }

    fn functions(&mut self, table: Occurrences) -> Result<Ids> {
        use field::function::*;
        let mut ids = Ids::new("function", table.count);
        self.profile.functions.reserve(table.count);
        table.each("function", |value| {
            let (fields, file_id) = self.with_file_id::<{ START_LINE + 1 }>(value.bytes()?)?;
            let function = Function {
                name: self.string(fields[NAME])?,
                system_name: self.string(fields[SYSTEM_NAME])?,
                file: self.string(fields[FILE])?,
                file_id,
                start_line: fields[START_LINE] as i64,
            };
            ids.insert(fields[ID], self.profile.functions.push(function))
        })?;
        Ok(ids)
    }

    fn locations(&mut self, table: Occurrences, mappings: &Ids, functions: &Ids) -> Result<Ids> {
        use field::location::*;
        let mut ids = Ids::new("location", table.count);
        self.profile.locations.reserve(table.count);
        self.profile.lines.reserve(table.count, table.count);
        let mut lines = Vec::new();
        table.each("location", |value| {
            let (mut id, mut location) = (0, Location::default());
            let mut fields = Fields::of(value.bytes()?);
            lines.clear();
            while let Some((field, value)) = fields.read()? {
                match field {
                    ID => id = value.number()?,
                    // Like google/pprof, take a mapping that does not exist for none.
                    MAPPING_ID => location.mapping = mappings.find(value.number()?),
                    ADDRESS => location.address = value.number()?,
                    LINE if lines.len() == MAX_LOCATION_LINES => {
                        bail!("it has more inlined frames than the limit of {MAX_LOCATION_LINES}")
                    }
                    LINE => lines.push(line(value.bytes()?, functions)?),
                    IS_FOLDED => location.is_folded = value.number()? != 0,
                    _ => {}
                }
            }
            location.lines = self.profile.lines.intern(&lines);
            ids.insert(id, self.profile.locations.push(location))
        })?;
        Ok(ids)
    }

    fn samples(&mut self, table: Occurrences, locations: &Ids) -> Result<()> {
        let width = self.profile.sample_types.len();
        ensure!(width > 0 || table.count == 0, "the profile has samples but no sample type");
        self.profile.samples.reserve_exact(table.count);
        // A value takes a byte at least, whatever the header claims.
        self.profile.values.reserve_exact((table.count * width).min(table.bytes));
        let mut stacks = Slices::default();
        stacks.reserve(table.count, table.bytes.min(FRAMES_RESERVED_AHEAD));
        let (read, ids) =
            stacks.intern_all(table.count, |stacks| self.read_samples(table, locations, stacks));
        read?;
        for stack in self.profile.samples.iter_mut().flat_map(Sample::stacks_mut) {
            *stack = ids.of(*stack);
        }
        self.profile.stacks = stacks;
        Ok(())
    }

    fn read_samples(
        &mut self,
        table: Occurrences,
        locations: &Ids,
        stacks: &mut Stacks,
    ) -> Result<()> {
        use field::sample::*;
        let width = self.profile.sample_types.len();
        let (mut ids, mut stack, mut values, mut labels) = (vec![], vec![], vec![], vec![]);
        table.each("sample", |value| {
            let mut fields = Fields::of(value.bytes()?);
            let mut waker = None;
            ids.clear();
            values.clear();
            labels.clear();
            while let Some((field, value)) = fields.read()? {
                match field {
                    LOCATION_ID => ensure!(
                        value.append_numbers(&mut ids, MAX_STACK_DEPTH)?,
                        "its stack is deeper than the limit of {MAX_STACK_DEPTH} frames"
                    ),
                    VALUE => ensure!(
                        value.append_numbers(&mut values, width)?,
                        "it has more values than the profile's {width} sample types"
                    ),
                    LABEL if labels.len() == MAX_SAMPLE_LABELS => {
                        bail!("it has more labels than the limit of {MAX_SAMPLE_LABELS}")
                    }
                    LABEL => labels.push(self.label(value.bytes()?)?),
                    WAKER => {
                        waker = value.bytes().ok().and_then(|it| self.waker(it, locations, stacks))
                    }
                    _ => {}
                }
            }
            ensure!(
                values.len() == width,
                "it has {} values for {width} sample types",
                values.len()
            );
            stack.resize(ids.len(), LocationId::default());
            for (frame, &id) in stack.iter_mut().zip(&ids) {
                *frame = locations.get(id)?;
            }
            let profile = &mut self.profile;
            let (stack, labels) = (stacks.intern(&stack), profile.labels.intern(&labels));
            profile.samples.push(Sample { stack, labels, waker });
            profile.values.extend(values.iter().map(|&value| value as i64));
            Ok(())
        })
    }

    /// As with a file's id, nothing in it is an error.
    fn waker(&mut self, message: &[u8], locations: &Ids, stacks: &mut Stacks) -> Option<Waker> {
        use field::sample::*;
        let (mut ids, mut labels, mut fields) = (vec![], vec![], Fields::of(message));
        while let Some((field, value)) = fields.read().ok()? {
            match field {
                LOCATION_ID if value.append_numbers(&mut ids, MAX_STACK_DEPTH).ok()? => {}
                LABEL if labels.len() < MAX_SAMPLE_LABELS => {
                    labels.push(self.label(value.bytes().ok()?).ok()?)
                }
                LOCATION_ID | LABEL => return None,
                _ => {}
            }
        }
        let stack: Vec<_> = ids.into_iter().map(|id| locations.find(id)).collect::<Option<_>>()?;
        Some(Waker { stack: stacks.intern(&stack), labels: self.profile.labels.intern(&labels) })
    }

    fn label(&self, message: &[u8]) -> Result<Label> {
        use field::label::*;
        let fields = numbers::<{ UNIT + 1 }>(message)?;
        Ok(Label {
            key: self.string(fields[KEY])?,
            text: self.string(fields[TEXT])?,
            number: fields[NUMBER] as i64,
            unit: self.string(fields[UNIT])?,
        })
    }
}

fn line(message: &[u8], functions: &Ids) -> Result<Line> {
    use field::line::*;
    let fields = numbers::<{ COLUMN + 1 }>(message)?;
    let function = functions.get(fields[FUNCTION_ID])?;
    Ok(Line { function, line: fields[LINE] as i64, column: fields[COLUMN] as i64 })
}
