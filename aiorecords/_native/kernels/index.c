#include "kernels/index.h"

#include "kernels/tfrecord.h"

#define MAX_DIGITS 18 /* so that the sum of two numbers fits */

static size_t past_blanks(ar_span text, size_t at) {
    while (at < text.size && (text.data[at] == ' ' || text.data[at] == '\t' || text.data[at] == '\r')) at++;
    return at;
}

/* Reads a number and the blanks after it. */
static bool take_number(ar_span text, size_t *at, int64_t *value) {
    size_t start = *at, end = start;
    for (*value = 0; end < text.size && text.data[end] >= '0' && text.data[end] <= '9'; end++) {
        if (end - start == MAX_DIGITS) return false;
        *value = *value * 10 + (text.data[end] - '0');
    }
    *at = past_blanks(text, end);
    return end > start;
}

ar_index_status ar_index_parse(ar_span text, int64_t *ends, size_t room, size_t *count) {
    int64_t end = 0, offset, length;
    *count = 0;
    for (size_t at = 0; (at = past_blanks(text, at)) < text.size; at++) {
        if (text.data[at] == '\n') continue;
        if (!take_number(text, &at, &offset) || !take_number(text, &at, &length)) return AR_INDEX_NOT_NUMBERS;
        if ((at < text.size && text.data[at] != '\n') || *count == room) return AR_INDEX_NOT_NUMBERS;
        if (offset != end) return AR_INDEX_NOT_ADJACENT;
        if (length < AR_FRAME_BYTES) return AR_INDEX_TOO_SHORT;
        ends[(*count)++] = end = offset + length;
    }
    return AR_INDEX_OK;
}

static uint8_t *put_number(uint8_t *out, uint64_t value, uint8_t separator) {
    uint8_t digits[20];
    size_t count = 0;
    do digits[count++] = (uint8_t)('0' + value % 10);
    while (value /= 10);
    while (count) *out++ = digits[--count];
    *out++ = separator;
    return out;
}

size_t ar_index_format(const int64_t *boundaries, size_t count, uint8_t *out) {
    uint8_t *end = out;
    for (size_t i = 1; i < count; i++) {
        uint64_t offset = (uint64_t)boundaries[i - 1];
        end = put_number(put_number(end, offset, ' '), (uint64_t)boundaries[i] - offset, '\n');
    }
    return (size_t)(end - out);
}
