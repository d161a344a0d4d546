/* Reading part of a local TFRecord file in pieces that are verified, and perhaps parsed, while they are in the cache.
 *
 * The whole loop runs without the GIL. It stops at anything unusual, and leaves the reporting to the splitter. */
#include "binding/outputs.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#include "binding/pages.h"
#include "kernels/parse/columns.h"
#include "kernels/tfrecord.h"

#define PIECE_BYTES ((size_t)256 << 10)

typedef struct {
    ar_file file;
    int error;
    uint64_t stop, max_length;
    int64_t first; /* the offset of the first header, or -1 while it is being looked for */
    int64_t origin;

    uint8_t *data; /* holds the file from `base` on */
    uint64_t base;
    size_t capacity, filled, used;
    uint64_t needed; /* how many bytes from `used` the next record takes, as far as is known */

    ar_row *rows; /* of every record, or with a plan of one piece's */
    size_t row_room, count, room;

    const ar_plan *plan;
    uint8_t **outputs;
    ar_column *columns;
    ar_span *spans;
    double read_seconds;
} section;

static size_t least(uint64_t one, uint64_t other) { return (size_t)(one < other ? one : other); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Reads on, but never as far as the end of a record that starts after `stop`. False if there are no more bytes. */
static bool read_piece(section *s) {
    uint64_t end = s->stop + AR_HEADER_BYTES - 1 - s->base;
    if (end < s->used + s->needed) end = s->used + s->needed;
    size_t size = least(least(end, s->capacity) - s->filled, PIECE_BYTES);
    double started = now();
    ssize_t count = ar_file_read(&s->file, s->data + s->filled, size, s->base + s->filled);
    if (count < 0) s->error = errno;
    else s->filled += (size_t)count;
    s->read_seconds += now() - started;
    return count > 0;
}

static void drop_used(section *s) {
    memmove(s->data, s->data + s->used, s->filled - s->used);
    s->base += s->used;
    s->filled -= s->used;
    s->used = 0;
}

static void find_first(section *s) {
    size_t at = ar_tfrecord_find((ar_span){s->data, s->filled}, s->used);
    s->used = at < s->filled ? at : s->filled - (AR_HEADER_BYTES - 1);
    if (at < s->filled) s->first = (int64_t)(s->base + at);
}

static bool parse_rows(section *s, size_t count) {
    for (size_t i = 0; i < count; i++)
        s->spans[i] = (ar_span){s->data + s->used + s->rows[i].start, (size_t)s->rows[i].length};
    for (size_t i = 0; i < s->plan->count; i++) {
        const ar_request *request = &s->plan->requests[i];
        s->columns[i] = (ar_column){.values = s->outputs[i] + s->count * request->width * ar_value_bytes(request)};
    }
    return !ar_scan(s->plan, s->columns, s->spans, count).problem;
}

/* False if a record is corrupt or cannot be parsed. */
static bool take_records(section *s) {
    ar_row first = {.origin = s->origin, .number = (int64_t)s->count, .offset = (int64_t)(s->base + s->used)};
    ar_row *rows = s->plan ? s->rows : s->rows + s->count;
    ar_span data = {s->data + s->used, s->filled - s->used};
    ar_split split = ar_tfrecord_split(data, s->max_length, first, rows, least(s->row_room, s->room - s->count));
    if (s->plan && !parse_rows(s, split.count)) return false;
    for (size_t i = 0; !s->plan && i < split.count; i++) rows[i].start += (int64_t)s->used;
    s->count += split.count;
    s->used += split.used;
    s->needed = data.size - split.used < AR_HEADER_BYTES ? AR_HEADER_BYTES : AR_FRAME_BYTES + split.length;
    return split.stop == AR_NEEDS_MORE || split.stop == AR_TABLE_FULL;
}

/* True if it stopped at `stop`, or for lack of room. */
static bool read_section(section *s) {
    while (s->base + s->used < s->stop && s->count < s->room) {
        if (s->filled - s->used < s->needed) {
            if (s->used && (s->plan || !s->count)) drop_used(s);
            if (s->needed > s->capacity - s->used) return true;
            if (!read_piece(s)) return false;
        } else if (s->first < 0) {
            find_first(s);
        } else if (!take_records(s)) {
            return false;
        }
    }
    return true;
}

/* A list of `(block, offset)`, each with `room` rows of one of the plan's columns. */
static PyObject *new_outputs(section *s) {
    s->outputs = PyMem_Calloc(s->plan->count, sizeof *s->outputs);
    s->columns = PyMem_Calloc(s->plan->count, sizeof *s->columns);
    s->spans = PyMem_Calloc(s->row_room, sizeof *s->spans);
    if (!s->outputs || !s->columns || !s->spans) return PyErr_NoMemory();
    PyObject *list = PyList_New((Py_ssize_t)s->plan->count);
    for (size_t i = 0; list && i < s->plan->count; i++) {
        const ar_request *request = &s->plan->requests[i];
        size_t row_bytes = request->width * ar_value_bytes(request), padding = ar_column_padding(s->room * row_bytes, i);
        void *memory = NULL;
        PyObject *block = NULL;
        if (!ar_is_fixed(request) || (request->kind == AR_BYTES && request->layout != AR_RAW))
            PyErr_SetString(PyExc_ValueError, "only numbers of a fixed shape can be parsed while reading");
        else if (s->room > SIZE_MAX / 16 / row_bytes) PyErr_NoMemory();
        else block = ar_new_block(padding + s->room * row_bytes, &memory);
        PyObject *output = block ? Py_BuildValue("Nn", block, (Py_ssize_t)padding) : NULL;
        if (!output || PyList_SetItem(list, (Py_ssize_t)i, output) < 0) Py_CLEAR(list);
        else s->outputs[i] = (uint8_t *)memory + padding;
    }
    return list;
}

static PyObject *run(section *s, PyObject *parser) {
    if (parser == Py_None) s->room = least(s->room, s->row_room);
    else if (!(s->plan = ar_plan_of(parser))) return NULL;
    PyObject *outputs = s->plan ? new_outputs(s) : PyList_New(0);
    if (!outputs) return NULL;
    bool is_intact;
    Py_BEGIN_ALLOW_THREADS
    is_intact = read_section(s);
    Py_END_ALLOW_THREADS
    if (s->error) {
        Py_DECREF(outputs);
        errno = s->error;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    return Py_BuildValue("NnLKKOd", outputs, (Py_ssize_t)s->count, (long long)s->first, (unsigned long long)(s->base + s->used),
                         (unsigned long long)s->needed, is_intact ? Py_True : Py_False, s->read_seconds);
}

static PyObject *read_tfrecords(PyObject *Py_UNUSED(module), PyObject *args) {
    section s = {.needed = AR_HEADER_BYTES};
    long long start, stop, max_length, origin;
    int is_aligned;
    Py_ssize_t room;
    Py_buffer data, rows;
    PyObject *table, *parser, *result = NULL;
    if (!PyArg_ParseTuple(args, "O&LLpLLw*OnO", ar_as_file, &s.file, &start, &stop, &is_aligned, &max_length, &origin,
                          &data, &table, &room, &parser))
        return NULL;
    if (ar_open_array(table, sizeof(ar_row), true, &rows, &s.row_room)) {
        s.base = (uint64_t)start, s.stop = (uint64_t)stop, s.max_length = least((uint64_t)max_length, INT64_MAX / 2);
        s.first = is_aligned ? start : -1, s.origin = origin;
        s.data = data.buf, s.capacity = (size_t)data.len, s.rows = rows.buf, s.room = (size_t)room;
        if (start >= 0 && stop >= 0 && room > 0 && s.row_room) result = run(&s, parser);
        else PyErr_SetString(PyExc_ValueError, "a section needs offsets that are not negative, and room for a record");
        PyBuffer_Release(&rows);
    }
    PyMem_Free(s.outputs);
    PyMem_Free(s.columns);
    PyMem_Free(s.spans);
    PyBuffer_Release(&data);
    return result;
}

static PyMethodDef functions[] = {
    {"read_tfrecords", read_tfrecords, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_section(PyObject *module) { return PyModule_AddFunctions(module, functions); }
