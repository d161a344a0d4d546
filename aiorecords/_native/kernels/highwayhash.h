/* The 64-bit HighwayHash of Alakuijala, Cox and Wassenberg (arXiv:1612.06257). */
#ifndef AR_HIGHWAYHASH_H
#define AR_HIGHWAYHASH_H

#include "kernels/records.h"

/* Chooses the fastest path for this CPU, and returns its name. Call it before any hashing. */
const char *ar_highwayhash_init(void);

extern uint64_t (*ar_highwayhash)(const uint64_t key[4], ar_span data);

#endif
