/* A file that sections read: a plain one, or a remote one's pages in the shard cache, each verified as it is read. */
#ifndef AR_PAGES_H
#define AR_PAGES_H

#include "binding/binding.h"

#include <sys/types.h>

#define AR_MAX_RUNS 8

typedef struct {
    int descriptor;
    long long start, position; /* of the first page, in the remote file and in this one */
    unsigned int seed;
    const char *checksums;
    Py_ssize_t checksum_bytes;
} ar_page_run;

typedef struct {
    int descriptor; /* of a plain file, or else -1 */
    long long size;
    size_t count;
    ar_page_run runs[AR_MAX_RUNS];
} ar_file;

/* A converter for "O&", from a descriptor or from core.pyi's _Pages. The file lasts as long as the object. */
int ar_as_file(PyObject *object, void *file);

/* As pread, and without the GIL. It may read less than there is. A page that is missing or corrupt is EIO. */
ssize_t ar_file_read(const ar_file *file, uint8_t *out, size_t size, uint64_t offset);

#endif
