/* Making str and bytes objects of CSV values. */
#include "binding/binding.h"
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

/* Columns of labels repeat short values, and making and freeing an object for each would take half of all the time.
 * So recent ones are shared, through one table that the GIL guards. With its objects it stays under 4 MiB. */
#define MAX_SHARED_BYTES 16
#define SET_BITS 14
#define TRIAL_VALUES 1024
#define BATCH_VALUES 32

typedef struct {
    uint64_t first, last; /* the value's first and last eight bytes */
    uint64_t form;        /* its size and type; 0 in a free slot */
} value_key;

typedef struct {
    value_key key;
    PyObject *object;
} slot;

static _Alignas(64) slot sets[1 << SET_BITS][2]; /* the newer first */

static inline bool is_shareable(ar_csv_text span) { return span.size > 0 && span.size <= MAX_SHARED_BYTES; }

static inline value_key key_of(const uint8_t *value, uint64_t size, const uint8_t *end, bool as_str) {
    uint64_t is_long = -(uint64_t)(size > 8); /* Masks, since a branch on the size would be hard to predict. */
    uint64_t first = ar_text_word(value, end) << ((64 - 8 * size) & ~is_long);
    return (value_key){first, ar_text_word(value + ((size - 8) & is_long), end) & is_long, 2 * size + as_str};
}

static inline slot *set_of(value_key key) {
    uint64_t mixed = key.first ^ key.first >> 32 ^ key.last * UINT64_C(0xD6E8FEB86659FD93);
    return sets[mixed * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SET_BITS)];
}

static inline bool holds(const slot *in, value_key key) {
    return !((in->key.first ^ key.first) | (in->key.last ^ key.last) | (in->key.form ^ key.form));
}

static inline PyObject *shared_value(value_key key, const uint8_t *value, size_t *hits) {
    slot *set = set_of(key), *found = set + holds(set + 1, key);
    if (holds(found, key)) {
        ++*hits;
        return Py_NewRef(found->object);
    }
    PyObject *object = ar_new_csv_value(value, key.form / 2, false, key.form % 2);
    if (!object) return NULL;
    Py_XDECREF(set[1].object);
    set[1] = set[0];
    set[0] = (slot){key, Py_NewRef(object)};
    return object;
}

static bool fill_texts(ar_span text, const ar_csv_text *spans, size_t count, PyObject *empty, PyObject **out) {
    bool as_str = PyUnicode_Check(empty);
    size_t hits = 0;
    for (size_t first = 0; first < count; first += BATCH_VALUES) {
        size_t size = count - first < BATCH_VALUES ? count - first : BATCH_VALUES;
        /* A column of distinct values would only churn the table. */
        bool shares = first < TRIAL_VALUES || hits >= first / 16;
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
