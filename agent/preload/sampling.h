// Choosing blocks, and remembering them until they are freed.
//
// Points are laid over the bytes that each call site allocates, 512 KiB apart on average. A block that
// holds one is sampled, and stands for that many bytes. The first point falls as if the series had
// always run, so every byte has the same chance. Since each site has its own series, with gaps that
// vary little, its total is nearly exact however much the others allocate.

#pragma once

#include "platform.h"
#include "usdt.h"

enum {
    MEAN_GAP = 512 << 10,
    SITE_BITS = 7,
    BUCKET_BITS = 14,
    SLOTS_PER_BUCKET = 8,
    // Each so many live samples halve the rate, which keeps the buckets from filling.
    LIVE_PER_HALVING = 16384,
    // A sample and its `free` take two traps. A site that has this many of them in an epoch of 67 ms
    // has its rate halved.
    EPOCH_BITS = 26,
    BUSY_FREES = 512,
    MAX_HALVINGS = 20,
};

SEMAPHORE(otel_memory, alloc);
SEMAPHORE(otel_memory, free);

static __thread __attribute__((tls_model("initial-exec"))) struct {
    // Bytes until each site's next point, or 0 before its first call.
    uint32_t left[1 << SITE_BITS];
    uint64_t random;
    // The compiler takes the allocator's functions for ones that never call us.
    volatile int is_in_allocator;
} thread;

// Threads race on these, which changes only the rate, and never a sample's weight.
static volatile struct site {
    uint32_t epoch, frees, halvings;
} sites[1 << SITE_BITS];

// Each slot has a sampled block's address, and its site in the low bits.
static uint64_t slots[1 << BUCKET_BITS][SLOTS_PER_BUCKET];
// All that `free` reads for a block that was not sampled.
static uint8_t used_slots[1 << BUCKET_BITS];
static uint32_t live_samples;
static uint64_t seeds_taken;
static int has_started;

#define GOLDEN_RATIO 0x9e3779b97f4a7c15

// The size's magnitude tells apart the callers of a wrapper.
INLINE unsigned site_of(uintptr_t caller, size_t size) {
    return (caller * 64 + (unsigned)__builtin_clzl(size | 1)) * GOLDEN_RATIO >> (64 - SITE_BITS);
}

INLINE unsigned bucket_of(void *block) {
    return ((uintptr_t)block >> 4) * GOLDEN_RATIO >> (64 - BUCKET_BITS);
}

// Whether these bytes hold no point. If so, they are counted. All sizes of one magnitude that could
// hold two points are kept off the count, since they are always sampled.
INLINE int count_down(unsigned site, size_t size) {
    uint32_t left = thread.left[site];
    if (__builtin_expect(size >= left || size >= MEAN_GAP / 2, 0)) return 0;
    thread.left[site] = left - (uint32_t)size;
    return 1;
}

static void skip_childs_seed(void) { __atomic_fetch_add(&seeds_taken, 1 << 20, __ATOMIC_RELAXED); }

static void reseed(void) {
    thread.random = 0;
    for (unsigned site = 0; site < 1 << SITE_BITS; site++) ((volatile uint32_t *)thread.left)[site] = 0;
}

// SplitMix64. The stack's address differs between runs.
static uint32_t random_below(uint32_t limit) {
    if (thread.random == 0) {
        uint64_t number = __atomic_add_fetch(&seeds_taken, 1, __ATOMIC_RELAXED);
        thread.random = (uintptr_t)&limit + number * 0xd1342543de82ef95;
    }
    uint64_t mixed = thread.random += GOLDEN_RATIO;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return (uint32_t)((mixed >> 32) * limit >> 32);
}

static uint32_t gap(void) { return MEAN_GAP / 2 + random_below(MEAN_GAP); }

// The distance from a random place to the next point, in a series of such gaps.
static uint32_t first_gap(void) {
    uint32_t one = gap(), other = gap();
    return 1 + (random_below(2) ? random_below(MEAN_GAP / 2) : one < other ? one : other);
}

static unsigned halvings_of(volatile struct site *site) {
    if (!has_started) return 0;
    // Another preloaded library may have replaced the clock, and allocate in it.
    thread.is_in_allocator = 1;
    uint32_t epoch = (uint32_t)(nanoseconds() >> EPOCH_BITS), passed = epoch - site->epoch;
    thread.is_in_allocator = 0;
    uint32_t halvings = site->halvings, frees = site->frees;
    if (frees >= BUSY_FREES || passed > 0) {
        uint32_t calm = passed > 1 ? passed - 1 : frees < BUSY_FREES / 4;
        halvings = frees >= BUSY_FREES && passed <= 1 ? halvings + 1 : halvings > calm ? halvings - calm : 0;
        *site = (struct site){epoch, 0, halvings};
    }
    halvings += __atomic_load_n(&live_samples, __ATOMIC_RELAXED) / LIVE_PER_HALVING;
    return halvings < MAX_HALVINGS ? halvings : MAX_HALVINGS;
}

static int replace_slot(uint64_t *slot, uint64_t old, uint64_t new) {
    return __atomic_compare_exchange_n(slot, &old, new, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

NOINLINE static void forget_if_sampled(void *block, unsigned bucket) {
    for (uint64_t *slot = slots[bucket]; slot < slots[bucket] + SLOTS_PER_BUCKET; slot++) {
        uint64_t entry = __atomic_load_n(slot, __ATOMIC_RELAXED);
        if (entry != 0 && entry >> SITE_BITS == (uintptr_t)block && replace_slot(slot, entry, 0)) {
            __atomic_fetch_sub(&used_slots[bucket], 1, __ATOMIC_RELAXED);
            __atomic_fetch_sub(&live_samples, 1, __ATOMIC_RELAXED);
            sites[entry % (1 << SITE_BITS)].frees++;
            USDT_POINT(otel_memory, free, "8@%0", "r"(block));
            return;
        }
    }
}

INLINE void forget(void *block) {
    unsigned bucket = bucket_of(block);
    if (__builtin_expect(__atomic_load_n(&used_slots[bucket], __ATOMIC_RELAXED), 0)) {
        forget_if_sampled(block, bucket);
    }
}

// Whether there was room.
static int remember(void *block, unsigned site) {
    unsigned bucket = bucket_of(block);
    // The allocator may have ways to free a block that do not pass us.
    forget(block);
    for (uint64_t *slot = slots[bucket]; slot < slots[bucket] + SLOTS_PER_BUCKET; slot++) {
        if (replace_slot(slot, 0, (uintptr_t)block << SITE_BITS | site)) {
            __atomic_fetch_add(&used_slots[bucket], 1, __ATOMIC_RELAXED);
            __atomic_fetch_add(&live_samples, 1, __ATOMIC_RELAXED);
            return 1;
        }
    }
    return 0;
}

// For a block that `count_down` has not counted. Returns it.
NOINLINE static void *end_interval(void *block, size_t size, unsigned site) {
    // A block that could hold two points is always sampled, and stands for itself.
    uint64_t weight = size;
    if (size < MEAN_GAP / 2) {
        if (thread.left[site] == 0) thread.left[site] = first_gap();
        if (count_down(site, size)) return block;
        thread.left[site] += gap() - (uint32_t)size;
        weight = MEAN_GAP;
    }
    if (!otel_memory_alloc_semaphore || !block || thread.is_in_allocator) return block;
    unsigned halvings = halvings_of(&sites[site]);
    if (random_below(1u << halvings) == 0) {
        void *followed = remember(block, site) ? block : NULL;
        weight <<= halvings;
        USDT_POINT(otel_memory, alloc, "8@%0 8@%1 8@%2", "r"(followed), "r"(size), "r"(weight));
    }
    return block;
}
