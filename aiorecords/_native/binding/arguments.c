/* Turning Python's buffers into bounds that the kernels can trust. */
#include "binding/binding.h"

bool ar_open_array(PyObject *array, size_t item_size, bool writable, Py_buffer *view, size_t *count) {
    if (PyObject_GetBuffer(array, view, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0) return false;
    size_t alignment = item_size < 8 ? item_size : 8;
    if ((size_t)view->len % item_size || (view->len && (uintptr_t)view->buf % alignment)) {
        PyBuffer_Release(view);
        PyErr_Format(PyExc_ValueError, "expected an aligned array of %zu-byte items", item_size);
        return false;
    }
    *count = (size_t)view->len / item_size;
    return true;
}

static bool resolve_rows(ar_records *records) {
    for (size_t i = 0; i < records->count; i++) {
        ar_row row = records->rows[i];
        const Py_buffer *buffer = (uint64_t)row.buffer < records->buffer_count ? &records->buffers[row.buffer] : NULL;
        if (!buffer || row.start < 0 || row.length < 0 || row.length > buffer->len - row.start) {
            PyErr_Format(PyExc_ValueError, "row %zu of the record table lies outside its buffer", i);
            return false;
        }
        records->spans[i] = (ar_span){(const uint8_t *)buffer->buf + row.start, (size_t)row.length};
    }
    return true;
}

bool ar_open_records(PyObject *buffers, PyObject *table, ar_records *records) {
    *records = (ar_records){0};
    Py_ssize_t wanted = PyTuple_Size(buffers);
    if (wanted < 0 || !ar_open_array(table, sizeof(ar_row), false, &records->table, &records->count)) return false;
    records->rows = records->table.buf;
    records->spans = PyMem_Malloc(records->count * sizeof(ar_span));
    records->buffers = PyMem_Malloc((size_t)wanted * sizeof(Py_buffer));
    bool ok = records->spans && records->buffers;
    if (!ok) PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < wanted; i++) {
        ok = PyObject_GetBuffer(PyTuple_GetItem(buffers, i), &records->buffers[i], PyBUF_SIMPLE) == 0;
        records->buffer_count += ok;
    }
    if (ok && resolve_rows(records)) return true;
    ar_close_records(records);
    return false;
}

void ar_close_records(ar_records *records) {
    for (size_t i = 0; i < records->buffer_count; i++) PyBuffer_Release(&records->buffers[i]);
    PyMem_Free(records->buffers);
    PyMem_Free(records->spans);
    PyBuffer_Release(&records->table);
}
