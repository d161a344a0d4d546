/* Decimal text to numbers, correctly rounded and the same in every locale. */
#ifndef AR_DECIMAL_H
#define AR_DECIMAL_H

#include <float.h>

#include "kernels/text.h"

#define AR_MAX_EXACT_DIGITS 19

/* A number as it was written. */
typedef struct {
    const uint8_t *whole; /* its first digit; the fraction starts one byte after the whole part */
    size_t whole_count, fraction_count;
    uint64_t digits; /* both parts as one integer, if they have at most AR_MAX_EXACT_DIGITS digits */
    int64_t exponent;
    bool is_negative, has_mark, has_exponent;
} ar_decimal;

/* The value of eight digits from 0 to 9, the first in the low byte. */
static inline uint64_t ar_eight_digits(uint64_t word) {
    word = (word * 10 + (word >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    word = (word * 100 + (word >> 16)) & UINT64_C(0x0000FFFF0000FFFF);
    return (word * 10000 + (word >> 32)) & UINT32_MAX;
}

/* Appends the digits at `at` to `value`. A loop over single digits would mispredict its end in most numbers. */
static inline const uint8_t *ar_scan_digits(const uint8_t *at, const uint8_t *end, uint64_t *value) {
    static const uint32_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
    for (;; at += 8) {
        uint64_t word = ar_text_word(at, end) ^ AR_EACH_BYTE('0');
        uint64_t others = ((word + AR_EACH_BYTE(0x80 - 10)) | word) & AR_EACH_BYTE(0x80);
        if (others) {
            int count = __builtin_ctzll(others) / 8;
            *value = *value * tens[count] + ar_eight_digits(word << (56 - 8 * count) << 8);
            return at + count;
        }
        *value = *value * 100000000 + ar_eight_digits(word);
    }
}

/* Reads the number at `at`, whose decimal mark is `mark`, and returns its end. NULL if there is none. */
static inline __attribute__((always_inline)) const uint8_t *ar_scan_decimal(const uint8_t *at, const uint8_t *end,
                                                                            uint8_t mark, ar_decimal *number) {
    if (at == end) return NULL;
    *number = (ar_decimal){.is_negative = *at == '-'};
    number->whole = at + (number->is_negative | (*at == '+'));
    at = ar_scan_digits(number->whole, end, &number->digits);
    number->whole_count = (size_t)(at - number->whole);
    if (at < end && *at == mark) {
        const uint8_t *fraction = at + 1;
        at = ar_scan_digits(fraction, end, &number->digits);
        number->has_mark = true;
        number->fraction_count = (size_t)(at - fraction);
    }
    if (!(number->whole_count + number->fraction_count)) return NULL;
    if (end - at < 2 || (*at | 0x20) != 'e') return at;
    bool is_negative = at[1] == '-';
    const uint8_t *first = at + 1 + (is_negative || at[1] == '+');
    for (at = first; at < end && *at >= '0' && *at <= '9'; at++)
        if (number->exponent < INT64_MAX / 100) number->exponent = number->exponent * 10 + (*at - '0');
    if (is_negative) number->exponent = -number->exponent;
    number->has_exponent = true;
    return at > first ? at : NULL;
}

/* The magnitude of any number, rounded once: to a float if `is_single`, else to a double. */
double ar_round_decimal(ar_decimal number, bool is_single);

/* The number, rounded as above. Where its digits and its power of ten are exact doubles, one operation is enough. */
static inline __attribute__((always_inline)) double ar_decimal_value(const ar_decimal *number, bool is_single) {
    static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                  1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    int64_t power = number->exponent - (int64_t)number->fraction_count;
    bool is_exact = FLT_EVAL_METHOD == 0 && number->whole_count + number->fraction_count <= AR_MAX_EXACT_DIGITS &&
                    number->digits <= UINT64_C(1) << 53 && power >= -22 && power <= 22;
    double value = 0;
    uint64_t bits;
    if (is_exact) {
        value = (double)(int64_t)number->digits;
        value = power > 0 ? value * tens[power] : value / tens[-power];
        memcpy(&bits, &value, 8);
        /* Rounding again, to a float, goes wrong only from a double that lies halfway between two floats. */
        is_exact = !is_single || (bits & 0x1FFFFFFF) != 0x10000000;
    }
    if (!is_exact) value = ar_round_decimal(*number, is_single);
    memcpy(&bits, &value, 8);
    bits |= (uint64_t)number->is_negative << 63; /* No branch: signs are often random. */
    memcpy(&value, &bits, 8);
    return value;
}

/* The magnitude of a number with no exponent and no fraction but zeros. False for another, or one past 64 bits. */
bool ar_decimal_integer(ar_decimal number, uint64_t *magnitude);

#endif
