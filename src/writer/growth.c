/*
 * The length of the file, on the packer thread: its first disk space, the growth of the log, and
 * the trim at a clean exit. space.h reserves the holes within it.
 */
#include "format/header.h"
#include "writer/private.h"
#include "writer/slot.h"
#include "writer/test_point.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define GROWTH_MAX_BYTES (16 * MIB)
/* Other rings may be growing at the same moment, so one step takes only this part of the room. */
#define GROWTH_ROOM_DIVISOR 8

/* With these a ring records, and says why it could not grow, however full the disk gets. */
#define FIRST_CATALOG_BYTES (64 * KIB)
#define FIRST_LOG_BYTES (256 * KIB)

#define REASON_BYTES 160

/* An errno's text, and for a full disk the space that rings leave free. */
static void describe_refusal(char reason[static REASON_BYTES], int cause, struct disk_room room)
{
    char buffer[64];
    int length = snprintf(reason, REASON_BYTES, "%s", strerror_r(cause, buffer, sizeof buffer));
    bool is_large = room.min_free_bytes >= 10 * MIB;
    if (cause == ENOSPC && room.min_free_bytes)
        snprintf(reason + length, REASON_BYTES - (size_t)length,
                 " (rings leave %u %s free for other files; --min-free sets that)",
                 (unsigned)(room.min_free_bytes / (is_large ? MIB : KIB)),
                 is_large ? "MiB" : "KiB");
}

static int allocate_first_parts(struct ring *ring, int descriptor, uint64_t usable_bytes)
{
    const struct region *regions = ring->header.regions, *table = &regions[REGION_LANE_TABLE];
    const struct region *lanes = &regions[REGION_LANES], *stacks = &regions[REGION_STACKS];
    const struct {
        uint64_t offset, size_bytes;
    } parts[] = {
        {0, region_unit_offset(table, table->count)}, /* with the notes and the control page */
        {region_unit_offset(&regions[REGION_CATALOG], 0), FIRST_CATALOG_BYTES},
        {region_unit_offset(&regions[REGION_CATALOG], 1), FIRST_CATALOG_BYTES},
        {region_unit_offset(lanes, 0), LANE_STEP_BYTES},
        {region_unit_offset(lanes, lanes->count - 1), LANE_STEP_BYTES}, /* the shared one */
        {region_unit_offset(stacks, STACKS_SAMPLES), STACKS_UNIT_MIN_BYTES},
        {region_unit_offset(stacks, STACKS_SAMPLES + 1), STACKS_UNIT_MIN_BYTES},
        {region_unit_offset(stacks, STACKS_CRASHES), STACKS_UNIT_MIN_BYTES},
        {region_unit_offset(stacks, STACKS_CRASHES + 1), STACKS_UNIT_MIN_BYTES},
        {regions[REGION_LOG].offset, FIRST_LOG_BYTES},
    };
    struct space *space = &ring->space;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        uint64_t from = align_down(parts[i].offset, space->page_bytes);
        uint64_t to = align_up(parts[i].offset + parts[i].size_bytes, space->page_bytes);
        space_note_taken(space, from, to - from);
        int cause = space->taken_bytes > usable_bytes
                        ? ENOSPC
                        : posix_fallocate(descriptor, (off_t)from, (off_t)(to - from));
        if (cause)
            return cause;
    }
    return 0;
}

int file_allocate(struct ring *ring, int descriptor, struct cuflight_error *error)
{
    struct space *space = &ring->space;
    struct disk_room room = space_measure_room(space, descriptor);
    uint64_t length = file_length_bytes(ring);
    ring->log.first_bytes = FIRST_LOG_BYTES;
    space->unreserved_bytes = length;
    space->page_count = length / space->page_bytes;
    if (!(space->is_reserved = calloc(space->page_count, sizeof *space->is_reserved)))
        return error_no_memory(error);

    int cause = ftruncate(descriptor, (off_t)length) < 0
                    ? errno
                    : allocate_first_parts(ring, descriptor, room.usable_bytes);
    if (cause == 0)
        return 0;
    char reason[REASON_BYTES];
    describe_refusal(reason, cause, room);
    return error_set(error, cause, "cannot reserve space for %s: %s", ring->file.path, reason);
}

static void warn_once(struct ring *ring, int cause)
{
    if (ring->file.has_warned_of_space)
        return;
    ring->file.has_warned_of_space = true;
    char text[REASON_BYTES + 128], reason[REASON_BYTES];
    describe_refusal(reason, cause, space_measure_room(&ring->space, ring->file.descriptor));
    int length = snprintf(text, sizeof text,
                          "the ring could not grow past %u MiB, so it holds less until it can: %s",
                          (unsigned)(align_up(ring->space.taken_bytes, MIB) / MIB), reason);
    catalog_add(ring, ENTRY_WARNING, text, (size_t)length);
}

/* Adds up to `step` bytes to the log, and returns an errno if it could add none. The log leaves
 * room for the holes before it, since names and slots matter more than older blocks. */
static int extend_log(struct ring *ring, int descriptor, uint64_t step)
{
    uint64_t length = file_length_bytes(ring);
    uint64_t room = space_measure_room(&ring->space, descriptor).usable_bytes;
    room -= min_u64(room, ring->space.unreserved_bytes);
    step = min_u64(step, max_u64(room / GROWTH_ROOM_DIVISOR, min_u64(room, MIB)));

    int cause = ENOSPC;
    for (; (step = align_down(step, REGION_ALIGN)); step /= 2)
        if (!(cause = posix_fallocate(descriptor, (off_t)length, (off_t)step)))
            break;
    space_note_taken(&ring->space, length, step);
    ring->log.allocated_bytes += step;
    return cause;
}

void file_grow(struct ring *ring)
{
    struct log *log = &ring->log;
    if (ring->space.refused_ns)
        warn_once(ring, ENOSPC);
    uint64_t full_bytes = ring->header.regions[REGION_LOG].unit_bytes;
    uint64_t allocated = log->allocated_bytes, step = clamp_u64(allocated, MIB, GROWTH_MAX_BYTES);
    uint64_t wanted =
        max_u64(log->wanted_bytes, ring->file.trimmed ? 0 : log->reached_bytes + step / 2);
    if (allocated == full_bytes || wanted <= allocated || monotonic_ns() < ring->file.retry_ns)
        return;
    file_check(ring);
    if (ring->broken)
        return;

    int descriptor = file_borrow_descriptor(&ring->file), cause = errno;
    if (descriptor >= 0)
        cause = extend_log(ring, descriptor, min_u64(step, full_bytes - allocated));
    file_return_descriptor(&ring->file, descriptor);
    TEST_POINT("file-grown");
    log->limit_bytes = cause ? allocated : full_bytes;
    if (cause) {
        ring->file.retry_ns = monotonic_ns() + SPACE_RETRY_NS;
        warn_once(ring, cause);
    }
    log->growths++;
    futex_wake(&log->growths, INT_MAX);
}

/* The slots stay usable: each gets its disk space again when it is next lent. */
static void give_back_free_slots(struct ring *ring, int descriptor)
{
    const struct region *region = &ring->header.regions[REGION_SLOTS];
    uint64_t withdrawn = slots_withdraw_free(ring);
    /* A call costs about a millisecond whatever its size, so each takes a whole run of slots. */
    for (size_t first = 0, end; first < region->count; first = end + 1) {
        for (end = first; end < region->count && withdrawn >> end & 1;)
            end++;
        space_give_back(&ring->space, descriptor, region_unit_offset(region, first),
                        (end - first) * region->unit_bytes);
    }
    slots_restore(ring, withdrawn);
}

/* Needs the pack lock. The log can grow again if the program goes on. A ring keeps its first parts,
 * so that removing it always makes room for a new one. */
void file_trim(struct ring *ring)
{
    assert_on_thread(THREAD_PACKER);
    struct log *log = &ring->log;
    file_check(ring);
    int descriptor = ring->broken ? -1 : file_borrow_descriptor(&ring->file);
    if (descriptor < 0)
        return;
    give_back_free_slots(ring, descriptor);
    TEST_POINT("file-punched");
    log->allocated_bytes = clamp_u64(align_up(log->reached_bytes + 1, REGION_ALIGN),
                                     log->first_bytes, log->allocated_bytes);
    ring->file.trimmed = ftruncate(descriptor, (off_t)file_length_bytes(ring)) == 0;
    TEST_POINT("file-trimmed");
    file_return_descriptor(&ring->file, descriptor);
}

uint64_t ring_disk_bytes(const struct ring *ring)
{
    return ring->space.taken_bytes;
}
