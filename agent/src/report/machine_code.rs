//! The instructions of the functions that a profile's locations lie in.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use super::provenance::Provenance;
use crate::binary::{Binary, BuildId, ElfAddress, FileOffset, GoTable};
use crate::profile::FrameKind;
use crate::profile::ops::Keys;
use crate::profile::{Id, Location, LocationId, Mapping, MappingId, Profile};
use crate::symbolize::{self, Source, Symbolizer};
use crate::unwind_info::FunctionBounds;

/// The key of the locations whose instruction is unknown. Instructions are numbered from one.
const NO_INSTRUCTION: u32 = 0;

pub struct Instruction {
    pub address: u64,
    pub text: String,
    /// Its location in [`MachineCode::named`].
    pub named: LocationId,
    /// Where it jumps or calls to, if that is outside its routine; a location as `named` is.
    pub target: Option<LocationId>,
    /// A location of the profile that lies in it.
    pub sampled: Option<LocationId>,
}

/// A function as it is in a binary: one stretch of code, with all that was inlined into it.
pub struct Routine {
    pub binary: PathBuf,
    pub first_key: u32,
    pub instructions: Vec<Instruction>,
}

#[derive(Default)]
pub struct MachineCode {
    pub routines: Vec<Routine>,
    /// Holds the names and lines of all instructions, sampled or not.
    pub named: Profile,
    /// For each location that was asked for, its routine and instruction, or why it has none.
    found: HashMap<LocationId, Result<(usize, u32), String>>,
}

impl MachineCode {
    /// Reads the routines of `locations`, in their order, up to `budget` bytes of code.
    /// `binaries` are tried before the paths in the profile.
    pub fn read(
        profile: &Profile,
        locations: impl IntoIterator<Item = LocationId>,
        binaries: &[Arc<Binary>],
        provenance: &Provenance,
        budget: u64,
    ) -> Self {
        let mut reader = Reader {
            profile,
            binaries,
            provenance,
            budget,
            code: Self::default(),
            sources: vec![],
        };
        let mut images = HashMap::default();
        for id in locations {
            let image = profile.locations[id]
                .mapping
                .map(|mapping| images.entry(mapping).or_insert_with(|| reader.open(mapping)));
            let found = match image {
                Some(Ok(image)) => reader.place(image, id).map_err(|error| error.to_string()),
                Some(Err(error)) => Err(format!("{error:#}")),
                None => Err("the profile does not say which binary it is in".into()),
            };
            reader.code.found.insert(id, found);
        }
        let Reader { mut code, sources, .. } = reader;
        let mut symbolizer = Symbolizer::new(symbolize::Options::default());
        symbolizer.name_locations(&mut code.named, &sources, &|_, _| ());
        code
    }

    /// The position of a location's routine, or why it has none.
    pub fn routine_of(&self, location: LocationId) -> Option<Result<usize, &str>> {
        let found = self.found.get(&location)?.as_ref();
        Some(found.map(|&(routine, _)| routine).map_err(String::as_str))
    }

    /// Each location's instruction.
    pub fn keys(&self, profile: &Profile) -> Keys {
        Keys::new(profile, |location, keys| {
            let found = self.found.get(&location).and_then(|found| found.as_ref().ok());
            keys.push(found.map_or(NO_INSTRUCTION, |&(_, key)| key));
        })
    }
}

/// A binary that is open, and the routines that were read from it.
struct Image {
    binary: Arc<Binary>,
    bounds: FunctionBounds,
    go: Option<GoTable>,
    /// Its mapping in [`MachineCode::named`], in which an address is an offset in the file.
    named: MappingId,
    routines: HashMap<u64, usize>,
}

impl Image {
    fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let in_go = |table: &GoTable| table.functions_in(address..address + 1).next();
        let in_go = self.go.as_ref().and_then(in_go).map(|function| function.addresses);
        in_go.or_else(|| self.bounds.around(ElfAddress(address)))
    }
}

struct Reader<'a> {
    profile: &'a Profile,
    binaries: &'a [Arc<Binary>],
    provenance: &'a Provenance<'a>,
    budget: u64,
    code: MachineCode,
    sources: Vec<Source>,
}

impl Reader<'_> {
    fn open(&mut self, id: MappingId) -> Result<Image> {
        let binary = find_binary(self.profile, id, self.binaries, self.provenance)?;
        let file = self.code.named.strings.intern(&binary.path().to_string_lossy());
        let mapping = Mapping { limit: binary.len(), file, ..Mapping::default() };
        self.sources.push(Source::Binary(binary.clone()));
        Ok(Image {
            bounds: FunctionBounds::of(&binary),
            go: GoTable::of(&binary),
            binary,
            named: self.code.named.mappings.push(mapping),
            routines: HashMap::default(),
        })
    }

    fn place(&mut self, image: &mut Image, id: LocationId) -> Result<(usize, u32)> {
        let location = self.profile.locations[id];
        let mapping = location.mapping.map(|id| self.profile.mappings[id]).unwrap_or_default();
        let offset = location.address.wrapping_sub(mapping.start).wrapping_add(mapping.file_offset);
        let path = image.binary.path().display();
        let ElfAddress(address) = (image.binary.address_of(FileOffset(offset)))
            .with_context(|| format!("the profile's addresses are not in the code of {path}"))?;
        let extent = (image.function_around(address).filter(|extent| extent.contains(&address)))
            .with_context(|| format!("{path} has no unwind information to tell where it starts"))?;
        let index = match image.routines.entry(extent.start) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let left = self.budget.checked_sub(extent.end - extent.start);
                self.budget = left.context("it is past the limit on machine code")?;
                self.disassemble(&image.binary, image.named, extent, offset.wrapping_sub(address));
                *new.insert(self.code.routines.len() - 1)
            }
        };
        let Routine { instructions, first_key, .. } = &mut self.code.routines[index];
        let after = instructions.partition_point(|instruction| instruction.address <= address);
        let at = after.checked_sub(1).context("its code cannot be read")?;
        instructions[at].sampled.get_or_insert(id);
        Ok((index, *first_key + at as u32))
    }

    fn disassemble(&mut self, binary: &Binary, named: MappingId, extent: Range<u64>, bias: u64) {
        /// Go pads its functions with `int3`.
        const PADDING: u8 = 0xcc;
        let mut buffer = vec![0; (extent.end - extent.start) as usize];
        let bytes = binary.read(ElfAddress(extent.start), &mut buffer);
        let length = bytes.iter().rposition(|&byte| byte != PADDING).map_or(0, |last| last + 1);
        let MachineCode { routines, named: names, .. } = &mut self.code;
        let mut locate = |address: u64| {
            let address = address.wrapping_add(bias);
            names.locations.push(Location { mapping: Some(named), address, ..Location::default() })
        };
        let mut formatter = formatter();
        let decoded = Decoder::with_ip(64, bytes, extent.start, DecoderOptions::NONE).into_iter();
        let decoded = decoded.take_while(|each| each.ip() - extent.start < length as u64);
        let instructions = decoded.map(|decoded| {
            let (address, target) = (decoded.ip(), decoded.near_branch_target());
            let mut text = String::new();
            formatter.format(&decoded, &mut text);
            let leaves = target != 0 && !extent.contains(&target) && binary.is_code(target);
            let target = leaves.then(|| locate(target));
            Instruction { address, text, named: locate(address), target, sampled: None }
        });
        let after = |last: &Routine| last.first_key + last.instructions.len() as u32;
        routines.push(Routine {
            binary: binary.path().into(),
            first_key: routines.last().map_or(NO_INSTRUCTION + 1, after),
            instructions: instructions.collect(),
        });
    }
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(7);
    formatter
}

/// The instructions of another build would look right and be wrong, so build ids must agree.
/// Without one, it must be the very file that was mapped.
fn find_binary(
    profile: &Profile,
    id: MappingId,
    given: &[Arc<Binary>],
    provenance: &Provenance,
) -> Result<Arc<Binary>> {
    let mapping = &profile.mappings[id];
    let path = &profile.strings[mapping.file];
    let build_id = BuildId::parse(&profile.strings[mapping.build_id]);
    let fits = |binary: &&Arc<Binary>| match &build_id {
        Some(wanted) => binary.build_id() == Some(wanted),
        None => {
            binary.path().file_name() == Path::new(path).file_name()
                || (id.index() == 0 && given.len() == 1)
        }
    };
    if let Some(binary) = given.iter().find(fits) {
        return Ok(binary.clone());
    }
    let advice = match &build_id {
        Some(id) => format!("`annotate --binary FILE` takes the one with build id {id}"),
        None => "`annotate --binary FILE` takes it from elsewhere".into(),
    };
    let file_id = provenance.id(&profile.strings[mapping.file_id]);
    let checked = |binary: Binary| {
        if build_id.is_some() {
            let is_same = binary.build_id() == build_id.as_ref();
            ensure!(is_same, "{path} is not the build that was profiled");
        } else if binary.root().is_some() {
            provenance.check(&file_id, &binary.metadata()?).context(path.to_owned())?;
        }
        Ok(Arc::new(binary))
    };
    let in_root = |root| {
        let binary = Binary::open(&root, &std::path::absolute(path)?);
        checked(binary.with_context(|| format!("cannot read {path}"))?)
    };
    let found = match path {
        _ if Some(path) == FrameKind::Kernel.mapping_name() => bail!("it is in the kernel"),
        "[vdso]" => checked(Binary::vdso()?),
        _ if path.is_empty() || path.starts_with('[') || path.starts_with("//") => {
            bail!("it is in no file")
        }
        _ => {
            let mut attempts = provenance.roots(&file_id).into_iter().map(in_root);
            let first = attempts.next().context("the root folder cannot be opened")?;
            first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
        }
    };
    found.map_err(|error| anyhow!("{error:#}; {advice}"))
}
