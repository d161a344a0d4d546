/* Large allocations that are reused, because touching a fresh page costs more than parsing it.
 * Calls must not overlap: the binding makes them with the GIL held. */
#ifndef AR_POOL_H
#define AR_POOL_H

#include <stddef.h>

void *ar_pool_take(size_t size);
void ar_pool_give(void *memory, size_t size);
void ar_pool_release_idle(void);

#endif
