/* core.Block: pooled memory behind the buffer protocol, so reference counts decide when it may be reused. */
#include "binding/binding.h"
#include "kernels/pool.h"

typedef struct {
    PyObject_HEAD
    void *data;
    size_t size, capacity;
    bool is_fresh;
} block;

static PyTypeObject *block_type;

PyObject *ar_new_block(size_t size, void **data) {
    block *self = (block *)PyType_GenericAlloc(block_type, 0);
    if (!self) return NULL;
    self->size = size;
    self->data = *data = ar_pool_take(size, &self->capacity, &self->is_fresh);
    if (self->data) return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return PyErr_NoMemory();
}

static PyObject *block_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t size;
    void *data;
    return PyArg_ParseTuple(args, "n", &size) ? ar_new_block((size_t)size, &data) : NULL;
}

static void block_dealloc(block *self) {
    if (self->data) ar_pool_give(self->data, self->capacity);
    PyObject_Free(self);
    Py_DECREF((PyObject *)block_type);
}

static int block_get_buffer(block *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size, 0, flags);
}

static PyObject *block_is_fresh(block *self, PyObject *Py_UNUSED(args)) { return PyBool_FromLong(self->is_fresh); }

static PyObject *block_populate(block *self, PyObject *Py_UNUSED(args)) {
    if (self->is_fresh) {
        self->is_fresh = false;
        Py_BEGIN_ALLOW_THREADS
        ar_pool_populate(self->data, self->size);
        Py_END_ALLOW_THREADS
    }
    Py_RETURN_NONE;
}

static PyObject *release_idle_blocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    ar_pool_release_idle();
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"is_fresh", (PyCFunction)block_is_fresh, METH_NOARGS, NULL},
    {"populate", (PyCFunction)block_populate, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_new, block_new},
    {Py_tp_dealloc, block_dealloc},
    {Py_bf_getbuffer, block_get_buffer},
    {0, NULL},
};

static PyType_Spec spec = {"aiorecords._native.core.Block", sizeof(block), 0, Py_TPFLAGS_DEFAULT, slots};

static PyMethodDef functions[] = {
    {"release_idle_blocks", release_idle_blocks, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_block(PyObject *module) {
    block_type = (PyTypeObject *)PyType_FromSpec(&spec);
    if (!block_type || PyModule_AddType(module, block_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
