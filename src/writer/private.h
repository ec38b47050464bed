/* The writer's state, for the files of this folder. */
#pragma once

#include "base/sync.h"
#include "format/activity.h"
#include "format/builder.h"
#include "format/checkpoint_state.h"
#include "format/notes.h"
#include "format/range_pairing.h"
#include "format/stack.h"
#include "writer/lane.h"
#include "writer/pauses.h"
#include "writer/ring.h"
#include "writer/space.h"

#include <limits.h>
#include <lz4.h>
#include <signal.h>
#include <sys/types.h>

#define LANES_MAX 64
#define SLOTS_MAX 64

struct ring_file {
    char path[PATH_MAX];
    int descriptor; /* the packer's own, or -1 where it shares the program's descriptors */
    dev_t device;
    ino_t inode;
    uint8_t *map;
    size_t map_bytes, page_bytes;
    _Atomic uint64_t covered_ns; /* when the process last lost a part of its mapping */
    bool header_synced;
    bool trimmed; /* from then on it grows only on demand */
    bool has_warned_of_space;
    uint64_t retry_ns; /* after a refusal, when the log may try to grow again */
    char warning[256];
};

struct catalog {
    struct lock lock;
    uint64_t used_bytes, synced_bytes;
    uint64_t used_by_share[4], stack_bytes;
    struct hash_map descriptors; /* key to the hash of its latest value; under the pack lock */
};

/* A run of blocks that opens with a checkpoint, and is given up as one. */
struct segment {
    uint64_t offset, sequence, first_record;
};

struct log {
    uint8_t *data;
    uint64_t first_bytes;             /* these have had disk space from the start */
    _Atomic uint64_t allocated_bytes; /* to the file's end, which the packer moves */
    _Atomic uint64_t limit_bytes;     /* for now, it can grow no further than this */
    _Atomic uint64_t reached_bytes;   /* the end of the furthest block */
    _Atomic uint64_t wanted_bytes;    /* what a waiting writer needs allocated */
    _Atomic uint32_t growths;         /* a futex, for writers that wait for room */
    uint64_t offset, written_bytes;
    uint64_t since_checkpoint_bytes, checkpoint_bytes;
    uint64_t dirty_from, dirty_to;
    uint64_t last_block_ns;
    struct progress progress;
    unsigned progress_turn;
    ARRAY(struct segment) segments; /* oldest first */
    union {
        struct block_header fixed;
        uint8_t bytes[BLOCK_HEADER_MAX_BYTES];
    } header;
    byte_array payload, stored;
    LZ4_stream_t compressor; /* here, because a writer with a small stack may be the one to pack */
};

struct slot {
    struct slot_header *header;
    _Atomic uint64_t lent_ns; /* 0 unless CUPTI holds it */
    uint64_t generation;
    _Atomic bool has_space;
    /* Under the pack lock: */
    size_t packed_bytes, committed_bytes;
    size_t scanned_bytes, seen_bytes; /* while lent: all names are known up to the first */
    bool delivered, retired;
};

struct slots {
    struct slot items[SLOTS_MAX];
    size_t count, buffer_bytes, prefaulted;
    _Atomic uint64_t free_mask;
    size_t delivered_count;
    bool warned;
    _Atomic bool in_use, stuck;
    _Atomic uint64_t work_ns, retire_until_ns;
    struct lock heap_lock;
    struct hash_map heap_buffers; /* address to the time of lending */
    ARRAY(uint8_t *) retired_buffers;
};

struct names {
    struct hash_map by_address; /* to struct known_name */
    struct hash_map by_text;    /* hash to name_ref */
    uint64_t delivery;          /* counts buffers, each of which checks an address once */
    char *scratch;
    bool is_full;       /* the catalog has refused a name */
    uint64_t rescue_ns; /* when stuck kernels were last looked for */
};

#define RANGE_SHAPES 256
#define RANGE_SHAPE_WORDS 5
#define RANGE_TALLIES (BUILDER_ROWS / 2)

struct ranges {
    /* Pushes that agree in all but name and time have one shape. */
    struct range_shape {
        uint64_t word, fields[RANGE_SHAPE_WORDS];
        uint32_t block, shape;
    } shapes[RANGE_SHAPES];

    /* For each of the builder's strings, the ranges that the observer has yet to hear of. */
    struct range_tally {
        uint64_t count, total_ns, longest_start_ns, longest_ns;
        uint32_t thread;
    } tallies[RANGE_TALLIES];
    uint32_t tallied[RANGE_TALLIES];
    size_t tallied_count;
};

#define STACKS_UNIT_MIN_BYTES (16 * KIB)

struct stacks {
    unsigned writes[STACKS_UNITS]; /* to each pair, by its first unit */
    /* Under the pack lock: */
    struct hash_map entries; /* the hash of a frame's or a stack's entry, to its name_ref */
    uint32_t frames[STACK_FRAMES_MAX];
};

#define NOTE_SHELVES 7

struct notes {
    _Atomic uint64_t turns[NOTE_SHELVES]; /* the notes written to each */
    _Atomic bool busy[NOTE_UNITS];        /* a thread is writing a note that starts here */

    struct cuflight_hardware_event hardware[HARDWARE_EVENTS_MAX];
    size_t hardware_count;
};

struct ring {
    struct ring_config config;
    struct file_header header;
    struct ring_file file;
    struct space space;
    struct control_page *control;
    struct catalog catalog;
    pthread_t packer;
    struct wakeup packer_wakeup;
    _Atomic bool broken; /* the file failed under the mapping; nothing more is written */
    _Atomic bool trim_wanted, tick_wanted;
    _Atomic uint32_t trims; /* a futex */

    struct lane lanes[LANES_MAX]; /* the last is shared */
    size_t lane_count;
    struct lock shared_lane_lock;
    _Atomic uint64_t shared_lane_stuck_head; /* the head + 1 at which a wait for it timed out */
    struct slots slots;
    struct pauses pauses;
    struct notes notes;

    /* Whoever holds this packs: the packer, a writer whose lane is full, or CUPTI's worker. */
    struct lock pack_lock;
    _Atomic uint32_t commits;
    struct clock_map clock;
    struct range_pairing pairing;
    struct builder builder;
    bool builder_full;
    uint32_t block_number; /* tells remembered shapes from those of an earlier block */
    struct ranges ranges;
    struct repeats *repeats;
    struct known_launches *known_launches;
    struct checkpoint_state latest;
    struct activity_schema schema;
    struct names names;
    struct stacks stacks;
    struct log log;
    struct history *history; /* null if there was no memory for it */
    struct block_source sources[LANES_MAX + SLOTS_MAX];
    uint64_t waiting_since_ns;     /* when the oldest uncommitted input was read, or 0 */
    _Atomic uint64_t lane_work_ns; /* when a lane last had anything new */
    uint64_t paced_ns;             /* when pack_nap_ns last looked at the lanes */
    uint64_t heartbeat_count, heartbeat_ns;
    uint64_t records_at_vitals;
    unsigned vitals_turn;
};

static inline uint8_t *ring_unit(const struct ring *ring, enum region_type type, uint64_t index)
{
    const struct region *region = &ring->header.regions[type];
    return ring->file.map + region->offset + index * region->unit_bytes;
}

static inline void ring_count(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

/* What may stay open across blocks; see struct tracker. */
static inline uint64_t open_limit_bytes(uint64_t size_bytes)
{
    return clamp_u64(size_bytes / 64, 64 * KIB, MIB);
}

/* How much of the log is sure to have disk space. */
static inline uint64_t log_sure_bytes(const struct log *log)
{
    return max_u64(log->first_bytes, log->reached_bytes);
}

static inline uint64_t file_length_bytes(const struct ring *ring)
{
    return ring->header.regions[REGION_LOG].offset + ring->log.allocated_bytes;
}

/* file.c and growth.c: all on the packer thread. */
int file_create(struct ring *ring, bool own_descriptors, struct cuflight_error *error);
int file_borrow_descriptor(const struct ring_file *file);
void file_return_descriptor(const struct ring_file *file, int descriptor);
/* Gives the planned file its length, and disk space for its first parts. */
int file_allocate(struct ring *ring, int descriptor, struct cuflight_error *error);
void file_grow(struct ring *ring);
void file_check(struct ring *ring);
void file_trim(struct ring *ring);
void file_sync(struct ring *ring, const void *from, size_t size_bytes);

/* catalog.c */
uint64_t catalog_add(struct ring *ring, enum entry_type type, const void *body, size_t body_bytes);
/* The same for a string or a pointer, in the room that is kept for kernels that do not finish. */
uint64_t catalog_add_stuck_name(struct ring *ring, enum entry_type type, const void *body,
                                size_t body_bytes);
bool catalog_add_descriptor(struct ring *ring, const struct cuflight_event *record);
void catalog_sync(struct ring *ring);

/* names.c, log.c, pack.c and the rest need the pack lock. */

/* Replace a record's name address, or its text, by a catalog reference where there is room. */
void names_resolve(struct ring *ring, struct cuflight_event *record, struct cuflight_name *name);
void names_intern(struct ring *ring, struct cuflight_event *record);
/* Stores the name at an address that may no longer be valid, for the salvage. */
void names_capture(struct ring *ring, uint64_t address);
/* The same for a kernel that seems stuck, if the catalog had no room for its name before. */
void names_rescue(struct ring *ring, uint64_t address);

void log_init(struct ring *ring);
/* Writes the builder and the tracker's journal as a block. False if it could not. */
bool log_append(struct ring *ring, enum block_flag flags, const struct block_source *sources,
                size_t source_count);
bool log_wants_checkpoint(const struct ring *ring);

void pack_record(void *ring, struct cuflight_event *record);
/* After a record has gone to the builder. */
void pack_observe(struct ring *ring, const struct cuflight_event *record);
void pack_anchor(struct ring *ring);
void pack_lanes(struct ring *ring);
void pack_commit(struct ring *ring);
/* How long the packer may sleep before a writer would have to wake it. */
uint64_t pack_nap_ns(struct ring *ring);
/* Writes a checkpoint. Call it just after pack_commit. */
void pack_checkpoint(struct ring *ring);

queued_sink queued_add;
range_sink ranges_add;
void ranges_report(struct ring *ring);

void history_init(struct ring *ring);
void history_fini(struct ring *ring);
/* Stores what has changed; unless `at_once`, no more than once a second. */
void history_write(struct ring *ring, bool at_once);
/* Whether it has been written since this was last asked. */
bool history_take_unsynced(struct ring *ring);
/* The unit from which on it has not been written yet. */
size_t history_used_units(const struct ring *ring);

/* Returns the name_ref of a stack's text in the catalog, or 0 if there is no room. */
uint64_t stacks_intern(struct ring *ring, const char *text, size_t length);

/* A lane gets its disk space in steps of this size. One holds the longest NVTX event. */
#define LANE_STEP_BYTES (16 * KIB)

void lanes_init(struct ring *ring);

void slots_init(struct ring *ring);
void slots_prefault(struct ring *ring); /* without the lock */
void slots_scan(struct ring *ring);
void slot_copy_racily(uint64_t *to, const uint8_t *from, size_t words);
size_t slots_list_sources(struct ring *ring, struct block_source *sources);
void slots_release(struct ring *ring);

/* pack.c, for the program's threads: the pack lock, with signals held off while it is held. */
bool pack_enter(struct ring *ring, uint64_t timeout_ns, sigset_t *saved_mask);
void pack_leave(struct ring *ring, const sigset_t *saved_mask);
