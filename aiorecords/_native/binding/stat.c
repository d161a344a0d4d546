/* The sizes and times of many local files. os.stat costs twice as much, and waits for the GIL after each file. */
#include "binding/binding.h"

#include <string.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

#define NANOSECONDS 1000000000

typedef struct {
    int64_t size, modified_ns;
} file_status;

static file_status status_of(const char *path) {
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode)) return (file_status){-1, 0};
    int64_t seconds = status.st_mtim.tv_sec;
    if (seconds < 0 || seconds >= INT64_MAX / NANOSECONDS) return (file_status){-1, 0};
    return (file_status){status.st_size, seconds * NANOSECONDS + status.st_mtim.tv_nsec};
}

static PyObject *stat_files(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *paths, *array;
    char *path;
    Py_ssize_t size;
    Py_buffer view;
    size_t room, count = 0;
    if (!PyArg_ParseTuple(args, "SO", &paths, &array) || PyBytes_AsStringAndSize(paths, &path, &size) < 0) return NULL;
    if (!ar_open_array(array, sizeof(file_status), true, &view, &room)) return NULL;
    const char *end = path + size; /* A bytes object has a NUL here. */
    file_status *out = view.buf;
    PyThreadState *thread = PyEval_SaveThread();
    for (; path <= end && count < room; path += strlen(path) + 1) out[count++] = status_of(path);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&view);
    if (count == room && path > end) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "expected %zu paths", room);
}

static PyMethodDef functions[] = {
    {"stat_files", stat_files, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_stat(PyObject *module) { return PyModule_AddFunctions(module, functions); }
