#include "kernels/riegeli.h"

#include "kernels/highwayhash.h"
#include "kernels/parse/wire.h"

#define BLOCK_BYTES ((uint64_t)1 << 16)
#define BLOCK_HEADER_BYTES 24
#define CHUNK_HEADER_BYTES 40

uint64_t ar_riegeli_hash(ar_span data) {
    static const uint64_t key[4] = {0x2f696c6567656952, 0x0a7364726f636572, 0x2f696c6567656952, 0x0a7364726f636572};
    return ar_highwayhash(key, data);
}

/* Both kinds of header start with the hash of their other bytes. */
static bool is_intact(const uint8_t *header, size_t size) {
    return ar_load64(header) == ar_riegeli_hash((ar_span){header + 8, size - 8});
}

typedef struct {
    ar_span rest;
    uint64_t start, offset; /* in the file: of the chunk, and of `rest` */
} chunk_reader;

static void advance(chunk_reader *reader, size_t size) {
    reader->rest = ar_after(reader->rest, size);
    reader->offset += size;
}

/* Copies the chunk's next `size` bytes, and verifies the block headers among them. */
static inline ar_chunk_status take(chunk_reader *reader, uint64_t size, uint8_t *to) {
    if (size > reader->rest.size) return AR_CHUNK_OVERRUNS;
    while (size) {
        if (reader->offset % BLOCK_BYTES == 0) {
            const uint8_t *header = reader->rest.data;
            if (BLOCK_HEADER_BYTES + size > reader->rest.size) return AR_CHUNK_OVERRUNS;
            if (!is_intact(header, BLOCK_HEADER_BYTES) || ar_load64(header + 8) != reader->offset - reader->start)
                return AR_CHUNK_BAD_BLOCK_HEADER;
            advance(reader, BLOCK_HEADER_BYTES);
        }
        uint64_t room = -reader->offset % BLOCK_BYTES, step = size < room ? size : room;
        memcpy(to, reader->rest.data, step);
        advance(reader, step);
        to += step, size -= step;
    }
    return AR_CHUNK_INTACT;
}

typedef struct {
    uint64_t records, decoded[2];
    ar_span parts[2];
    uint8_t codec;
} opened_chunk;

static ar_chunk_status find_parts(ar_span data, opened_chunk *chunk) {
    uint64_t sizes_bytes;
    if (!data.size) return AR_CHUNK_MALFORMED;
    uint8_t codec = chunk->codec = data.data[0];
    if (codec && codec != 'z' && codec != 'b' && codec != 's') return AR_CHUNK_UNKNOWN_CODEC;
    data = ar_after(data, 1);
    if (!ar_read_varint(&data, &sizes_bytes) || sizes_bytes > data.size) return AR_CHUNK_MALFORMED;
    chunk->parts[0] = (ar_span){data.data, sizes_bytes}, chunk->parts[1] = ar_after(data, sizes_bytes);
    for (size_t i = 0; i < 2; i++) {
        chunk->decoded[i] = chunk->parts[i].size;
        if (codec && !ar_read_varint(&chunk->parts[i], &chunk->decoded[i])) return AR_CHUNK_MALFORMED;
        if (chunk->decoded[i] && !chunk->parts[i].size) return AR_CHUNK_MALFORMED;
    }
    bool has_sizes = chunk->records <= chunk->decoded[0] && chunk->decoded[0] <= chunk->records * AR_MAX_VARINT_BYTES;
    return has_sizes ? AR_CHUNK_INTACT : AR_CHUNK_MALFORMED;
}

static ar_chunk_status open_chunk(chunk_reader reader, int64_t records, ar_chunk_limits limits, uint8_t *to,
                                  opened_chunk *chunk) {
    uint8_t header[CHUNK_HEADER_BYTES];
    size_t extent = reader.rest.size;
    ar_chunk_status status = take(&reader, sizeof header, header);
    if (status) return status;
    if (!is_intact(header, sizeof header)) return AR_CHUNK_BAD_HEADER;
    if (header[24] == 't') return AR_CHUNK_TRANSPOSED;
    chunk->records = ar_load64(header + 24) >> 8;
    if (header[24] != 'r' || !chunk->records || (records >= 0 && chunk->records != (uint64_t)records))
        return AR_CHUNK_UNEXPECTED;
    if (chunk->records > extent) return AR_CHUNK_OVERRUNS; /* A writer pads a chunk to a byte for each record. */
    ar_span data = {to, ar_load64(header + 8)};
    if ((status = take(&reader, data.size, to))) return status;
    if (ar_riegeli_hash(data) != ar_load64(header + 16)) return AR_CHUNK_BAD_DATA;
    if ((status = find_parts(data, chunk))) return status;
    uint64_t size = ar_load64(header + 32);
    if (size != chunk->decoded[1]) return AR_CHUNK_MALFORMED;
    bool is_too_large = size > (chunk->records == 1 ? limits.record_bytes : limits.chunk_bytes);
    return is_too_large ? AR_CHUNK_TOO_LARGE : AR_CHUNK_INTACT;
}

static void add_part(ar_chunk_run *run, ar_span part, uint64_t decoded_bytes) {
    run->parts[run->part_count] = (ar_row){0, part.data - run->data, (int64_t)part.size, -1, -1, -1};
    run->part_bytes[run->part_count++] = decoded_bytes;
}

ar_chunk_status ar_riegeli_open(const ar_span *spans, const ar_row *rows, const int64_t *counts, size_t count,
                                ar_chunk_limits limits, ar_chunk_run *run) {
    uint8_t *to = run->data;
    for (size_t i = 0; i < count; i++) {
        opened_chunk chunk;
        chunk_reader reader = {spans[i], (uint64_t)rows[i].offset, (uint64_t)rows[i].offset};
        ar_chunk_status status = open_chunk(reader, counts[i], limits, to, &chunk);
        if (status) return i ? AR_CHUNK_INTACT : status;
        size_t value_bytes = run->value_bytes + chunk.decoded[1], records = run->records + chunk.records;
        if (i && (chunk.codec != run->codec || value_bytes + records * sizeof(ar_row) > limits.run_bytes)) break;
        run->value_bytes = value_bytes, run->records = records, run->codec = chunk.codec;
        run->chunks[run->chunk_count++] = (ar_chunk){chunk.records, chunk.decoded[1]};
        if (chunk.records > 1) add_part(run, chunk.parts[0], chunk.decoded[0]);
        if (chunk.decoded[1]) add_part(run, chunk.parts[1], chunk.decoded[1]);
        to += chunk.parts[1].data + chunk.parts[1].size - to;
    }
    return AR_CHUNK_INTACT;
}

int64_t ar_riegeli_split(ar_parts parts, const ar_chunk *chunks, const ar_row *rows, size_t count, ar_row *records,
                         size_t room) {
    size_t next = 0;
    uint64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        ar_chunk chunk = chunks[i];
        bool has_sizes = chunk.records > 1, has_values = chunk.value_bytes > 0;
        if (chunk.records > room || next + has_sizes + has_values > parts.count) return -1;
        ar_span sizes = has_sizes ? parts.spans[next++] : (ar_span){NULL, 0};
        ar_row values = has_values ? parts.rows[next++] : (ar_row){0};
        uint64_t left = (uint64_t)values.length, length = left;
        for (uint64_t n = 0; n < chunk.records; n++) {
            if (has_sizes && (!ar_read_varint(&sizes, &length) || length > left)) return -1;
            int64_t number = (int64_t)((uint64_t)rows[i].number + n);
            *records++ = (ar_row){values.buffer, values.start, (int64_t)length, rows[i].origin, number, rows[i].offset};
            values.start += (int64_t)length, left -= length;
            if (length > longest) longest = length;
        }
        if (sizes.size || left) return -1;
        room -= chunk.records;
    }
    return room ? -1 : (int64_t)longest;
}

bool ar_read_integers(ar_span message, int64_t values[AR_MESSAGE_FIELDS]) {
    memset(values, 0, AR_MESSAGE_FIELDS * sizeof *values);
    while (message.size) {
        ar_field field;
        uint64_t value;
        if (!ar_read_field(&message, &field)) return false;
        if ((field.tag & 7) == AR_WIRE_VARINT && field.tag >> 3 <= AR_MESSAGE_FIELDS && ar_read_varint(&field.payload, &value))
            values[(field.tag >> 3) - 1] = (int64_t)value;
    }
    return true;
}
