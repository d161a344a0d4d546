/* The parts of an Example, in every wire form that protobuf accepts: fields may repeat and come in any order.
 *
 * Values are measured first, which checks them, and copied later. A field that the schema does not have is an error
 * anywhere below the top level, since skipping it could drop values. */
#ifndef AR_PARSE_FEATURE_H
#define AR_PARSE_FEATURE_H

#include "kernels/parse/wire.h"

/* The field numbers of Feature's oneof. Values come out as ar_span, float and int64_t. */
typedef enum { AR_NO_KIND, AR_BYTES, AR_FLOAT, AR_INT64, AR_KIND_COUNT } ar_kind;

#define AR_FEATURES_TAG AR_TAG(1, AR_WIRE_SIZED)
#define AR_FEATURE_LISTS_TAG AR_TAG(2, AR_WIRE_SIZED)

static inline size_t ar_item_bytes(ar_kind kind) {
    return kind == AR_BYTES ? sizeof(ar_span) : kind == AR_FLOAT ? sizeof(float) : sizeof(int64_t);
}

typedef enum {
    AR_IN_RUN,     /* packed numbers, or the fields of one BytesList */
    AR_IN_FEATURE, /* a Feature message */
    AR_IN_ENTRY,   /* a map entry */
    AR_DECODED,    /* one number, already decoded */
} ar_form;

/* Values that have been checked and counted. */
typedef struct {
    union {
        const uint8_t *data;
        int64_t number; /* or the bits of a float */
    };
    uint32_t size, count;
    uint32_t steps; /* of a FeatureList */
    uint8_t kind, form;
} ar_values;

/* Walks the fields of a map entry's value, which is the concatenation of all the entry's value fields. */
typedef struct {
    ar_span entry, value;
} ar_parts;

typedef enum { AR_NEXT, AR_END, AR_BROKEN } ar_progress;

/* Takes one entry from the front of a Features or FeatureLists message. */
bool ar_read_entry(ar_span *map, ar_span *key, ar_span *entry);

/* Checks and counts the values of a Feature, or of the entry that holds one. */
bool ar_measure(ar_span source, ar_form form, ar_values *values);

/* Measures the next step of a FeatureList. Start with `(ar_parts){.entry = entry}`. */
ar_progress ar_next_step(ar_parts *steps, ar_values *values);

void ar_copy_from_record(const ar_values *values, void *out);

/* Writes exactly `values->count` items, even if another thread has changed the record since it was measured. */
static inline void ar_copy_values(const ar_values *values, void *out) {
    if (values->form != AR_DECODED) ar_copy_from_record(values, out);
    else if (values->kind == AR_FLOAT) memcpy(out, &values->number, sizeof(float));
    else memcpy(out, &values->number, sizeof(int64_t));
}

#endif
