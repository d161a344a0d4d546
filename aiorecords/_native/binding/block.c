/* core.Block: pooled memory behind the buffer protocol, so reference counts decide when it may be reused.
 * A Lease is the base of an array that keeps only its own part of a block. */
#include "binding/binding.h"
#include "kernels/pool.h"
#include "kernels/regions.h"

typedef struct {
    PyObject_HEAD
    void *data;
    size_t size, capacity;
    bool is_fresh;
    ar_region *region; /* from the first lease on */
} block;

typedef struct {
    PyObject_HEAD
    ar_region *region;
    void *data;
    size_t size;
} lease;

static PyTypeObject *block_type, *lease_type;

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
    if (self->region) ar_region_disown(self->region);
    else if (self->data) ar_pool_give(self->data, self->capacity);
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

bool ar_is_pooled(PyObject *owner) { return Py_IS_TYPE(owner, block_type) || Py_IS_TYPE(owner, lease_type); }

static ar_region *region_of(PyObject *owner) {
    if (Py_IS_TYPE(owner, lease_type)) return ((lease *)owner)->region;
    block *whole = (block *)owner;
    return whole->region ? whole->region : (whole->region = ar_region_new(whole->data, whole->capacity));
}

PyObject *ar_new_lease(PyObject *owner, void *data, size_t size) {
    ar_region *region = region_of(owner);
    lease *self = region ? PyObject_New(lease, lease_type) : NULL;
    if (!self) return PyErr_NoMemory();
    ar_region_lease(self->region = region, self->data = data, self->size = size);
    return (PyObject *)self;
}

static void lease_dealloc(lease *self) {
    ar_region_end_lease(self->region, self->data, self->size);
    PyObject_Free(self);
    Py_DECREF((PyObject *)lease_type);
}

/* numpy lets an array be made writable again only if its base is a writable buffer. */
static int lease_get_buffer(lease *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size, 0, flags);
}

static PyObject *release_idle_blocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    ar_regions_trim();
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

static PyType_Slot lease_slots[] = {
    {Py_tp_dealloc, lease_dealloc},
    {Py_bf_getbuffer, lease_get_buffer},
    {0, NULL},
};

static PyType_Spec lease_spec = {"aiorecords._native.core.Lease", sizeof(lease), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, lease_slots};

static PyMethodDef functions[] = {
    {"release_idle_blocks", release_idle_blocks, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_block(PyObject *module) {
    block_type = (PyTypeObject *)PyType_FromSpec(&spec);
    lease_type = block_type ? (PyTypeObject *)PyType_FromSpec(&lease_spec) : NULL;
    if (!lease_type || PyModule_AddType(module, block_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
