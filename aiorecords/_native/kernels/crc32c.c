/* A CRC's state is a polynomial modulo POLYNOMIAL, with x^0 in its top bit. A zero bit of input multiplies it by x. */
#include "kernels/crc32c.h"

#include "kernels/cpu.h"
#include "kernels/little_endian.h"

#define POLYNOMIAL 0x82F63B78u
#define ONE 0x80000000u

uint32_t (*ar_crc32c)(const uint8_t *, size_t);
uint32_t (*ar_crc32c_extend)(uint32_t, const uint8_t *, size_t);
uint32_t (*ar_crc32c_word)(uint64_t);

static uint32_t times_x(uint32_t state, size_t power) {
    while (power--) state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
    return state;
}

static uint32_t over_x(uint32_t state, size_t power) {
    while (power--) state = state & ONE ? (state ^ POLYNOMIAL) << 1 | 1 : state << 1;
    return state;
}

uint64_t ar_crc32c_invert_word(uint32_t crc) { return (uint32_t)~over_x(~crc, 64); }

static uint32_t from_start(const uint8_t *data, size_t size) { return ar_crc32c_extend(0, data, size); }

/* The portable path: eight table look-ups for eight bytes. */

static uint32_t slices[8][256];

static uint32_t table_step(uint32_t state, uint64_t word) {
    word ^= state;
    state = 0;
    for (int i = 0; i < 8; i++) state ^= slices[7 - i][word >> 8 * i & 0xFF];
    return state;
}

static uint32_t table_word(uint64_t word) { return ~table_step(~0u, word); }

static uint32_t table_extend(uint32_t crc, const uint8_t *data, size_t size) {
    uint32_t state = ~crc;
    for (; size >= 8; data += 8, size -= 8) state = table_step(state, ar_load64(data));
    while (size--) state = state >> 8 ^ slices[0][(state ^ *data++) & 0xFF];
    return ~state;
}

static void use_tables(void) {
    for (size_t i = 0; i < 8; i++)
        for (uint32_t byte = 0; byte < 256; byte++) slices[i][byte] = times_x(i ? slices[i - 1][byte] : byte, 8);
    ar_crc32c = from_start;
    ar_crc32c_extend = table_extend;
    ar_crc32c_word = table_word;
}

/* The CRC instruction. It can start every cycle but takes three, so three lanes run at once and are then joined. */

#if defined(AR_X86)
#include <immintrin.h>
#define INSTRUCTION AR_TARGET("sse4.2")
#define HAS_INSTRUCTION AR_CPU_HAS("sse4.2")
#define STEP_WORD(state, word) (uint32_t) _mm_crc32_u64(state, word)
#define STEP_BYTE _mm_crc32_u8
#elif defined(AR_ARM) && (defined(__linux__) || defined(__APPLE__))
#ifdef __clang__
#define INSTRUCTION AR_TARGET("crc")
#define STEP_WORD __builtin_arm_crc32cd
#define STEP_BYTE __builtin_arm_crc32cb
#else
#include <arm_acle.h>
#define INSTRUCTION AR_TARGET("+crc")
#define STEP_WORD __crc32cd
#define STEP_BYTE __crc32cb
#endif
#ifdef __linux__
#include <sys/auxv.h>
#define HAS_INSTRUCTION (ar_cpu_allows("crc") && (getauxval(AT_HWCAP) & HWCAP_CRC32))
#else
#define HAS_INSTRUCTION (ar_cpu_allows("crc"))
#endif
#endif

#ifdef INSTRUCTION
static const size_t lane_bytes[2] = {1024, 80};
static uint32_t lane_shifts[2][4][256];

/* What `state` becomes after a lane of zeros. */
static uint32_t past_lane(int lane, uint32_t state) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result ^= lane_shifts[lane][i][state >> 8 * i & 0xFF];
    return result;
}

INSTRUCTION static uint32_t lanes_word(uint64_t word) { return ~STEP_WORD(~0u, word); }

INSTRUCTION static uint32_t lanes_extend(uint32_t crc, const uint8_t *data, size_t size) {
    uint32_t state = ~crc;
    for (int lane = 0; lane < 2; lane++) {
        for (size_t width = lane_bytes[lane]; size >= 3 * width; data += 3 * width, size -= 3 * width) {
            uint32_t second = 0, third = 0;
            for (size_t at = 0; at < width; at += 8) {
                /* The CPU does not prefetch lanes this short, and a block seldom fits its nearest caches. */
                if (at % 16 == 0) __builtin_prefetch((const void *)((uintptr_t)data + 3 * (lane_bytes[0] + at)));
                state = STEP_WORD(state, ar_load64(data + at));
                second = STEP_WORD(second, ar_load64(data + width + at));
                third = STEP_WORD(third, ar_load64(data + 2 * width + at));
            }
            state = past_lane(lane, past_lane(lane, state) ^ second) ^ third;
        }
    }
    for (; size >= 8; data += 8, size -= 8) state = STEP_WORD(state, ar_load64(data));
    while (size--) state = STEP_BYTE(state, *data++);
    return ~state;
}

static void use_lanes(void) {
    for (int lane = 0; lane < 2; lane++) {
        uint32_t shifted = times_x(ONE, 8 * lane_bytes[lane]);
        for (int bit = 31; bit >= 0; bit--, shifted = times_x(shifted, 1))
            for (int byte = 0; byte < 256; byte++)
                if (byte >> bit % 8 & 1) lane_shifts[lane][bit / 8][byte] ^= shifted;
    }
    ar_crc32c = from_start;
    ar_crc32c_extend = lanes_extend;
    ar_crc32c_word = lanes_word;
}
#endif

/* Carry-less multiplication folds 64 bytes onto later ones at once. */

#ifdef AR_X86
#define FOLDING AR_TARGET("sse4.2,avx512f,avx512bw,vpclmulqdq")
#define HAS_FOLDING (AR_CPU_HAS("avx512bw") && AR_CPU_HAS("vpclmulqdq"))

static uint64_t by_64[8], by_128[8], by_256[8], onto_last_quarter[8];
static uint32_t padded_starts[64]; /* the state that becomes the initial one after so many zero bytes */

FOLDING static inline __m512i fold(__m512i sum, const uint64_t *distance, __m512i onto) {
    __m512i factors = _mm512_loadu_si512(distance);
    __m512i low = _mm512_clmulepi64_epi128(sum, factors, 0x00), high = _mm512_clmulepi64_epi128(sum, factors, 0x11);
    return _mm512_ternarylogic_epi64(low, high, onto, 0x96); /* three-way XOR */
}

FOLDING static uint32_t folded(const uint8_t *data, size_t size) {
    if (size < 64) return lanes_extend(0, data, size);
    /* Zeros in front make whole vectors, which leaves no tail to branch on. Bytes outside the mask are not read. */
    size_t padding = -size % 64;
    const uint8_t *end = data + size;
    __m512i sum = _mm512_maskz_loadu_epi8(~0ull << padding, (const void *)((uintptr_t)data - padding));
    sum = _mm512_xor_si512(sum, _mm512_maskz_set1_epi32(1, (int)padded_starts[padding]));
    data += 64 - padding;
    if (end - data >= 192) {
        __m512i b = _mm512_loadu_si512(data), c = _mm512_loadu_si512(data + 64), d = _mm512_loadu_si512(data + 128);
        for (data += 192; end - data >= 256; data += 256) {
            sum = fold(sum, by_256, _mm512_loadu_si512(data));
            b = fold(b, by_256, _mm512_loadu_si512(data + 64));
            c = fold(c, by_256, _mm512_loadu_si512(data + 128));
            d = fold(d, by_256, _mm512_loadu_si512(data + 192));
        }
        sum = fold(fold(sum, by_64, b), by_128, fold(c, by_64, d));
    }
    for (; data < end; data += 64) sum = fold(sum, by_64, _mm512_loadu_si512(data));
    sum = fold(sum, onto_last_quarter, _mm512_maskz_mov_epi64(0xC0, sum));
    __m256i half = _mm256_xor_si256(_mm512_castsi512_si256(sum), _mm512_extracti64x4_epi64(sum, 1));
    __m128i rest = _mm_xor_si128(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    return ~STEP_WORD(STEP_WORD(0, (uint64_t)_mm_cvtsi128_si64(rest)), (uint64_t)_mm_extract_epi64(rest, 1));
}

/* The factors that move the two halves of 16 bytes forward by `distance_bytes`. */
static void set_factors(uint64_t *pair, size_t distance_bytes) {
    pair[0] = times_x(ONE, 8 * distance_bytes + 31);
    pair[1] = times_x(ONE, 8 * distance_bytes - 33);
}

static void use_folding(void) {
    for (size_t quarter = 0; quarter < 4; quarter++) {
        set_factors(by_64 + 2 * quarter, 64);
        set_factors(by_128 + 2 * quarter, 128);
        set_factors(by_256 + 2 * quarter, 256);
        if (quarter < 3) set_factors(onto_last_quarter + 2 * quarter, 48 - 16 * quarter);
    }
    for (size_t padding = 0; padding < 64; padding++) padded_starts[padding] = over_x(~0u, 8 * padding);
    ar_crc32c = folded;
}
#endif

static const char *choose_path(void) {
#ifdef INSTRUCTION
    if (HAS_INSTRUCTION) {
        use_lanes();
#ifdef FOLDING
        if (HAS_FOLDING) {
            use_folding();
            return "folding";
        }
#endif
        return "instruction";
    }
#endif
    use_tables();
    return "portable";
}

const char *ar_crc32c_init(void) {
    static const char *path;
    if (!path) path = choose_path();
    return path;
}
