/* Checks JSON against the grammar of Python's `json` and estimates its size, without making its values. */
#ifndef AR_JSON_H
#define AR_JSON_H

#include <stdbool.h>

#include "kernels/records.h"

/* formats/jsonl/problems.py names the same values. */
#define AR_JSON_MAX_DEPTH 128
#define AR_JSON_MAX_DIGITS 4300

typedef enum {
    AR_JSON_OK,
    AR_JSON_INVALID,
    AR_JSON_TOO_DEEP,
    AR_JSON_TOO_MANY_DIGITS,
    AR_JSON_NOT_UTF8,
    /* Only for lines: */
    AR_JSON_TOO_LONG,
    AR_JSON_NOT_OBJECT,
} ar_json_status;

typedef struct {
    int64_t nbytes; /* about what the value takes as Python objects */
    /* It has NaN, an infinity, or a number so long that a fast parser may get it wrong. Or its line has no LF, and so
     * would run into the next. */
    int64_t is_unusual;
} ar_json_facts;

/* Moves `*at` past one value and the whitespace before it, or to where that stops being valid. Adds to `facts`. */
ar_json_status ar_scan_json(const uint8_t **at, const uint8_t *end, ar_json_facts *facts);

typedef struct {
    ar_span text;
    bool is_final; /* the end of `text` ends a line */
    bool needs_objects;
    size_t max_line_bytes;
    size_t stop; /* no line that starts here or later is taken */
    ar_row next; /* the row for a line at the start of `text`. Its number counts lines, blank ones too */
    ar_row *rows;
    ar_json_facts *facts;
    size_t capacity;
    size_t count, used_bytes, used_lines; /* the result */
} ar_json_lines;

/* Fills `rows` and `facts` up to the first line that is invalid or incomplete. A row has its line's LF, if any. */
ar_json_status ar_split_json_lines(ar_json_lines *lines);

#endif
