#include "kernels/tar.h"

#include <string.h>

#define BLOCK AR_TAR_BLOCK
#define MAX_SIZE ((uint64_t)1 << 56) /* so that sums of sizes and offsets fit */

/* Where a header's fields are. */
enum { SIZE = 124, CHECKSUM = 148, TYPE = 156, MAGIC = 257, PREFIX = 345, MORE_SPARSE = 482, STILL_MORE_SPARSE = 504 };

/* What extended headers say about the member after them. */
typedef struct {
    ar_span path, sparse_path, long_name;
    uint64_t size;
    bool has_size, is_sparse;
} overrides;

static ar_span after(ar_span data, size_t at) { return (ar_span){data.data + at, data.size - at}; }

static ar_span text_in(const uint8_t *field, size_t room) {
    const uint8_t *end = memchr(field, 0, room);
    return (ar_span){field, end ? (size_t)(end - field) : room};
}

static bool starts_with(ar_span text, const char *start) {
    return text.size >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

static bool equals(ar_span text, const char *word) { return text.size == strlen(word) && starts_with(text, word); }

static bool is_zeros(const uint8_t *block) { return !block[0] && !memcmp(block, block + 1, BLOCK - 1); }

/* Octal text, or base 256 after a first byte of 0x80. */
static bool read_number(const uint8_t *field, size_t room, uint64_t *value) {
    size_t at = 0;
    *value = 0;
    if (field[0] == 0x80) {
        while (++at < room && *value < MAX_SIZE >> 8) *value = *value << 8 | field[at];
        return at == room;
    }
    while (at < room && field[at] == ' ') at++;
    while (at < room && field[at] >= '0' && field[at] <= '7') *value = *value * 8 + (field[at++] - '0');
    while (at < room && field[at] == ' ') at++;
    return at == room || !field[at];
}

/* Reads the leading digits, and returns how many. It stops before the number gets too large. */
static size_t read_decimal(ar_span text, uint64_t *value) {
    size_t at = 0;
    for (*value = 0; at < text.size && text.data[at] >= '0' && text.data[at] <= '9' && *value < MAX_SIZE / 10; at++)
        *value = *value * 10 + (text.data[at] - '0');
    return at;
}

static bool matches_checksum(const uint8_t *block) {
    uint64_t stored;
    uint32_t sum = 8 * ' ', high = 0;
    if (!read_number(block + CHECKSUM, 8, &stored) || !stored) return false;
    for (size_t half = 0; half < BLOCK; half += BLOCK / 2) {
        uint16_t part = 0; /* A half's sum fits, and narrow sums make better vector code. */
        for (size_t i = 0; i < BLOCK / 2; i++) part += block[half + i];
        sum += part;
    }
    for (size_t i = CHECKSUM; i < CHECKSUM + 8; i++) sum -= block[i];
    if (sum == stored) return true;
    /* Some old writers add up signed bytes. */
    for (size_t i = 0; i < BLOCK; i++) high += block[i] >> 7;
    return sum == stored + 256 * high;
}

static bool is_header(const uint8_t *block, uint64_t *size) {
    return matches_checksum(block) && read_number(block + SIZE, 12, size);
}

/* Each record is "LENGTH KEY=VALUE\n", and its length counts all of that. */
static bool read_pax(ar_span text, overrides *found) {
    while (text.size && text.data[0]) {
        uint64_t length;
        size_t digits = read_decimal(text, &length);
        if (length > text.size || length < digits + 4 || text.data[digits] != ' ' || text.data[length - 1] != '\n')
            return false;
        const uint8_t *start = text.data + digits + 1, *end = text.data + length - 1;
        const uint8_t *sign = memchr(start, '=', (size_t)(end - start));
        if (!sign) return false;
        ar_span key = {start, (size_t)(sign - start)}, value = {sign + 1, (size_t)(end - sign - 1)};
        if (equals(key, "path")) found->path = value;
        if (equals(key, "GNU.sparse.name")) found->sparse_path = value;
        if (equals(key, "size")) {
            if (read_decimal(value, &found->size) != value.size) return false;
            found->has_size = value.size > 0;
        }
        found->is_sparse |= starts_with(key, "GNU.sparse.") || equals(key, "SUN.holesdata");
        text = after(text, (size_t)length);
    }
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i]) return false;
    return true;
}

static void read_name(const uint8_t *header, const overrides *found, ar_tar_member *member) {
    member->name = found->sparse_path.size ? found->sparse_path : found->path.size ? found->path : found->long_name;
    if ((member->has_long_name = member->name.size > 0)) return;
    ar_span name = member->name = text_in(header, 100), prefix = text_in(header + PREFIX, 155);
    uint64_t time;
    /* Where ustar has its prefix, GNU's incremental archives have a time. */
    if (!prefix.size || (memcmp(header + MAGIC, "ustar", 6) && read_number(header + PREFIX, 12, &time))) return;
    memcpy(member->joined, prefix.data, prefix.size);
    member->joined[prefix.size] = '/';
    memcpy(member->joined + prefix.size + 1, name.data, name.size);
    member->name = (ar_span){member->joined, prefix.size + 1 + name.size};
}

static ar_tar_status stop(ar_tar_member *member, ar_tar_status status, size_t at) {
    member->at = at;
    return status;
}

/* The member whose own header is at `at`. */
static ar_tar_status read_member(ar_span data, size_t at, const overrides *found, ar_tar_member *member) {
    const uint8_t *header = data.data + at, type = header[TYPE];
    size_t end = at + BLOCK;
    read_name(header, found, member);
    if (found->has_size) member->size = found->size;
    bool is_old_folder = !type && member->name.size && member->name.data[member->name.size - 1] == '/';
    if (is_old_folder || (type >= '1' && type <= '6')) {
        member->kind = type == '1' || type == '2' ? AR_TAR_LINK : AR_TAR_OTHER;
        member->size = 0;
    } else if (type == 'S' || found->is_sparse) {
        member->kind = AR_TAR_SPARSE;
        for (bool has_more = type == 'S' && header[MORE_SPARSE]; has_more; end += BLOCK) {
            if (end >= AR_TAR_MAX_HEADERS) return stop(member, AR_TAR_LONG_HEADERS, at);
            if (data.size < end + BLOCK) return stop(member, AR_TAR_NEEDS_MORE, end + BLOCK);
            has_more = data.data[end + STILL_MORE_SPARSE];
        }
    } else {
        member->kind = !type || type == '0' || type == '7' ? AR_TAR_FILE : type == 'M' ? AR_TAR_CONTINUED : AR_TAR_OTHER;
    }
    return stop(member, AR_TAR_MEMBER, end);
}

ar_tar_status ar_tar_read(ar_span data, ar_tar_member *member) {
    overrides found = {0};
    for (size_t at = 0, end;; at = end) {
        if (data.size < at + BLOCK) return stop(member, AR_TAR_NEEDS_MORE, at + BLOCK);
        const uint8_t *header = data.data + at, type = header[TYPE];
        if (!is_header(header, &member->size))
            return stop(member, !at && is_zeros(header) ? AR_TAR_ZEROS : AR_TAR_BAD_HEADER, at);
        if (!memchr("xXgLK", type, 5)) return read_member(data, at, &found, member);
        if (at + BLOCK + member->size > AR_TAR_MAX_HEADERS - BLOCK) return stop(member, AR_TAR_LONG_HEADERS, at);
        end = at + BLOCK + (size_t)ar_tar_padded(member->size);
        if (data.size < end) return stop(member, AR_TAR_NEEDS_MORE, end);
        ar_span body = {header + BLOCK, (size_t)member->size};
        overrides global = {0};
        if (type == 'L') found.long_name = text_in(body.data, body.size);
        else if (type != 'K' && !read_pax(body, type == 'g' ? &global : &found)) return stop(member, AR_TAR_BAD_PAX, at);
        if (global.path.size || global.has_size || global.is_sparse) return stop(member, AR_TAR_GLOBAL_OVERRIDE, at);
        if (type == 'g' && !at) { /* It stands alone, since no member need follow. */
            read_name(header, &found, member);
            member->kind = AR_TAR_OTHER;
            return stop(member, AR_TAR_MEMBER, BLOCK);
        }
    }
}

size_t ar_tar_key_size(ar_span name) {
    size_t base = name.size;
    while (base && name.data[base - 1] != '/') base--;
    const uint8_t *dot = memchr(name.data + base, '.', name.size - base);
    return dot && dot > name.data + base && !starts_with(name, "__") ? (size_t)(dot - name.data) : 0;
}

/* If the members from `at` on end as an archive does, and then others follow, where those start. Otherwise `at`. */
static size_t past_inner_archive(ar_span data, size_t at) {
    ar_tar_member member;
    uint64_t end = at, size;
    while (end < data.size && ar_tar_read(after(data, (size_t)end), &member) == AR_TAR_MEMBER)
        end += member.at + ar_tar_padded(member.size);
    uint64_t next = end;
    while (next + BLOCK <= data.size && is_zeros(data.data + next)) next += BLOCK;
    return next >= end + 2 * BLOCK && next + BLOCK <= data.size && is_header(data.data + next, &size) ? (size_t)next : at;
}

/* Whether all that is wrong with a header is that its size should be zero. */
static bool is_of_an_empty_member(const uint8_t *header) {
    uint8_t repaired[BLOCK];
    memcpy(repaired, header, BLOCK);
    memset(repaired + SIZE, '0', 11);
    return matches_checksum(repaired);
}

/* The next good header may belong to an archive inside the lost member, whose members are no part of this one. */
uint64_t ar_tar_resync(ar_span data) {
    uint64_t size;
    size_t next = BLOCK;
    while (next + BLOCK <= data.size && !is_header(data.data + next, &size)) next += BLOCK;
    if (next + BLOCK > data.size) return next;
    if (data.data[SIZE] && read_number(data.data + SIZE, 12, &size)) {
        if (BLOCK + ar_tar_padded(size) == next) return next;
        if (next == BLOCK && size % BLOCK == 0) return is_of_an_empty_member(data.data) ? next : BLOCK + size;
    }
    return past_inner_archive(data, next);
}
