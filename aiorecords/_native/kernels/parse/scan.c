/* The first pass: find each wanted feature of each record.
 *
 * Writers tend to keep one order of keys, so each column remembers which came after it, and the hash table is asked
 * only when that guess fails. */
#include "kernels/parse/columns.h"
#include "kernels/parse/short.h"

#define NO_HEADER (UINT64_C(1) << 56)
#define CACHE_LINE_BYTES 64
#define ROWS_AHEAD 3
#define PREFETCHED_BYTES 1024
#define MAX_PREFETCHED_ROW_BYTES 2048 /* memcpy writes longer rows without reading their memory first */

/* How a column reads a short entry. */
enum { ONE_INT64, ONE_FLOAT, ONE_BYTES, ANY_COUNT, CHECKED };

typedef struct {
    const ar_plan *plan;
    ar_column *columns;
    ar_column *latest; /* of the last short entry */
    size_t row, row_count;
    size_t filled_count;
    bool needs_recheck; /* an entry was invalid or had no kind, so `filled_count` proves nothing */
} scanner;

static inline size_t *find_slot(const ar_plan *plan, const ar_key *key, bool in_lists) {
    for (size_t i = ar_hash_key(key, in_lists);; i++) {
        size_t *slot = &plan->slots[i & plan->slot_mask];
        if (*slot == AR_NO_COLUMN) return slot;
        const ar_request *request = &plan->requests[*slot];
        if (ar_same_key(&request->key, key) && request->in_lists == in_lists) return slot;
    }
}

void ar_index_requests(ar_plan *plan) {
    for (size_t i = 0; i <= plan->slot_mask; i++) plan->slots[i] = AR_NO_COLUMN;
    for (size_t i = 0; i < plan->count; i++) {
        size_t *slot = find_slot(plan, &plan->requests[i].key, plan->requests[i].in_lists);
        plan->requests[i].duplicate = *slot;
        plan->has_lists |= plan->requests[i].in_lists;
        *slot = i;
    }
}

static void prepare_column(ar_column *column, const ar_request *request) {
    column->request = request;
    column->head = request->key.head;
    column->head_mask = ar_head_mask(request->key.text.size);
    column->key_text = request->key.text.data;
    column->key_size = request->key.text.size < 128 ? (uint32_t)request->key.text.size : 128;
    column->header = request->duplicate == AR_NO_COLUMN ? ar_short_header(request->kind) : NO_HEADER;
    if (request->width != 1 || request->layout == AR_RAW) column->shortcut = CHECKED;
    else if (request->layout != AR_FIXED) column->shortcut = ANY_COUNT;
    else column->shortcut = request->kind == AR_INT64 ? ONE_INT64 : request->kind == AR_FLOAT ? ONE_FLOAT : ONE_BYTES;
}

/* A failure waits for the end of the record, because a later entry with the same key replaces this one. */
static void refuse(scanner *scan, ar_column *column, ar_problem problem, size_t found, int64_t step) {
    column->failure = (ar_failure){problem, scan->row, (size_t)(column - scan->columns), step, found};
    column->filled_row = 0;
    scan->needs_recheck = true;
}

static inline void mark_filled(scanner *scan, ar_column *column) {
    scan->filled_count += column->filled_row != scan->row + 1;
    column->filled_row = scan->row + 1;
}

/* Where the record's values go in a fixed column. A later row is fetched too, or each copy would wait for memory. */
static inline uint8_t *fixed_row(const scanner *scan, const ar_column *column, size_t size) {
    uint8_t *row = column->values + scan->row * size;
    if (size <= MAX_PREFETCHED_ROW_BYTES && scan->row + ROWS_AHEAD < scan->row_count)
        for (size_t i = 0; i < size; i += CACHE_LINE_BYTES) __builtin_prefetch(row + ROWS_AHEAD * size + i, 1);
    return row;
}

static void take_values(scanner *scan, ar_column *column, const ar_values *values) {
    const ar_request *request = column->request;
    size_t width = request->width;
    if (values->kind != request->kind) {
        refuse(scan, column, values->kind ? AR_WRONG_KIND : AR_FINE, values->kind, -1);
        return;
    }
    bool fits = request->layout == AR_FIXED ? values->count == width
                : request->layout == AR_RAW ? values->count == 1
                                            : width == 1 || values->count % width == 0;
    if (!fits) {
        refuse(scan, column, AR_WRONG_COUNT, values->count, -1);
        return;
    }
    if (request->layout == AR_FIXED) {
        ar_copy_values(values, fixed_row(scan, column, width * ar_item_bytes(request->kind)));
    } else if (request->layout == AR_RAW) {
        ar_span raw;
        ar_copy_values(values, &raw);
        if (raw.size != width) {
            refuse(scan, column, AR_WRONG_SIZE, raw.size, -1);
            return;
        }
        memcpy(fixed_row(scan, column, width), raw.data, width);
    } else {
        column->cells[scan->row] = *values;
    }
    mark_filled(scan, column);
}

static void take_steps(scanner *scan, ar_column *column, ar_span entry) {
    const ar_request *request = column->request;
    ar_values whole = {{entry.data}, (uint32_t)entry.size, 0, 0, (uint8_t)request->kind, AR_IN_ENTRY}, step = {0};
    ar_parts steps = {.entry = entry};
    for (ar_progress progress; (progress = ar_next_step(&steps, &step)) != AR_END; whole.steps++) {
        ar_problem problem = progress == AR_BROKEN                                          ? AR_MALFORMED
                             : step.kind && step.kind != request->kind                      ? AR_WRONG_KIND
                             : request->layout == AR_PADDED && step.count != request->width ? AR_WRONG_COUNT
                                                                                            : AR_FINE;
        if (problem) {
            refuse(scan, column, problem, problem == AR_WRONG_KIND ? step.kind : step.count, whole.steps);
            return;
        }
        whole.count += step.count;
    }
    column->cells[scan->row] = whole;
    mark_filled(scan, column);
}

/* Takes one entry, in any wire form, from the front of `map`. */
static bool take_entry(scanner *scan, ar_span *map, bool in_lists) {
    ar_span text, entry;
    if (!ar_read_entry(map, &text, &entry)) return false;
    ar_key key = ar_make_key(text, (size_t)(entry.data + entry.size - text.data));
    for (size_t i = *find_slot(scan->plan, &key, in_lists); i != AR_NO_COLUMN; i = scan->plan->requests[i].duplicate) {
        ar_values values;
        if (in_lists) take_steps(scan, &scan->columns[i], entry);
        else if (ar_measure(entry, AR_IN_ENTRY, &values)) take_values(scan, &scan->columns[i], &values);
        else refuse(scan, &scan->columns[i], AR_MALFORMED, 0, -1);
    }
    return true;
}

static __attribute__((noinline)) bool take_short_values(scanner *scan, ar_column *column, ar_span payload) {
    ar_values checked, *values = column->shortcut == CHECKED ? &checked : &column->cells[scan->row];
    if (!ar_measure_short(payload, column->request->kind, values)) return false;
    if (column->shortcut == CHECKED) take_values(scan, column, values);
    else mark_filled(scan, column);
    return true;
}

static inline bool has_key(const ar_column *column, ar_span key) {
    return (ar_load64(key.data) & column->head_mask) == column->head && key.size == column->key_size &&
           (AR_LIKELY(key.size <= 8) || ar_same_tail(key.data, column->key_text, key.size));
}

/* Takes short entries from `start` on for as long as there are any, and returns where they end.
 * Inlined, its loop would be short of registers. */
static __attribute__((noinline)) const uint8_t *take_short_entries(scanner *scan, const uint8_t *start, const uint8_t *end) {
    const size_t row = scan->row;
    ar_column *previous = scan->latest;
    size_t filled_count = 0;
    for (ar_short_entry entry; AR_LIKELY(ar_read_short_entry(start, end, &entry)); start = entry.end) {
        ar_column *column = previous->successor;
        if (!AR_LIKELY(has_key(column, entry.key))) {
            ar_key key = ar_make_key(entry.key, 8);
            size_t number = *find_slot(scan->plan, &key, false);
            if (number == AR_NO_COLUMN && ar_has_one_key(&entry)) continue;
            if (number == AR_NO_COLUMN) break;
            column = previous->successor = &scan->columns[number];
        }
        previous = column;
        if (!AR_LIKELY(entry.header == column->header)) break;

        if (column->shortcut == ONE_INT64) {
            if (!AR_LIKELY(ar_read_single_varint(entry.payload, (int64_t *)column->values + row))) break;
        } else if (AR_LIKELY(column->shortcut == ONE_FLOAT)) {
            if (!AR_LIKELY(entry.payload.size == sizeof(float))) break;
            memcpy(column->values + row * sizeof(float), entry.payload.data, sizeof(float));
        } else if (column->shortcut == ONE_BYTES) {
            ((ar_span *)column->values)[row] = entry.payload;
        } else {
            if (take_short_values(scan, column, entry.payload)) continue;
            break;
        }
        filled_count += column->filled_row != row + 1;
        column->filled_row = row + 1;
    }
    scan->filled_count += filled_count;
    scan->latest = previous;
    return start;
}

static inline bool take_record(scanner *scan, ar_span record) {
    if (record.size > AR_MAX_MESSAGE_BYTES) return false;
    for (ar_field field; record.size;) {
        if (!ar_read_field(&record, &field)) return false;
        bool in_lists = field.tag == AR_FEATURE_LISTS_TAG && scan->plan->has_lists;
        if (field.tag != AR_FEATURES_TAG && !in_lists) continue;
        for (ar_span map = field.payload; map.size;) {
            if (!in_lists) map = ar_after(map, (size_t)(take_short_entries(scan, map.data, map.data + map.size) - map.data));
            if (map.size && !take_entry(scan, &map, in_lists)) return false;
        }
    }
    return true;
}

/* Gives defaults to the columns that the record left without values, or finds why it cannot. */
static ar_failure finish_record(const scanner *scan) {
    for (size_t i = 0; i < scan->plan->count; i++) {
        const ar_column *column = &scan->columns[i];
        const ar_request *request = column->request;
        if (column->filled_row == scan->row + 1) continue;
        if (column->failure.problem && column->failure.row == scan->row) return column->failure;
        if (request->required) return (ar_failure){AR_MISSING, scan->row, i, -1, 0};
        size_t size = request->width * ar_value_bytes(request);
        if (ar_is_fixed(request)) memcpy(column->values + scan->row * size, request->fill, size);
        else column->cells[scan->row] = (ar_values){0};
    }
    return (ar_failure){0};
}

static inline __attribute__((always_inline)) void prefetch_record(ar_span record) {
    for (size_t i = 0; i < record.size && i < PREFETCHED_BYTES; i += CACHE_LINE_BYTES) __builtin_prefetch(record.data + i);
}

/* A CPU follows only a few streams of writes by itself, and each column is one. */
static inline __attribute__((always_inline)) void prefetch_outputs(const scanner *scan, size_t row) {
    for (const ar_column *column = scan->columns; column < scan->columns + scan->plan->count; column++)
        if (column->shortcut <= ONE_FLOAT) __builtin_prefetch(column->values + row * (column->shortcut == ONE_FLOAT ? 4 : 8), 1);
}

ar_failure ar_scan(const ar_plan *plan, ar_column *columns, const ar_span *records, size_t count) {
    scanner scan = {.plan = plan, .columns = columns, .row_count = count};
    /* Stands before the first entry of each record, and is what is guessed until more is known. It matches no key. */
    ar_column origin = {.head = 1, .successor = &origin};
    for (size_t i = 0; i < plan->count; i++) {
        prepare_column(&columns[i], &plan->requests[i]);
        columns[i].successor = &origin;
    }
    for (; scan.row < count; scan.row++) {
        if (scan.row + ROWS_AHEAD < count) prefetch_record(records[scan.row + ROWS_AHEAD]);
        if (scan.row % 8 == 0 && scan.row + 16 < count) prefetch_outputs(&scan, scan.row + 16);
        scan.latest = &origin;
        scan.filled_count = 0;
        scan.needs_recheck = false;
        if (!take_record(&scan, records[scan.row])) return (ar_failure){AR_MALFORMED, scan.row, AR_NO_COLUMN, -1, 0};
        if (scan.filled_count == plan->count && !scan.needs_recheck) continue;
        ar_failure failure = finish_record(&scan);
        if (failure.problem) return failure;
    }
    return (ar_failure){.row = count};
}
