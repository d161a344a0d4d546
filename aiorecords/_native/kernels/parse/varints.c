#include "kernels/parse/varints.h"

#include <string.h>

#include "kernels/cpu.h"

#define BLOCK_BYTES 64

/* Counts by blocks. A block's `ends` has a bit for each byte that ends a varint. */
typedef struct {
    size_t count, open_bytes; /* `open_bytes` of an unfinished varint came before this block */
    bool too_long;
} tally;

static inline uint64_t low_bits(size_t count) { return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1; }

/* A bit wherever eight bytes in a row are marked in `open`. */
static inline uint64_t eight_in_a_row(uint64_t open) {
    open &= open >> 1;
    open &= open >> 2;
    return open & open >> 4;
}

static inline void add_block(tally *sum, uint64_t ends, size_t size) {
    if (!ends) {
        sum->open_bytes += size;
        sum->too_long |= sum->open_bytes >= AR_MAX_VARINT_BYTES;
        return;
    }
    uint64_t eights = eight_in_a_row(~ends & low_bits(size));
    sum->too_long |= (eights & eights >> 2) != 0;
    sum->too_long |= sum->open_bytes + (size_t)__builtin_ctzll(ends) >= AR_MAX_VARINT_BYTES;
    sum->open_bytes = size + (size_t)__builtin_clzll(ends) - 64;
    sum->count += (size_t)__builtin_popcountll(ends);
}

static inline uint64_t find_ends(const uint8_t *bytes, size_t size) {
    uint64_t ends = 0;
    size_t i = 0;
    /* The product gathers the top bits of eight bytes in its last byte. */
    for (; i + 8 <= size; i += 8)
        ends |= (~ar_load64(bytes + i) & AR_CONTINUATION_BITS) * UINT64_C(0x0002040810204081) >> 56 << i;
    for (; i < size; i++) ends |= (uint64_t)(bytes[i] < 0x80) << i;
    return ends;
}

static bool count_portable(ar_span run, size_t *count) {
    tally sum = {0};
    for (; run.size >= BLOCK_BYTES; run = ar_after(run, BLOCK_BYTES))
        add_block(&sum, find_ends(run.data, BLOCK_BYTES), BLOCK_BYTES);
    add_block(&sum, find_ends(run.data, run.size), run.size);
    *count = sum.count;
    return !sum.too_long && !sum.open_bytes;
}

static size_t decode_portable(ar_span run, int64_t *out, size_t room) {
    size_t done = 0;
    while (run.size >= BLOCK_BYTES + AR_MAX_VARINT_BYTES) {
        uint64_t ends = find_ends(run.data, BLOCK_BYTES);
        if (!ends || (size_t)__builtin_popcountll(ends) > room - done) break;
        size_t start = 0;
        for (; ends; ends &= ends - 1) {
            size_t stop = (size_t)__builtin_ctzll(ends) + 1, size = stop - start;
            const uint8_t *bytes = run.data + start;
            uint64_t value = ar_load64(bytes);
            if (AR_LIKELY(size <= 8)) value = ar_squeeze_varint(value & UINT64_MAX >> (64 - 8 * size));
            else value = ar_squeeze_varint(value) | (uint64_t)(bytes[8] & 0x7f) << 56 | (uint64_t)(size > 9 ? bytes[9] : 0) << 63;
            out[done++] = (int64_t)value;
            start = stop;
        }
        run = ar_after(run, start);
    }
    for (uint64_t value; done < room && ar_read_varint(&run, &value);) out[done++] = (int64_t)value;
    return done;
}

#ifdef AR_X86
#include <immintrin.h>

/* AVX2 decodes varints of up to four bytes, such as token numbers, and leaves a run with longer ones to the above. */

#define MEDIUM AR_TARGET("avx2,bmi,bmi2,lzcnt,popcnt")
#define MIN_MEDIUM_BYTES 16

/* For each way in which varints can end in the second half of 16 bytes: the four bytes up to each end, in a lane. */
static _Alignas(32) uint8_t last_four_bytes[256][32];

static void list_last_four_bytes(void) {
    static const int lanes[8] = {0, 1, 4, 5, 2, 3, 6, 7}; /* Widening them to 64 bits puts them in order. */
    for (int ends = 0; ends < 256; ends++)
        for (int rest = ends, count = 0; rest; rest &= rest - 1, count++)
            for (int i = 0; i < 4; i++)
                last_four_bytes[ends][4 * lanes[count] + i] = (uint8_t)(5 + __builtin_ctz((unsigned)rest) + i);
}

MEDIUM static inline uint64_t find_ends_medium(const uint8_t *bytes) {
    uint64_t low = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const void *)bytes));
    uint64_t high = (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const void *)(bytes + 32)));
    return ~(low | high << 32);
}

MEDIUM static bool count_medium(ar_span run, size_t *count) {
    tally sum = {0};
    const bool has_block = run.size >= BLOCK_BYTES;
    for (; run.size >= BLOCK_BYTES; run = ar_after(run, BLOCK_BYTES))
        add_block(&sum, find_ends_medium(run.data), BLOCK_BYTES);
    size_t overlap = BLOCK_BYTES - run.size;
    if (run.size)
        add_block(&sum, has_block ? find_ends_medium(run.data - overlap) >> overlap : find_ends(run.data, run.size), run.size);
    *count = sum.count;
    return !sum.too_long && !sum.open_bytes;
}

/* The varints that end in the second half of `window`. It stores eight values, however few they are. */
MEDIUM static inline int64_t *decode_half(__m128i window, uint8_t ends, int64_t *out) {
    __m256i positions = _mm256_load_si256((const void *)last_four_bytes[ends]), zero = _mm256_setzero_si256();
    __m256i lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(window), positions);
    /* Earlier varints are shifted out. A float's exponent tells where the last of them ends. */
    __m256 earlier_ends = _mm256_cvtepi32_ps(_mm256_andnot_si256(lanes, _mm256_set1_epi32(0x00808080)));
    __m256i shifts = _mm256_subs_epu16(_mm256_srli_epi32(_mm256_castps_si256(earlier_ends), 23), _mm256_set1_epi32(126));
    __m256i groups = _mm256_and_si256(_mm256_srlv_epi32(lanes, shifts), _mm256_set1_epi8(0x7f));
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), groups);
    __m256i values = _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
    _mm256_storeu_si256((void *)out, _mm256_unpacklo_epi32(values, zero));
    _mm256_storeu_si256((void *)(out + 4), _mm256_unpackhi_epi32(values, zero));
    return out + __builtin_popcount(ends);
}

/* `bytes` starts with a varint, and `out` has room for eight more values than there are `ends`. */
MEDIUM static inline void decode_block(const uint8_t *bytes, uint64_t ends, int64_t *out) {
    out = decode_half(_mm_slli_si128(_mm_loadu_si128((const void *)bytes), 8), (uint8_t)ends, out);
    for (size_t at = 8; at < BLOCK_BYTES; at += 8)
        out = decode_half(_mm_loadu_si128((const void *)(bytes + at - 8)), (uint8_t)(ends >> at), out);
}

MEDIUM static size_t decode_medium(ar_span run, int64_t *out, size_t room) {
    size_t done = 0;
    while (run.size >= MIN_MEDIUM_BYTES) {
        uint8_t padded[BLOCK_BYTES];
        const uint8_t *bytes = run.data;
        if (run.size < BLOCK_BYTES) bytes = memcpy(memset(padded, 0, sizeof padded), run.data, run.size);
        uint64_t ends = find_ends_medium(bytes), open = ~ends;
        ends &= low_bits(run.size);
        open &= open >> 1;
        size_t count = (size_t)__builtin_popcountll(ends);
        if (open & open >> 2 || count > room - done) break;
        if (count + 8 <= room - done) {
            decode_block(bytes, ends, out + done);
        } else {
            int64_t values[BLOCK_BYTES + 8];
            decode_block(bytes, ends, values);
            memcpy(out + done, values, count * sizeof *values);
        }
        done += count;
        run = ar_after(run, 64 - (size_t)__builtin_clzll(ends)); /* With no four open bytes in a row, there is an end. */
    }
    return done + decode_portable(run, out + done, room - done);
}

#define WIDE AR_TARGET("avx512f,avx512bw,avx512vbmi,avx512vbmi2,bmi,bmi2,lzcnt,popcnt")

WIDE static bool count_wide(ar_span run, size_t *count) {
    tally sum = {0};
    for (; run.size >= BLOCK_BYTES; run = ar_after(run, BLOCK_BYTES))
        add_block(&sum, ~_mm512_movepi8_mask(_mm512_loadu_si512(run.data)), BLOCK_BYTES);
    uint64_t inside = low_bits(run.size);
    add_block(&sum, ~_mm512_movepi8_mask(_mm512_maskz_loadu_epi8(inside, run.data)) & inside, run.size);
    *count = sum.count;
    return !sum.too_long && !sum.open_bytes;
}

/* Each 64-bit lane takes the 7-bit groups at `positions`, as far as `lasts`, and joins them in pairs. */
WIDE static inline __m512i gather_pairs(__m512i groups, __m512i positions, __m512i lasts) {
    __m512i lanes = _mm512_maskz_permutexvar_epi8(_mm512_cmple_epu8_mask(positions, lasts), positions, groups);
    return _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), lanes);
}

/* Eight varints of a block. Every byte of a lane of `numbers` says which varint that lane is to hold. */
WIDE static inline __m512i decode_eight(__m512i groups, __m512i starts, __m512i stops, __m512i numbers, bool any_long) {
    __m512i positions = _mm512_add_epi8(_mm512_permutexvar_epi8(numbers, starts), _mm512_set1_epi64(0x0706050403020100));
    __m512i lasts = _mm512_permutexvar_epi8(numbers, stops);
    __m512i halves = _mm512_madd_epi16(gather_pairs(groups, positions, lasts), _mm512_set1_epi32(0x40000001));
    __m512i values = _mm512_or_si512(_mm512_maskz_mov_epi32(0x5555, halves),
                                     _mm512_slli_epi64(_mm512_srli_epi64(halves, 32), 28));
    if (!any_long) return values;
    __m512i top = gather_pairs(groups, _mm512_add_epi8(positions, _mm512_set1_epi8(8)), lasts);
    return _mm512_or_si512(values, _mm512_slli_epi64(top, 56));
}

WIDE static size_t decode_wide(ar_span run, int64_t *out, size_t room) {
    const int64_t each = 0x0101010101010101;
    const __m512i lane_numbers = _mm512_set_epi64(7 * each, 6 * each, 5 * each, 4 * each, 3 * each, 2 * each, each, 0);
    const __m512i byte_numbers = _mm512_add_epi8(_mm512_slli_epi64(lane_numbers, 3), _mm512_set1_epi64(0x0706050403020100));
    size_t done = 0;
    while (run.size) {
        uint64_t inside = low_bits(run.size);
        __m512i bytes = _mm512_maskz_loadu_epi8(inside, run.data);
        uint64_t open = _mm512_movepi8_mask(bytes), ends = ~open & inside;
        size_t count = (size_t)__builtin_popcountll(ends);
        if (!count || count > room - done) break;
        __m512i groups = _mm512_and_si512(bytes, _mm512_set1_epi8(0x7f)), numbers = lane_numbers;
        __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, byte_numbers);
        __m512i stops = _mm512_maskz_compress_epi8(ends, byte_numbers);
        bool any_long = eight_in_a_row(open) != 0;
        uint64_t wanted = low_bits(count);
        /* Sixteen a turn: the number of turns then seldom changes from block to block, and is predicted. */
        for (size_t i = 0; i < count; i += 16)
            for (size_t half = i; half < i + 16; half += 8) {
                __m512i values = decode_eight(groups, starts, stops, numbers, any_long);
                _mm512_mask_storeu_epi64(out + done + half, (__mmask8)(wanted >> half), values);
                numbers = _mm512_add_epi8(numbers, _mm512_set1_epi8(8));
            }
        done += count;
        run = ar_after(run, 64 - (size_t)__builtin_clzll(ends));
    }
    return done;
}
#endif

static bool (*count_run)(ar_span, size_t *) = count_portable;
static size_t (*decode_run)(ar_span, int64_t *, size_t) = decode_portable;

const char *ar_choose_varint_code(void) {
#ifdef AR_X86
    if (AR_CPU_HAS("avx512bw") && AR_CPU_HAS("avx512vbmi") && AR_CPU_HAS("avx512vbmi2") && AR_CPU_HAS("bmi2")) {
        count_run = count_wide;
        decode_run = decode_wide;
        return "avx512";
    }
    if (AR_CPU_HAS("avx2") && AR_CPU_HAS("bmi2")) {
        list_last_four_bytes();
        count_run = count_medium;
        decode_run = decode_medium;
        return "avx2";
    }
#endif
    return "portable";
}

bool ar_count_varints(ar_span run, size_t *count) { return count_run(run, count); }

size_t ar_decode_varints(ar_span run, int64_t *out, size_t room) {
    uint64_t value;
    if (room != 1) return decode_run(run, out, room);
    if (!ar_read_varint(&run, &value)) return 0;
    *out = (int64_t)value;
    return 1;
}
