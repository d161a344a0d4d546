/* Reading protobuf's wire format. Each reader takes from the front of a span, and is false if that is malformed. */
#ifndef AR_PARSE_WIRE_H
#define AR_PARSE_WIRE_H

#include <stdbool.h>
#include <string.h>

#include "kernels/little_endian.h"
#include "kernels/records.h"

#define AR_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define AR_MAX_VARINT_BYTES 10
#define AR_MAX_MESSAGE_BYTES ((size_t)INT32_MAX) /* protobuf's own limit; counts within a record fit 32 bits */

enum { AR_WIRE_VARINT = 0, AR_WIRE_FIXED64 = 1, AR_WIRE_SIZED = 2, AR_WIRE_FIXED32 = 5 };
#define AR_TAG(number, type) ((number) << 3 | (type))

typedef struct {
    uint32_t tag;
    ar_span payload; /* without the tag, and without the length if there is one */
} ar_field;

/* What is left of `span` after `size` bytes, which it must have. */
static inline ar_span ar_after(ar_span span, size_t size) { return (ar_span){span.data + size, span.size - size}; }

static inline bool ar_read_varint(ar_span *rest, uint64_t *value) {
    if (AR_LIKELY(rest->size && rest->data[0] < 0x80)) {
        *value = rest->data[0];
        *rest = ar_after(*rest, 1);
        return true;
    }
    *value = 0;
    for (size_t i = 0; i < AR_MAX_VARINT_BYTES && i < rest->size; i++) {
        uint8_t byte = rest->data[i];
        *value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *rest = ar_after(*rest, i + 1);
            return true;
        }
    }
    return false;
}

/* Groups are refused, as TensorFlow refuses them, so nothing here nests. */
static inline __attribute__((always_inline)) bool ar_read_field(ar_span *rest, ar_field *field) {
    uint64_t tag, size;
    if (!ar_read_varint(rest, &tag) || tag < AR_TAG(1, 0) || tag > UINT32_MAX) return false;
    if (AR_LIKELY((tag & 7) == AR_WIRE_SIZED)) {
        if (!ar_read_varint(rest, &size)) return false;
    } else if ((tag & 7) == AR_WIRE_VARINT) {
        ar_span beyond = *rest;
        if (!ar_read_varint(&beyond, &size)) return false;
        size = rest->size - beyond.size;
    } else if ((tag & 7) == AR_WIRE_FIXED32 || (tag & 7) == AR_WIRE_FIXED64) {
        size = (tag & 7) == AR_WIRE_FIXED32 ? 4 : 8;
    } else {
        return false;
    }
    if (size > rest->size) return false;
    *field = (ar_field){(uint32_t)tag, {rest->data, (size_t)size}};
    *rest = ar_after(*rest, (size_t)size);
    return true;
}

#endif
