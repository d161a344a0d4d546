#include "kernels/parse/survey.h"

#include <stdlib.h>

#include "kernels/parse/short.h"

#define SLOTS_PER_NAME 4

static size_t *find_slot(const ar_survey *survey, const ar_key *key, bool in_lists) {
    /* The names come from the file. An address as the seed keeps it from choosing ones that collide. */
    for (size_t i = ar_hash_key(key, ar_stir((uintptr_t)survey->slots));; i++) {
        size_t *slot = &survey->slots[i & (survey->name_room * SLOTS_PER_NAME - 1)];
        if (!*slot) return slot;
        const ar_name *name = &survey->names[*slot - 1];
        if (ar_same_key(&name->key, key) && name->in_lists == in_lists) return slot;
    }
}

static bool grow_names(ar_survey *survey) {
    size_t room = survey->name_room ? survey->name_room * 2 : 16;
    ar_name *names = realloc(survey->names, room * sizeof *names);
    if (names) survey->names = names;
    free(survey->slots);
    survey->slots = calloc(room * SLOTS_PER_NAME, sizeof *survey->slots);
    survey->out_of_memory = !names || !survey->slots;
    if (survey->out_of_memory) return false;
    survey->name_room = room;
    for (size_t i = 0; i < survey->name_count; i++) *find_slot(survey, &names[i].key, names[i].in_lists) = i + 1;
    return true;
}

static inline bool add_sighting(ar_survey *survey, ar_name *name, const ar_values *values) {
    if (survey->sighting_count == survey->sighting_room) {
        size_t room = survey->sighting_room ? survey->sighting_room * 2 : 64;
        ar_sighting *sightings = realloc(survey->sightings, room * sizeof *sightings);
        survey->out_of_memory = !sightings;
        if (!sightings) return false;
        survey->sightings = sightings;
        survey->sighting_room = room;
    }
    survey->sightings[survey->sighting_count++] = (ar_sighting){*values, survey->row_count, (size_t)(name - survey->names), false};
    name->stop = survey->sighting_count;
    return true;
}

/* The name that an entry has, with what an earlier entry of the same record gave it set aside. */
static inline ar_name *begin_entry(ar_survey *survey, ar_key key, bool in_lists) {
    if (survey->name_count == survey->name_room && !grow_names(survey)) return NULL;
    size_t *slot = find_slot(survey, &key, in_lists);
    if (!*slot) {
        survey->names[survey->name_count] = (ar_name){.key = key, .in_lists = in_lists};
        *slot = ++survey->name_count;
    }
    ar_name *name = &survey->names[*slot - 1];
    for (size_t i = name->first; i < name->stop && survey->sightings[i].row == survey->row_count; i++)
        survey->sightings[i].replaced = true;
    name->first = name->stop = survey->sighting_count;
    return name;
}

static inline bool read_short(ar_span *map, ar_short_entry *entry, ar_values *values) {
    if (!ar_read_short_entry(map->data, map->data + map->size, entry)) return false;
    ar_kind kind = (ar_kind)(entry->header >> 19 & 3);
    if (!kind || entry->header != ar_short_header(kind) || !ar_measure_short(entry->payload, kind, values)) return false;
    *map = ar_after(*map, (size_t)(entry->end - map->data));
    return true;
}

static bool add_entry(ar_survey *survey, ar_span *map, bool in_lists) {
    ar_values values;
    ar_short_entry found;
    if (!in_lists && read_short(map, &found, &values)) {
        ar_name *name = begin_entry(survey, ar_make_key(found.key, 8), false);
        return name && add_sighting(survey, name, &values);
    }
    ar_span text, entry;
    if (!ar_read_entry(map, &text, &entry)) return false;
    ar_name *name = begin_entry(survey, ar_make_key(text, (size_t)(entry.data + entry.size - text.data)), in_lists);
    if (!name) return false;
    if (!in_lists) return ar_measure(entry, AR_IN_ENTRY, &values) && add_sighting(survey, name, &values);
    ar_parts steps = {.entry = entry};
    for (ar_progress progress; (progress = ar_next_step(&steps, &values)) != AR_END;)
        if (progress == AR_BROKEN || !add_sighting(survey, name, &values)) return false;
    return name->first < name->stop || add_sighting(survey, name, &(ar_values){.kind = AR_STEPLESS});
}

static bool add_record(ar_survey *survey, ar_span record, bool with_lists) {
    if (record.size > AR_MAX_MESSAGE_BYTES) return false;
    for (ar_field field; record.size;) {
        if (!ar_read_field(&record, &field)) return false;
        bool in_lists = field.tag == AR_FEATURE_LISTS_TAG && with_lists;
        while ((field.tag == AR_FEATURES_TAG || in_lists) && field.payload.size)
            if (!add_entry(survey, &field.payload, in_lists)) return false;
    }
    return true;
}

/* The group that a sighting counts for, if any. */
static ar_group *group_of(const ar_survey *survey, const ar_sighting *sighting) {
    if (sighting->replaced || sighting->row >= survey->row_count) return NULL;
    return &survey->names[sighting->name].groups[sighting->values.kind];
}

void ar_survey_records(ar_survey *survey, const ar_span *records, size_t count, bool with_lists) {
    while (survey->row_count < count && add_record(survey, records[survey->row_count], with_lists)) survey->row_count++;
    for (size_t i = 0; i < survey->sighting_count; i++) {
        ar_group *group = group_of(survey, &survey->sightings[i]);
        if (!group) continue;
        group->sighting_count++;
        group->value_count += survey->sightings[i].values.count;
    }
}

void ar_survey_copy(ar_survey *survey) {
    for (size_t i = 0; i < survey->sighting_count; i++) {
        const ar_sighting *sighting = &survey->sightings[i];
        ar_group *group = group_of(survey, sighting);
        if (!group) continue;
        int64_t start = *group->splits++;
        ar_copy_values(&sighting->values, group->values + (size_t)start * ar_item_bytes(sighting->values.kind));
        *group->splits = start + sighting->values.count;
        *group->rows++ = (int64_t)sighting->row;
    }
}

void ar_survey_free(ar_survey *survey) {
    free(survey->names);
    free(survey->sightings);
    free(survey->slots);
}
