/* Where parsed values go: numbers into blocks, and spans into bytes objects. */
#ifndef AR_OUTPUTS_H
#define AR_OUTPUTS_H

#include "binding/binding.h"

/* How far into its block a column starts. Large blocks start on a page, and columns written side by side from there
 * would all fight for one set of the CPU's cache. */
static inline size_t ar_column_padding(size_t size, size_t column) { return size < 4096 ? 0 : column % 64 * 64; }

/* Large values that have been allocated but not yet copied. Start from a zeroed one. */
typedef struct {
    struct ar_late_copy {
        char *target;
        ar_span source;
    } *copies;
    size_t count, room, bytes;
} ar_late_copies;

/* A bytes object, which nobody may see before ar_finish_copies. */
PyObject *ar_new_string(ar_span span, ar_late_copies *late);

/* A numpy array with a bytes object for each span. A span with no data stands for item `size` of the tuple `fills`.
 * Nobody may see the array before ar_finish_copies. */
PyObject *ar_new_strings(const ar_span *spans, size_t count, PyObject *fills, ar_late_copies *late);

/* Makes the copies if `wanted`, without the GIL if they are worth it, and frees the list of them. */
void ar_finish_copies(ar_late_copies *late, bool wanted);

#endif
