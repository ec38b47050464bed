/* Slots: parts of the file lent to a producer of raw records, CUPTI, as its buffers. */
#pragma once

#include "format/activity.h"

struct ring;

/* Teaches the packer, and through the catalog every reader, one kind of raw record. */
void slots_add_layout(struct ring *ring, const struct activity_layout *layout);
void slots_ignore_call(struct ring *ring, uint32_t kind, uint32_t id);

/* A zeroed buffer, with no lock, allocation or system call while a slot with disk space is free.
 * If no slot is to be had, it is from the heap, counted, and would not survive SIGKILL. */
uint8_t *slot_lend(struct ring *ring, size_t *size_bytes);

bool slot_is_lent(struct ring *ring, const uint8_t *buffer);

/* Packs a lent buffer that comes back. The names it points to need last only for the call. */
void slot_deliver(struct ring *ring, uint8_t *buffer, size_t valid_bytes);

/* Puts the free slots out of the producer's reach, so that their disk space can be given back, and
 * returns them as a mask. The lowest few stay, for the buffers that it asks for meanwhile. */
uint64_t slots_withdraw_free(struct ring *ring);
void slots_restore(struct ring *ring, uint64_t withdrawn);

/* A buffer that was lent by this monotonic time is never used again once it comes back. */
void slots_retire(struct ring *ring, uint64_t lent_until_ns);

/* The monotonic time at which the oldest buffer still out was lent; 0 if none is out. */
uint64_t slots_oldest_lent_ns(struct ring *ring);

/* When a record other than the producer's own overhead was last seen, likewise. */
uint64_t slots_last_work_ns(const struct ring *ring);
