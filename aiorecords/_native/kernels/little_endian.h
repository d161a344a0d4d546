/* Little-endian integers at any address. Compilers turn each of these into one instruction. */
#ifndef AR_LITTLE_ENDIAN_H
#define AR_LITTLE_ENDIAN_H

#include <stdint.h>

static inline uint32_t ar_load32(const uint8_t *at) {
    return (uint32_t)at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline uint64_t ar_load64(const uint8_t *at) { return ar_load32(at) | (uint64_t)ar_load32(at + 4) << 32; }

static inline void ar_store32(uint8_t *at, uint32_t value) {
    for (int i = 0; i < 4; i++) at[i] = (uint8_t)(value >> 8 * i);
}

static inline void ar_store64(uint8_t *at, uint64_t value) {
    for (int i = 0; i < 8; i++) at[i] = (uint8_t)(value >> 8 * i);
}

#endif
