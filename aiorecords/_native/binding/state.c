/* A checkpoint's state as plain JSON values and as text, in one walk. The json module takes ten times as long. */
#include "binding/binding.h"

#include <string.h>

#define MAX_DEPTH 2000

typedef struct {
    char *text;
    size_t size, capacity;
    int wants_text, depth, collects;
    PyObject *convert_other;
} writer;

static bool grow(writer *out, size_t size) {
    size_t capacity = 2 * (out->size + size) + 256;
    char *larger = PyMem_Realloc(out->text, capacity);
    if (!larger) return PyErr_NoMemory(), false;
    out->text = larger;
    out->capacity = capacity;
    return true;
}

static inline bool append(writer *out, const char *text, size_t size) {
    if (!out->wants_text || !size) return true;
    if (size > out->capacity - out->size && !grow(out, size)) return false;
    memcpy(out->text + out->size, text, size);
    out->size += size;
    return true;
}

static bool append_integer(writer *out, long long number) {
    char digits[20], *end = digits + sizeof digits, *start = end;
    unsigned long long rest = number < 0 ? 0 - (unsigned long long)number : (unsigned long long)number;
    do *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--start = '-';
    return append(out, start, (size_t)(end - start));
}

/* The characters of `string` if JSON escapes none of them, and otherwise NULL with no exception set. */
static const char *unescaped(PyObject *string, Py_ssize_t *size) {
    const char *text = PyUnicode_AsUTF8AndSize(string, size);
    if (!text) return PyErr_Clear(), NULL;
    for (Py_ssize_t i = 0; i < *size; i++)
        if (text[i] < ' ' || text[i] > '~' || text[i] == '"' || text[i] == '\\') return NULL;
    return text;
}

static PyObject *copy_value(writer *out, PyObject *value);

static PyObject *copy_tuple(writer *out, PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    PyObject *list = PyList_New(count);
    if (!list) return NULL;
    /* These lists form a tree. Tracked, thousands of them at each step would bring on full garbage collections. */
    PyObject_GC_UnTrack(list);
    bool ok = append(out, "[", 1);
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *item = !i || append(out, ",", 1) ? copy_value(out, PyTuple_GetItem(tuple, i)) : NULL;
        ok = item && PyList_SetItem(list, i, item) == 0;
    }
    if (!ok || !append(out, "]", 1)) Py_CLEAR(list);
    return list;
}

static PyObject *copy_sequence(writer *out, PyObject *sequence, bool is_tuple) {
    if (out->depth == MAX_DEPTH) return PyErr_Format(PyExc_RecursionError, "a state is nested too deeply");
    out->depth++;
    /* A list could change while `convert_other` runs. */
    PyObject *tuple = is_tuple ? Py_NewRef(sequence) : PyList_AsTuple(sequence);
    PyObject *copy = tuple ? copy_tuple(out, tuple) : NULL;
    Py_XDECREF(tuple);
    out->depth--;
    return copy;
}

static PyObject *copy_other(writer *out, PyObject *value) {
    if (out->collects) PyGC_Enable(); /* Other threads may run now. */
    PyObject *pair = PyObject_CallFunctionObjArgs(out->convert_other, value, NULL), *copy;
    out->collects = PyGC_Disable();
    const char *text;
    Py_ssize_t size;
    bool ok = pair && PyArg_ParseTuple(pair, "Os#", &copy, &text, &size) && append(out, text, (size_t)size);
    copy = ok ? Py_NewRef(copy) : NULL;
    Py_XDECREF(pair);
    return copy;
}

static PyObject *copy_value(writer *out, PyObject *value) {
    const char *text;
    Py_ssize_t size;
    bool ok;
    if (!out->wants_text && (PyLong_CheckExact(value) || PyUnicode_CheckExact(value))) {
        ok = true;
    } else if (PyLong_CheckExact(value)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (overflow) return copy_other(out, value);
        ok = append_integer(out, number);
    } else if (value == Py_None || value == Py_True || value == Py_False) {
        text = value == Py_None ? "null" : value == Py_True ? "true" : "false";
        ok = append(out, text, strlen(text));
    } else if (PyUnicode_CheckExact(value) && (text = unescaped(value, &size))) {
        ok = append(out, "\"", 1) && append(out, text, (size_t)size) && append(out, "\"", 1);
    } else if (PyList_CheckExact(value) || PyTuple_Check(value)) {
        return copy_sequence(out, value, !PyList_CheckExact(value));
    } else if (PyDict_CheckExact(value) && !PyDict_Size(value)) {
        return append(out, "{}", 2) ? PyDict_New() : NULL;
    } else {
        return copy_other(out, value);
    }
    return ok ? Py_NewRef(value) : NULL;
}

static PyObject *copy_as_json(PyObject *Py_UNUSED(module), PyObject *args) {
    writer out = {0};
    PyObject *value;
    if (!PyArg_ParseTuple(args, "OOp", &value, &out.convert_other, &out.wants_text)) return NULL;
    out.collects = PyGC_Disable(); /* A collection for every 700 lists would find nothing. */
    PyObject *copy = copy_value(&out, value);
    PyObject *result = copy ? Py_BuildValue("Oy#", copy, out.text ? out.text : "", (Py_ssize_t)out.size) : NULL;
    if (out.collects) PyGC_Enable();
    Py_XDECREF(copy);
    PyMem_Free(out.text);
    return result;
}

static PyMethodDef functions[] = {
    {"copy_as_json", copy_as_json, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_state(PyObject *module) { return PyModule_AddFunctions(module, functions); }
