/* Fills buffers from many sockets on one thread, which needs no GIL from the first byte to the last.
 *
 * One thread calls ar_receiver_run. The other functions are for the thread that owns the sockets, which must not
 * use or close a socket, or its TLS connection, between adding and removing it. */
#ifndef AR_RECEIVER_H
#define AR_RECEIVER_H

#include "network/tls.h"

#define AR_RECEIVER_SLOTS 1024

typedef struct ar_receiver ar_receiver;

/* NULL, with errno set, on failure. */
ar_receiver *ar_receiver_new(void);
void ar_receiver_free(ar_receiver *receiver);

/* Receives until ar_receiver_stop. */
void ar_receiver_run(ar_receiver *receiver);

/* No buffer or socket is touched after this returns. */
void ar_receiver_stop(ar_receiver *receiver);

/* Starts to fill `data` from `socket`, through `tls` unless that is NULL. Returns its slot, or -1 if none is free. */
int ar_receiver_add(ar_receiver *receiver, int socket, ar_tls *tls, uint8_t *data, size_t size);

/* How many bytes the slot's buffer holds. */
size_t ar_receiver_count(ar_receiver *receiver, int slot);

/* Frees the slot and returns its final count. Its buffer and socket are not touched after this returns. */
size_t ar_receiver_remove(ar_receiver *receiver, int slot);

/* A descriptor that is readable when ar_receiver_take_ended has something new. */
int ar_receiver_descriptor(const ar_receiver *receiver);

/* Lists, once each, the slots whose buffer is full or whose connection is lost. Returns how many there are. */
size_t ar_receiver_take_ended(ar_receiver *receiver, int slots[AR_RECEIVER_SLOTS]);

#endif
