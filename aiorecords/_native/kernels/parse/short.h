/* Short entries in the usual wire form, which most entries are, recognised whole instead of field by field:
 *
 *     0a size 0a key_size <key> 12 n+4 <kind's tag> n+2 0a n <n bytes of payload>
 *
 * Every length is below 128, and `n` is not zero. Whatever is refused here is left to feature.h. */
#ifndef AR_PARSE_SHORT_H
#define AR_PARSE_SHORT_H

#include "kernels/parse/feature.h"
#include "kernels/parse/varints.h"

#define AR_SHORT_HEADER_BYTES 6 /* between the key and the payload */
#define AR_SHORTEST_ENTRY_BYTES 12

typedef struct {
    ar_span key; /* Eight bytes of it can be read, whatever its size. */
    ar_span payload;
    const uint8_t *end;
    uint64_t header; /* with `n` taken from its lengths */
} ar_short_entry;

/* What `header` must be for the entry to have the usual form. */
static inline uint64_t ar_short_header(ar_kind kind) {
    return UINT64_C(0x000a02000412) | (uint64_t)AR_TAG(kind, AR_WIRE_SIZED) << 16;
}

/* Whether the key is followed by a value and nothing else, so that no second key can replace it. */
static inline bool ar_has_one_key(const ar_short_entry *entry) { return (uint16_t)entry->header == 0x0412; }

/* Finds the parts of the entry at `start`, if it is short and lies before `end`. Its header is not checked. */
static inline bool ar_read_short_entry(const uint8_t *start, const uint8_t *end, ar_short_entry *entry) {
    if (end - start < AR_SHORTEST_ENTRY_BYTES) return false;
    size_t size = (size_t)start[1] + 2, key_size = start[3], before_payload = 4 + key_size + AR_SHORT_HEADER_BYTES;
    if ((ar_load32(start) & 0x80ff80ff) != 0x000a000a || size > (size_t)(end - start) || size <= before_payload) return false;
    entry->key = (ar_span){start + 4, key_size};
    entry->payload = (ar_span){start + before_payload, size - before_payload};
    entry->end = start + size;
    entry->header = (ar_load64(entry->payload.data - 8) >> 16) - entry->payload.size * UINT64_C(0x010001000100);
    return true;
}

/* Whether the payload of a short entry is exactly one varint. It reads backwards, where the header is. */
static inline bool ar_read_single_varint(ar_span payload, int64_t *value) {
    uint64_t last = ar_load64(payload.data + payload.size - 8), all_but_last = AR_CONTINUATION_BITS >> 8;
    if (AR_LIKELY(payload.size <= 8)) {
        size_t excess_bits = 64 - 8 * payload.size;
        *value = (int64_t)ar_squeeze_varint(last >> excess_bits);
        return ((last & AR_CONTINUATION_BITS) ^ all_but_last) >> excess_bits == 0;
    }
    if (payload.size > AR_MAX_VARINT_BYTES) return false;
    uint64_t first = ar_load64(payload.data);
    *value = (int64_t)(ar_squeeze_varint(first) | ar_squeeze_varint(last >> (128 - 8 * payload.size)) << 56);
    return (first & AR_CONTINUATION_BITS) == AR_CONTINUATION_BITS && (last & AR_CONTINUATION_BITS) == all_but_last;
}

/* As ar_measure, for the payload of a short entry. */
static inline bool ar_measure_short(ar_span payload, ar_kind kind, ar_values *values) {
    size_t count = 1;
    int64_t number = 0;
    if (kind == AR_BYTES) {
        payload = (ar_span){payload.data - 2, payload.size + 2};
    } else if (kind == AR_FLOAT ? payload.size == sizeof(float) : ar_read_single_varint(payload, &number)) {
        if (kind == AR_FLOAT) number = ar_load32(payload.data);
        *values = (ar_values){.number = number, .count = 1, .kind = (uint8_t)kind, .form = AR_DECODED};
        return true;
    } else if (kind == AR_FLOAT) {
        count = payload.size / sizeof(float);
        if (payload.size % sizeof(float)) return false;
    } else if (!ar_count_varints(payload, &count)) {
        return false;
    }
    *values = (ar_values){{payload.data}, (uint32_t)payload.size, (uint32_t)count, 0, (uint8_t)kind, AR_IN_RUN};
    return true;
}

#endif
