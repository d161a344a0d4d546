#include "kernels/json.h"

#include "kernels/text.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The sizes of CPython's objects. Parsers share short keys among objects, so those cost only their entry. */
enum { SLOT_BYTES = 9, NUMBER_BYTES = 32, STRING_BYTES = 56, LIST_BYTES = 72, DICT_BYTES = 64 };
enum { FIRST_ENTRIES_BYTES = 64, ENTRY_BYTES = 24, SHARED_KEY_BYTES = 32 };

enum { USUAL_NUMBER_BYTES = 40 };

typedef struct {
    const uint8_t *at, *end;
    ar_json_facts facts;
} scanner;

static inline bool is_space(uint8_t byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

static inline const uint8_t *after_space(const uint8_t *at, const uint8_t *end) {
    while (at < end && is_space(*at)) at++;
    return at;
}

static inline bool take(scanner *s, uint8_t byte) {
    if (s->at == s->end || *s->at != byte) return false;
    s->at++;
    return true;
}

static inline bool take_token(scanner *s, uint8_t byte) {
    s->at = after_space(s->at, s->end);
    return take(s, byte);
}

static inline bool take_word(scanner *s, const char *word) {
    while (*word && take(s, (uint8_t)*word)) word++;
    return !*word;
}

static inline size_t take_digits(scanner *s) {
    const uint8_t *start = s->at;
    while (s->at < s->end && (unsigned)(*s->at - '0') < 10) s->at++;
    return (size_t)(s->at - start);
}

static inline ar_json_status valid_if(bool is_valid) { return is_valid ? AR_JSON_OK : AR_JSON_INVALID; }

static inline ar_json_status scan_number(scanner *s) {
    const uint8_t *start = s->at;
    bool is_negative = take(s, '-'), is_integer = true;
    size_t digits = take(s, '0') ? 1 : take_digits(s);
    s->facts.nbytes += NUMBER_BYTES;
    if (!digits) {
        s->facts.is_unusual = true;
        return valid_if(!is_negative && take(s, 'N') ? take_word(s, "aN") : take_word(s, "Infinity"));
    }
    if (take(s, '.')) {
        is_integer = false;
        if (!take_digits(s)) return AR_JSON_INVALID;
    }
    if (take(s, 'e') || take(s, 'E')) {
        is_integer = false;
        if (!take(s, '+')) take(s, '-');
        if (!take_digits(s)) return AR_JSON_INVALID;
    }
    s->facts.is_unusual |= s->at - start > USUAL_NUMBER_BYTES;
    return is_integer && digits > AR_JSON_MAX_DIGITS ? AR_JSON_TOO_MANY_DIGITS : AR_JSON_OK;
}

/* The first quote, backslash or control character, or else `end`. ORs the bytes before it, and a few more, into `seen`.
 * Flipping bit 1 puts the quote just above the control characters, so that one comparison finds both. */
static inline const uint8_t *find_special(const uint8_t *at, const uint8_t *end, uint64_t *seen) {
#ifdef __SSE2__ /* Every x86-64 has it. */
    for (; end - at >= 16; at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at), flipped = _mm_xor_si128(bytes, _mm_set1_epi8(0x02));
        __m128i low = _mm_cmpeq_epi8(_mm_min_epu8(flipped, _mm_set1_epi8(0x20)), flipped);
        unsigned found = (unsigned)_mm_movemask_epi8(_mm_or_si128(low, _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'))));
        if (_mm_movemask_epi8(bytes)) *seen |= 0x80;
        if (found) return at + __builtin_ctz(found);
    }
#endif
    for (;; at += 8) {
        uint64_t word = ar_text_word(at, end); /* Its zeros from `end` on are control characters. */
        uint64_t flipped = word ^ AR_EACH_BYTE(0x02);
        uint64_t found = ((flipped - AR_EACH_BYTE(0x21)) & ~word & AR_EACH_BYTE(0x80)) | ar_first_equal(word, '\\');
        *seen |= word;
        if (found) return at + __builtin_ctzll(found) / 8;
    }
}

/* The UTF-16 unit of the escape after a backslash, 0 for one of a single letter, or -1 if it is invalid. */
static inline int take_escape(scanner *s) {
    if (s->at == s->end) return -1;
    switch (*s->at) {
        case '"': case '\\': case '/': case 'b': case 'f': case 'n': case 'r': case 't': s->at++; return 0;
        case 'u': s->at++; break;
        default: return -1;
    }
    int unit = 0;
    for (int i = 0; i < 4; i++, s->at++) {
        if (s->at == s->end) return -1;
        unsigned digit = (unsigned)(*s->at - '0'), letter = (unsigned)((*s->at | 0x20) - 'a');
        if (digit >= 10 && letter >= 6) return -1;
        unit = unit << 4 | (int)(digit < 10 ? digit : letter + 10);
    }
    return unit;
}

/* From after the opening quote. Python gives every character of a string the width of its widest. */
static inline ar_json_status scan_string(scanner *s, bool is_key) {
    const uint8_t *start = s->at;
    uint64_t seen = 0;
    int64_t surplus = 0; /* bytes that start no character */
    int width_bits = 0;
    for (;;) {
        s->at = find_special(s->at, s->end, &seen);
        if (take(s, '"')) break;
        const uint8_t *escape = s->at;
        int unit = take(s, '\\') ? take_escape(s) : -1;
        if (unit < 0) return AR_JSON_INVALID;
        surplus += s->at - escape - (unit >> 10 != 0xDC00 >> 10);
        width_bits |= (unit > 0xFF) | (unit >> 10 == 0xD800 >> 10) << 1;
    }
    if (seen & AR_EACH_BYTE(0x80)) {
        if (!ar_is_utf8(start, s->at)) return AR_JSON_NOT_UTF8;
        uint8_t highest = 0;
        for (const uint8_t *at = start, *end = s->at; at < end; at++) {
            highest = *at > highest ? *at : highest;
            surplus += (*at & 0xC0) == 0x80;
        }
        width_bits |= (highest >= 0xC4) | (highest >= 0xF0) << 1;
    }
    int64_t size = s->at - 1 - start, width = width_bits > 1 ? 4 : width_bits + 1;
    if (!is_key || size > SHARED_KEY_BYTES) s->facts.nbytes += STRING_BYTES + (size - surplus) * width;
    return AR_JSON_OK;
}

static inline ar_json_status scan_scalar(scanner *s) {
    if (take(s, '"')) return scan_string(s, false);
    if (take(s, 't')) return valid_if(take_word(s, "rue"));
    if (take(s, 'f')) return valid_if(take_word(s, "alse"));
    if (take(s, 'n')) return valid_if(take_word(s, "ull"));
    return scan_number(s);
}

static inline ar_json_status scan_key(scanner *s) {
    s->facts.nbytes += ENTRY_BYTES;
    ar_json_status status = take_token(s, '"') ? scan_string(s, true) : AR_JSON_INVALID;
    return status ? status : valid_if(take_token(s, ':'));
}

static inline ar_json_status scan_value(scanner *s) {
    uint8_t closers[AR_JSON_MAX_DEPTH];
    size_t depth = 0;
    ar_json_status status;
    do {
        if (depth && closers[depth - 1] == '}' && (status = scan_key(s))) return status;
        s->facts.nbytes += SLOT_BYTES;
        bool is_object = take_token(s, '{');
        if (is_object || take(s, '[')) {
            if (depth == AR_JSON_MAX_DEPTH) return AR_JSON_TOO_DEEP;
            s->facts.nbytes += is_object ? DICT_BYTES : LIST_BYTES;
            closers[depth] = is_object ? '}' : ']';
            if (!take_token(s, closers[depth])) {
                s->facts.nbytes += is_object ? FIRST_ENTRIES_BYTES : 0;
                depth++;
                continue;
            }
        } else if ((status = scan_scalar(s))) {
            return status;
        }
        for (; depth && !take_token(s, ','); depth--)
            if (!take(s, closers[depth - 1])) return AR_JSON_INVALID;
    } while (depth);
    return AR_JSON_OK;
}

ar_json_status ar_scan_json(const uint8_t **at, const uint8_t *end, ar_json_facts *facts) {
    scanner s = {*at, end, *facts};
    ar_json_status status = scan_value(&s);
    *at = s.at;
    *facts = s.facts;
    return status;
}

ar_json_status ar_split_json_lines(ar_json_lines *lines) {
    const uint8_t *start = lines->text.data, *end = start + lines->text.size, *at = start;
    ar_json_status status = AR_JSON_OK;
    size_t count = 0, used_lines = 0;
    while (at < end && (size_t)(at - start) < lines->stop && count < lines->capacity) {
        const uint8_t *newline = memchr(at, '\n', (size_t)(end - at));
        const uint8_t *line_end = newline ? newline : end, *next = newline ? newline + 1 : end, *text = at;
        line_end -= line_end > at && line_end[-1] == '\r';
        if ((size_t)(line_end - at) > lines->max_line_bytes) status = AR_JSON_TOO_LONG;
        if (status || !(newline || lines->is_final)) break;
        /* Files that were joined with `cat` keep their byte-order marks. */
        while (line_end - text >= 3 && !memcmp(text, "\xEF\xBB\xBF", 3)) text += 3;
        const uint8_t *value = after_space(text, line_end), *value_end = value;
        if (value < line_end) {
            ar_json_facts facts = {.is_unusual = !newline};
            status = ar_scan_json(&value_end, line_end, &facts);
            if (!status && after_space(value_end, line_end) < line_end) status = AR_JSON_INVALID;
            if (!status && lines->needs_objects && *value != '{') status = AR_JSON_NOT_OBJECT;
            if (status) break;
            ar_row row = lines->next;
            row.start += text - start;
            row.length = next - text;
            row.offset += at - start;
            row.number += row.number >= 0 ? (int64_t)used_lines : 0;
            /* The text is held until the value is made. */
            int64_t packed_bytes = row.length + (int64_t)(sizeof row + sizeof facts);
            if (facts.nbytes < packed_bytes) facts.nbytes = packed_bytes;
            lines->rows[count] = row;
            lines->facts[count++] = facts;
        }
        used_lines++;
        at = next;
    }
    lines->count = count;
    lines->used_bytes = (size_t)(at - start);
    lines->used_lines = used_lines;
    return status;
}
