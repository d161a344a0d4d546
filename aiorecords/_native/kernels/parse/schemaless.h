/* Every feature of some records, where no spec says what to look for. The cost is linear in what the records hold. */
#ifndef AR_PARSE_SCHEMALESS_H
#define AR_PARSE_SCHEMALESS_H

#include "kernels/parse/feature.h"
#include "kernels/parse/keys.h"

/* A feature list of no steps is seen once, as if it were of one more kind. */
enum { AR_STEPLESS = AR_KIND_COUNT, AR_GROUP_COUNT };

/* The occurrences of one name with one kind. The caller points the three outputs at enough room before the copy. */
typedef struct {
    size_t occurrence_count, value_count;
    int64_t *rows, *splits; /* the record of each occurrence, and where its values start, with one more for the end */
    uint8_t *values;
} ar_group;

typedef struct {
    ar_key key;
    bool in_lists;
    size_t first, stop; /* the occurrences that its latest entry gave */
    ar_group groups[AR_GROUP_COUNT];
} ar_name;

/* A feature in one record, or one step of a feature list. */
typedef struct {
    ar_values values;
    size_t row, name;
    bool replaced;
} ar_occurrence;

typedef struct {
    ar_name *names;
    ar_occurrence *occurrences;
    size_t *slots; /* an open-addressed table of name numbers, counted from 1 */
    size_t name_count, name_room, occurrence_count, occurrence_room;
    size_t row_count; /* the records before the first malformed one */
    bool out_of_memory;
} ar_inventory;

/* Start from a zeroed inventory. */
void ar_inventory_scan(ar_inventory *inventory, const ar_span *records, size_t count, bool with_lists);
void ar_inventory_copy(ar_inventory *inventory);
void ar_inventory_free(ar_inventory *inventory);

#endif
