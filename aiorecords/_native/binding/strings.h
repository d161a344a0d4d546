/* Turning spans into bytes objects. */
#ifndef AR_STRINGS_H
#define AR_STRINGS_H

#include "binding/binding.h"

/* Large values that have been allocated but not yet copied. Start from a zeroed one. */
typedef struct {
    struct ar_late_copy {
        char *target;
        ar_span source;
    } *copies;
    size_t count, room, bytes;
} ar_late_copies;

/* A list with a bytes object for each span. A span with no data stands for item `size` of the tuple `fills`.
 * Nobody may see the list before ar_finish_copies. */
PyObject *ar_new_strings(const ar_span *spans, size_t count, PyObject *fills, ar_late_copies *late);

/* Makes the copies if `wanted`, without the GIL if they are worth it, and frees the list of them. */
void ar_finish_copies(ar_late_copies *late, bool wanted);

#endif
