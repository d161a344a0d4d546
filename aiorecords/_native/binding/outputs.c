#include "binding/outputs.h"

#include <stdlib.h>
#include <string.h>

#include "binding/shared_texts.h"

#define LATE_VALUE_BYTES ((size_t)2 << 10)
/* Taking the GIL back can cost milliseconds, so it is kept through a copy of less than this. */
#define UNLOCKED_COPY_BYTES ((size_t)512 << 10)
#define HEAP_HINT_BYTES ((size_t)30 << 20)

_Alignas(64) slot ar_shared_texts[1 << SET_BITS][2];

/* glibc hands freed memory back to the system at once, so that each batch of images would be written to fresh pages,
 * until it has seen one large block freed. This shows it one, as any large temporary array would. Unlike mallopt, it
 * overrides nothing that the user has set. */
static void keep_freed_memory(void) {
    static bool done;
    if (done) return;
    done = true;
    void *volatile block = malloc(HEAP_HINT_BYTES);
    free(block);
}

PyObject *ar_new_string(ar_span span, ar_late_copies *late) {
    if (span.size < LATE_VALUE_BYTES) return PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
    if (late->count == late->room) {
        void *copies = PyMem_Realloc(late->copies, (late->room * 2 + 64) * sizeof *late->copies);
        if (!copies) return PyErr_NoMemory();
        late->copies = copies;
        late->room = late->room * 2 + 64;
    }
    PyObject *value = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)span.size);
    if (!value) return NULL;
    late->copies[late->count++] = (struct ar_late_copy){PyBytes_AsString(value), span};
    late->bytes += span.size;
    return value;
}

/* Keys come first, so that the waits for memory overlap. */
static void find_keys(const ar_span *spans, size_t count, bool shares, value_key keys[BATCH_VALUES]) {
    for (size_t i = 0; i < count && i < BATCH_VALUES; i++) {
        if (i + BATCH_VALUES < count) __builtin_prefetch(spans[i + BATCH_VALUES].data);
        keys[i].form = 0;
        if (!shares || !spans[i].data || !spans[i].size || spans[i].size > MAX_SHARED_BYTES) continue;
        keys[i] = key_of(spans[i].data, spans[i].size, spans[i].data + spans[i].size, false);
        __builtin_prefetch(set_of(keys[i]));
    }
    prefetch_objects(keys, count < BATCH_VALUES ? count : BATCH_VALUES);
}

static PyObject *new_object_array(size_t count, Py_buffer *view) {
    static PyObject *empty;
    if (!empty) {
        PyObject *numpy = PyImport_ImportModule("numpy");
        empty = numpy ? PyObject_GetAttrString(numpy, "empty") : NULL;
        Py_XDECREF(numpy);
    }
    PyObject *array = empty ? PyObject_CallFunction(empty, "nO", (Py_ssize_t)count, &PyBaseObject_Type) : NULL;
    if (array && PyObject_GetBuffer(array, view, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) < 0) Py_CLEAR(array);
    return array;
}

PyObject *ar_new_strings(const ar_span *spans, size_t count, PyObject *fills, ar_late_copies *late) {
    Py_buffer view;
    PyObject *array = new_object_array(count, &view);
    if (!array) return NULL;
    PyObject **out = view.buf;
    value_key keys[BATCH_VALUES];
    for (size_t i = 0, hits = 0; array && i < count; i++) {
        if (i % BATCH_VALUES == 0) find_keys(spans + i, count - i, count >= BATCH_VALUES && is_sharing_useful(i, hits), keys);
        value_key key = keys[i % BATCH_VALUES];
        bool is_fill = !spans[i].data && fills && (Py_ssize_t)spans[i].size < PyTuple_Size(fills);
        PyObject *old = out[i];
        out[i] = is_fill    ? Py_NewRef(PyTuple_GetItem(fills, (Py_ssize_t)spans[i].size))
                 : key.form ? shared_value(key, spans[i].data, &hits)
                            : ar_new_string(spans[i], late);
        Py_XDECREF(old);
        if (!out[i]) Py_CLEAR(array);
    }
    PyBuffer_Release(&view);
    return array;
}

void ar_finish_copies(ar_late_copies *late, bool wanted) {
    bool is_large = wanted && late->bytes >= UNLOCKED_COPY_BYTES;
    if (is_large) keep_freed_memory();
    PyThreadState *thread = is_large ? PyEval_SaveThread() : NULL;
    for (size_t i = 0; wanted && i < late->count; i++)
        memcpy(late->copies[i].target, late->copies[i].source.data, late->copies[i].source.size);
    if (thread) PyEval_RestoreThread(thread);
    PyMem_Free(late->copies);
}
