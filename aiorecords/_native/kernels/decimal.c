#include "kernels/decimal.h"

#include <stdio.h>
#include <stdlib.h>

/* No double needs more digits than these to tell which way it rounds, given whether any later one is not zero. */
#define DECISIVE_DIGITS 800

static uint8_t digit_at(const ar_decimal *number, size_t index) {
    return number->whole[index + (index >= number->whole_count)];
}

/* The C library gets digits and an exponent alone, since the decimal mark that it expects depends on the locale. */
static double round_by_library(const ar_decimal *number, bool is_single) {
    char text[DECISIVE_DIGITS + 32];
    size_t size = 0;
    long long power = number->exponent - (int64_t)number->fraction_count;
    bool has_more = false;
    for (size_t i = 0; i < number->whole_count + number->fraction_count; i++) {
        char digit = (char)digit_at(number, i);
        if (size == DECISIVE_DIGITS) {
            has_more |= digit != '0';
            power++;
        } else if (size || digit != '0') {
            text[size++] = digit;
        }
    }
    snprintf(text + size, sizeof text - size, "%de%lld", has_more, power - 1);
    return is_single ? strtof(text, NULL) : strtod(text, NULL);
}

#ifdef __SIZEOF_INT128__
#define MAX_PLACES 27 /* The last power of five below 2^63. */

/* digits / 10^places, by one integer division. This serves doubles that were printed in full. */
static double round_by_division(uint64_t digits, int places, bool is_single) {
    uint64_t divisor = 1;
    for (uint64_t square = 5, rest = (uint64_t)places; rest; rest /= 2, square *= square) divisor *= rest % 2 ? square : 1;
    int digits_shift = __builtin_clzll(digits), divisor_shift = __builtin_clzll(divisor);
    unsigned __int128 dividend = (unsigned __int128)(digits << digits_shift) << 62;
    divisor <<= divisor_shift;
    uint64_t quotient = (uint64_t)(dividend / divisor);
    /* The quotient has at least 62 bits, so its last one can stand for the remainder. */
    int64_t scaled = (int64_t)(quotient | ((unsigned __int128)quotient * divisor != dividend));
    uint64_t scale_bits = (uint64_t)(1023 + divisor_shift - digits_shift - 62 - places) << 52;
    double scale;
    memcpy(&scale, &scale_bits, 8);
    return (is_single ? (double)(float)scaled : (double)scaled) * scale;
}
#endif

double ar_round_decimal(ar_decimal number, bool is_single) {
#ifdef __SIZEOF_INT128__
    size_t count = number.whole_count + number.fraction_count, zeros = 0;
    while (count - zeros > AR_MAX_EXACT_DIGITS && digit_at(&number, zeros) == '0') zeros++;
    int64_t places = (int64_t)number.fraction_count - number.exponent;
    if (count - zeros <= AR_MAX_EXACT_DIGITS && number.digits && places >= 0 && places <= MAX_PLACES)
        return round_by_division(number.digits, (int)places, is_single);
#endif
    return round_by_library(&number, is_single);
}

bool ar_decimal_integer(ar_decimal number, uint64_t *magnitude) {
    *magnitude = 0;
    for (size_t i = 0; i < number.whole_count; i++) {
        unsigned digit = number.whole[i] - (unsigned)'0';
        if (*magnitude > (UINT64_MAX - digit) / 10) return false;
        *magnitude = *magnitude * 10 + digit;
    }
    for (size_t i = 0; i < number.fraction_count; i++)
        if (digit_at(&number, number.whole_count + i) != '0') return false;
    return !number.has_exponent;
}
