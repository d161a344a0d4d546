/* core.split_array: parts of an array that do not keep the rest of it alive.
 *
 * There is an array for each column of each batch, and Python's constructor would take three times as long as a slice.
 * So this calls numpy's own table of functions. Its entries and the start of its structs are part of numpy's ABI, and
 * declaring them here, as pybind11 does, lets the core build without numpy. */
#include "binding/binding.h"

#include <string.h>

#include "kernels/pool.h"
#include "kernels/regions.h"

enum { ABI_VERSION = 0, ARRAY_TYPE = 2, NEW_FROM_DESCR = 94, SET_BASE_OBJECT = 282 };
enum { C_CONTIGUOUS = 0x1, WRITEABLE = 0x400, MAX_DIMENSIONS = 64, NEWEST_ABI = 2 };

typedef struct {
    PyObject_HEAD
    PyTypeObject *scalar_type;
    char kind;
} numpy_dtype;

typedef struct {
    PyObject_HEAD
    char *data;
    int dimensions;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    numpy_dtype *dtype;
    int flags;
} numpy_array;

static PyTypeObject *array_type; /* NULL with a numpy whose ABI is unknown */
static numpy_array *(*new_from_descr)(PyTypeObject *, numpy_dtype *, int, const Py_ssize_t *, void *, void *, int, void *);
static int (*set_base_object)(numpy_array *, PyObject *);

typedef struct {
    numpy_array *array;
    size_t row_bytes, min_lease_bytes;
    PyObject *owner;    /* of its memory, borrowed */
    size_t owner_bytes; /* SIZE_MAX if unknown */
    bool moves;         /* Whether its objects may be taken out of it. */
} source;

static bool count_bytes(PyObject *array, size_t *size) {
    PyObject *number = PyObject_GetAttrString(array, "nbytes");
    *size = number ? PyLong_AsSize_t(number) : 0;
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

static bool open_source(numpy_array *array, bool is_rows, bool moves, source *from) {
    /* A lease keeps about a page more than its size, and single rows wait in shuffles by the million. */
    *from = (source){array, 0, ar_page_bytes() * (is_rows ? 16 : 1), (PyObject *)array, SIZE_MAX, moves};
    if (!count_bytes(from->owner, &from->row_bytes)) return false;
    from->row_bytes /= array->shape[0] ? (size_t)array->shape[0] : 1;
    while (Py_IS_TYPE(from->owner, array_type) && ((numpy_array *)from->owner)->base)
        from->owner = ((numpy_array *)from->owner)->base;
    if (PyMemoryView_Check(from->owner)) {
        if (!(from->owner = PyObject_GetAttrString(from->owner, "obj"))) return false;
        Py_DECREF(from->owner); /* The view keeps it. */
    }
    if (PyByteArray_Check(from->owner)) from->owner_bytes = (size_t)PyByteArray_Size(from->owner);
    bool owns_data = Py_IS_TYPE(from->owner, array_type) && !((numpy_array *)from->owner)->base;
    return !owns_data || count_bytes(from->owner, &from->owner_bytes);
}

static void copy_values(numpy_array *part, char *data, size_t size, bool moves) {
    if (part->dtype->kind == 'O') {
        PyObject **out = (PyObject **)part->data, **values = (PyObject **)data;
        for (size_t i = 0; i < size / sizeof *out; i++) {
            PyObject *blank = out[i];
            out[i] = moves ? values[i] : Py_XNewRef(values[i]);
            if (moves) values[i] = blank;
            else Py_XDECREF(blank);
        }
    } else if (size) {
        PyThreadState *thread = ar_release_gil_for(size);
        memcpy(part->data, data, size);
        ar_restore_gil(thread);
        ar_pool_count_heap(size);
    }
}

/* A lease if it is a large part of pooled memory, a view if it is most of other memory, and otherwise a copy. */
static PyObject *new_part(const source *from, Py_ssize_t start, Py_ssize_t rows, int dimensions, const Py_ssize_t *shape) {
    numpy_array *whole = from->array;
    char *data = whole->data + (size_t)start * from->row_bytes;
    size_t size = (size_t)rows * from->row_bytes;
    PyObject *base = NULL;
    if (size >= from->min_lease_bytes && ar_is_pooled(from->owner)) {
        if (!(base = ar_new_lease(from->owner, data, size))) return NULL;
    } else if (size > from->owner_bytes / 2) {
        base = Py_NewRef((PyObject *)whole);
    }
    Py_INCREF((PyObject *)whole->dtype);
    int flags = base ? whole->flags & WRITEABLE : 0;
    numpy_array *part = new_from_descr(array_type, whole->dtype, dimensions, shape, NULL, base ? data : NULL, flags, NULL);
    if (!part) Py_XDECREF(base);
    else if (!base) copy_values(part, data, size, from->moves);
    else if (set_base_object(part, base) < 0) Py_CLEAR(part);
    return (PyObject *)part;
}

static PyObject *split_array(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object, *bounds;
    int moves;
    if (!PyArg_ParseTuple(args, "OOp", &object, &bounds, &moves)) return NULL;
    numpy_array *array = (numpy_array *)object;
    int is_rows = bounds == Py_None;
    if (!Py_IS_TYPE(object, array_type) || !(array->flags & C_CONTIGUOUS) || array->dimensions <= is_rows ||
        array->dimensions > MAX_DIMENSIONS || !memchr("biufcmMSUO", array->dtype->kind, 10))
        Py_RETURN_NONE;
    source from;
    Py_ssize_t shape[MAX_DIMENSIONS], length = array->shape[0];
    int dimensions = array->dimensions - is_rows;
    memcpy(shape, array->shape, (size_t)array->dimensions * sizeof *shape);
    Py_ssize_t count = is_rows ? length : PyList_Size(bounds) - 1;
    bool is_open = !PyErr_Occurred() && open_source(array, is_rows, moves, &from);
    PyObject *parts = is_open ? PyList_New(count < 0 ? 0 : count) : NULL;
    for (Py_ssize_t i = 0; parts && i < count; i++) {
        PyObject *part = NULL, *last = is_rows ? NULL : PyList_GetItem(bounds, i + 1);
        Py_ssize_t start = last ? PyLong_AsSsize_t(PyList_GetItem(bounds, i)) : i;
        Py_ssize_t stop = last ? PyLong_AsSsize_t(last) : i + 1;
        if (!PyErr_Occurred() && (start < 0 || start > stop || stop > length))
            PyErr_SetString(PyExc_ValueError, "bounds must rise, and lie within the array");
        if (!PyErr_Occurred()) {
            shape[0] = stop - start;
            part = new_part(&from, start, shape[0], dimensions, shape + is_rows);
        }
        if (!part || PyList_SetItem(parts, i, part) < 0) Py_CLEAR(parts);
    }
    return parts;
}

static PyObject *load_numpy(PyObject *Py_UNUSED(module), PyObject *capsule) {
    void **table = PyCapsule_GetPointer(capsule, NULL);
    if (!table) return NULL;
    if (((unsigned (*)(void))table[ABI_VERSION])() >> 24 <= NEWEST_ABI) {
        array_type = table[ARRAY_TYPE];
        new_from_descr = table[NEW_FROM_DESCR];
        set_base_object = table[SET_BASE_OBJECT];
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"load_numpy", load_numpy, METH_O, NULL},
    {"split_array", split_array, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_split(PyObject *module) { return PyModule_AddFunctions(module, functions); }
