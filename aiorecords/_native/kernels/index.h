/* Index files: a line of decimal `offset length` for each record of a TFRecord file. */
#ifndef AR_INDEX_H
#define AR_INDEX_H

#include "kernels/records.h"

#define AR_INDEX_LINE_BYTES 42 /* at most */

/* formats/tfrecord/index.py names the same values. */
typedef enum { AR_INDEX_OK, AR_INDEX_NOT_NUMBERS, AR_INDEX_NOT_ADJACENT, AR_INDEX_TOO_SHORT } ar_index_status;

/* Writes where each record ends, up to the first invalid line or `room` of them. Blank lines are skipped. */
ar_index_status ar_index_parse(ar_span text, int64_t *ends, size_t room, size_t *count);

/* Writes a line for each two neighbouring boundaries, and returns the size of the text. */
size_t ar_index_format(const int64_t *boundaries, size_t count, uint8_t *out);

#endif
