/*
 * Disk space for a ring. The file starts as mostly holes, so that a short run takes little disk.
 * Touching a hole through the mapping raises SIGBUS if the disk is full; on tmpfs, even reading one
 * does. So every page is reserved here before its first use.
 *
 * This covers the fixed regions and the start of the log. Past that the file ends, and growth.c
 * extends it. Any thread may call these functions, also in a signal handler. They keep errno.
 */
#pragma once

#include "host/disk_room.h"

#include <stdatomic.h>

/* Zeroed memory is the space of an offline ring, in which everything counts as reserved. */
struct space {
    const char *path; /* of the file */
    uint8_t *map;
    size_t page_bytes, page_count;
    _Atomic bool *is_reserved; /* for each of the first `page_count` pages */
    _Atomic uint64_t unreserved_bytes, taken_bytes;

    uint64_t min_free_bytes; /* as for disk_room_measure */
    uint64_t freed_bytes;    /* by removing old rings; this much is taken whatever is left free */
    _Atomic uint64_t refused_ns; /* when the disk last had no room; 0 for never */
};

/* After a refusal, the disk is not asked again for this long. */
#define SPACE_RETRY_NS SECOND

/* How much more the ring may take. It asks through the file's path if `descriptor` is -1. */
struct disk_room space_measure_room(const struct space *space, int descriptor);

/* Returns false if the disk has no room, and the bytes must then not be touched. Makes no system
 * call for pages that are reserved already. */
bool space_reserve(struct space *space, const void *from, size_t size_bytes);

bool space_is_reserved(const struct space *space, const void *address);

/* Whether the disk has lately refused. */
bool space_is_short(const struct space *space);

/* For whole pages that have got their disk space in another way. */
void space_note_taken(struct space *space, uint64_t offset, uint64_t size_bytes);

/* Turns the whole pages among these bytes of the fixed regions into holes again. No other thread
 * may reserve or touch them meanwhile. */
void space_give_back(struct space *space, int descriptor, uint64_t offset, uint64_t size_bytes);

/* Call it once the file is mapped, for the pages that were noted before. */
void space_fence_holes(const struct space *space);
