/* The slots of a shuffle buffer. Each owns a copy of one record. */
#ifndef AR_ARENA_H
#define AR_ARENA_H

#include <stdbool.h>

#include "kernels/records.h"

typedef struct {
    uint8_t *data;
    size_t capacity;
    ar_row row;
    int64_t planned; /* scratch for ar_arena_evicted_bytes */
} ar_slot;

typedef struct {
    ar_slot *slots;
    size_t count, capacity;
} ar_arena;

/* The slot, of `size`, for input number `ordinal`: the next empty one while the buffer fills from number `base`, and
 * then the random slot that hashing.py derives from `key`. */
uint64_t ar_slot_for(uint64_t key, uint64_t size, uint64_t base, uint64_t ordinal);

/* Makes sure that the given slots exist, empty if they are new. False for a negative slot, or without memory. */
bool ar_arena_reserve(ar_arena *arena, const int64_t *slots, size_t count);

/* How many bytes putting `records` into `slots` would evict. */
size_t ar_arena_evicted_bytes(ar_arena *arena, const ar_span *records, const int64_t *slots, size_t count);

/* Puts each record into its slot. Unless `out` is NULL, the evicted records are packed there. False without memory. */
bool ar_arena_exchange(ar_arena *arena, const ar_span *records, const ar_row *rows, const int64_t *slots, size_t count,
                       uint8_t *out, ar_row *out_rows);

size_t ar_arena_held_bytes(const ar_arena *arena, const int64_t *slots, size_t count);
void ar_arena_read(const ar_arena *arena, const int64_t *slots, size_t count, uint8_t *out, ar_row *out_rows);
void ar_arena_free(ar_arena *arena);

#endif
