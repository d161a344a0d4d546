/* TFRecord framing: a 64-bit length, its masked CRC-32C, the payload, and its masked CRC-32C. */
#ifndef AR_TFRECORD_H
#define AR_TFRECORD_H

#include <stdbool.h>

#include "kernels/records.h"

#define AR_HEADER_BYTES 12
#define AR_FRAME_BYTES 16

/* Why splitting stopped. formats/tfrecord/framing.py names the same values. */
typedef enum { AR_NEEDS_MORE, AR_TABLE_FULL, AR_BAD_LENGTH, AR_BAD_PAYLOAD, AR_TOO_LONG } ar_stop;

typedef struct {
    ar_stop stop;
    size_t count, used; /* of the intact records at the start */
    uint64_t length;    /* of the payload after them, if its header is whole and intact; else 0 */
} ar_split;

/* Writes a row for each leading intact record. `first` gives the buffer, origin, number and offset of the first. */
ar_split ar_tfrecord_split(ar_span data, uint64_t max_length, ar_row first, ar_row *rows, size_t room);

/* formats/tfrecord/index.py names the same values. */
typedef enum { AR_INTACT, AR_CORRUPT_HEADER, AR_CORRUPT_PAYLOAD, AR_OTHER_LENGTH, AR_NO_RECORD } ar_frame_status;

/* Whether `frame` is exactly one record. It is a corrupt one only if something in it confirms its extent. */
ar_frame_status ar_tfrecord_check(ar_span frame);

/* Writes the frame around the `length` bytes that lie at `record + AR_HEADER_BYTES`. */
void ar_tfrecord_frame(uint8_t *record, size_t length);

/* The size of the record whose header is `header` but for one corrupt byte, or 0 if more than that is corrupt. */
uint64_t ar_tfrecord_repair(const uint8_t header[AR_HEADER_BYTES]);

/* The first header from `at` on with a length that a file could hold, or the end of `data`. */
size_t ar_tfrecord_find(ar_span data, size_t at);

/* Where to go on in `data`, which starts with an unusable header. `is_end` tells that the file ends with `data`.
 * `is_proven` is set if the bytes skipped are exactly one record. */
size_t ar_tfrecord_resync(ar_span data, bool is_end, bool *is_proven);

#endif
