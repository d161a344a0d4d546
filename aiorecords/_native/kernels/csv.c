/* Rows are converted in one optimistic pass. Only a row that fails it is measured, to tell what is wrong. */
#include "kernels/csv_values.h"

static inline bool is_space(const ar_csv_dialect *dialect, uint8_t byte) {
    return (byte == ' ' || byte == '\t') && byte != dialect->delimiter;
}

static inline const uint8_t *skip_spaces(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end) {
    while (at < end && is_space(dialect, *at)) at++;
    return at;
}

static inline bool ends_field(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end) {
    return at == end || *at == dialect->delimiter || *at == '\n' || *at == '\r';
}

static inline ar_csv_status quoted_field(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end,
                                         ar_csv_field *field) {
    *field = (ar_csv_field){.start = at, .is_quoted = true};
    for (;; at += 2) {
        at = memchr(at, '"', (size_t)(end - at));
        if (!at) return AR_CSV_UNCLOSED_QUOTE;
        if (end - at < 2 || at[1] != '"') break;
        field->has_doubled_quotes = true;
    }
    field->end = at;
    field->next = skip_spaces(dialect, at + 1, end);
    return ends_field(dialect, field->next, end) ? AR_CSV_OK : AR_CSV_STRAY_QUOTE;
}

static inline __attribute__((always_inline)) ar_csv_status next_field(const ar_csv_dialect *dialect, const uint8_t *at,
                                                                      const uint8_t *end, ar_csv_field *field) {
    const uint8_t *first = skip_spaces(dialect, at, end);
    if (first < end && *first == '"' && dialect->has_quotes) return quoted_field(dialect, first + 1, end, field);
    uint64_t seen = 0;
    const uint8_t *next = ar_find_break(first, end, dialect->delimiter, &seen);
    *field = (ar_csv_field){.start = at, .end = next, .next = next, .is_ascii = !(seen & AR_EACH_BYTE(0x80))};
    if (dialect->trims_spaces)
        for (field->start = first; field->end > first && is_space(dialect, field->end[-1]);) field->end--;
    return AR_CSV_OK;
}

ar_csv_status ar_csv_next_field(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end, ar_csv_field *field) {
    return next_field(dialect, at, end, field);
}

ar_csv_status ar_csv_measure(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end, bool is_final,
                             ar_csv_shape *shape) {
    const uint8_t *start = at;
    ar_csv_status unfinished = AR_CSV_INCOMPLETE;
    /* Nothing past the limit and a CRLF is looked at, or the answer would depend on how much text has arrived. */
    if (end - at > 2 && (size_t)(end - at - 2) > dialect->max_row_bytes) {
        end = at + dialect->max_row_bytes + 2;
        is_final = false;
        unfinished = AR_CSV_TOO_LONG;
    }
    *shape = (ar_csv_shape){.is_blank = true};
    ar_csv_field field;
    for (;; at = field.next + 1) {
        ar_csv_status status = ar_csv_next_field(dialect, at, end, &field);
        if (status) return status == AR_CSV_UNCLOSED_QUOTE && !is_final ? unfinished : status;
        shape->is_blank &= skip_spaces(dialect, field.start, field.end) == field.end;
        if (field.next == end || *field.next != dialect->delimiter) break;
        shape->field_count++;
    }
    shape->next = ar_skip_break(field.next, end, is_final);
    if (!shape->next) return unfinished;
    if ((size_t)(field.next - start) > dialect->max_row_bytes) return AR_CSV_TOO_LONG;
    /* A single "" is how writers keep the empty value of a single column from being a blank line. */
    if (++shape->field_count == 1 && field.is_quoted) shape->is_blank = false;
    return AR_CSV_OK;
}

/* Converts one field, and moves `*at` to the byte after it. */
static inline __attribute__((always_inline)) ar_csv_status convert_field(const ar_csv_parser *parser,
                                                                         const ar_csv_dialect *dialect,
                                                                         const ar_csv_column *column, uint8_t *item,
                                                                         const uint8_t **at, const uint8_t *end) {
    if (column->kind >= AR_CSV_SIGNED && column->kind <= AR_CSV_FLOAT) {
        /* A plain number shows where it ends, so it needs no search for the delimiter. NUL is no mark in a number. */
        ar_decimal number;
        const uint8_t *next = ar_scan_decimal(*at, end, dialect->decimal, &number);
        if (next && ends_field(dialect, next, end) && (dialect->decimal || !number.has_mark) &&
            !(dialect->missing_count && ar_csv_is_listed(&parser->dialect, *at, next))) {
            *at = next;
            return ar_csv_store_number(column, &number, item);
        }
    }
    ar_csv_field field;
    ar_csv_status status = next_field(dialect, *at, end, &field);
    if (status) return status;
    *at = field.next;
    if (column->kind == AR_CSV_IGNORED) return AR_CSV_OK;
    bool is_ready = column->kind == AR_CSV_BYTES || (column->kind == AR_CSV_STR && field.is_ascii);
    if (!is_ready || field.has_doubled_quotes || field.start == field.end || dialect->missing_count) {
        ar_csv_field copy = field; /* Giving away the address of `field` would keep it out of registers. */
        return ar_csv_store(parser, column, &copy, item);
    }
    memcpy(item, &(ar_csv_text){field.start - parser->base, field.end - field.start}, sizeof(ar_csv_text));
    return AR_CSV_OK;
}

/* Converts a row's fields, and moves `*at` to its line break. */
static ar_csv_status convert_row(ar_csv_parser *parser, const uint8_t **row_at, const uint8_t *end) {
    /* Copies, which the compiler knows that no store to an item can change. */
    ar_csv_dialect dialect = parser->dialect;
    const ar_csv_column *column = parser->columns, *last = column + parser->column_count - 1;
    const uint8_t *at = *row_at;
    size_t row = parser->row;
    if (dialect.decimal == dialect.delimiter) dialect.decimal = 0; /* Then it is a mark only inside quotes. */
    for (;; column++, at++) {
        ar_csv_status status = convert_field(parser, &dialect, column, column->items + row * column->item_size, &at, end);
        if (status) {
            parser->bad_column = (size_t)(column - parser->columns);
            return status;
        }
        bool has_more = at < end && *at == dialect.delimiter;
        if (has_more == (column == last)) return AR_CSV_FIELD_COUNT;
        if (!has_more) break;
    }
    *row_at = at;
    return AR_CSV_OK;
}

static bool may_be_blank(const ar_csv_dialect *dialect, const uint8_t *at, const uint8_t *end) {
    while (at < end && (*at == dialect->delimiter || *at == '"' || is_space(dialect, *at))) at++;
    return ends_field(dialect, at, end);
}

static ar_csv_status parse_row(ar_csv_parser *parser, const uint8_t **at, const uint8_t *end, bool is_final) {
    const ar_csv_dialect *dialect = &parser->dialect;
    ar_csv_shape *shape = &parser->shape;
    if (dialect->skips_blank_rows && may_be_blank(dialect, *at, end) &&
        !ar_csv_measure(dialect, *at, end, is_final, shape) && shape->is_blank) {
        *at = shape->next;
        return AR_CSV_OK;
    }
    const uint8_t *row_end = *at;
    ar_csv_status status = convert_row(parser, &row_end, end);
    const uint8_t *next = status ? NULL : ar_skip_break(row_end, end, is_final);
    if (next && (size_t)(row_end - *at) <= dialect->max_row_bytes) {
        *at = next;
        parser->row++;
        return AR_CSV_OK;
    }
    ar_csv_status form = ar_csv_measure(dialect, *at, end, is_final, shape);
    if (form) parser->bad_column = shape->field_count;
    return form ? form : shape->field_count != parser->column_count ? AR_CSV_FIELD_COUNT : status;
}

ar_csv_status ar_csv_parse_rows(ar_csv_parser *parser, const uint8_t **at, const uint8_t *end, bool is_final) {
    ar_csv_status status = AR_CSV_OK;
    while (!status && *at < end && parser->row < parser->capacity) status = parse_row(parser, at, end, is_final);
    return status;
}

ar_csv_status ar_csv_parse_record(ar_csv_parser *parser, const uint8_t *at, const uint8_t *end) {
    size_t row = parser->row;
    ar_csv_status status = parse_row(parser, &at, end, true);
    if (status || at == end) return status;
    parser->row = row;
    return AR_CSV_SEVERAL_ROWS;
}

size_t ar_csv_unescape(const uint8_t *value, size_t size, uint8_t *out) {
    size_t kept = 0;
    for (size_t i = 0; i < size; i += 1 + (value[i] == '"')) out[kept++] = value[i];
    return kept;
}
