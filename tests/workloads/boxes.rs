//! Allocates 16 MiB in each function, which says in its name how much of that stays in use.

use std::hint::black_box;

#[inline(never)]
fn all_leaked() {
    for _ in 0..4096 {
        black_box(Box::leak(Box::new([1u8; 4096])));
    }
}

#[inline(never)]
fn none_dropped() {
    for _ in 0..4096 {
        black_box(vec![0u8; 4096]);
    }
}

fn main() {
    all_leaked();
    none_dropped();
}
