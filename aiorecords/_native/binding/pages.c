#include "binding/pages.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "kernels/crc32c.h"
#include "kernels/little_endian.h"

#define PAGE_BYTES ((uint64_t)16 << 10) /* as in storage/cache/spans.py */
#define PIECE_BYTES (16 * PAGE_BYTES)   /* so that pages are verified while they are in the CPU's cache */

static uint64_t least(uint64_t one, uint64_t other) { return one < other ? one : other; }

int ar_as_file(PyObject *object, void *out) {
    ar_file *file = out;
    PyObject *runs;
    *file = (ar_file){.descriptor = -1};
    if (!PyTuple_Check(object)) return (file->descriptor = PyObject_AsFileDescriptor(object)) >= 0;
    if (!PyArg_ParseTuple(object, "LO!", &file->size, &PyTuple_Type, &runs)) return 0;
    file->count = (size_t)PyTuple_Size(runs);
    bool is_valid = file->size >= 0 && file->count <= AR_MAX_RUNS;
    for (size_t i = 0; is_valid && i < file->count; i++) {
        ar_page_run *run = &file->runs[i];
        PyObject *fields = PyTuple_GetItem(runs, (Py_ssize_t)i);
        if (!(is_valid = PyTuple_Check(fields))) break;
        if (!PyArg_ParseTuple(fields, "iLLIy#", &run->descriptor, &run->start, &run->position, &run->seed, &run->checksums,
                              &run->checksum_bytes))
            return 0;
        is_valid = run->start >= 0 && run->position >= 0 && (uint64_t)run->start % PAGE_BYTES == 0;
    }
    if (!is_valid) PyErr_SetString(PyExc_ValueError, "expected a size, and a few runs that start at a page");
    return is_valid;
}

static ssize_t read_some(int descriptor, uint8_t *out, size_t size, uint64_t offset) {
    ssize_t count;
    do count = pread(descriptor, out, size, (off_t)offset);
    while (count < 0 && errno == EINTR);
    return count;
}

/* `size` ends with a page, or with the file. */
static bool read_verified(const ar_page_run *run, uint64_t page, uint8_t *out, size_t size) {
    if (read_some(run->descriptor, out, size, (uint64_t)run->position + page * PAGE_BYTES) != (ssize_t)size) return false;
    for (size_t at = 0; at < size; at += PAGE_BYTES, page++) {
        uint32_t crc = ar_crc32c(out + at, (size_t)least(size - at, PAGE_BYTES)) ^ (run->seed + (uint32_t)page);
        if ((crc ? crc : 1) != ar_load32((const uint8_t *)run->checksums + 4 * page)) return false;
    }
    return true;
}

ssize_t ar_file_read(const ar_file *file, uint8_t *out, size_t size, uint64_t offset) {
    if (file->descriptor >= 0) return read_some(file->descriptor, out, size, offset);
    if (!size || offset >= (uint64_t)file->size) return 0;
    for (const ar_page_run *run = file->runs; run < file->runs + file->count; run++) {
        uint64_t page = (offset - (uint64_t)run->start) / PAGE_BYTES, pages = (uint64_t)run->checksum_bytes / 4;
        if (offset < (uint64_t)run->start || page >= pages) continue;
        uint64_t within = offset % PAGE_BYTES, left = (uint64_t)file->size - (offset - within);
        uint64_t whole = least(least(size, PIECE_BYTES) / PAGE_BYTES, pages - page) * PAGE_BYTES;
        if (!within && whole) {
            if (!read_verified(run, page, out, (size_t)least(whole, left))) break;
            return (ssize_t)least(whole, left);
        }
        uint8_t copy[PAGE_BYTES];
        if (!read_verified(run, page, copy, (size_t)least(PAGE_BYTES, left))) break;
        size = (size_t)least(size, least(PAGE_BYTES, left) - within);
        memcpy(out, copy + within, size);
        return (ssize_t)size;
    }
    errno = EIO;
    return -1;
}

static PyObject *read_pages(PyObject *Py_UNUSED(module), PyObject *args) {
    ar_file file;
    Py_buffer buffer;
    long long offset;
    if (!PyArg_ParseTuple(args, "O&w*L", ar_as_file, &file, &buffer, &offset)) return NULL;
    size_t filled = 0, size = (size_t)buffer.len;
    ssize_t count;
    PyThreadState *thread = PyEval_SaveThread();
    while ((count = ar_file_read(&file, (uint8_t *)buffer.buf + filled, size - filled, (uint64_t)offset + filled)) > 0)
        filled += (size_t)count;
    int error = errno;
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&buffer);
    errno = error;
    return count < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromSize_t(filled);
}

static PyMethodDef functions[] = {
    {"read_pages", read_pages, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int ar_add_pages(PyObject *module) { return PyModule_AddFunctions(module, functions); }
