/* CRC-32C (Castagnoli), by the fastest instructions that the CPU has. */
#ifndef AR_CRC32C_H
#define AR_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Call once before the others. Returns the name of the path that it chose. */
const char *ar_crc32c_init(void);

extern uint32_t (*ar_crc32c)(const uint8_t *data, size_t size);

/* The CRC of the bytes whose CRC is `crc`, followed by `data`. */
extern uint32_t (*ar_crc32c_extend)(uint32_t crc, const uint8_t *data, size_t size);

/* The CRC of a little-endian 64-bit word. */
extern uint32_t (*ar_crc32c_word)(uint64_t word);

/* The one word below 2^32 whose CRC is `crc`. */
uint64_t ar_crc32c_invert_word(uint32_t crc);

#endif
