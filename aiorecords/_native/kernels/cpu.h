/* Which special instructions a kernel may use. Ask once, when the module loads, and keep the answer.
 * AIORECORDS_PORTABLE=1 in the environment rules them all out, and AIORECORDS_PORTABLE=avx2 rules out AVX-512, so that
 * a machine can test the paths of older ones. */
#ifndef AR_CPU_H
#define AR_CPU_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool ar_cpu_allows(const char *feature) {
    const char *setting = getenv("AIORECORDS_PORTABLE");
    return !setting || !(strcmp(setting, "1") == 0 || (strcmp(setting, "avx2") == 0 && strstr(feature, "avx512")));
}

/* Lets one function use instructions that the rest of the build does not assume. */
#define AR_TARGET(features) __attribute__((target(features)))

#if defined(__x86_64__)
#define AR_X86 1
/* `feature` is a literal such as "avx2". */
#define AR_CPU_HAS(feature) (ar_cpu_allows(feature) && __builtin_cpu_supports(feature))
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define AR_ARM 1
#endif

#endif
