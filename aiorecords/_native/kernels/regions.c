#include "kernels/regions.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/pool.h"

#define DISCARDED UINT32_MAX

struct ar_region {
    uint8_t *memory;
    size_t capacity, page_count, leases;
    size_t unused_pages; /* that have no lease, and are not discarded yet */
    bool is_owned, has_ended_lease, is_withdrawn;
    ar_region *older, *newer; /* set while it waits to be trimmed */
    uint32_t page_leases[];
};

static ar_region waiting = {.older = &waiting, .newer = &waiting};
static size_t waiting_pages;

size_t ar_page_bytes(void) {
    static size_t size;
    return size ? size : (size = (size_t)sysconf(_SC_PAGESIZE));
}

static size_t page_of(const ar_region *region, const void *address, size_t offset) {
    return ((size_t)((const uint8_t *)address - region->memory) + offset) / ar_page_bytes();
}

static void stop_waiting(ar_region *region) {
    if (!region->older) return;
    region->older->newer = region->newer;
    region->newer->older = region->older;
    region->older = region->newer = NULL;
    waiting_pages -= region->unused_pages;
}

static void trim(ar_region *region) {
    stop_waiting(region);
    region->is_withdrawn = region->is_withdrawn || ar_pool_withdraw(region->memory, region->capacity);
    for (size_t page = 0; region->is_withdrawn && page < region->page_count; page++) {
        size_t first = page;
        while (page < region->page_count && !region->page_leases[page]) region->page_leases[page++] = DISCARDED;
        if (page > first) ar_pool_discard(region->memory + first * ar_page_bytes(), (page - first) * ar_page_bytes());
    }
    region->unused_pages = 0;
}

static void trim_beyond_limit(void) {
    while (waiting_pages * ar_page_bytes() > ar_pool_spare_limit(waiting_pages * ar_page_bytes())) trim(waiting.newer);
}

static void update(ar_region *region) {
    if (region->is_owned) return;
    if (!region->leases) {
        stop_waiting(region);
        if (region->is_withdrawn) ar_pool_unmap(region->memory, region->capacity);
        else ar_pool_give(region->memory, region->capacity);
        free(region);
    } else if (!region->older && region->has_ended_lease && region->unused_pages) {
        /* Not before a lease has ended, or the spare room of every queued chunk would count. */
        region->older = waiting.older, region->newer = &waiting;
        waiting.older = waiting.older->newer = region;
        waiting_pages += region->unused_pages;
    }
    trim_beyond_limit();
}

ar_region *ar_region_new(void *memory, size_t capacity) {
    size_t count = (capacity + ar_page_bytes() - 1) / ar_page_bytes();
    ar_region *region = calloc(1, sizeof *region + count * sizeof *region->page_leases);
    if (!region) return NULL;
    region->memory = memory, region->capacity = capacity, region->is_owned = true;
    region->page_count = region->unused_pages = count;
    return region;
}

void ar_region_disown(ar_region *region) {
    region->is_owned = false;
    update(region);
}

void ar_region_lease(ar_region *region, const void *start, size_t size) {
    for (size_t page = page_of(region, start, 0), last = page_of(region, start, size - 1); page <= last; page++)
        region->unused_pages -= !region->page_leases[page]++;
    region->leases++;
}

void ar_region_end_lease(ar_region *region, const void *start, size_t size) {
    size_t freed = 0;
    for (size_t page = page_of(region, start, 0), last = page_of(region, start, size - 1); page <= last; page++)
        freed += !--region->page_leases[page];
    region->unused_pages += freed;
    if (region->older) waiting_pages += freed;
    region->leases--;
    region->has_ended_lease = true;
    update(region);
}

void ar_regions_trim(void) {
    while (waiting.newer != &waiting) trim(waiting.newer);
}
