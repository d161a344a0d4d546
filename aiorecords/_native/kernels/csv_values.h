/* One CSV field to one item of a column. */
#ifndef AR_CSV_VALUES_H
#define AR_CSV_VALUES_H

#include "kernels/csv.h"
#include "kernels/decimal.h"

static inline void ar_csv_store_integer(uint64_t value, size_t size, uint8_t *item) {
    if (size == 8) memcpy(item, &value, 8);
    else if (size == 4) memcpy(item, &(uint32_t){(uint32_t)value}, 4);
    else if (size == 2) memcpy(item, &(uint16_t){(uint16_t)value}, 2);
    else *item = (uint8_t)value;
}

static inline void ar_csv_store_float(double value, size_t size, uint8_t *item) {
    if (size == 8) memcpy(item, &value, 8);
    else memcpy(item, &(float){(float)value}, 4);
}

/* For a column of integers or floats. */
static inline __attribute__((always_inline)) ar_csv_status ar_csv_store_number(const ar_csv_column *column,
                                                                               const ar_decimal *number, uint8_t *item) {
    bool is_plain = !number->has_mark && !number->has_exponent;
    bool is_short = number->whole_count <= AR_MAX_EXACT_DIGITS;
    if (column->is_inferred && ((number->whole_count > 1) & (*number->whole == '0'))) return AR_CSV_IDENTIFIER;
    if (column->kind == AR_CSV_FLOAT) {
        if (column->is_inferred && is_plain && (!is_short || number->digits > UINT64_C(1) << 53)) return AR_CSV_IDENTIFIER;
        double value = ar_decimal_value(number, column->item_size == 4);
        if (__builtin_fabs(value) > DBL_MAX) return AR_CSV_OUT_OF_RANGE;
        ar_csv_store_float(value, column->item_size, item);
        return AR_CSV_OK;
    }
    uint64_t magnitude = number->digits;
    if (!is_plain || !is_short) {
        uint64_t exact;
        if (!ar_decimal_integer(*number, &exact)) return is_plain ? AR_CSV_OUT_OF_RANGE : AR_CSV_BAD_VALUE;
        magnitude = exact;
    }
    uint64_t most = UINT64_MAX >> (64 - 8 * column->item_size), sign = -(uint64_t)number->is_negative;
    if (magnitude > (column->kind == AR_CSV_SIGNED ? most / 2 + number->is_negative : most & ~sign))
        return AR_CSV_OUT_OF_RANGE;
    ar_csv_store_integer((magnitude ^ sign) - sign, column->item_size, item);
    return AR_CSV_OK;
}

/* Whether the value is one of the dialect's own words for a missing one. */
bool ar_csv_is_listed(const ar_csv_dialect *dialect, const uint8_t *start, const uint8_t *end);

/* For a column of any kind that is not ignored, and a value in any notation. */
ar_csv_status ar_csv_store(const ar_csv_parser *parser, const ar_csv_column *column, const ar_csv_field *field,
                           uint8_t *item);

#endif
