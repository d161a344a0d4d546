/* Index files, and checking the records that they point to. */
#include "binding/binding.h"
#include "kernels/index.h"
#include "kernels/tfrecord.h"

static PyObject *parse_index(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer text, ends;
    PyObject *array, *result = NULL;
    size_t room, count;
    if (!PyArg_ParseTuple(args, "y*O", &text, &array)) return NULL;
    if (ar_open_array(array, sizeof(int64_t), true, &ends, &room)) {
        PyThreadState *thread = ar_release_gil_for((size_t)text.len);
        ar_index_status status = ar_index_parse((ar_span){text.buf, (size_t)text.len}, ends.buf, room, &count);
        ar_restore_gil(thread);
        result = Py_BuildValue("in", (int)status, (Py_ssize_t)count);
        PyBuffer_Release(&ends);
    }
    PyBuffer_Release(&text);
    return result;
}

static PyObject *format_index(PyObject *Py_UNUSED(module), PyObject *array) {
    Py_buffer boundaries;
    size_t count;
    void *text;
    if (!ar_open_array(array, sizeof(int64_t), false, &boundaries, &count)) return NULL;
    PyObject *block = ar_new_block(count * AR_INDEX_LINE_BYTES, &text), *result = NULL;
    if (block) {
        PyThreadState *thread = ar_release_gil_for((size_t)boundaries.len);
        size_t size = ar_index_format(boundaries.buf, count, text);
        ar_restore_gil(thread);
        result = PyBytes_FromStringAndSize(text, (Py_ssize_t)size);
        Py_DECREF(block);
    }
    PyBuffer_Release(&boundaries);
    return result;
}

static PyObject *check_tfrecords(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *buffers, *table;
    ar_records frames;
    if (!PyArg_ParseTuple(args, "OO", &buffers, &table) || !ar_open_records(buffers, table, &frames)) return NULL;
    size_t size = 0, count = 0;
    for (size_t i = 0; i < frames.count; i++) size += frames.spans[i].size;
    ar_frame_status status = AR_INTACT;
    PyThreadState *thread = ar_release_gil_for(size);
    while (count < frames.count && (status = ar_tfrecord_check(frames.spans[count])) == AR_INTACT) count++;
    ar_restore_gil(thread);
    ar_close_records(&frames);
    return Py_BuildValue("in", (int)status, (Py_ssize_t)count);
}

static PyMethodDef functions[] = {
    {"parse_index", parse_index, METH_VARARGS, NULL},
    {"format_index", format_index, METH_O, NULL},
    {"check_tfrecords", check_tfrecords, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_index(PyObject *module) { return PyModule_AddFunctions(module, functions); }
