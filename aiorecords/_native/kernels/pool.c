#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "kernels/pool.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define SMALL_BYTES SIZE_MAX /* The sanitizer guards only what malloc gave. */
#else
#define SMALL_BYTES ((size_t)16 << 10)
#endif
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define MIN_IDLE_BYTES ((size_t)64 << 20)
#define MAX_COUNTED_BYTES ((size_t)1 << 30)
#define MAX_IDLE_COUNT 512

typedef struct {
    void *memory;
    size_t capacity;
} idle_block;

static idle_block idle[MAX_IDLE_COUNT]; /* oldest first */
static size_t idle_count, idle_bytes, taken_bytes, heap_bytes;

/* Four sizes to each doubling, so that requests of about one size share their memory. */
static size_t capacity_for(size_t size) {
    size_t step = 4096;
    while (step * 8 < size) step *= 2;
    return (size + step - 1) / step * step;
}

static void *remove_idle(size_t index) {
    void *memory = idle[index].memory;
    idle_bytes -= idle[index].capacity;
    memmove(&idle[index], &idle[index + 1], (--idle_count - index) * sizeof *idle);
    return memory;
}

static void release_oldest(void) {
    size_t capacity = idle[0].capacity;
    munmap(remove_idle(0), capacity);
}

/* The closest fit that is at most half as large again, and of those the newest, which may be in the CPU's cache. */
static size_t find_idle(size_t capacity) {
    size_t best = idle_count, limit = capacity + capacity / 2;
    for (size_t i = idle_count; i-- > 0 && limit >= capacity;) {
        if (idle[i].capacity < capacity || idle[i].capacity > limit) continue;
        best = i;
        limit = idle[i].capacity - 1;
    }
    return best;
}

void *ar_pool_take(size_t size, size_t *capacity, bool *is_fresh) {
    *capacity = size;
    *is_fresh = false;
    if (size > SIZE_MAX / 16) return NULL;
    if (size <= SMALL_BYTES) return malloc(size ? size : 1);
    *capacity = capacity_for(size);
    size_t index = find_idle(*capacity);
    if (index < idle_count) {
        *capacity = idle[index].capacity;
        taken_bytes += *capacity;
        return remove_idle(index);
    }
    void *memory = mmap(NULL, *capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    if (*capacity >= HUGE_PAGE_BYTES) madvise(memory, *capacity, MADV_HUGEPAGE);
#endif
    *is_fresh = true;
    taken_bytes += *capacity;
    return memory;
}

void ar_pool_populate(void *memory, size_t size) {
#ifdef MADV_POPULATE_WRITE
    madvise(memory, size, MADV_POPULATE_WRITE);
#else
    (void)memory, (void)size;
#endif
}

void ar_pool_give(void *memory, size_t capacity) {
    if (capacity <= SMALL_BYTES) {
        free(memory);
        return;
    }
    taken_bytes -= capacity;
    size_t limit = ar_pool_spare_limit(0);
    if (capacity > limit) {
        munmap(memory, capacity);
        return;
    }
    while (idle_count == MAX_IDLE_COUNT || idle_bytes + capacity > limit) release_oldest();
    idle[idle_count++] = (idle_block){memory, capacity};
    idle_bytes += capacity;
}

void ar_pool_release_idle(void) {
    while (idle_count) release_oldest();
    if (heap_bytes < MIN_IDLE_BYTES) return;
    heap_bytes = 0;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void ar_pool_count_heap(size_t size) { heap_bytes += size; }

size_t ar_pool_spare_limit(size_t unused_bytes) {
    /* The more there is in use, the more comes back at once, only to be asked for again. */
    size_t used = taken_bytes > unused_bytes ? taken_bytes - unused_bytes : 0;
    return MIN_IDLE_BYTES + (used < MAX_COUNTED_BYTES ? used : MAX_COUNTED_BYTES) / 2;
}

bool ar_pool_withdraw(void *memory, size_t capacity) {
    if (capacity <= SMALL_BYTES) return false;
    taken_bytes -= capacity;
#ifdef MADV_NOHUGEPAGE
    /* Or the kernel would fill the gaps again, to make huge pages. */
    if (capacity >= HUGE_PAGE_BYTES) madvise(memory, capacity, MADV_NOHUGEPAGE);
#else
    (void)memory;
#endif
    return true;
}

void ar_pool_discard(void *pages, size_t size) {
#ifdef __APPLE__
    madvise(pages, size, MADV_FREE);
#else
    madvise(pages, size, MADV_DONTNEED);
#endif
}

void ar_pool_unmap(void *memory, size_t capacity) { munmap(memory, capacity); }
