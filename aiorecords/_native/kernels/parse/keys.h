/* Feature names, in a form that is quick to hash and compare. */
#ifndef AR_PARSE_KEYS_H
#define AR_PARSE_KEYS_H

#include "kernels/parse/wire.h"

typedef struct {
    ar_span text;
    uint64_t head; /* the first eight bytes, zero past the end */
} ar_key;

static inline uint64_t ar_head_mask(size_t size) { return size >= 8 ? UINT64_MAX : (UINT64_C(1) << 8 * size) - 1; }

/* `readable` bytes from the start of `text` may be read, which is at least its size. */
static inline ar_key ar_make_key(ar_span text, size_t readable) {
    uint64_t head = 0;
    if (AR_LIKELY(readable >= 8)) head = ar_load64(text.data) & ar_head_mask(text.size);
    else for (size_t i = 0; i < text.size; i++) head |= (uint64_t)text.data[i] << 8 * i;
    return (ar_key){text, head};
}

/* Whether two texts of `size` bytes agree beyond their heads. */
static inline bool ar_same_tail(const uint8_t *one, const uint8_t *other, size_t size) {
    for (; size > 8; size -= 8)
        if (ar_load64(one + size - 8) != ar_load64(other + size - 8)) return false;
    return true;
}

static inline bool ar_same_key(const ar_key *one, const ar_key *other) {
    return one->head == other->head && one->text.size == other->text.size &&
           ar_same_tail(one->text.data, other->text.data, one->text.size);
}

static inline uint64_t ar_stir(uint64_t word) {
    word *= UINT64_C(0x9e3779b97f4a7c15);
    return (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static inline size_t ar_hash_key(const ar_key *key, uint64_t seed) {
    uint64_t hash = ar_stir(key->head ^ seed) + key->text.size;
    for (size_t size = key->text.size; size > 8; size -= 8) hash = ar_stir(hash ^ ar_load64(key->text.data + size - 8));
    return (size_t)(hash >> 32);
}

#endif
