/* Runs of varints, as a packed Int64List holds them. Their ends are found 64 bytes at a time, not byte by byte. */
#ifndef AR_PARSE_VARINTS_H
#define AR_PARSE_VARINTS_H

#include "kernels/parse/wire.h"

#define AR_CONTINUATION_BITS UINT64_C(0x8080808080808080)

/* Picks the code for this CPU, and names it. Call it before any thread parses. */
const char *ar_choose_varint_code(void);

/* False if the run ends inside a varint, or has one of more than ten bytes. */
bool ar_count_varints(ar_span run, size_t *count);

/* Decodes up to `room` varints of a run that was counted, and returns how many. */
size_t ar_decode_varints(ar_span run, int64_t *out, size_t room);

/* The value of a varint of up to eight bytes, given as a word that is zero past its end. */
static inline uint64_t ar_squeeze_varint(uint64_t word) {
    word = (word & UINT64_C(0x007f007f007f007f)) | (word & UINT64_C(0x7f007f007f007f00)) >> 1;
    word = (word & UINT64_C(0x00003fff00003fff)) | (word & UINT64_C(0x3fff00003fff0000)) >> 2;
    return (uint32_t)word | word >> 32 << 28;
}

#endif
