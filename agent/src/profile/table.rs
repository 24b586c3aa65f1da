//! Flat tables that hold each value once and name it by a 32-bit id.

use std::hash::{BuildHasher, Hash, Hasher};
use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::Index;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A position in one of a profile's tables.
pub trait Id: Copy {
    fn at(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.0.hash(state);
            }
            /// A stack is hashed as one run of bytes, and not frame by frame.
            fn hash_slice<H: Hasher>(ids: &[Self], state: &mut H) {
                state.write(bytemuck::cast_slice(ids));
            }
        }

        impl Id for $name {
            fn at(index: usize) -> Self {
                Self(index as u32)
            }
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    /// The default is the empty string.
    StringId,
    MappingId,
    FunctionId,
    LocationId,
    /// The default is the empty list.
    LinesId,
    /// The default is the empty stack.
    StackId,
    /// The default is the empty set.
    LabelsId
);

/// Distinct slices, stored end to end. Id 0 is the empty slice.
#[derive(Clone, Debug)]
pub struct Slices<I, T> {
    items: Vec<T>,
    /// Slice `i` is `items[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
    /// Each id with the low half of its hash, so that growing never reads a slice again.
    known: HashTable<(u32, u32)>,
    hasher: RandomState,
    id: PhantomData<I>,
}

impl<I, T> Default for Slices<I, T> {
    fn default() -> Self {
        let (known, hasher) = Default::default();
        Self { items: Vec::new(), bounds: vec![0, 0], known, hasher, id: PhantomData }
    }
}

impl<I: Id, T: Copy + Hash + Eq> Slices<I, T> {
    pub fn intern(&mut self, slice: &[T]) -> I {
        self.intern_hashed(self.hasher.hash_one(slice) as u32, slice)
    }

    /// Appends their ids to `ids`.
    pub(super) fn intern_each<'a>(
        &mut self,
        mut slices: impl Iterator<Item = &'a [T]>,
        ids: &mut Vec<I>,
    ) where
        T: 'a,
    {
        const GROUP: usize = 64;
        let mut group = Vec::with_capacity(GROUP);
        loop {
            let hashed = |slice| (self.hasher.hash_one(slice) as u32, slice);
            group.extend(slices.by_ref().take(GROUP).map(hashed));
            if group.is_empty() {
                return;
            }
            // In a loop this short, the processor waits for several cache misses at once.
            for &(hash, _) in &group {
                let found = self.known.find(spread(hash), |&(_, other)| other == hash);
                black_box(found.map(|&(id, _)| self.items[self.bounds[id as usize]]));
            }
            ids.extend(group.drain(..).map(|(hash, slice)| self.intern_hashed(hash, slice)));
        }
    }

    #[inline]
    fn intern_hashed(&mut self, hash: u32, slice: &[T]) -> I {
        if slice.is_empty() {
            return I::at(0);
        }
        if let Some(id) = self.find_hashed(hash, slice) {
            return id;
        }
        let id = self.len();
        self.items.extend_from_slice(slice);
        self.bounds.push(self.items.len());
        self.known.insert_unique(spread(hash), (id as u32, hash), |&(_, hash)| spread(hash));
        I::at(id)
    }

    pub fn find(&self, slice: &[T]) -> Option<I> {
        if slice.is_empty() {
            return Some(I::at(0));
        }
        self.find_hashed(self.hasher.hash_one(slice) as u32, slice)
    }

    fn find_hashed(&self, hash: u32, slice: &[T]) -> Option<I> {
        let same = |&(id, other): &(u32, u32)| other == hash && &self[I::at(id as usize)] == slice;
        self.known.find(spread(hash), same).map(|&(id, _)| I::at(id as usize))
    }

    pub fn reserve(&mut self, slices: usize, items: usize) {
        self.items.reserve(items);
        self.bounds.reserve(slices);
        self.known.reserve(slices, |&(_, hash)| spread(hash));
    }

    /// How many slices there are, the empty one included.
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The sum of all slices' lengths.
    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (I, &[T])> {
        (0..self.len()).map(|index| (I::at(index), &self[I::at(index)]))
    }
}

impl<I: Id, T> Index<I> for Slices<I, T> {
    type Output = [T];

    fn index(&self, id: I) -> &[T] {
        &self.items[self.bounds[id.index()]..self.bounds[id.index() + 1]]
    }
}

/// hashbrown takes the bucket from a hash's low bits and its tag from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Distinct strings. Id 0 is the empty string.
#[derive(Clone, Debug, Default)]
pub struct Strings(Slices<StringId, u8>);

impl Strings {
    pub fn intern(&mut self, text: &str) -> StringId {
        self.0.intern(text.as_bytes())
    }

    pub fn find(&self, text: &str) -> Option<StringId> {
        self.0.find(text.as_bytes())
    }

    pub fn reserve(&mut self, strings: usize, bytes: usize) {
        self.0.reserve(strings, bytes);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (StringId, &str)> {
        (0..self.len()).map(|index| (StringId::at(index), &self[StringId::at(index)]))
    }

    pub fn bytes(&self, id: StringId) -> &[u8] {
        &self.0[id]
    }
}

impl Index<StringId> for Strings {
    type Output = str;

    fn index(&self, id: StringId) -> &str {
        str::from_utf8(&self.0[id]).expect("only whole strings are interned")
    }
}

/// Rows in the order in which they were added.
#[derive(Clone, Debug)]
pub struct Table<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn push(&mut self, row: T) -> I {
        self.0.push(row);
        I::at(self.0.len() - 1)
    }

    pub fn reserve(&mut self, rows: usize) {
        self.0.reserve(rows);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (I, &T)> {
        self.0.iter().enumerate().map(|(index, row)| (I::at(index), row))
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> std::ops::IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
