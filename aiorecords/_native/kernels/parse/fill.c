/* The second pass: lay out the columns whose size depends on the data, batch by batch, as the user will get them. */
#include "kernels/parse/columns.h"

#define MAX_ITEMS (INT64_MAX / 64)

static inline int64_t larger(int64_t one, int64_t other) { return one > other ? one : other; }

/* The next step of a cell, within what is `left` of the cell's count whatever has happened to the record since. */
static ar_values next_step(ar_parts *steps, const ar_values *cell, uint32_t *left) {
    ar_values step;
    if (ar_next_step(steps, &step) != AR_NEXT || step.kind != cell->kind || step.count > *left) return (ar_values){0};
    *left -= step.count;
    return step;
}

static inline ar_parts steps_of(const ar_values *cell) { return (ar_parts){.entry = {cell->data, cell->size}}; }

static int64_t longest_step(const ar_values *cell) {
    ar_parts steps = steps_of(cell);
    int64_t longest = 0;
    for (uint32_t i = 0, left = cell->count; i < cell->steps; i++) longest = larger(longest, next_step(&steps, cell, &left).count);
    return longest;
}

static inline int64_t sparse_rank(const ar_request *request, ar_batches batches) {
    return 1 + request->in_lists + (batches.splits != NULL);
}

bool ar_size_column(const ar_column *column, ar_batches batches, ar_extent *extents) {
    const ar_request *request = column->request;
    int64_t values_stop = 0, index_stop = 0;
    for (size_t batch = 0; batch < batches.count; batch++) {
        size_t first = ar_batch_start(batches, batch), stop = ar_batch_start(batches, batch + 1);
        int64_t rows = (int64_t)(stop - first), values = 0, steps = 0, most_values = 0, most_steps = 0, widest = 0;
        for (const ar_values *cell = column->cells + first; cell < column->cells + stop; cell++) {
            values += cell->count;
            steps += cell->steps;
            most_values = larger(most_values, cell->count);
            most_steps = larger(most_steps, cell->steps);
            if (request->in_lists && request->layout == AR_SPARSE) widest = larger(widest, longest_step(cell));
        }
        int64_t longest = request->in_lists ? most_steps : most_values / (int64_t)request->width;
        if (request->layout == AR_PADDED && __builtin_mul_overflow(rows, most_values, &values)) return false;
        if (values > MAX_ITEMS - values_stop) return false;
        values_stop += values;
        if (request->layout == AR_PADDED) index_stop += rows;
        else if (request->layout == AR_SPARSE) index_stop += values * sparse_rank(request, batches);
        else index_stop += rows + 1 + (request->in_lists ? steps + 1 : 0);
        extents[batch] = (ar_extent){values_stop, index_stop, longest, widest};
    }
    return true;
}

/* Where the next value and the next number of the index go. */
typedef struct {
    uint8_t *values, *index;
    size_t item_bytes, index_bytes;
} writer;

static inline void put_values(writer *out, const ar_values *values) {
    ar_copy_values(values, out->values);
    out->values += values->count * out->item_bytes;
}

static inline void put_number(writer *out, int64_t number) {
    if (out->index_bytes == sizeof(int32_t)) *(int32_t *)out->index = (int32_t)number;
    else *(int64_t *)out->index = number;
    out->index += out->index_bytes;
}

static void put_copies(writer *out, const void *item, size_t count) {
    static const uint8_t zeros[sizeof(ar_span)];
    size_t size = count * out->item_bytes, done = out->item_bytes;
    if (!count) return;
    if (!item || memcmp(item, zeros, done) == 0) {
        memset(out->values, 0, size);
    } else {
        memcpy(out->values, item, done);
        for (; done < size; done *= 2) memcpy(out->values + done, out->values, done < size - done ? done : size - done);
    }
    out->values += size;
}

static void put_padded(writer *out, const ar_request *request, const ar_values *cells, size_t rows, size_t longest) {
    for (const ar_values *cell = cells; cell < cells + rows; cell++) {
        uint32_t left = request->in_lists ? cell->count : 0;
        ar_parts steps = steps_of(cell);
        if (!request->in_lists) put_values(out, cell);
        for (uint32_t i = 0; i < cell->steps; i++) {
            ar_values step = next_step(&steps, cell, &left);
            put_values(out, &step);
        }
        put_copies(out, request->fill, longest * request->width - cell->count + left);
        put_number(out, (int64_t)(cell->count / request->width));
    }
}

static void put_ragged(writer *out, const ar_request *request, const ar_values *cells, size_t rows) {
    int64_t total = 0;
    put_number(out, 0);
    for (const ar_values *cell = cells; cell < cells + rows; cell++) {
        put_number(out, total += request->in_lists ? cell->steps : cell->count);
        if (!request->in_lists) put_values(out, cell);
    }
    if (!request->in_lists) return;
    put_number(out, total = 0);
    for (const ar_values *cell = cells; cell < cells + rows; cell++) {
        ar_parts steps = steps_of(cell);
        uint32_t left = cell->count;
        for (uint32_t i = 0; i < cell->steps; i++) {
            ar_values step = next_step(&steps, cell, &left);
            put_values(out, &step);
            put_number(out, total += step.count);
        }
        put_copies(out, NULL, left);
    }
}

/* The indices of `count` values in one row and step. Either of those is left out if it is negative. */
static inline void put_indices(writer *out, int64_t row, int64_t step, uint32_t count) {
    int64_t *index = (int64_t *)out->index;
    for (uint32_t i = 0; i < count; i++) {
        if (row >= 0) *index++ = row;
        if (step >= 0) *index++ = step;
        *index++ = i;
    }
    out->index = (uint8_t *)index;
}

static void put_sparse(writer *out, const ar_request *request, const ar_values *cells, size_t rows, bool is_batch) {
    for (const ar_values *cell = cells; cell < cells + rows; cell++) {
        int64_t row = is_batch ? cell - cells : -1;
        if (!request->in_lists) {
            put_values(out, cell);
            put_indices(out, row, -1, cell->count);
            continue;
        }
        ar_parts steps = steps_of(cell);
        uint32_t left = cell->count;
        for (uint32_t i = 0; i < cell->steps; i++) {
            ar_values step = next_step(&steps, cell, &left);
            put_values(out, &step);
            put_indices(out, row, i, step.count);
        }
        put_copies(out, NULL, left);
        put_indices(out, row, 0, left);
    }
}

void ar_fill_column(const ar_column *column, ar_batches batches, const ar_extent *extents, void *index) {
    const ar_request *request = column->request;
    writer out = {column->values, index, ar_value_bytes(request), ar_index_bytes(request)};
    for (size_t batch = 0; batch < batches.count; batch++) {
        size_t first = ar_batch_start(batches, batch), rows = ar_batch_start(batches, batch + 1) - first;
        const ar_values *cells = column->cells + first;
        if (request->layout == AR_PADDED) put_padded(&out, request, cells, rows, (size_t)extents[batch].longest_row);
        else if (request->layout == AR_SPARSE) put_sparse(&out, request, cells, rows, batches.splits != NULL);
        else put_ragged(&out, request, cells, rows);
    }
}
