/* Which special instructions a kernel may use. Ask once, when the module loads, and keep the answer.
 * AIORECORDS_PORTABLE=1 in the environment rules them all out, so that any machine can test the portable paths. */
#ifndef AR_CPU_H
#define AR_CPU_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool ar_cpu_portable(void) {
    const char *setting = getenv("AIORECORDS_PORTABLE");
    return setting && strcmp(setting, "1") == 0;
}

/* Lets one function use instructions that the rest of the build does not assume. */
#define AR_TARGET(features) __attribute__((target(features)))

#if defined(__x86_64__)
#define AR_X86 1
/* `feature` is a literal such as "avx2". */
#define AR_CPU_HAS(feature) (!ar_cpu_portable() && __builtin_cpu_supports(feature))
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define AR_ARM 1
#endif

#endif
