/* Decryption on a connection that Python's ssl module set up, by the OpenSSL library that it loaded.
 * The handshake and the certificate checks stay in Python, and nothing is linked at build time. */
#ifndef AR_TLS_H
#define AR_TLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* OpenSSL's SSL, reading from a memory BIO. One thread at a time may use it. */
typedef struct ar_tls ar_tls;

/* Finds OpenSSL through the loaded library `path`. False if it is hidden there, or is not of that `version`. */
bool ar_tls_load(const char *path, unsigned long version);

/* The connection's application data, which Python sets to its own object. */
void *ar_tls_owner(const ar_tls *tls);

/* Queues bytes from the socket for decryption. */
bool ar_tls_feed(ar_tls *tls, const uint8_t *data, size_t size);

/* Decrypts up to `size` queued bytes, and adds their number to `count`. Only authenticated bytes reach `out`.
 * False if the stream was closed or is corrupt. */
bool ar_tls_decrypt(ar_tls *tls, uint8_t *out, size_t size, size_t *count);

#endif
