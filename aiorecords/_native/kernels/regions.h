/* Pooled memory that is leased out in parts, so that a part that is kept does not keep the rest.
 *
 * Parts that end in about their order cost nothing: the memory goes back to the pool whole. Only when too many unused
 * pages lie between live parts are those given back to the system. Calls must not overlap, as in pool.h. */
#ifndef AR_REGIONS_H
#define AR_REGIONS_H

#include <stddef.h>

typedef struct ar_region ar_region;

size_t ar_page_bytes(void);
/* Takes over memory from ar_pool_take. All of it stays until ar_region_disown. NULL if there is no memory. */
ar_region *ar_region_new(void *memory, size_t capacity);
/* From now on, only the leased bytes may be used. The region ends with its last lease. */
void ar_region_disown(ar_region *region);
/* The bytes must be owned or already leased, and at least one. */
void ar_region_lease(ar_region *region, const void *start, size_t size);
void ar_region_end_lease(ar_region *region, const void *start, size_t size);
/* Gives every unused page back to the system. */
void ar_regions_trim(void);

#endif
