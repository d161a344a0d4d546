/* Columns to serialized Examples and SequenceExamples. Measure first, then write into exactly that much room:
 * the columns must not change in between. */
#ifndef AR_ENCODE_H
#define AR_ENCODE_H

#include <stdbool.h>

#include "kernels/records.h"

/* The field numbers in a Feature. formats/example/conversion.py names the same values. */
typedef enum { AR_STORE_NOTHING, AR_STORE_BYTES, AR_STORE_FLOAT, AR_STORE_INT64 } ar_stored_kind;

#define AR_OPENING_BYTES 48

/* One feature of `rows` records, or one feature list of `rows` steps. */
typedef struct {
    ar_span key;
    ar_stored_kind kind;
    const void *values;    /* ar_span, float or int64_t */
    const int64_t *splits; /* where each row starts in `values`, and the last ends; or NULL if all have `width` */
    size_t rows, width;

    /* Set by ar_prepare_column. A single number's entry is written from these parts, which lack only its size. */
    bool is_scalar;
    uint64_t header;
    uint8_t opening[AR_OPENING_BYTES];
} ar_source_column;

typedef struct {
    const ar_source_column *features, *lists;
    size_t feature_count, list_count;
    bool is_sequence;
} ar_source;

typedef struct {
    size_t features, lists, total;
} ar_encoded_size;

void ar_prepare_column(ar_source_column *column);

/* Sets the sizes of the first `rows` records. */
void ar_encode_measure(const ar_source *source, size_t rows, ar_encoded_size *sizes);

/* It may also overwrite the bytes between the record's end and `end`. */
void ar_encode_write(const ar_source *source, size_t row, ar_encoded_size size, uint8_t *out, const uint8_t *end);

#endif
