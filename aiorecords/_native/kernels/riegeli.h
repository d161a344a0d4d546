/* The chunks of a Riegeli file, which is what an ArrayRecord file is.
 *
 * A chunk is a header of 40 bytes and data. At every multiple of 64 KiB in the file, a block header of 24 bytes
 * interrupts it. Its data has two parts, each compressed by itself: the records' sizes as varints, and the records. */
#ifndef AR_RIEGELI_H
#define AR_RIEGELI_H

#include <stdbool.h>

#include "kernels/records.h"

/* formats/array_record/chunks.py has a message for each. */
typedef enum {
    AR_CHUNK_INTACT,
    AR_CHUNK_OVERRUNS,
    AR_CHUNK_BAD_HEADER,
    AR_CHUNK_BAD_BLOCK_HEADER,
    AR_CHUNK_BAD_DATA,
    AR_CHUNK_TRANSPOSED,
    AR_CHUNK_UNEXPECTED, /* another type or number of records */
    AR_CHUNK_MALFORMED,
    AR_CHUNK_UNKNOWN_CODEC,
    AR_CHUNK_TOO_LARGE,
} ar_chunk_status;

typedef struct {
    uint64_t record_bytes, chunk_bytes; /* decoded */
    uint64_t run_bytes;                 /* decoded, with their rows; one chunk may be larger */
} ar_chunk_limits;

/* A verified chunk. Its parts are the sizes, unless it has one record, and then the values, unless they are empty. */
typedef struct {
    uint64_t records, value_bytes;
} ar_chunk;

/* Verified chunks of one codec. The caller gives the room: as many bytes as the spans, and two parts for each. */
typedef struct {
    uint8_t *data;
    ar_chunk *chunks;
    ar_row *parts;        /* in `data` */
    uint64_t *part_bytes; /* decoded */
    size_t chunk_count, part_count, records, value_bytes;
    uint8_t codec;
} ar_chunk_run;

uint64_t ar_riegeli_hash(ar_span data);

/* Adds the first chunks of `spans` to an empty `run`. If it stays empty, the status tells why the first is unusable.
 * A span starts at its row's offset in the file, and may end with padding. It must hold `counts[i]` records, unless
 * that is negative. */
ar_chunk_status ar_riegeli_open(const ar_span *spans, const ar_row *rows, const int64_t *counts, size_t count,
                                ar_chunk_limits limits, ar_chunk_run *run);

/* Parts that have been decompressed. */
typedef struct {
    const ar_span *spans;
    const ar_row *rows;
    size_t count;
} ar_parts;

/* Fills all `room` of `records`, which lie in the buffers of `parts` and are numbered on from their chunks' `rows`.
 * Returns the longest record's length, or -1 if the sizes do not fit. */
int64_t ar_riegeli_split(ar_parts parts, const ar_chunk *chunks, const ar_row *rows, size_t count, ar_row *records,
                         size_t room);

#define AR_MESSAGE_FIELDS 3
/* The first fields of a protobuf message, where they are varints, and otherwise 0. False if it is malformed. */
bool ar_read_integers(ar_span message, int64_t values[AR_MESSAGE_FIELDS]);

#endif
