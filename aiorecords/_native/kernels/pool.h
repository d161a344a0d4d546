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

#endif
