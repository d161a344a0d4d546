/* Making str and bytes objects of CSV values. */
#include "binding/shared_texts.h"
#include "kernels/csv.h"

PyObject *ar_new_csv_value(const uint8_t *value, size_t size, bool has_doubled_quotes, bool as_str) {
    uint8_t *copy = NULL;
    if (has_doubled_quotes) {
        if (!(copy = PyMem_Malloc(size))) return PyErr_NoMemory();
        size = ar_csv_unescape(value, size, copy);
    }
    const char *data = (const char *)(copy ? copy : value);
    PyObject *text = as_str ? PyUnicode_DecodeUTF8(data, (Py_ssize_t)size, NULL)
                            : PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    if (copy) PyMem_Free(copy);
    return text;
}

static inline bool is_shareable(ar_csv_text span) { return span.size > 0 && span.size <= MAX_SHARED_BYTES; }

static bool fill_texts(ar_span text, const ar_csv_text *spans, size_t count, PyObject *empty, PyObject **out) {
    bool as_str = PyUnicode_Check(empty);
    size_t hits = 0;
    for (size_t first = 0; first < count; first += BATCH_VALUES) {
        size_t size = count - first < BATCH_VALUES ? count - first : BATCH_VALUES;
        bool shares = is_sharing_useful(first, hits);
        value_key keys[BATCH_VALUES];
        /* Keys come first, so that the waits for memory overlap. */
        for (size_t i = 0; i < size; i++) {
            ar_csv_text span = spans[first + i];
            uint64_t bytes = span.size < 0 ? -(uint64_t)span.size : (uint64_t)span.size;
            if ((uint64_t)span.start > text.size || bytes > text.size - (uint64_t)span.start)
                return PyErr_Format(PyExc_ValueError, "value %zu lies outside the text", first + i);
            keys[i].form = 0;
            if (!shares || !is_shareable(span)) continue;
            keys[i] = key_of(text.data + span.start, bytes, text.data + text.size, as_str);
            __builtin_prefetch(set_of(keys[i]));
        }
        prefetch_objects(keys, size);
        for (size_t i = 0; i < size; i++) {
            ar_csv_text span = spans[first + i];
            const uint8_t *value = text.data + span.start;
            PyObject *old = out[first + i], *object;
            if (keys[i].form) object = shared_value(keys[i], value, &hits);
            else if (!span.size) object = Py_NewRef(empty);
            else object = ar_new_csv_value(value, (size_t)(span.size < 0 ? -span.size : span.size), span.size < 0, as_str);
            if (!object) return false;
            out[first + i] = object;
            Py_XDECREF(old);
        }
    }
    return true;
}

static PyObject *csv_texts(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *spans_array, *empty, *out_array;
    Py_buffer text, spans = {0}, out = {0};
    size_t count;
    if (!PyArg_ParseTuple(args, "y*OOO", &text, &spans_array, &empty, &out_array)) return NULL;
    bool ok = ar_open_array(spans_array, sizeof(ar_csv_text), false, &spans, &count) &&
              PyObject_GetBuffer(out_array, &out, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) == 0;
    if (ok && (strcmp(out.format, "O") || (size_t)out.len != count * sizeof(PyObject *))) {
        PyErr_SetString(PyExc_ValueError, "expected an object array with an item for each value");
        ok = false;
    }
    ok = ok && fill_texts((ar_span){text.buf, (size_t)text.len}, spans.buf, count, empty, out.buf);
    PyBuffer_Release(&out);
    PyBuffer_Release(&spans);
    PyBuffer_Release(&text);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"csv_texts", csv_texts, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_csv_texts(PyObject *module) { return PyModule_AddFunctions(module, functions); }
