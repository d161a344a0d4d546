#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "network/receiver.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* Ciphertext is decrypted in pieces that stay in the core's cache. */
#define CIPHERTEXT_BYTES (128 << 10)

enum { OWNER_END, THREAD_END };

typedef enum {
    FREE,
    READY,   /* It may have bytes: TLS can hold some that poll does not see. */
    WAITING, /* Its socket was empty. */
    ENDED,
    DETACHED, /* The thread is done with it, and the owner knows. */
} transfer_state;

typedef struct {
    transfer_state state;
    int socket;
    ar_tls *tls;
    uint8_t *data;
    size_t size, count;
    uint64_t number;
} transfer;

struct ar_receiver {
    int ends[2]; /* A socket pair, through which each side wakes the other. */
    pid_t process;
    pthread_mutex_t lock; /* Guards the fields from here to `transfers`. */
    pthread_cond_t step_ended;
    bool is_stopped;
    const transfer *current; /* The one that the thread is filling, with the lock released. */
    uint64_t added;
    int slot_limit; /* The slots from here on are free. */
    transfer transfers[AR_RECEIVER_SLOTS];
    struct pollfd polled[1 + AR_RECEIVER_SLOTS];
    uint8_t ciphertext[CIPHERTEXT_BYTES];
};

ar_receiver *ar_receiver_new(void) {
    ar_receiver *receiver = calloc(1, sizeof *receiver);
    if (!receiver || socketpair(AF_UNIX, SOCK_STREAM, 0, receiver->ends) < 0) {
        free(receiver);
        return NULL;
    }
    for (int end = 0; end < 2; end++) {
        fcntl(receiver->ends[end], F_SETFD, FD_CLOEXEC);
        fcntl(receiver->ends[end], F_SETFL, O_NONBLOCK);
    }
    receiver->process = getpid();
    pthread_mutex_init(&receiver->lock, NULL);
    pthread_cond_init(&receiver->step_ended, NULL);
    return receiver;
}

void ar_receiver_free(ar_receiver *receiver) {
    close(receiver->ends[OWNER_END]);
    close(receiver->ends[THREAD_END]);
    if (receiver->process == getpid()) {
        pthread_cond_destroy(&receiver->step_ended);
        pthread_mutex_destroy(&receiver->lock);
    }
    free(receiver);
}

/* This fails only if the pair is full, and then the other side wakes anyway. */
static void wake_other_side(const ar_receiver *receiver, int end) { send(receiver->ends[end], "", 1, 0); }

static void clear_wakeups(const ar_receiver *receiver, int end) {
    char bytes[512];
    recv(receiver->ends[end], bytes, sizeof bytes, 0);
}

/* The receiving thread */

/* Reads the socket once, and returns the transfer's next state. */
static transfer_state step(transfer *own, uint8_t *ciphertext) {
    uint8_t *into = own->tls ? ciphertext : own->data + own->count;
    size_t room = own->tls ? CIPHERTEXT_BYTES : own->size - own->count;
    ssize_t got = recv(own->socket, into, room, MSG_DONTWAIT);
    bool is_open = got > 0 || (got < 0 && (errno == EAGAIN || errno == EWOULDBLOCK || errno == EINTR));
    if (own->tls) {
        if (got > 0) is_open = ar_tls_feed(own->tls, ciphertext, (size_t)got);
        is_open &= ar_tls_decrypt(own->tls, own->data + own->count, own->size - own->count, &own->count);
    } else if (got > 0) {
        own->count += (size_t)got;
    }
    return !is_open || own->count == own->size ? ENDED : got == (ssize_t)room ? READY : WAITING;
}

/* Oldest first: when the thread cannot keep up, the buffer that is needed next must not wait for later ones. */
static transfer *oldest_ready(ar_receiver *receiver) {
    transfer *oldest = NULL;
    for (transfer *each = receiver->transfers; each < receiver->transfers + receiver->slot_limit; each++)
        if (each->state == READY && (!oldest || each->number < oldest->number)) oldest = each;
    return oldest;
}

static void poll_sockets(ar_receiver *receiver, int timeout_ms) {
    int count = receiver->slot_limit;
    struct pollfd *wakeups = receiver->polled, *sockets = wakeups + 1;
    *wakeups = (struct pollfd){.fd = receiver->ends[THREAD_END], .events = POLLIN};
    for (int slot = 0; slot < count; slot++) {
        const transfer *each = &receiver->transfers[slot];
        sockets[slot] = (struct pollfd){.fd = each->state == WAITING ? each->socket : -1, .events = POLLIN};
    }
    pthread_mutex_unlock(&receiver->lock);
    poll(receiver->polled, (nfds_t)count + 1, timeout_ms);
    if (wakeups->revents) clear_wakeups(receiver, THREAD_END);
    pthread_mutex_lock(&receiver->lock);
    for (int slot = 0; slot < count; slot++)
        if (sockets[slot].revents && receiver->transfers[slot].state == WAITING)
            receiver->transfers[slot].state = READY;
}

static void advance(ar_receiver *receiver, transfer *shared) {
    transfer own = *shared;
    receiver->current = shared;
    pthread_mutex_unlock(&receiver->lock);
    transfer_state next = step(&own, receiver->ciphertext);
    pthread_mutex_lock(&receiver->lock);
    receiver->current = NULL;
    pthread_cond_signal(&receiver->step_ended);
    shared->count = own.count;
    if (shared->state != READY) return;
    shared->state = next;
    if (next != ENDED) return;
    pthread_mutex_unlock(&receiver->lock);
    wake_other_side(receiver, THREAD_END);
    pthread_mutex_lock(&receiver->lock);
    poll_sockets(receiver, 0); /* Or a steady supply of new transfers would starve those that wait. */
}

void ar_receiver_run(ar_receiver *receiver) {
    pthread_mutex_lock(&receiver->lock);
    while (!receiver->is_stopped) {
        transfer *ready = oldest_ready(receiver);
        if (ready) advance(receiver, ready);
        else poll_sockets(receiver, -1);
    }
    pthread_mutex_unlock(&receiver->lock);
}

/* The owner's thread */

/* False in a forked child, where finalizers may get here. It has no receiving thread, which may have held the lock. */
static bool lock_as_owner(ar_receiver *receiver) {
    return receiver->process == getpid() && !pthread_mutex_lock(&receiver->lock);
}

void ar_receiver_stop(ar_receiver *receiver) {
    if (!lock_as_owner(receiver)) return;
    receiver->is_stopped = true;
    while (receiver->current) pthread_cond_wait(&receiver->step_ended, &receiver->lock);
    pthread_mutex_unlock(&receiver->lock);
    wake_other_side(receiver, OWNER_END);
}

int ar_receiver_add(ar_receiver *receiver, int socket, ar_tls *tls, uint8_t *data, size_t size) {
    if (!lock_as_owner(receiver)) return -1;
    int slot = 0;
    while (slot < AR_RECEIVER_SLOTS && receiver->transfers[slot].state != FREE) slot++;
    if (slot < AR_RECEIVER_SLOTS) {
        receiver->transfers[slot] = (transfer){READY, socket, tls, data, size, 0, receiver->added++};
        if (slot == receiver->slot_limit) receiver->slot_limit++;
    }
    pthread_mutex_unlock(&receiver->lock);
    wake_other_side(receiver, OWNER_END);
    return slot < AR_RECEIVER_SLOTS ? slot : -1;
}

size_t ar_receiver_count(ar_receiver *receiver, int slot) {
    if (!lock_as_owner(receiver)) return 0;
    size_t count = receiver->transfers[slot].count;
    pthread_mutex_unlock(&receiver->lock);
    return count;
}

size_t ar_receiver_remove(ar_receiver *receiver, int slot) {
    if (!lock_as_owner(receiver)) return 0;
    transfer *removed = &receiver->transfers[slot];
    bool may_be_polled = removed->state == READY || removed->state == WAITING;
    removed->state = DETACHED;
    while (receiver->current == removed) pthread_cond_wait(&receiver->step_ended, &receiver->lock);
    removed->state = FREE;
    size_t count = removed->count;
    while (receiver->slot_limit && receiver->transfers[receiver->slot_limit - 1].state == FREE) receiver->slot_limit--;
    pthread_mutex_unlock(&receiver->lock);
    /* A socket stays connected, even after close, for as long as poll waits on it. */
    if (may_be_polled) wake_other_side(receiver, OWNER_END);
    return count;
}

int ar_receiver_descriptor(const ar_receiver *receiver) { return receiver->ends[OWNER_END]; }

size_t ar_receiver_take_ended(ar_receiver *receiver, int slots[AR_RECEIVER_SLOTS]) {
    if (!lock_as_owner(receiver)) return 0;
    clear_wakeups(receiver, OWNER_END);
    size_t count = 0;
    for (int slot = 0; slot < receiver->slot_limit; slot++) {
        if (receiver->transfers[slot].state != ENDED) continue;
        receiver->transfers[slot].state = DETACHED;
        slots[count++] = slot;
    }
    pthread_mutex_unlock(&receiver->lock);
    return count;
}
