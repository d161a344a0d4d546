/* Every feature of some records, where no spec says what to look for. The cost is linear in what the records hold. */
#ifndef AR_PARSE_SURVEY_H
#define AR_PARSE_SURVEY_H

#include "kernels/parse/feature.h"
#include "kernels/parse/keys.h"

/* A feature list of no steps is seen once, as if it were of one more kind. */
enum { AR_STEPLESS = AR_KIND_COUNT, AR_GROUP_COUNT };

/* The sightings of one name with one kind. The caller points the three outputs at enough room before the copy. */
typedef struct {
    size_t sighting_count, value_count;
    int64_t *rows, *splits; /* the record of each sighting, and where its values start, with one more for the end */
    uint8_t *values;
} ar_group;

typedef struct {
    ar_key key;
    bool in_lists;
    size_t first, stop; /* the sightings that its latest entry gave */
    ar_group groups[AR_GROUP_COUNT];
} ar_name;

/* A feature in one record, or one step of a feature list. */
typedef struct {
    ar_values values;
    size_t row, name;
    bool replaced;
} ar_sighting;

typedef struct {
    ar_name *names;
    ar_sighting *sightings;
    size_t *slots; /* an open-addressed table of name numbers, counted from 1 */
    size_t name_count, name_room, sighting_count, sighting_room;
    size_t row_count; /* the records before the first malformed one */
    bool out_of_memory;
} ar_survey;

/* Start from a zeroed survey. */
void ar_survey_records(ar_survey *survey, const ar_span *records, size_t count, bool with_lists);
void ar_survey_copy(ar_survey *survey);
void ar_survey_free(ar_survey *survey);

#endif
