#include "kernels/encode.h"

#include <string.h>

#include "kernels/little_endian.h"

/* The values of one row of a column. */
typedef struct {
    ar_stored_kind kind;
    const void *values;
    size_t start, stop;
    size_t value_bytes, list_bytes, feature_bytes;
} cell;

static inline size_t varint_bytes(uint64_t value) { return (size_t)(70 - __builtin_clzll(value | 1)) / 7; }

/* The size of a length-delimited field with `size` bytes of content. */
static inline size_t field_bytes(size_t size) { return size < 128 ? 2 + size : 1 + varint_bytes(size) + size; }

static inline uint8_t *put_varint(uint8_t *out, uint64_t value) {
    for (; value >= 128; value >>= 7) *out++ = (uint8_t)(value | 128);
    *out++ = (uint8_t)value;
    return out;
}

static inline void put_float(uint8_t *out, const float *value) {
    uint32_t bits;
    memcpy(&bits, value, 4);
    ar_store32(out, bits);
}

static inline uint8_t *open_field(uint8_t *out, unsigned number, size_t size) {
    *out++ = (uint8_t)(number << 3 | 2);
    return put_varint(out, size);
}

static inline uint8_t *put_bytes(uint8_t *out, ar_span bytes) {
    out = open_field(out, 1, bytes.size);
    if (bytes.size) memcpy(out, bytes.data, bytes.size);
    return out + bytes.size;
}

static inline cell cell_of(const ar_source_column *column, size_t row) {
    cell c = {.kind = column->kind, .values = column->values};
    if (c.kind == AR_STORE_NOTHING) return c;
    c.start = column->splits ? (size_t)column->splits[row] : row * column->width;
    c.stop = column->splits ? (size_t)column->splits[row + 1] : c.start + column->width;
    if (c.kind == AR_STORE_FLOAT) c.value_bytes = 4 * (c.stop - c.start);
    else if (c.kind == AR_STORE_INT64)
        for (size_t i = c.start; i < c.stop; i++) c.value_bytes += varint_bytes(((const uint64_t *)c.values)[i]);
    else
        for (size_t i = c.start; i < c.stop; i++) c.list_bytes += field_bytes(((const ar_span *)c.values)[i].size);
    if (c.value_bytes) c.list_bytes = field_bytes(c.value_bytes); /* Numbers are packed into one field. */
    c.feature_bytes = field_bytes(c.list_bytes);
    return c;
}

static inline uint8_t *put_feature(uint8_t *out, unsigned number, cell c) {
    out = open_field(out, number, c.feature_bytes);
    if (c.kind == AR_STORE_NOTHING) return out;
    out = open_field(out, c.kind, c.list_bytes);
    if (c.value_bytes) out = open_field(out, 1, c.value_bytes);
    if (c.kind == AR_STORE_FLOAT) {
        for (size_t i = c.start; i < c.stop; i++, out += 4) put_float(out, (const float *)c.values + i);
    } else if (c.kind == AR_STORE_INT64) {
        for (size_t i = c.start; i < c.stop; i++) out = put_varint(out, ((const uint64_t *)c.values)[i]);
    } else {
        for (size_t i = c.start; i < c.stop; i++) out = put_bytes(out, ((const ar_span *)c.values)[i]);
    }
    return out;
}

static size_t steps_bytes(const ar_source_column *list) {
    size_t size = 0;
    for (size_t step = 0; step < list->rows; step++) size += field_bytes(cell_of(list, step).feature_bytes);
    return size;
}

static inline size_t entry_bytes(ar_span key, size_t value_bytes) {
    return field_bytes(key.size) + field_bytes(value_bytes);
}

static inline uint8_t *open_entry(uint8_t *out, ar_span key, size_t value_bytes) {
    return put_bytes(open_field(out, 1, entry_bytes(key, value_bytes)), key);
}

/* Most features are one number under a short key. Every length in such an entry takes one byte:
 *
 *     0a size 0a key_size <key> 12 n+4 <kind's tag> n+2 0a n <n bytes of the number>
 */
#define SCALAR_ENTRY_BYTES 10 /* besides the key and the number */
#define SCALAR_ROOM_BYTES (AR_OPENING_BYTES + 8 + 10) /* the most that writing one touches */

void ar_prepare_column(ar_source_column *column) {
    const size_t key_size = column->key.size;
    column->is_scalar =
        column->kind >= AR_STORE_FLOAT && !column->splits && column->width == 1 && 4 + key_size <= AR_OPENING_BYTES;
    if (!column->is_scalar) return;
    ar_store32(column->opening, (uint32_t)(0x0A | (SCALAR_ENTRY_BYTES - 2 + key_size) << 8 | 0x0A << 16 | key_size << 24));
    if (key_size) memcpy(column->opening + 4, column->key.data, key_size);
    column->header = UINT64_C(0x000A02000412) | (uint64_t)(column->kind << 3 | 2) << 16;
}

/* A varint of `size` bytes, at most eight, without a branch that the value decides. It stores all eight. */
static inline void put_short_varint(uint8_t *out, uint64_t value, size_t size) {
    value = (value & 0x000000000FFFFFFF) | (value & 0x00FFFFFFF0000000) << 4;
    value = (value & 0x00003FFF00003FFF) | (value & 0x0FFFC0000FFFC000) << 2;
    value = (value & 0x007F007F007F007F) | (value & 0x3F803F803F803F80) << 1;
    ar_store64(out, value | (UINT64_C(0x0080808080808080) >> (64 - 8 * size)));
}

/* Stores of a fixed size, each of which overwrites what the one before wrote in excess. */
static inline uint8_t *put_scalar(uint8_t *restrict out, const ar_source_column *restrict column, size_t row) {
    uint8_t *number = out + SCALAR_ENTRY_BYTES + column->key.size;
    const uint64_t integer = column->kind == AR_STORE_INT64 ? ((const uint64_t *)column->values)[row] : 0;
    const size_t size = column->kind == AR_STORE_INT64 ? varint_bytes(integer) : 4;
    memcpy(out, column->opening, AR_OPENING_BYTES);
    out[1] = (uint8_t)(column->opening[1] + size);
    ar_store64(number - 6, column->header + size * UINT64_C(0x010001000100));
    if (column->kind == AR_STORE_FLOAT) put_float(number, (const float *)column->values + row);
    else if (size <= 8) put_short_varint(number, integer, size);
    else put_varint(number, integer);
    return number + size;
}

static void measure_column(const ar_source_column *column, size_t rows, ar_encoded_size *sizes) {
    const size_t fixed_bytes = SCALAR_ENTRY_BYTES + column->key.size;
    const uint64_t *integers = column->values;
    if (!column->is_scalar)
        for (size_t row = 0; row < rows; row++)
            sizes[row].features += field_bytes(entry_bytes(column->key, cell_of(column, row).feature_bytes));
    else if (column->kind == AR_STORE_FLOAT)
        for (size_t row = 0; row < rows; row++) sizes[row].features += fixed_bytes + 4;
    else
        for (size_t row = 0; row < rows; row++) sizes[row].features += fixed_bytes + varint_bytes(integers[row]);
}

void ar_encode_measure(const ar_source *source, size_t rows, ar_encoded_size *sizes) {
    size_t lists = 0;
    for (size_t i = 0; i < source->list_count; i++)
        lists += field_bytes(entry_bytes(source->lists[i].key, steps_bytes(&source->lists[i])));
    for (size_t row = 0; row < rows; row++) sizes[row] = (ar_encoded_size){.lists = lists};
    for (size_t i = 0; i < source->feature_count; i++) measure_column(&source->features[i], rows, sizes);
    for (size_t row = 0; row < rows; row++)
        sizes[row].total = field_bytes(sizes[row].features) + (source->is_sequence ? field_bytes(lists) : 0);
}

static __attribute__((noinline)) uint8_t *put_entry(uint8_t *out, const ar_source_column *column, size_t row) {
    cell c = cell_of(column, row);
    return put_feature(open_entry(out, column->key, c.feature_bytes), 2, c);
}

void ar_encode_write(const ar_source *source, size_t row, ar_encoded_size size, uint8_t *out, const uint8_t *end) {
    out = open_field(out, 1, size.features);
    for (const ar_source_column *column = source->features, *stop = column + source->feature_count; column < stop; column++) {
        bool is_quick = column->is_scalar && end - out >= SCALAR_ROOM_BYTES;
        out = is_quick ? put_scalar(out, column, row) : put_entry(out, column, row);
    }
    if (!source->is_sequence) return;
    out = open_field(out, 2, size.lists);
    for (size_t i = 0; i < source->list_count; i++) {
        const ar_source_column *list = &source->lists[i];
        size_t list_bytes = steps_bytes(list);
        out = open_field(open_entry(out, list->key, list_bytes), 2, list_bytes);
        for (size_t step = 0; step < list->rows; step++) out = put_feature(out, 1, cell_of(list, step));
    }
}
