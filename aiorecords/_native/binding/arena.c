/* core.Arena: the slots of a shuffle buffer. */
#include "binding/binding.h"
#include "kernels/arena.h"

typedef struct {
    PyObject_HEAD
    ar_arena arena;
    bool busy; /* a call has released the GIL */
} arena_object;

static bool open_slots(arena_object *self, PyObject *array, Py_buffer *view, size_t *count) {
    if (self->busy) {
        PyErr_SetString(PyExc_RuntimeError, "the arena is in use by another thread");
        return false;
    }
    if (!ar_open_array(array, sizeof(int64_t), false, view, count)) return false;
    if (ar_arena_reserve(&self->arena, view->buf, *count)) return self->busy = true;
    PyBuffer_Release(view);
    PyErr_NoMemory();
    return false;
}

static void close_slots(arena_object *self, Py_buffer *view) {
    self->busy = false;
    PyBuffer_Release(view);
}

static PyObject *exchange_records(ar_arena *arena, const ar_records *records, const int64_t *slots, bool keep) {
    size_t size = keep ? ar_arena_evicted_bytes(arena, records->spans, slots, records->count) : 0;
    uint8_t *data;
    ar_row *rows;
    PyObject *packed = ar_new_packed(size, keep ? records->count : 0, &data, &rows);
    if (!packed) return NULL;
    bool ok;
    Py_BEGIN_ALLOW_THREADS
    ok = ar_arena_exchange(arena, records->spans, records->rows, slots, records->count, keep ? data : NULL, rows);
    Py_END_ALLOW_THREADS
    if (ok) return packed;
    Py_DECREF(packed);
    return PyErr_NoMemory();
}

static PyObject *arena_exchange(arena_object *self, PyObject *args) {
    PyObject *buffers, *table, *array, *packed = NULL;
    int keep;
    Py_buffer slots;
    size_t count;
    ar_records records;
    if (!PyArg_ParseTuple(args, "OOOp", &buffers, &table, &array, &keep)) return NULL;
    if (!open_slots(self, array, &slots, &count)) return NULL;
    if (ar_open_records(buffers, table, &records)) {
        if (count == records.count) packed = exchange_records(&self->arena, &records, slots.buf, keep);
        else PyErr_SetString(PyExc_ValueError, "each record needs one slot");
        ar_close_records(&records);
    }
    close_slots(self, &slots);
    return packed;
}

static PyObject *arena_read(arena_object *self, PyObject *array) {
    Py_buffer slots;
    size_t count;
    uint8_t *data;
    ar_row *rows;
    if (!open_slots(self, array, &slots, &count)) return NULL;
    PyObject *packed = ar_new_packed(ar_arena_held_bytes(&self->arena, slots.buf, count), count, &data, &rows);
    if (packed) {
        Py_BEGIN_ALLOW_THREADS
        ar_arena_read(&self->arena, slots.buf, count, data, rows);
        Py_END_ALLOW_THREADS
    }
    close_slots(self, &slots);
    return packed;
}

static void arena_dealloc(arena_object *self) {
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)self);
    ar_arena_free(&self->arena);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *assign_slots(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long key, size, first, base;
    PyObject *slots_array, *ordinals_array;
    Py_buffer slots, ordinals;
    size_t count, room, done = 0;
    if (!PyArg_ParseTuple(args, "KKKKOO", &key, &size, &first, &base, &slots_array, &ordinals_array)) return NULL;
    if (!ar_open_array(slots_array, sizeof(int64_t), true, &slots, &count)) return NULL;
    if (ar_open_array(ordinals_array, sizeof(int64_t), true, &ordinals, &room)) {
        for (uint64_t slot; done < count && size && (slot = ar_slot_for(key, size, base, first + done)) < room; done++) {
            ((uint64_t *)slots.buf)[done] = slot;
            ((uint64_t *)ordinals.buf)[slot] = first + done;
        }
        if (done < count) PyErr_SetString(PyExc_ValueError, "a slot lies outside the buffer");
        PyBuffer_Release(&ordinals);
    }
    PyBuffer_Release(&slots);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"assign_slots", assign_slots, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMethodDef methods[] = {
    {"exchange", (PyCFunction)arena_exchange, METH_VARARGS, NULL},
    {"read", (PyCFunction)arena_read, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_dealloc, arena_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

static PyType_Spec spec = {"aiorecords._native.core.Arena", sizeof(arena_object), 0, Py_TPFLAGS_DEFAULT, type_slots};

int ar_add_arena(PyObject *module) {
    PyObject *type = PyType_FromSpec(&spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
