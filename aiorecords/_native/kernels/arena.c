#include "kernels/arena.h"

#include <stdlib.h>
#include <string.h>

#define PREFETCH_DISTANCE 4
#define PREFETCH_BYTES 1024

uint64_t ar_slot_for(uint64_t key, uint64_t size, uint64_t base, uint64_t ordinal) {
    if (ordinal - base < size) return ordinal - base;
    uint64_t bits = key + (ordinal + 1) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return (bits ^ bits >> 31) % size;
}

bool ar_arena_reserve(ar_arena *arena, const int64_t *slots, size_t count) {
    size_t needed = arena->count;
    for (size_t i = 0; i < count; i++) {
        if (slots[i] < 0 || (uint64_t)slots[i] > SIZE_MAX / (4 * sizeof(ar_slot))) return false;
        if ((size_t)slots[i] >= needed) needed = (size_t)slots[i] + 1;
    }
    if (needed > arena->capacity) {
        ar_slot *grown = realloc(arena->slots, 2 * needed * sizeof *grown);
        if (!grown) return false;
        arena->slots = grown;
        arena->capacity = 2 * needed;
    }
    while (arena->count < needed) arena->slots[arena->count++] = (ar_slot){0};
    return true;
}

size_t ar_arena_evicted_bytes(ar_arena *arena, const ar_span *records, const int64_t *slots, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) arena->slots[slots[i]].planned = arena->slots[slots[i]].row.length;
    for (size_t i = 0; i < count; i++) {
        total += (size_t)arena->slots[slots[i]].planned;
        arena->slots[slots[i]].planned = (int64_t)records[i].size;
    }
    return total;
}

static size_t copy_out(const ar_slot *slot, uint8_t *out, size_t start, ar_row *row) {
    size_t size = (size_t)slot->row.length;
    if (size) memcpy(out + start, slot->data, size);
    *row = slot->row;
    row->buffer = 0;
    row->start = (int64_t)start;
    return start + size;
}

/* Slots are visited at random, so the hardware cannot guess the next one. */
static void prefetch(const ar_slot *slot) {
    for (int64_t at = 0; at < slot->row.length && at < PREFETCH_BYTES; at += 64) __builtin_prefetch(slot->data + at, 1);
}

static bool copy_in(ar_slot *slot, ar_span record, const ar_row *row) {
    /* A slot also shrinks, or each would end up as large as the largest record. */
    if (record.size > slot->capacity || record.size + 256 < slot->capacity / 2) {
        size_t capacity = record.size + record.size / 16 + 16;
        uint8_t *data = malloc(capacity);
        if (!data) return false;
        free(slot->data);
        slot->data = data;
        slot->capacity = capacity;
    }
    if (record.size) memcpy(slot->data, record.data, record.size);
    slot->row = *row;
    slot->row.length = (int64_t)record.size;
    return true;
}

bool ar_arena_exchange(ar_arena *arena, const ar_span *records, const ar_row *rows, const int64_t *slots, size_t count,
                       uint8_t *out, ar_row *out_rows) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count) prefetch(&arena->slots[slots[i + PREFETCH_DISTANCE]]);
        ar_slot *slot = &arena->slots[slots[i]];
        if (out) used = copy_out(slot, out, used, &out_rows[i]);
        if (!copy_in(slot, records[i], &rows[i])) return false;
    }
    return true;
}

size_t ar_arena_held_bytes(const ar_arena *arena, const int64_t *slots, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += (size_t)arena->slots[slots[i]].row.length;
    return total;
}

void ar_arena_read(const ar_arena *arena, const int64_t *slots, size_t count, uint8_t *out, ar_row *out_rows) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) used = copy_out(&arena->slots[slots[i]], out, used, &out_rows[i]);
}

void ar_arena_free(ar_arena *arena) {
    for (size_t i = 0; i < arena->count; i++) free(arena->slots[i].data);
    free(arena->slots);
    *arena = (ar_arena){0};
}
