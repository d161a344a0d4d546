/* The headers of tar archives: v7, ustar, GNU and PAX. */
#ifndef AR_TAR_H
#define AR_TAR_H

#include <stdbool.h>

#include "kernels/records.h"

#define AR_TAR_BLOCK 512
#define AR_TAR_MAX_HEADERS (1 << 20) /* bytes before one member's data */
#define AR_TAR_JOINED_NAME 256       /* a ustar prefix, a slash and a name */

/* formats/tar/splitter.py names the same values. */
typedef enum {
    AR_TAR_MEMBER,
    AR_TAR_NEEDS_MORE,
    AR_TAR_ZEROS,
    AR_TAR_BAD_HEADER,
    AR_TAR_BAD_PAX,
    AR_TAR_LONG_HEADERS,
    AR_TAR_GLOBAL_OVERRIDE,
} ar_tar_status;
typedef enum { AR_TAR_FILE, AR_TAR_SPARSE, AR_TAR_CONTINUED, AR_TAR_LINK, AR_TAR_OTHER } ar_tar_kind;

typedef struct {
    ar_tar_kind kind;
    ar_span name; /* in the data, or in `joined` */
    bool has_long_name;
    size_t at; /* of a member, where its data starts; else how many bytes are needed, or where the bad header is */
    uint64_t size;
    uint8_t joined[AR_TAR_JOINED_NAME];
} ar_tar_member;

static inline uint64_t ar_tar_padded(uint64_t size) { return (size + AR_TAR_BLOCK - 1) / AR_TAR_BLOCK * AR_TAR_BLOCK; }

/* Reads the headers at the start of `data`: any extended ones, and then the member's own. */
ar_tar_status ar_tar_read(ar_span data, ar_tar_member *member);

/* How much of a name is its key. 0 if it has none, or if it is hidden or like `__meta__`, which have rules of their own. */
size_t ar_tar_key_size(ar_span name);

/* Where to go on after the unusable header that `data` starts with. That may lie past its end. */
uint64_t ar_tar_resync(ar_span data);

#endif
