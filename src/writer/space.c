#include "writer/space.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

struct disk_room space_measure_room(const struct space *space, int descriptor)
{
    struct disk_room room = disk_room_measure(descriptor, space->path, space->min_free_bytes);
    uint64_t taken_bytes = space->taken_bytes;
    if (taken_bytes < space->freed_bytes)
        room.usable_bytes = max_u64(room.usable_bytes, space->freed_bytes - taken_bytes);
    return room;
}

void space_note_taken(struct space *space, uint64_t offset, uint64_t size_bytes)
{
    for (uint64_t at = offset; at < offset + size_bytes; at += space->page_bytes) {
        size_t page = at / space->page_bytes;
        if (page < space->page_count) {
            if (atomic_exchange(&space->is_reserved[page], true))
                continue;
            space->unreserved_bytes -= space->page_bytes;
        }
        space->taken_bytes += space->page_bytes;
    }
}

void space_give_back(struct space *space, int descriptor, uint64_t offset, uint64_t size_bytes)
{
    uint64_t from = align_up(offset, space->page_bytes);
    uint64_t to = align_down(offset + size_bytes, space->page_bytes), freed_bytes = 0;
    for (uint64_t at = from; at < to; at += space->page_bytes)
        if (atomic_exchange(&space->is_reserved[at / space->page_bytes], false))
            freed_bytes += space->page_bytes;
    if (freed_bytes == 0)
        return;
    int saved_errno = errno;
    fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)from,
              (off_t)(to - from));
    errno = saved_errno;
    space->unreserved_bytes += freed_bytes;
    space->taken_bytes -= freed_bytes;
}

/*
 * Has the kernel add 0 to the page's first word. The filesystem then finds space for the page, as
 * for any write, but a failure is EFAULT and not SIGBUS. Unlike fallocate this needs no descriptor,
 * and unlike MADV_POPULATE_WRITE no recent kernel. It is atomic, so the page may be in use.
 */
static bool touch_safely(uint8_t *page)
{
    int saved_errno = errno;
    bool touched = syscall(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, NULL, page,
                           FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0 ||
                   errno != EFAULT;
    errno = saved_errno;
    return touched;
}

static size_t page_of(const struct space *space, const void *address)
{
    return (size_t)((const uint8_t *)address - space->map) / space->page_bytes;
}

bool space_is_reserved(const struct space *space, const void *address)
{
    return !space->page_count || page_of(space, address) >= space->page_count ||
           space->is_reserved[page_of(space, address)];
}

bool space_is_short(const struct space *space)
{
    uint64_t refused_ns = space->refused_ns;
    return refused_ns && monotonic_ns() - refused_ns < SPACE_RETRY_NS;
}

bool space_reserve(struct space *space, const void *from, size_t size_bytes)
{
    if (!space->page_count)
        return true;
    size_t first = page_of(space, from), missing = 0;
    size_t end =
        min_u64(page_of(space, (const uint8_t *)from + size_bytes - 1) + 1, space->page_count);
    for (size_t page = first; page < end; page++)
        missing += !space->is_reserved[page];
    if (likely(missing == 0))
        return true;
    if (space_is_short(space))
        return false;

    bool has_room = missing * space->page_bytes <= space_measure_room(space, -1).usable_bytes;
    for (size_t page = first; page < end && has_room; page++)
        if (!space->is_reserved[page] &&
            (has_room = touch_safely(space->map + page * space->page_bytes)))
            space_note_taken(space, page * space->page_bytes, space->page_bytes);
    if (!has_room)
        space->refused_ns = monotonic_ns();
    return has_room;
}

/*
 * A backup that reads the live file fills the page cache with large folios, and a write to any part
 * of one needs disk space for all of it. No new folio can cover a page that is cached already. So
 * the reserved pages that border on a hole are brought in now; space_reserve brings in its own.
 */
void space_fence_holes(const struct space *space)
{
    _Atomic bool *reserved = space->is_reserved;
    for (size_t page = 1; page + 1 < space->page_count; page++)
        if (reserved[page] && !(reserved[page - 1] && reserved[page + 1]))
            (void)*(const volatile uint8_t *)(space->map + page * space->page_bytes);
}
