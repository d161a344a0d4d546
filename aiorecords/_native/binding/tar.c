/* Listing and finding the members of a tar archive. */
#include "kernels/tar.h"

#include "binding/binding.h"

static bool append_member(PyObject *members, const ar_tar_member *member, uint64_t start) {
    PyObject *name = PyUnicode_DecodeUTF8((const char *)member->name.data, (Py_ssize_t)member->name.size, "surrogateescape");
    if (!name) return false;
    PyObject *row = Py_BuildValue("iNOKKK", (int)member->kind, name, member->has_long_name ? Py_True : Py_False,
                                  (unsigned long long)start, (unsigned long long)(start + member->at),
                                  (unsigned long long)(start + member->at + member->size));
    bool is_added = row && PyList_Append(members, row) == 0;
    Py_XDECREF(row);
    return is_added;
}

static PyObject *tar_members(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    PyObject *members = PyList_New(0);
    ar_tar_member member;
    ar_tar_status status = AR_TAR_NEEDS_MORE;
    uint64_t used = 0;
    size_t detail = AR_TAR_BLOCK;
    while (members && used < (uint64_t)data.len) {
        ar_span rest = {(const uint8_t *)data.buf + used, (size_t)data.len - (size_t)used};
        ar_tar_status found = ar_tar_read(rest, &member);
        if (found != AR_TAR_MEMBER) {
            status = found, detail = member.at;
            break;
        }
        if (!append_member(members, &member, used)) Py_CLEAR(members);
        used += member.at + ar_tar_padded(member.size);
    }
    PyBuffer_Release(&data);
    return members ? Py_BuildValue("NKin", members, (unsigned long long)used, (int)status, (Py_ssize_t)detail) : NULL;
}

static PyObject *resync_tar(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    PyThreadState *thread = ar_release_gil_for((size_t)data.len);
    uint64_t at = ar_tar_resync((ar_span){data.buf, (size_t)data.len});
    ar_restore_gil(thread);
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLongLong(at);
}

static PyMethodDef functions[] = {
    {"tar_members", tar_members, METH_VARARGS, NULL},
    {"resync_tar", resync_tar, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_tar(PyObject *module) { return PyModule_AddFunctions(module, functions); }
