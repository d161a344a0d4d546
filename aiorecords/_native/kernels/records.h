/* Packed records, as the kernels see them. */
#ifndef AR_RECORDS_H
#define AR_RECORDS_H

#include <stddef.h>
#include <stdint.h>

/* One row of a record table; formats/records.py names the same columns. */
typedef struct {
    int64_t buffer, start, length; /* where the bytes are */
    int64_t origin, number, offset; /* where they came from */
} ar_row;

/* Bytes whose bounds have been checked. Nothing may be read past `size`. */
typedef struct {
    const uint8_t *data;
    size_t size;
} ar_span;

#endif
