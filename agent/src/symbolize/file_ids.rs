//! Noting in a profile which files its paths stood for.

use std::sync::Arc;

use foldhash::HashMap;

use crate::binary::{Binary, FileId, Root, version_of};
use crate::profile::{Id, MappingId, Profile, StringId, Strings};

/// Gives each source file its [`FileId`].
pub struct SourceIds {
    /// For each mapping, its binary's id, and its root if we hold that and it is not the host's.
    mappings: Vec<(Option<FileId>, Option<Arc<Root>>)>,
    by_file: HashMap<(MappingId, StringId), (Box<str>, StringId)>,
}

impl SourceIds {
    /// `binaries` has an entry for each mapping. Mappings that lack an id get it here.
    pub fn new<'a>(
        profile: &mut Profile,
        binaries: impl Iterator<Item = Option<&'a Arc<Binary>>>,
    ) -> Self {
        let mappings = binaries.enumerate().map(|(position, binary)| {
            let (mapping, strings) =
                (&mut profile.mappings[Id::at(position)], &mut profile.strings);
            let mapped = binary.filter(|it| it.path().to_string_lossy() == strings[mapping.file]);
            if let Some(binary) = mapped.filter(|_| mapping.file_id == StringId::default()) {
                mapping.file_id = strings.intern(&id_of(binary).to_string());
            }
            let root = mapped.and_then(|it| it.root()).filter(|root| root.location().is_some());
            (FileId::parse(&strings[mapping.file_id]), root)
        });
        Self { mappings: mappings.collect(), by_file: HashMap::default() }
    }

    pub fn roots(&self) -> Vec<Arc<Root>> {
        self.mappings.iter().filter_map(|(_, root)| root.clone()).collect()
    }

    /// `md5` is empty if DWARF has none.
    pub fn get(
        &mut self,
        strings: &mut Strings,
        mapping: MappingId,
        file: StringId,
        md5: &str,
    ) -> StringId {
        if let Some((_, id)) = self.by_file.get(&(mapping, file)).filter(|it| *it.0 == *md5) {
            return *id;
        }
        let (binary, root) = &self.mappings[mapping.index()];
        let metadata = || root.as_ref()?.metadata(strings[file].as_ref()).ok();
        let id = FileId {
            md5: (!md5.is_empty()).then(|| md5.into()),
            version: md5.is_empty().then(metadata).flatten().as_ref().map(version_of),
            root: binary.as_ref().and_then(|binary| binary.root.clone()),
        };
        let is_known = binary.is_some() || id.md5.is_some();
        let id = if is_known { strings.intern(&id.to_string()) } else { StringId::default() };
        self.by_file.insert((mapping, file), (md5.into(), id));
        id
    }
}

fn id_of(binary: &Binary) -> FileId {
    let is_unidentified = binary.build_id().is_none() && binary.root().is_some();
    let metadata = is_unidentified.then(|| binary.metadata().ok()).flatten();
    let root = binary.root().and_then(|root| root.location().cloned());
    FileId { md5: None, version: metadata.as_ref().map(version_of), root }
}
