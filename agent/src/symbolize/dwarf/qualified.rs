//! Qualified names for the C++ functions that GCC gives no linkage name: lambdas, and those that are
//! static or in an anonymous namespace. They read like demangled ones, so that a function's inlined
//! copies have the name of its symbol.

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef, constants as dw};

use super::Budgets;
use super::file::Part;
use super::scopes::Scopes;
use super::texts::{Text, Texts};
use crate::binary::Bytes;
use crate::limits::binaries::MAX_NAME_BYTES;
use crate::symbolize::demangle::demangle;

/// Of scopes in scopes and types in types, together.
const MAX_NESTING: usize = 24;
const MAX_PIECES: usize = 256;

/// GCC's spellings, and a demangler's.
const BASE_TYPES: [(&str, &str); 7] = [
    ("short int", "short"),
    ("short unsigned int", "unsigned short"),
    ("long int", "long"),
    ("long unsigned int", "unsigned long"),
    ("long long int", "long long"),
    ("long long unsigned int", "unsigned long long"),
    ("__int128 unsigned", "unsigned __int128"),
];

type Entry<'d> = DebuggingInformationEntry<Bytes<'d>>;

/// A name is kept in pieces, since its strings are read last.
#[derive(Clone, Copy)]
enum Piece {
    Fixed(&'static str),
    Name(Text),
    Mangled(Text),
    /// A type without a name. DWARF has no trace of the number that a symbol would give it.
    Unnamed {
        kind: &'static str,
        line: u32,
        column: u32,
    },
}

pub struct QualifiedName(Vec<Piece>);

impl QualifiedName {
    /// `function` is a declaration, or else the entry at the end of a chain of references.
    pub fn of<'d>(
        function: &Entry<'d>,
        scopes: &mut Scopes<'_, 'd>,
        part: Part,
        texts: &mut Texts,
        budgets: &Budgets,
    ) -> Option<Self> {
        let (unit, pieces) = (scopes.unit, Vec::new());
        let mut writer = Writer { unit, scopes, part, texts, budgets, pieces };
        writer.function(function, 0)?;
        budgets.memory.take(size_of::<Piece>() * writer.pieces.capacity())?;
        Some(Self(writer.pieces))
    }

    pub fn text(&self, texts: &Texts) -> String {
        let mut name = String::new();
        for &piece in &self.0 {
            match piece {
                Piece::Fixed(text) => name += text,
                Piece::Name(text) => {
                    let text = texts.get(text);
                    name += BASE_TYPES.iter().find(|(gcc, _)| *gcc == text).map_or(text, |it| it.1);
                }
                Piece::Mangled(text) => name += &demangle(texts.get(text)),
                Piece::Unnamed { kind, line, column } => {
                    name += &format!("{{{kind} at {line}:{column}}}");
                }
            }
            if name.len() > MAX_NAME_BYTES {
                name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
                return name + "…";
            }
        }
        name
    }
}

struct Writer<'w, 'a, 'd> {
    unit: UnitRef<'a, Bytes<'d>>,
    scopes: &'w mut Scopes<'a, 'd>,
    part: Part,
    texts: &'w mut Texts,
    budgets: &'w Budgets,
    pieces: Vec<Piece>,
}

impl<'d> Writer<'_, '_, 'd> {
    fn push(&mut self, piece: Piece) -> Option<()> {
        (self.pieces.len() < MAX_PIECES).then(|| self.pieces.push(piece))
    }

    fn text(&mut self, entry: &Entry<'d>, name: gimli::DwAt) -> Option<Text> {
        let value = Some(entry.attr_value(name)?);
        Some(self.texts.note(self.unit, self.part, value, self.budgets))
    }

    fn entry(&self, offset: UnitOffset) -> Option<Entry<'d>> {
        self.budgets.spend(8)?;
        self.unit.entry(offset).ok()
    }

    /// None if the reference leads out of the unit.
    fn follow(&self, reference: AttributeValue<Bytes<'d>>) -> Option<Entry<'d>> {
        self.entry(match reference {
            AttributeValue::UnitRef(offset) => offset,
            AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(&self.unit.header)?,
            _ => return None,
        })
    }

    /// A function, a type or a namespace, after the scopes around its declaration.
    fn qualified(&mut self, entry: &Entry<'d>, depth: usize) -> Option<()> {
        let depth = deeper(depth)?;
        if entry.tag == dw::DW_TAG_subprogram
            && let Some(symbol) = self.text(entry, dw::DW_AT_linkage_name)
        {
            return self.push(Piece::Mangled(symbol));
        }
        let origin = entry.attr_value(dw::DW_AT_abstract_origin);
        if let Some(origin) = origin.or_else(|| entry.attr_value(dw::DW_AT_specification)) {
            return self.qualified(&self.follow(origin)?, depth);
        }
        if entry.tag == dw::DW_TAG_subprogram {
            return self.function(entry, depth);
        }
        self.scope_of(entry, depth)?;
        let number = |name| entry.attr(name).and_then(|it| it.udata_value()).unwrap_or(0) as u32;
        let piece = match self.text(entry, dw::DW_AT_name) {
            Some(name) => Piece::Name(name),
            None if entry.tag == dw::DW_TAG_namespace => Piece::Fixed("(anonymous namespace)"),
            None => Piece::Unnamed {
                kind: if self.is_closure(entry) { "lambda" } else { "unnamed type" },
                line: number(dw::DW_AT_decl_line),
                column: number(dw::DW_AT_decl_column),
            },
        };
        self.push(piece)
    }

    /// All of a closure's methods are the compiler's.
    fn is_closure(&self, class: &Entry<'d>) -> bool {
        let members = self.children(class).unwrap_or_default();
        let mut methods = members.iter().filter(|it| it.tag == dw::DW_TAG_subprogram).peekable();
        methods.peek().is_some() && methods.all(|method| method.has_attr(dw::DW_AT_artificial))
    }

    /// Says whether there is one.
    fn scope_of(&mut self, entry: &Entry<'d>, depth: usize) -> Option<bool> {
        for offset in self.scopes.around(entry.offset, self.budgets)?.into_iter().rev() {
            let scope = self.entry(offset)?;
            if scope.tag != dw::DW_TAG_lexical_block {
                self.qualified(&scope, depth)?;
                return self.push(Piece::Fixed("::")).map(|()| true);
            }
        }
        Some(false)
    }

    fn function(&mut self, entry: &Entry<'d>, depth: usize) -> Option<()> {
        let (name, start) = (self.text(entry, dw::DW_AT_name)?, self.pieces.len());
        let is_scoped = self.scope_of(entry, depth)?;
        let is_method = entry.has_attr(dw::DW_AT_object_pointer);
        // `main` and `extern "C"` have their plain names as symbols.
        if entry.has_attr(dw::DW_AT_external) && !is_method {
            self.pieces.truncate(start);
            return self.push(Piece::Name(name));
        }
        self.push(Piece::Name(name))?;
        // With `-g1`, no function seems to have parameters.
        if is_scoped || self.scopes.has_types {
            let start = self.pieces.len();
            if self.parameters(entry, depth).is_none() {
                self.pieces.truncate(start);
                self.push(Piece::Fixed("(…)"))?;
            }
        }
        Some(())
    }

    fn children(&self, entry: &Entry<'d>) -> Option<Vec<Entry<'d>>> {
        let offsets = self.scopes.first_children(entry.offset, self.budgets)?;
        offsets.into_iter().map(|offset| self.entry(offset)).collect()
    }

    fn parameters(&mut self, function: &Entry<'d>, depth: usize) -> Option<()> {
        let mut parameters = Vec::new();
        for child in self.children(function)? {
            match child.tag {
                dw::DW_TAG_formal_parameter | dw::DW_TAG_unspecified_parameters => {
                    parameters.push(child);
                }
                dw::DW_TAG_GNU_formal_parameter_pack => parameters.extend(self.children(&child)?),
                _ => {}
            }
        }
        let (hidden, written): (Vec<_>, Vec<_>) =
            parameters.iter().partition(|it| it.has_attr(dw::DW_AT_artificial));
        self.push(Piece::Fixed("("))?;
        for (position, parameter) in written.into_iter().enumerate() {
            if position > 0 {
                self.push(Piece::Fixed(", "))?;
            }
            match parameter.tag {
                dw::DW_TAG_unspecified_parameters => self.push(Piece::Fixed("...")),
                _ => self.type_of(parameter, true, depth),
            }?;
        }
        let of_object = hidden.first().map_or_else(Vec::new, |this| self.tags_behind(this));
        let endings = [
            (true, ")"),
            (of_object.contains(&dw::DW_TAG_const_type), " const"),
            (of_object.contains(&dw::DW_TAG_volatile_type), " volatile"),
            (function.has_attr(dw::DW_AT_reference), " &"),
            (function.has_attr(dw::DW_AT_rvalue_reference), " &&"),
        ];
        endings.into_iter().filter(|it| it.0).try_for_each(|it| self.push(Piece::Fixed(it.1)))
    }

    /// Those of the type that `this` points to, which start with its qualifiers.
    fn tags_behind(&self, this: &Entry<'d>) -> Vec<gimli::DwTag> {
        let type_of = |entry: &Entry<'d>| self.follow(entry.attr_value(dw::DW_AT_type)?);
        let tags = std::iter::successors(type_of(this), type_of).take(5).map(|it| it.tag);
        tags.skip_while(|&tag| tag != dw::DW_TAG_pointer_type).collect()
    }

    /// A parameter's own `const` is no part of its function's signature, so `is_outermost` drops it.
    fn type_of(&mut self, owner: &Entry<'d>, is_outermost: bool, depth: usize) -> Option<()> {
        let depth = deeper(depth)?;
        let Some(reference) = owner.attr_value(dw::DW_AT_type) else {
            return self.push(Piece::Fixed("void"));
        };
        let entry = self.follow(reference)?;
        let suffix = match entry.tag {
            dw::DW_TAG_const_type | dw::DW_TAG_volatile_type if is_outermost => None,
            dw::DW_TAG_typedef | dw::DW_TAG_restrict_type => None,
            dw::DW_TAG_const_type => Some(" const"),
            dw::DW_TAG_volatile_type => Some(" volatile"),
            dw::DW_TAG_pointer_type => Some("*"),
            dw::DW_TAG_reference_type => Some("&"),
            dw::DW_TAG_rvalue_reference_type => Some("&&"),
            dw::DW_TAG_base_type | dw::DW_TAG_unspecified_type => {
                let name = self.text(&entry, dw::DW_AT_name)?;
                return self.push(Piece::Name(name));
            }
            dw::DW_TAG_class_type
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_enumeration_type => {
                // `typedef struct { … } point` has a symbol of its typedef's name.
                let is_named_by_owner = owner.tag == dw::DW_TAG_typedef
                    && !entry.has_attr(dw::DW_AT_name)
                    && entry.has_attr(dw::DW_AT_linkage_name);
                return self.qualified(if is_named_by_owner { owner } else { &entry }, depth);
            }
            _ => return None,
        };
        self.type_of(&entry, is_outermost && suffix.is_none(), depth)?;
        suffix.map_or(Some(()), |suffix| self.push(Piece::Fixed(suffix)))
    }
}

fn deeper(depth: usize) -> Option<usize> {
    (depth < MAX_NESTING).then_some(depth + 1)
}
