/* core.Receiver. It keeps each buffer and TLS connection alive for as long as its thread may use them.
 * Only `run` releases the GIL: the other calls are brief, and taking it back from a busy thread costs milliseconds. */
#include "binding/binding.h"
#include "network/receiver.h"

/* How CPython's _ssl._SSLSocket begins. It is private, so `connection_of` checks it on each object. */
typedef struct {
    PyObject_HEAD
    PyObject *socket;
    ar_tls *connection;
    PyObject *context;
} python_tls;

typedef struct {
    Py_buffer buffer;
    PyObject *tls; /* NULL in a free slot, and None without TLS. */
} borrowed;

typedef struct {
    PyObject_HEAD
    ar_receiver *native;
    bool has_run;
    borrowed slots[AR_RECEIVER_SLOTS];
} receiver;

static PyTypeObject *receiver_type;
static PyObject *python_tls_type; /* Set once OpenSSL is found. */

static PyObject *load_openssl(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    unsigned long version;
    PyObject *type;
    if (!PyArg_ParseTuple(args, "ykO!", &path, &version, &PyType_Type, &type)) return NULL;
    if (!python_tls_type && ar_tls_load(path, version)) python_tls_type = Py_NewRef(type);
    return PyBool_FromLong(python_tls_type != NULL);
}

/* NULL, with no exception, unless `object` is a connection over memory BIOs with the expected layout. */
static ar_tls *connection_of(PyObject *object) {
    if ((PyObject *)Py_TYPE(object) != python_tls_type) return NULL;
    const python_tls *tls = (python_tls *)object;
    PyObject *context = PyObject_GetAttrString(object, "context");
    if (!context) PyErr_Clear();
    bool has_layout = context && tls->context == context && !tls->socket && tls->connection;
    Py_XDECREF(context);
    return has_layout && ar_tls_owner(tls->connection) == object ? tls->connection : NULL;
}

static void release_slot(receiver *self, int slot) {
    PyBuffer_Release(&self->slots[slot].buffer);
    Py_CLEAR(self->slots[slot].tls);
}

static PyObject *receiver_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    receiver *self = (receiver *)PyType_GenericAlloc(type, 0);
    if (!self || (self->native = ar_receiver_new())) return (PyObject *)self;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void receiver_dealloc(receiver *self) {
    if (self->native) ar_receiver_free(self->native);
    for (int slot = 0; slot < AR_RECEIVER_SLOTS; slot++)
        if (self->slots[slot].tls) release_slot(self, slot);
    PyObject_Free(self);
    Py_DECREF((PyObject *)receiver_type);
}

static PyObject *receiver_run(receiver *self, PyObject *Py_UNUSED(args)) {
    if (self->has_run) return PyErr_Format(PyExc_RuntimeError, "a receiver runs only once");
    self->has_run = true;
    Py_INCREF((PyObject *)self); /* An interpreter that exits may clear this thread's references while it runs. */
    Py_BEGIN_ALLOW_THREADS
    ar_receiver_run(self->native);
    Py_END_ALLOW_THREADS
    Py_DECREF((PyObject *)self);
    Py_RETURN_NONE;
}

static PyObject *receiver_stop(receiver *self, PyObject *Py_UNUSED(args)) {
    ar_receiver_stop(self->native);
    Py_RETURN_NONE;
}

static PyObject *receiver_add(receiver *self, PyObject *args) {
    int socket, slot = -1;
    PyObject *tls;
    Py_buffer buffer;
    if (!PyArg_ParseTuple(args, "iOw*", &socket, &tls, &buffer)) return NULL;
    ar_tls *connection = connection_of(tls);
    if (connection || tls == Py_None)
        slot = ar_receiver_add(self->native, socket, connection, buffer.buf, (size_t)buffer.len);
    if (slot < 0) {
        PyBuffer_Release(&buffer);
        Py_RETURN_NONE;
    }
    self->slots[slot] = (borrowed){buffer, Py_NewRef(tls)};
    return PyLong_FromLong(slot);
}

static int used_slot(const receiver *self, PyObject *number) {
    long slot = PyLong_AsLong(number);
    if (slot >= 0 && slot < AR_RECEIVER_SLOTS && self->slots[slot].tls) return (int)slot;
    if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "slot %ld is not in use", slot);
    return -1;
}

static PyObject *receiver_count(receiver *self, PyObject *number) {
    int slot = used_slot(self, number);
    return slot < 0 ? NULL : PyLong_FromSize_t(ar_receiver_count(self->native, slot));
}

static PyObject *receiver_remove(receiver *self, PyObject *number) {
    int slot = used_slot(self, number);
    if (slot < 0) return NULL;
    size_t count = ar_receiver_remove(self->native, slot);
    release_slot(self, slot);
    return PyLong_FromSize_t(count);
}

static PyObject *receiver_fileno(receiver *self, PyObject *Py_UNUSED(args)) {
    return PyLong_FromLong(ar_receiver_descriptor(self->native));
}

static PyObject *receiver_take_ended(receiver *self, PyObject *Py_UNUSED(args)) {
    int slots[AR_RECEIVER_SLOTS];
    size_t count = ar_receiver_take_ended(self->native, slots);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *slot = PyLong_FromLong(slots[i]);
        if (!slot || PyList_SetItem(list, (Py_ssize_t)i, slot) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)receiver_run, METH_NOARGS, NULL},
    {"stop", (PyCFunction)receiver_stop, METH_NOARGS, NULL},
    {"add", (PyCFunction)receiver_add, METH_VARARGS, NULL},
    {"count", (PyCFunction)receiver_count, METH_O, NULL},
    {"remove", (PyCFunction)receiver_remove, METH_O, NULL},
    {"fileno", (PyCFunction)receiver_fileno, METH_NOARGS, NULL},
    {"take_ended", (PyCFunction)receiver_take_ended, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_new, receiver_new},
    {Py_tp_dealloc, receiver_dealloc},
    {0, NULL},
};

static PyType_Spec spec = {"aiorecords._native.core.Receiver", sizeof(receiver), 0, Py_TPFLAGS_DEFAULT, slots};

static PyMethodDef functions[] = {
    {"load_openssl", load_openssl, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_receiver(PyObject *module) {
    receiver_type = (PyTypeObject *)PyType_FromSpec(&spec);
    if (!receiver_type || PyModule_AddType(module, receiver_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
