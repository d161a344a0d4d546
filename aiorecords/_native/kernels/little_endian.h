/* Little-endian integers at any address. Each memcpy becomes one instruction, which GCC 12 does not make of shifts. */
#ifndef AR_LITTLE_ENDIAN_H
#define AR_LITTLE_ENDIAN_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "aiorecords needs a little-endian machine"
#endif

static inline uint32_t ar_load32(const uint8_t *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t ar_load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline void ar_store32(uint8_t *at, uint32_t value) { memcpy(at, &value, sizeof value); }

static inline void ar_store64(uint8_t *at, uint64_t value) { memcpy(at, &value, sizeof value); }

#endif
