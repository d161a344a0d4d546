/* core.ExampleParser: Examples and SequenceExamples to the columns that a spec asks for.
 *
 * Blocks can only be allocated with the GIL, and the size of a ragged column is known only after the scan. So space
 * is reserved by what the last call needed, and the GIL is taken back in mid-call only if that proves too little. */
#include "binding/outputs.h"
#include "kernels/parse/columns.h"
#include "kernels/parse/varints.h"

#define MAX_WIDTH ((Py_ssize_t)AR_MAX_MESSAGE_BYTES)
#define MAX_GUESSED_BYTES ((size_t)64 << 20)
/* Parsing less than this takes a few microseconds, and taking the GIL back can cost a thousand times that. */
#define UNLOCKED_INPUT_BYTES ((size_t)16 << 10)

enum { VALUES, INDEX, ARRAY_COUNT };

typedef struct {
    PyObject *fills;                /* borrowed from `source` */
    ar_span *fill_spans;            /* stand for `fills` in a bytes column */
    double growth[ARRAY_COUNT];     /* bytes needed last time for each byte of input */
} column_notes;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* the requests as given, which own the keys and the fills */
    ar_plan plan;
    column_notes *notes;
} parser;

typedef struct {
    PyObject *block;
    uint8_t *data;
    size_t padding, room, needed;
} array;

typedef struct {
    array arrays[ARRAY_COUNT], cells, extents;
} output;

typedef struct {
    parser *parser;
    ar_records records;
    size_t input_bytes;
    ar_batches batches;
    ar_column *columns;
    output *outputs;
} call;

static bool read_fill(ar_request *request, column_notes *notes, PyObject *fill) {
    size_t count = request->layout == AR_PADDED ? 1 : ar_is_fixed(request) && !request->required ? request->width : 0;
    if (!count) return true;
    if (request->kind != AR_BYTES && PyBytes_Check(fill) && (size_t)PyBytes_Size(fill) == count * ar_value_bytes(request)) {
        request->fill = PyBytes_AsString(fill);
        return true;
    }
    if (request->kind != AR_BYTES || !PyTuple_Check(fill) || (size_t)PyTuple_Size(fill) != count) {
        PyErr_SetString(PyExc_ValueError, "a column's fill has the wrong type or size");
        return false;
    }
    notes->fills = fill;
    request->fill = notes->fill_spans = PyMem_Calloc(count, sizeof(ar_span));
    if (!notes->fill_spans) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) notes->fill_spans[i].size = i;
    return true;
}

static bool read_request(PyObject *item, ar_request *request, column_notes *notes) {
    PyObject *key, *fill;
    int in_lists, kind, layout, required;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(item, "SpiinpO", &key, &in_lists, &kind, &layout, &width, &required, &fill)) return false;
    bool valid = kind > AR_NO_KIND && kind < AR_KIND_COUNT && layout >= (in_lists ? AR_PADDED : AR_FIXED) &&
                 layout < AR_LAYOUT_COUNT && width > 0 && width <= (layout > AR_PADDED ? 1 : MAX_WIDTH) &&
                 (layout != AR_RAW || (kind == AR_BYTES && required));
    if (!valid) {
        PyErr_SetString(PyExc_ValueError, "a column's kind, layout and width do not go together");
        return false;
    }
    ar_span text = {(const uint8_t *)PyBytes_AsString(key), (size_t)PyBytes_Size(key)};
    *request = (ar_request){ar_make_key(text, text.size), in_lists, required, kind, layout, (size_t)width, NULL, 0};
    return read_fill(request, notes, fill);
}

static PyObject *parser_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &source)) return NULL;
    parser *self = (parser *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    size_t count = (size_t)PyTuple_Size(source), slot_count = 64;
    while (slot_count < count * 8) slot_count *= 2; /* Sparse, because a collision costs a mispredicted branch. */
    self->source = Py_NewRef(source);
    self->notes = PyMem_Calloc(count, sizeof *self->notes);
    self->plan = (ar_plan){PyMem_Calloc(count, sizeof(ar_request)), count, PyMem_Calloc(slot_count, sizeof(size_t)), slot_count - 1, false};
    bool ok = (self->notes && self->plan.requests && self->plan.slots) || PyErr_NoMemory();
    for (size_t i = 0; ok && i < count; i++)
        ok = read_request(PyTuple_GetItem(source, (Py_ssize_t)i), &self->plan.requests[i], &self->notes[i]);
    if (ok) ar_index_requests(&self->plan);
    else Py_CLEAR(self);
    return (PyObject *)self;
}

static void parser_dealloc(parser *self) {
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)self);
    for (size_t i = 0; self->notes && i < self->plan.count; i++) PyMem_Free(self->notes[i].fill_spans);
    PyMem_Free(self->notes);
    PyMem_Free(self->plan.requests);
    PyMem_Free(self->plan.slots);
    Py_XDECREF(self->source);
    PyObject_Free(self);
    Py_DECREF(type);
}

static bool allocate(array *target, size_t count, size_t item_bytes, size_t column) {
    void *memory;
    if (count > SIZE_MAX / 16 / item_bytes) return PyErr_NoMemory();
    Py_CLEAR(target->block);
    target->room = target->needed = count * item_bytes;
    target->padding = ar_column_padding(target->room, column);
    target->block = ar_new_block(target->padding + target->room, &memory);
    if (target->block) target->data = (uint8_t *)memory + target->padding;
    return target->block != NULL;
}

static bool allocate_before_scan(call *c) {
    for (size_t i = 0; i < c->parser->plan.count; i++) {
        const ar_request *request = &c->parser->plan.requests[i];
        output *out = &c->outputs[i];
        if (ar_is_fixed(request)) {
            if (!allocate(&out->arrays[VALUES], c->records.count, request->width * ar_value_bytes(request), i)) return false;
            c->columns[i].values = out->arrays[VALUES].data;
            continue;
        }
        if (!allocate(&out->cells, c->records.count, sizeof(ar_values), i)) return false;
        if (!allocate(&out->extents, c->batches.count, sizeof(ar_extent), 0)) return false;
        c->columns[i].cells = (ar_values *)out->cells.data;
        for (size_t a = 0; a < ARRAY_COUNT; a++) {
            double guess = c->parser->notes[i].growth[a] * (double)c->input_bytes * 1.25;
            if (!allocate(&out->arrays[a], guess < MAX_GUESSED_BYTES ? (size_t)guess : 0, 1, 0)) return false;
        }
    }
    return true;
}

/* Works out what the columns that are not fixed need, and tells whether they have it. Needs no GIL. */
static bool size_columns(call *c) {
    bool enough = true;
    for (size_t i = 0; i < c->parser->plan.count; i++) {
        const ar_request *request = &c->parser->plan.requests[i];
        array *arrays = c->outputs[i].arrays;
        if (ar_is_fixed(request)) {
            arrays[VALUES].needed = ar_batch_start(c->batches, c->batches.count) * request->width * ar_value_bytes(request);
            continue;
        }
        ar_extent *extents = (ar_extent *)c->outputs[i].extents.data;
        bool addressable = ar_size_column(&c->columns[i], c->batches, extents);
        ar_extent last = addressable && c->batches.count ? extents[c->batches.count - 1] : (ar_extent){0};
        c->outputs[i].extents.needed = c->batches.count * sizeof(ar_extent);
        arrays[VALUES].needed = addressable ? (size_t)last.values_stop * ar_value_bytes(request) : SIZE_MAX;
        arrays[INDEX].needed = (size_t)last.index_stop * ar_index_bytes(request);
        enough &= arrays[VALUES].needed <= arrays[VALUES].room && arrays[INDEX].needed <= arrays[INDEX].room;
    }
    return enough;
}

static bool allocate_after_scan(call *c) {
    for (size_t i = 0; i < c->parser->plan.count; i++)
        for (array *target = c->outputs[i].arrays; target < c->outputs[i].arrays + ARRAY_COUNT; target++)
            if (target->needed > target->room && !allocate(target, target->needed, 1, 0)) return false;
    return true;
}

/* Needs no GIL. */
static void fill_columns(call *c) {
    for (size_t i = 0; i < c->parser->plan.count; i++) {
        const output *out = &c->outputs[i];
        if (ar_is_fixed(&c->parser->plan.requests[i])) continue;
        c->columns[i].values = out->arrays[VALUES].data;
        ar_fill_column(&c->columns[i], c->batches, (const ar_extent *)out->extents.data, out->arrays[INDEX].data);
    }
}

static PyThreadState *unlock(const call *c) { return c->input_bytes >= UNLOCKED_INPUT_BYTES ? PyEval_SaveThread() : NULL; }

static bool run_kernels(call *c, ar_failure *failure) {
    PyThreadState *thread = unlock(c);
    *failure = ar_scan(&c->parser->plan, c->columns, c->records.spans, c->records.count);
    while (ar_batch_start(c->batches, c->batches.count) > failure->row) c->batches.count--;
    if (!size_columns(c)) {
        ar_restore_gil(thread);
        if (!allocate_after_scan(c)) return false;
        thread = unlock(c);
    }
    fill_columns(c);
    ar_restore_gil(thread);
    return true;
}

static PyObject *describe_array(const array *source) {
    return Py_BuildValue("Onn", source->block, (Py_ssize_t)source->padding, (Py_ssize_t)source->needed);
}

static PyObject *describe_column(call *c, size_t i, ar_late_copies *late) {
    const ar_request *request = &c->parser->plan.requests[i];
    const output *out = &c->outputs[i];
    const array *values = &out->arrays[VALUES];
    column_notes *notes = &c->parser->notes[i];
    PyObject *first = request->kind == AR_BYTES && request->layout != AR_RAW
                          ? ar_new_strings((const ar_span *)values->data, values->needed / sizeof(ar_span), notes->fills, late)
                          : describe_array(values);
    if (!first || ar_is_fixed(request)) return first;
    for (size_t a = 0; a < ARRAY_COUNT; a++) notes->growth[a] = (double)out->arrays[a].needed / (double)(c->input_bytes + 1);
    return Py_BuildValue("NNN", first, describe_array(&out->arrays[INDEX]), describe_array(&out->extents));
}

static PyObject *describe_result(call *c, ar_failure failure) {
    ar_late_copies late = {0};
    PyObject *columns = PyList_New((Py_ssize_t)c->parser->plan.count);
    for (size_t i = 0; columns && i < c->parser->plan.count; i++) {
        PyObject *column = describe_column(c, i, &late);
        if (!column || PyList_SetItem(columns, (Py_ssize_t)i, column) < 0) Py_CLEAR(columns);
    }
    ar_finish_copies(&late, columns != NULL);
    if (!columns) return NULL;
    if (!failure.problem) return Py_BuildValue("NnO", columns, (Py_ssize_t)c->batches.count, Py_None);
    return Py_BuildValue("Nn(innLn)", columns, (Py_ssize_t)c->batches.count, (int)failure.problem, (Py_ssize_t)failure.row,
                         (Py_ssize_t)failure.column, (long long)failure.step, (Py_ssize_t)failure.found);
}

/* Copies the splits, so that they cannot change once they have been checked. */
static bool read_batches(call *c, PyObject *splits) {
    Py_buffer view;
    size_t count;
    c->batches.count = c->records.count;
    if (splits == Py_None) return true;
    if (!ar_open_array(splits, sizeof(int64_t), false, &view, &count)) return false;
    int64_t *copy = PyMem_Malloc(count * sizeof *copy);
    if (copy && count) memcpy(copy, view.buf, count * sizeof *copy);
    PyBuffer_Release(&view);
    if (!copy) return PyErr_NoMemory();
    c->batches = (ar_batches){copy, count - 1};
    bool ok = count && copy[0] == 0 && copy[count - 1] == (int64_t)c->records.count;
    for (size_t i = 1; ok && i < count; i++) ok = copy[i - 1] <= copy[i];
    if (!ok) PyErr_SetString(PyExc_ValueError, "splits must rise from 0 to the number of records");
    return ok;
}

static PyObject *parser_parse(parser *self, PyObject *args) {
    PyObject *buffers, *table, *splits, *result = NULL;
    call c = {.parser = self};
    ar_failure failure;
    if (!PyArg_ParseTuple(args, "OOO", &buffers, &table, &splits) || !ar_open_records(buffers, table, &c.records)) return NULL;
    for (size_t i = 0; i < c.records.count; i++) c.input_bytes += c.records.spans[i].size + 1;
    c.columns = PyMem_Calloc(self->plan.count, sizeof *c.columns);
    c.outputs = PyMem_Calloc(self->plan.count, sizeof *c.outputs);
    if (!c.columns || !c.outputs) PyErr_NoMemory();
    else if (read_batches(&c, splits) && allocate_before_scan(&c) && run_kernels(&c, &failure)) result = describe_result(&c, failure);
    for (size_t i = 0; c.outputs && i < self->plan.count; i++) {
        for (size_t a = 0; a < ARRAY_COUNT; a++) Py_XDECREF(c.outputs[i].arrays[a].block);
        Py_XDECREF(c.outputs[i].cells.block);
        Py_XDECREF(c.outputs[i].extents.block);
    }
    PyMem_Free((void *)c.batches.splits);
    PyMem_Free(c.columns);
    PyMem_Free(c.outputs);
    ar_close_records(&c.records);
    return result;
}

static size_t row_bytes(const ar_request *request) { return (request->width * ar_value_bytes(request) + 15) / 16 * 16; }

static PyObject *describe_row(parser *self, const ar_column *columns, PyObject *row) {
    ar_late_copies late = {0};
    PyObject *lists = PyList_New(0);
    for (size_t i = 0; lists && i < self->plan.count; i++) {
        const ar_request *request = &self->plan.requests[i];
        if (request->kind != AR_BYTES || request->layout == AR_RAW) continue;
        PyObject *strings = ar_new_strings((const ar_span *)columns[i].values, request->width, self->notes[i].fills, &late);
        if (!strings || PyList_Append(lists, strings) < 0) Py_CLEAR(lists);
        Py_XDECREF(strings);
    }
    ar_finish_copies(&late, lists != NULL);
    return lists ? Py_BuildValue("ON", row, lists) : NULL;
}

static PyObject *parser_parse_row(parser *self, PyObject *record) {
    char *data;
    Py_ssize_t size;
    size_t total = 0;
    if (PyBytes_AsStringAndSize(record, &data, &size) < 0) return NULL;
    for (size_t i = 0; i < self->plan.count; i++) {
        if (!ar_is_fixed(&self->plan.requests[i])) return PyErr_Format(PyExc_ValueError, "a row needs fixed columns");
        total += row_bytes(&self->plan.requests[i]);
    }
    PyObject *row = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)total), *result = NULL;
    ar_column *columns = row ? PyMem_Calloc(self->plan.count, sizeof *columns) : NULL;
    if (columns) {
        uint8_t *values = (uint8_t *)PyByteArray_AsString(row);
        for (size_t i = 0; i < self->plan.count; values += row_bytes(&self->plan.requests[i++])) columns[i].values = values;
        PyThreadState *thread = (size_t)size >= UNLOCKED_INPUT_BYTES ? PyEval_SaveThread() : NULL;
        ar_failure failure = ar_scan(&self->plan, columns, &(ar_span){(const uint8_t *)data, (size_t)size}, 1);
        ar_restore_gil(thread);
        result = failure.problem ? Py_NewRef(Py_None) : describe_row(self, columns, row);
    } else if (row) {
        PyErr_NoMemory();
    }
    PyMem_Free(columns);
    Py_XDECREF(row);
    return result;
}

static PyMethodDef methods[] = {
    {"parse_row", (PyCFunction)parser_parse_row, METH_O, NULL},
    {"parse", (PyCFunction)parser_parse, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, parser_new},
    {Py_tp_dealloc, parser_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec spec = {"aiorecords._native.core.ExampleParser", sizeof(parser), 0, Py_TPFLAGS_DEFAULT, slots};

const ar_plan *ar_plan_of(PyObject *object) {
    if (PyType_GetSlot(Py_TYPE(object), Py_tp_new) == (void *)parser_new) return &((parser *)object)->plan;
    PyErr_SetString(PyExc_TypeError, "expected an ExampleParser");
    return NULL;
}

int ar_add_parser(PyObject *module) {
    if (PyModule_AddStringConstant(module, "VARINT_CODE", ar_choose_varint_code()) < 0) return -1;
    PyObject *type = PyType_FromSpec(&spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}
