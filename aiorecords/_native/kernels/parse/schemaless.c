#include "kernels/parse/schemaless.h"

#include <stdlib.h>

#include "kernels/parse/short.h"

#define SLOTS_PER_NAME 4

static size_t *find_slot(const ar_inventory *inventory, const ar_key *key, bool in_lists) {
    /* The names come from the file. An address as the seed keeps it from choosing ones that collide. */
    for (size_t i = ar_hash_key(key, ar_stir((uintptr_t)inventory->slots));; i++) {
        size_t *slot = &inventory->slots[i & (inventory->name_room * SLOTS_PER_NAME - 1)];
        if (!*slot) return slot;
        const ar_name *name = &inventory->names[*slot - 1];
        if (ar_same_key(&name->key, key) && name->in_lists == in_lists) return slot;
    }
}

static bool grow_names(ar_inventory *inventory) {
    size_t room = inventory->name_room ? inventory->name_room * 2 : 16;
    ar_name *names = realloc(inventory->names, room * sizeof *names);
    if (names) inventory->names = names;
    free(inventory->slots);
    inventory->slots = calloc(room * SLOTS_PER_NAME, sizeof *inventory->slots);
    inventory->out_of_memory = !names || !inventory->slots;
    if (inventory->out_of_memory) return false;
    inventory->name_room = room;
    for (size_t i = 0; i < inventory->name_count; i++) *find_slot(inventory, &names[i].key, names[i].in_lists) = i + 1;
    return true;
}

static inline bool add_occurrence(ar_inventory *inventory, ar_name *name, const ar_values *values) {
    if (inventory->occurrence_count == inventory->occurrence_room) {
        size_t room = inventory->occurrence_room ? inventory->occurrence_room * 2 : 64;
        ar_occurrence *occurrences = realloc(inventory->occurrences, room * sizeof *occurrences);
        inventory->out_of_memory = !occurrences;
        if (!occurrences) return false;
        inventory->occurrences = occurrences;
        inventory->occurrence_room = room;
    }
    inventory->occurrences[inventory->occurrence_count++] =
        (ar_occurrence){*values, inventory->row_count, (size_t)(name - inventory->names), false};
    name->stop = inventory->occurrence_count;
    return true;
}

/* The name that an entry has, with what an earlier entry of the same record gave it set aside. */
static inline ar_name *begin_entry(ar_inventory *inventory, ar_key key, bool in_lists) {
    if (inventory->name_count == inventory->name_room && !grow_names(inventory)) return NULL;
    size_t *slot = find_slot(inventory, &key, in_lists);
    if (!*slot) {
        inventory->names[inventory->name_count] = (ar_name){.key = key, .in_lists = in_lists};
        *slot = ++inventory->name_count;
    }
    ar_name *name = &inventory->names[*slot - 1];
    for (size_t i = name->first; i < name->stop && inventory->occurrences[i].row == inventory->row_count; i++)
        inventory->occurrences[i].replaced = true;
    name->first = name->stop = inventory->occurrence_count;
    return name;
}

static inline bool read_short(ar_span *map, ar_short_entry *entry, ar_values *values) {
    if (!ar_read_short_entry(map->data, map->data + map->size, entry)) return false;
    ar_kind kind = (ar_kind)(entry->header >> 19 & 3);
    if (!kind || entry->header != ar_short_header(kind) || !ar_measure_short(entry->payload, kind, values)) return false;
    *map = ar_after(*map, (size_t)(entry->end - map->data));
    return true;
}

static bool add_entry(ar_inventory *inventory, ar_span *map, bool in_lists) {
    ar_values values;
    ar_short_entry found;
    if (!in_lists && read_short(map, &found, &values)) {
        ar_name *name = begin_entry(inventory, ar_make_key(found.key, 8), false);
        return name && add_occurrence(inventory, name, &values);
    }
    ar_span text, entry;
    if (!ar_read_entry(map, &text, &entry)) return false;
    ar_name *name = begin_entry(inventory, ar_make_key(text, (size_t)(entry.data + entry.size - text.data)), in_lists);
    if (!name) return false;
    if (!in_lists) return ar_measure(entry, AR_IN_ENTRY, &values) && add_occurrence(inventory, name, &values);
    ar_parts steps = {.entry = entry};
    for (ar_progress progress; (progress = ar_next_step(&steps, &values)) != AR_END;)
        if (progress == AR_BROKEN || !add_occurrence(inventory, name, &values)) return false;
    return name->first < name->stop || add_occurrence(inventory, name, &(ar_values){.kind = AR_STEPLESS});
}

static bool add_record(ar_inventory *inventory, ar_span record, bool with_lists) {
    if (record.size > AR_MAX_MESSAGE_BYTES) return false;
    for (ar_field field; record.size;) {
        if (!ar_read_field(&record, &field)) return false;
        bool in_lists = field.tag == AR_FEATURE_LISTS_TAG && with_lists;
        while ((field.tag == AR_FEATURES_TAG || in_lists) && field.payload.size)
            if (!add_entry(inventory, &field.payload, in_lists)) return false;
    }
    return true;
}

/* The group that an occurrence counts for, if any. */
static ar_group *group_of(const ar_inventory *inventory, const ar_occurrence *occurrence) {
    if (occurrence->replaced || occurrence->row >= inventory->row_count) return NULL;
    return &inventory->names[occurrence->name].groups[occurrence->values.kind];
}

void ar_inventory_scan(ar_inventory *inventory, const ar_span *records, size_t count, bool with_lists) {
    while (inventory->row_count < count && add_record(inventory, records[inventory->row_count], with_lists)) inventory->row_count++;
    for (size_t i = 0; i < inventory->occurrence_count; i++) {
        ar_group *group = group_of(inventory, &inventory->occurrences[i]);
        if (!group) continue;
        group->occurrence_count++;
        group->value_count += inventory->occurrences[i].values.count;
    }
}

void ar_inventory_copy(ar_inventory *inventory) {
    for (size_t i = 0; i < inventory->occurrence_count; i++) {
        const ar_occurrence *occurrence = &inventory->occurrences[i];
        ar_group *group = group_of(inventory, occurrence);
        if (!group) continue;
        int64_t start = *group->splits++;
        ar_copy_values(&occurrence->values, group->values + (size_t)start * ar_item_bytes(occurrence->values.kind));
        *group->splits = start + occurrence->values.count;
        *group->rows++ = (int64_t)occurrence->row;
    }
}

void ar_inventory_free(ar_inventory *inventory) {
    free(inventory->names);
    free(inventory->occurrences);
    free(inventory->slots);
}
