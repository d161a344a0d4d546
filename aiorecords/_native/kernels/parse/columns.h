/* Examples and SequenceExamples to columns, in two passes over a run of batches.
 *
 * `ar_scan` checks every record, and writes the columns whose size is known beforehand. For the others it notes where
 * the values lie. `ar_size_column` then tells how much room those need, and `ar_fill_column` writes them. */
#ifndef AR_PARSE_COLUMNS_H
#define AR_PARSE_COLUMNS_H

#include "kernels/parse/feature.h"
#include "kernels/parse/keys.h"

/* formats/example/columns.py has the same numbers, and says what each layout's arrays hold. */
typedef enum { AR_FIXED, AR_RAW, AR_PADDED, AR_RAGGED32, AR_RAGGED64, AR_SPARSE, AR_LAYOUT_COUNT } ar_layout;
typedef enum { AR_FINE, AR_MALFORMED, AR_MISSING, AR_WRONG_KIND, AR_WRONG_COUNT, AR_WRONG_SIZE } ar_problem;

#define AR_NO_COLUMN SIZE_MAX

/* The request for one feature. */
typedef struct {
    ar_key key;
    bool in_lists; /* of a SequenceExample */
    bool required;
    ar_kind kind;
    ar_layout layout;
    size_t width;     /* FIXED: values in a record. RAW: bytes in a record. PADDED: values in a step. */
    const void *fill; /* FIXED: the default, unless it is required. PADDED: one item of padding. */
    size_t duplicate;      /* another request for the same feature, set by ar_index_requests */
} ar_request;

/* Never changed once indexed, so threads share it. */
typedef struct ar_plan {
    ar_request *requests;
    size_t count;
    size_t *slots, slot_mask; /* an open-addressed table of request numbers */
    bool has_lists;
} ar_plan;

typedef struct {
    ar_problem problem;
    size_t row, column;
    int64_t step; /* or -1 */
    size_t found; /* a kind, a count or a size, as the problem has it */
} ar_failure;

/* One request during one call. The caller zeroes it, and sets `values` or `cells`. */
typedef struct ar_column {
    /* All that the scan needs for a short entry comes first, to share a cache line. */
    uint64_t head, head_mask, header;
    struct ar_column *successor; /* the column that followed it last time */
    size_t filled_row;              /* the last row that gave it values, counted from 1 */
    uint8_t *values;
    const uint8_t *key_text;
    uint32_t key_size, shortcut;

    const ar_request *request;
    ar_values *cells; /* one for each record, where the layout is not fixed */
    ar_failure failure;
} ar_column;

/* Where one batch of a column ends, and its shape. */
typedef struct {
    int64_t values_stop, index_stop;
    int64_t longest_row, longest_step;
} ar_extent;

/* Batch `i` is the rows from `splits[i]` to `splits[i + 1]`. Without `splits`, records are not batched. */
typedef struct {
    const int64_t *splits;
    size_t count;
} ar_batches;

static inline bool ar_is_fixed(const ar_request *request) { return request->layout <= AR_RAW; }

static inline size_t ar_value_bytes(const ar_request *request) {
    return request->layout == AR_RAW ? 1 : ar_item_bytes(request->kind);
}

static inline size_t ar_index_bytes(const ar_request *request) { return request->layout == AR_RAGGED32 ? 4 : 8; }

static inline size_t ar_batch_start(ar_batches batches, size_t batch) {
    return batches.splits ? (size_t)batches.splits[batch] : batch;
}

/* Fills `slots`, which must have room for more than `count` numbers. */
void ar_index_requests(ar_plan *plan);

/* Stops at the first record that fails, and returns the failure. */
ar_failure ar_scan(const ar_plan *plan, ar_column *columns, const ar_span *records, size_t count);

/* Writes one extent for each batch. False if the column is too large to be addressed. */
bool ar_size_column(const ar_column *column, ar_batches batches, ar_extent *extents);

void ar_fill_column(const ar_column *column, ar_batches batches, const ar_extent *extents, void *index);

#endif
