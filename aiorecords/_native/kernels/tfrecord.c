#include "kernels/tfrecord.h"

#include "kernels/crc32c.h"
#include "kernels/little_endian.h"

#define MASK_DELTA 0xA282EAD8u
/* A search looks past this many gaps between runs of records, so no byte is searched more often than that. */
#define MAX_RUNS 64

static uint32_t mask(uint32_t crc) { return (crc >> 15 | crc << 17) + MASK_DELTA; }

static uint32_t unmask(uint32_t masked) {
    uint32_t rotated = masked - MASK_DELTA;
    return rotated << 15 | rotated >> 17;
}

static bool is_header(const uint8_t *at) { return mask(ar_crc32c_word(ar_load64(at))) == ar_load32(at + 8); }

static bool fits(uint64_t length, size_t room) { return room >= AR_FRAME_BYTES && length <= room - AR_FRAME_BYTES; }

ar_split ar_tfrecord_split(ar_span data, uint64_t max_length, ar_row first, ar_row *rows, size_t room) {
    size_t count = 0, used = 0;
    while (data.size - used >= AR_HEADER_BYTES) {
        const uint8_t *header = data.data + used, *payload = header + AR_HEADER_BYTES;
        if (!is_header(header)) return (ar_split){AR_BAD_LENGTH, count, used, 0};
        uint64_t length = ar_load64(header);
        if (length > max_length) return (ar_split){AR_TOO_LONG, count, used, length};
        if (!fits(length, data.size - used)) return (ar_split){AR_NEEDS_MORE, count, used, length};
        if (count == room) return (ar_split){AR_TABLE_FULL, count, used, length};
        if (mask(ar_crc32c(payload, length)) != ar_load32(payload + length))
            return (ar_split){AR_BAD_PAYLOAD, count, used, length};
        rows[count] = (ar_row){
            .buffer = first.buffer,
            .start = (int64_t)(used + AR_HEADER_BYTES),
            .length = (int64_t)length,
            .origin = first.origin,
            .number = (int64_t)((uint64_t)first.number + count),
            .offset = (int64_t)((uint64_t)first.offset + used),
        };
        count++;
        used += AR_FRAME_BYTES + length;
    }
    return (ar_split){AR_NEEDS_MORE, count, used, 0};
}

ar_frame_status ar_tfrecord_check(ar_span frame) {
    if (frame.size < AR_FRAME_BYTES) return AR_NO_RECORD;
    size_t length = frame.size - AR_FRAME_BYTES;
    const uint8_t *payload = frame.data + AR_HEADER_BYTES;
    bool has_length = ar_load64(frame.data) == length;
    bool has_payload = mask(ar_crc32c(payload, length)) == ar_load32(payload + length);
    if (!is_header(frame.data)) return has_length || has_payload ? AR_CORRUPT_HEADER : AR_NO_RECORD;
    if (!has_length) return AR_OTHER_LENGTH;
    return has_payload ? AR_INTACT : AR_CORRUPT_PAYLOAD;
}

void ar_tfrecord_frame(uint8_t *record, size_t length) {
    ar_store64(record, length);
    ar_store32(record + 8, mask(ar_crc32c_word(length)));
    ar_store32(record + AR_HEADER_BYTES + length, mask(ar_crc32c(record + AR_HEADER_BYTES, length)));
}

static bool differ_in_one_byte(uint64_t a, uint64_t b) {
    int count = 0;
    for (uint64_t difference = a ^ b; difference; difference >>= 8) count += (difference & 0xFF) != 0;
    return count == 1;
}

uint64_t ar_tfrecord_repair(const uint8_t header[AR_HEADER_BYTES]) {
    uint64_t length = ar_load64(header);
    uint32_t checksum = ar_load32(header + 8);
    uint64_t implied = ar_crc32c_invert_word(unmask(checksum));
    if (differ_in_one_byte(length, implied)) return AR_FRAME_BYTES + implied;
    if (length <= UINT32_MAX && differ_in_one_byte(checksum, mask(ar_crc32c_word(length))))
        return AR_FRAME_BYTES + length;
    return 0;
}

size_t ar_tfrecord_find(ar_span data, size_t at) {
    for (; at + AR_HEADER_BYTES <= data.size; at++)
        if (ar_load64(data.data + at) >> 40 == 0 && is_header(data.data + at)) return at;
    return data.size;
}

/* Where the records that follow one another from `at` stop. */
static size_t end_of_run(ar_span data, size_t at) {
    while (data.size - at >= AR_HEADER_BYTES && is_header(data.data + at)) {
        uint64_t length = ar_load64(data.data + at);
        if (!fits(length, data.size - at)) break;
        at += AR_FRAME_BYTES + length;
    }
    return at;
}

/* The first header found may belong to a TFRecord file that is stored inside the corrupt record. So each run of
 * records is asked whether the corrupt record's own payload checksum comes just before it, and only if none is does
 * the first run count. */
size_t ar_tfrecord_resync(ar_span data, bool is_end, bool *is_proven) {
    size_t first = ar_tfrecord_find(data, 1), at = first, summed = AR_HEADER_BYTES;
    uint32_t crc = 0;
    *is_proven = false;
    for (int run = 0; run < MAX_RUNS && (at < data.size || is_end); run++) {
        if (at >= AR_FRAME_BYTES) {
            crc = ar_crc32c_extend(crc, data.data + summed, at - 4 - summed);
            summed = at - 4;
            *is_proven = mask(crc) == ar_load32(data.data + summed);
            if (*is_proven) return at;
        }
        if (at == data.size) break;
        size_t end = end_of_run(data, at), next = ar_tfrecord_find(data, end + 1);
        /* Four stray bytes after a run are the checksum of a record around it. */
        if (at == first && next == end + 4 && (next < data.size || is_end)) first = next;
        at = next;
    }
    if (first < data.size || is_end) return first;
    return data.size - (AR_HEADER_BYTES - 1); /* A header may start in the last bytes. */
}
