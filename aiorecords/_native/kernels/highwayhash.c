/* The state is four vectors of four 64-bit lanes. Each packet of 32 bytes is mixed in by multiplying halves of lanes,
 * and by a byte shuffle that spreads the well-mixed middle bytes of the products. */
#include "kernels/highwayhash.h"

#include "kernels/cpu.h"
#include "kernels/little_endian.h"

#ifdef AR_X86
#include <immintrin.h>
#endif

#define PACKET 32
#define FINAL_ROUNDS 4

static const uint64_t seeds[2][4] = {
    {0xdbe6d5d5fe4cce2f, 0xa4093822299f31d0, 0x13198a2e03707344, 0x243f6a8885a308d3},
    {0x3bd39e10cb0ef593, 0xc0acf169b5f18a8c, 0xbe5466cf34e90c6c, 0x452821e638d01377},
};
/* Where each byte of a pair of lanes comes from. */
static const uint8_t zipper[16] = {3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7};

uint64_t (*ar_highwayhash)(const uint64_t key[4], ar_span data);

/* The packet for the last 1 to 31 bytes: their whole 32-bit words, and the odd bytes at a fixed place. */
static inline void pad(const uint8_t *rest, size_t size, uint8_t packet[PACKET]) {
    size_t odd = size % 4, whole = size - odd;
    memset(packet, 0, PACKET);
    memcpy(packet, rest, whole);
    if (size >= 16) {
        memcpy(packet + 28, rest + size - 4, 4);
    } else if (odd) {
        packet[16] = rest[whole], packet[17] = rest[whole + odd / 2], packet[18] = rest[size - 1];
    }
}

typedef struct {
    uint64_t v[2][4], mul[2][4];
} lanes;

static inline uint64_t swap_halves(uint64_t lane) { return lane >> 32 | lane << 32; }

static inline uint64_t rotate_halves(uint64_t lane, size_t by) {
    uint32_t low = (uint32_t)lane, high = (uint32_t)(lane >> 32);
    return (uint64_t)(high << by | high >> (32 - by)) << 32 | (low << by | low >> (32 - by));
}

static inline void add_zipped(uint64_t to[4], const uint64_t from[4]) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < 4; lane++) {
        uint64_t zipped = 0;
#pragma GCC unroll 8
        for (size_t byte = 0; byte < 8; byte++) {
            size_t source = zipper[lane % 2 * 8 + byte];
            zipped |= (from[lane / 2 * 2 + source / 8] >> source % 8 * 8 & 0xff) << byte * 8;
        }
        to[lane] += zipped;
    }
}

static inline void mix(lanes *state, const uint8_t packet[PACKET]) {
    for (size_t i = 0; i < 4; i++) {
        state->v[1][i] += state->mul[0][i] + ar_load64(packet + 8 * i);
        state->mul[0][i] ^= (uint32_t)state->v[1][i] * (state->v[0][i] >> 32);
        state->v[0][i] += state->mul[1][i];
        state->mul[1][i] ^= (uint32_t)state->v[0][i] * (state->v[1][i] >> 32);
    }
    add_zipped(state->v[0], state->v[1]);
    add_zipped(state->v[1], state->v[0]);
}

static uint64_t portable(const uint64_t key[4], ar_span data) {
    lanes state;
    uint8_t packet[PACKET];
    size_t rest = data.size % PACKET;
    memcpy(state.mul, seeds, sizeof seeds);
    for (size_t i = 0; i < 4; i++) state.v[0][i] = seeds[0][i] ^ key[i], state.v[1][i] = seeds[1][i] ^ swap_halves(key[i]);
    for (size_t at = 0; at < data.size - rest; at += PACKET) mix(&state, data.data + at);
    if (rest) {
        for (size_t i = 0; i < 4; i++) {
            state.v[0][i] += (uint64_t)rest << 32 | rest;
            state.v[1][i] = rotate_halves(state.v[1][i], rest);
        }
        pad(data.data + data.size - rest, rest, packet);
        mix(&state, packet);
    }
    for (size_t round = 0; round < FINAL_ROUNDS; round++) {
        for (size_t i = 0; i < 4; i++) ar_store64(packet + 8 * i, swap_halves(state.v[0][i ^ 2]));
        mix(&state, packet);
    }
    return state.v[0][0] + state.v[1][0] + state.mul[0][0] + state.mul[1][0];
}

#ifdef AR_X86
typedef struct {
    __m256i v0, v1, mul0, mul1;
} vectors;

AR_TARGET("avx2") static inline __m256i load(const void *at) { return _mm256_loadu_si256(at); }

AR_TARGET("avx2") static inline void mix_vectors(vectors *state, __m256i packet) {
    __m256i order = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)zipper));
    state->v1 = _mm256_add_epi64(state->v1, _mm256_add_epi64(state->mul0, packet));
    state->mul0 = _mm256_xor_si256(state->mul0, _mm256_mul_epu32(state->v1, _mm256_srli_epi64(state->v0, 32)));
    state->v0 = _mm256_add_epi64(state->v0, state->mul1);
    state->mul1 = _mm256_xor_si256(state->mul1, _mm256_mul_epu32(state->v0, _mm256_srli_epi64(state->v1, 32)));
    state->v0 = _mm256_add_epi64(state->v0, _mm256_shuffle_epi8(state->v1, order));
    state->v1 = _mm256_add_epi64(state->v1, _mm256_shuffle_epi8(state->v0, order));
}

AR_TARGET("avx2") static uint64_t with_avx2(const uint64_t key[4], ar_span data) {
    __m256i mul0 = load(seeds[0]), mul1 = load(seeds[1]), swapped = _mm256_shuffle_epi32(load(key), _MM_SHUFFLE(2, 3, 0, 1));
    vectors state = {_mm256_xor_si256(mul0, load(key)), _mm256_xor_si256(mul1, swapped), mul0, mul1};
    size_t rest = data.size % PACKET;
    for (size_t at = 0; at < data.size - rest; at += PACKET) mix_vectors(&state, load(data.data + at));
    if (rest) {
        uint8_t packet[PACKET];
        __m256i by = _mm256_set1_epi32((int)rest), back = _mm256_set1_epi32(32 - (int)rest);
        state.v0 = _mm256_add_epi64(state.v0, by);
        state.v1 = _mm256_or_si256(_mm256_sllv_epi32(state.v1, by), _mm256_srlv_epi32(state.v1, back));
        pad(data.data + data.size - rest, rest, packet);
        mix_vectors(&state, load(packet));
    }
    for (size_t round = 0; round < FINAL_ROUNDS; round++)
        mix_vectors(&state, _mm256_permutevar8x32_epi32(state.v0, _mm256_setr_epi32(5, 4, 7, 6, 1, 0, 3, 2)));
    __m256i sum = _mm256_add_epi64(_mm256_add_epi64(state.v0, state.v1), _mm256_add_epi64(state.mul0, state.mul1));
    return (uint64_t)_mm256_extract_epi64(sum, 0);
}
#endif

const char *ar_highwayhash_init(void) {
#ifdef AR_X86
    if (AR_CPU_HAS("avx2")) {
        ar_highwayhash = with_avx2;
        return "avx2";
    }
#endif
    ar_highwayhash = portable;
    return "portable";
}
