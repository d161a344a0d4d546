#include "kernels/parse/feature.h"

#include "kernels/parse/varints.h"

#define FIRST_TAG AR_TAG(1, AR_WIRE_SIZED) /* an entry of a map, its key, a step, and a list's values */
#define VALUE_TAG AR_TAG(2, AR_WIRE_SIZED)

bool ar_read_entry(ar_span *map, ar_span *key, ar_span *entry) {
    ar_field field;
    if (!ar_read_field(map, &field) || field.tag != FIRST_TAG) return false;
    *entry = field.payload;
    *key = (ar_span){entry->data, 0};
    for (ar_span rest = *entry; rest.size;) {
        if (!ar_read_field(&rest, &field) || (field.tag != FIRST_TAG && field.tag != VALUE_TAG)) return false;
        if (field.tag == FIRST_TAG) *key = field.payload;
    }
    return true;
}

static inline __attribute__((always_inline)) ar_progress next_part(ar_parts *parts, ar_field *field) {
    while (!parts->value.size) {
        if (!parts->entry.size) return AR_END;
        if (!ar_read_field(&parts->entry, field)) return AR_BROKEN;
        if (field->tag == VALUE_TAG) parts->value = field->payload;
    }
    return ar_read_field(&parts->value, field) && (field->tag & 7) == AR_WIRE_SIZED ? AR_NEXT : AR_BROKEN;
}

static inline ar_parts parts_of(ar_span source, ar_form form) {
    return form == AR_IN_ENTRY ? (ar_parts){.entry = source} : (ar_parts){.value = source};
}

/* How many values one field of a list holds. An unpacked number is a run of one. */
static inline bool count_field(ar_kind kind, ar_field field, size_t *count) {
    *count = 1;
    if (field.tag != FIRST_TAG)
        return kind != AR_BYTES && field.tag == (kind == AR_FLOAT ? AR_TAG(1u, AR_WIRE_FIXED32) : AR_TAG(1u, AR_WIRE_VARINT));
    if (kind == AR_INT64) return ar_count_varints(field.payload, count);
    if (kind == AR_FLOAT) *count = field.payload.size / sizeof(float);
    return kind == AR_BYTES || field.payload.size % sizeof(float) == 0;
}

/* As ar_measure. `counted` is left where the lists that count begin: a change of kind discards those before it. */
static inline __attribute__((always_inline)) bool measure(ar_span source, ar_form form, ar_values *values, ar_parts *counted) {
    ar_parts parts = *counted = parts_of(source, form);
    ar_kind kind = AR_NO_KIND;
    ar_span run = {source.data, 0};
    size_t total = 0, runs = 0;
    for (;;) {
        ar_parts before = parts;
        ar_field list, field;
        ar_progress progress = next_part(&parts, &list);
        if (progress == AR_END) break;
        if (progress == AR_BROKEN || list.tag >> 3 >= AR_KIND_COUNT) return false;
        if (list.tag >> 3 != kind) {
            kind = (ar_kind)(list.tag >> 3);
            *counted = before;
            total = runs = run.size = 0;
        }
        if (kind == AR_BYTES) run = list.payload, runs++;
        for (size_t count; list.payload.size; total += count) {
            if (!ar_read_field(&list.payload, &field) || !count_field(kind, field, &count)) return false;
            if (kind != AR_BYTES) run = field.payload, runs++;
        }
    }
    if (runs <= 1) source = run, form = AR_IN_RUN;
    *values = (ar_values){{source.data}, (uint32_t)source.size, (uint32_t)total, 0, (uint8_t)kind, (uint8_t)form};
    return true;
}

bool ar_measure(ar_span source, ar_form form, ar_values *values) {
    ar_parts counted;
    return measure(source, form, values, &counted);
}

ar_progress ar_next_step(ar_parts *steps, ar_values *values) {
    ar_field field;
    ar_progress progress = next_part(steps, &field);
    if (progress != AR_NEXT) return progress;
    return field.tag == FIRST_TAG && ar_measure(field.payload, AR_IN_FEATURE, values) ? AR_NEXT : AR_BROKEN;
}

static inline size_t copy_run(ar_kind kind, ar_span run, void *out, size_t room) {
    if (kind == AR_INT64) return ar_decode_varints(run, out, room);
    size_t done = 0;
    if (kind == AR_FLOAT) {
        done = run.size / sizeof(float) < room ? run.size / sizeof(float) : room;
        memcpy(out, run.data, done * sizeof(float));
    } else {
        for (ar_field field; done < room && ar_read_field(&run, &field);) ((ar_span *)out)[done++] = field.payload;
    }
    return done;
}

static size_t copy_scattered(const ar_values *values, uint8_t *out) {
    ar_kind kind = values->kind;
    ar_values again;
    ar_parts parts;
    ar_field list, field;
    size_t done = 0;
    if (!measure((ar_span){values->data, values->size}, values->form, &again, &parts)) return 0;
    while (next_part(&parts, &list) == AR_NEXT) {
        if (kind == AR_BYTES) done += copy_run(kind, list.payload, out + done * sizeof(ar_span), values->count - done);
        while (kind != AR_BYTES && ar_read_field(&list.payload, &field))
            done += copy_run(kind, field.payload, out + done * ar_item_bytes(kind), values->count - done);
    }
    return done;
}

void ar_copy_from_record(const ar_values *values, void *out) {
    if (!values->count) return;
    size_t item = ar_item_bytes(values->kind);
    size_t done = values->form == AR_IN_RUN ? copy_run(values->kind, (ar_span){values->data, values->size}, out, values->count)
                                            : copy_scattered(values, out);
    if (done < values->count) memset((uint8_t *)out + done * item, 0, (values->count - done) * item);
}
