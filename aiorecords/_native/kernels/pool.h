/* Large allocations that are reused, because touching a fresh page costs more than parsing it.
 * Calls must not overlap: the binding makes them with the GIL held. */
#ifndef AR_POOL_H
#define AR_POOL_H

#include <stdbool.h>
#include <stddef.h>

/* `capacity` is the size to give back, and `is_fresh` tells whether the memory has yet to be touched. */
void *ar_pool_take(size_t size, size_t *capacity, bool *is_fresh);
/* Takes the page faults of fresh memory now, where the system can. Any thread may call it, even during writes. */
void ar_pool_populate(void *memory, size_t size);
void ar_pool_give(void *memory, size_t capacity);
void ar_pool_release_idle(void);
/* Notes a copy into malloc's memory. After many, releasing the idle blocks also releases malloc's free pages. */
void ar_pool_count_heap(size_t size);
/* How much memory may lie unused, if `unused_bytes` of what was taken does. */
size_t ar_pool_spare_limit(size_t unused_bytes);

/* Takes memory out of the pool for good, if it is whole pages. Only then may the next two be called on it. */
bool ar_pool_withdraw(void *memory, size_t capacity);
/* Gives pages back to the system, and leaves their addresses taken. */
void ar_pool_discard(void *pages, size_t size);
void ar_pool_unmap(void *memory, size_t capacity);

#endif
