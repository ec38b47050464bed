/* The structures of a ring file, format 1. docs/internals/format.md gives their meaning. */
#pragma once

#include "base/base.h"

#include <cuflight/event.h>

#include <stdatomic.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "rings are little-endian");
#define ASSERT_SIZE(type, bytes) _Static_assert(sizeof(struct type) == (bytes), #type)

#define FORMAT_VERSION 1
#define FORMAT_MAGIC "CUFLIGHT"

/* Regions start on multiples of the largest page size in use. */
#define REGION_ALIGN (64 * KIB)
#define SECOND_HEADER_OFFSET REGION_ALIGN

/* Readings of the clocks at one moment. */
struct anchor {
    uint64_t ticks;
    uint64_t monotonic_ns;
    uint64_t wall_offset_ns; /* CLOCK_REALTIME - CLOCK_MONOTONIC, modulo 2^64 */
    uint64_t raw_offset_ns;  /* CLOCK_MONOTONIC_RAW - CLOCK_MONOTONIC, likewise */
};
ASSERT_SIZE(anchor, 32);

static inline uint64_t anchor_wall_ns(const struct anchor *anchor)
{
    return anchor->monotonic_ns + anchor->wall_offset_ns;
}

/* A region's type is its index in the header. */
enum region_type {
    REGION_CONTROL,
    REGION_LANE_TABLE,
    REGION_CATALOG, /* two units: the copies */
    REGION_LANES,
    REGION_SLOTS,
    REGION_LOG, /* last in the file, which ends inside it until it has grown */
    REGION_HISTORY,
    REGION_STACKS,
    REGION_NOTES, /* see format/notes.h */
    REGION_LIMIT = 16,
};

struct region {
    uint64_t offset, unit_bytes, count;
};

enum compatible_feature {
    FEATURE_FLUSH_TIME = 1 << 0,   /* the control page's flush_began_ns is kept up */
    FEATURE_LOCK_REFUSED = 1 << 1, /* the writer could not lock the file */
};

struct file_header {
    char magic[8];
    uint32_t version;
    uint32_t reserved;
    uint64_t checksum; /* of all that follows */
    uint64_t compatible_features, incompatible_features;
    uint64_t file_id, run_id;
    uint64_t size_limit_bytes;
    uint32_t pid, parent_pid;
    uint64_t pid_namespace, start_ticks;
    struct anchor origin;
    uint64_t spare[17];
    struct region regions[REGION_LIMIT];
    char attributes[3456]; /* key, NUL, value, NUL, and so on until an empty key */
};
ASSERT_SIZE(file_header, 4096);

/* A ring that was made from another tool's trace names the tool and the file. */
#define ATTRIBUTE_IMPORTED "imported"
#define ATTRIBUTE_IMPORTED_FROM "imported_from"

/* --- The control page. A structure that ends in `seal` is valid when that is its checksum. --- */

struct progress {
    uint64_t next_sequence, next_record;     /* blocks and records committed so far */
    uint64_t oldest_sequence, oldest_record; /* earlier ones may have been overwritten */
    uint64_t seal;
};

enum end_type {
    END_BY_EXIT = 1,
    END_BY_SIGNAL = 2,
    END_BY_EXEC = 3,
};

struct end_note {
    uint64_t wall_ns;
    uint32_t end_type, code;
    uint64_t seal;
};

struct vitals_note {
    uint64_t wall_ns;
    struct cuflight_vitals vitals;
    uint64_t seal;
};

struct heartbeat {
    struct anchor anchor;
    uint64_t seal;
};

/* At this time the process held its lock, and its heartbeat had stopped. */
struct frozen_note {
    uint64_t wall_ns;
    uint64_t seal;
};

/* What an ended ring shows, in the order in which retention gives rings up. Only `explain` can
 * tell that there was no fault. The three in the middle say how the ring ends, and no more. */
enum finding {
    FINDING_NONE, /* it has not been examined */
    FINDING_NO_FAULT,
    FINDING_ACTIVE,     /* the process was getting on with its work */
    FINDING_IDLE,       /* it was doing nothing that a ring records, and may have been deadlocked */
    FINDING_UNFINISHED, /* it was waiting for something, or the ring cannot tell */
    FINDING_FAULT,      /* it hung or failed */
};

enum finding_flag {
    FINDING_HAS_GPU_WORK = 1 << 0, /* or may have had some that was not recorded */
    FINDING_IS_EXPLAINED = 1 << 1, /* it is the state that `explain` found */
};

struct finding_note {
    uint32_t finding, flags;
    uint64_t seal;
};

/* A ring's crash has been saved as a snapshot, or a snapshot has been shipped. */
struct handled_note {
    uint64_t wall_ns;
    uint64_t seal;
};

enum cuda_state {
    CUDA_NOT_STARTED, /* the driver never called InitializeInjection */
    CUDA_TRACING,
    CUDA_NOT_WANTED,
    CUDA_UNAVAILABLE, /* CUPTI is missing or refused; a note gives the reason */
    CUDA_STOPPED,     /* another tool took CUPTI, or it failed; likewise */
};

#define HEARTBEATS 48
#define TRIGGERS_MAX 8

/* Its text is in the catalog. */
struct trigger_counts {
    _Atomic uint32_t matched; /* 1 once something of its name was seen, however short */
    _Atomic uint32_t fired, held_back, failed;
};

enum detail_state {
    DETAIL_NOT_OFFERED, /* not in light mode, or CUDA has not started */
    DETAIL_READY,
    DETAIL_RECORDING,
    DETAIL_DRAINING, /* the period is over, but CUPTI still holds some of its records */
    DETAIL_BROKEN,   /* CUPTI crashed or failed, and is not used again */
};

/* A request is a count, which rises with each, and the length of the period. 0 ms ends a period. */
#define DETAIL_REQUEST(count, ms) ((uint64_t)(count) << 32 | (ms))
#define DETAIL_REQUEST_COUNT(request) ((request) >> 32)
#define DETAIL_REQUEST_MS(request) ((uint32_t)(request))

struct detail_status {
    _Atomic uint64_t served; /* the latest request that has been answered */
    _Atomic uint32_t state;
    _Atomic uint32_t finalizes; /* 1 if CUPTI is finalised after each period */
    char problem[192];          /* why the latest period was refused or cut short; ends in NUL */
};
ASSERT_SIZE(detail_status, 208);

enum snapshot_flag {
    SNAPSHOT_OF_RUNNING = 1 << 0,
    SNAPSHOT_TRIGGERED = 1 << 1,  /* the tracer took it, and may remove it to make room */
    SNAPSHOT_EVENT_OPEN = 1 << 2, /* the event had not ended */
};

/* Only a snapshot has one. Both texts end in NUL. */
struct snapshot_note {
    uint64_t wall_ns;
    uint64_t event_start_ns, event_end_ns; /* trace time; 0 without a trigger */
    uint32_t flags, event_result;
    char reason[128]; /* the trigger, or the user's words */
    char event_name[152];
    uint64_t seal;
};
ASSERT_SIZE(snapshot_note, 320);

#define PAUSE_LOG_CHANGES 32
#define PAUSE_REQUESTED 1

struct pause_log {
    _Atomic uint64_t change_count;
    uint64_t pause_count, paused_ns;             /* up to the latest change */
    _Atomic uint64_t changes[PAUSE_LOG_CHANGES]; /* in a circle; see format/pauses.h */
};

struct control_page {
    uint64_t file_id;
    _Atomic uint64_t dropped, truncated_names, heap_buffers, cut_ranges;
    _Atomic uint32_t cuda_state, cupti_version;
    _Atomic uint64_t flushed; /* 1 once the last flush has returned */
    _Atomic uint64_t flush_served;
    struct progress progress[2]; /* written in turn, so that one is always whole */
    struct end_note ending, last_signal;
    struct vitals_note first_vitals, last_vitals[2];
    struct heartbeat heartbeats[HEARTBEATS];
    struct trigger_counts triggers[TRIGGERS_MAX];
    /* When the last flush of CUPTI that returned began, on the monotonic clock; 0 for none. */
    _Atomic uint64_t flush_began_ns;
    _Atomic uint64_t heap_buffers_out; /* those whose records are not yet in the file */
    uint8_t spare[80];
    struct detail_status detail;
    _Atomic uint64_t pause_served;
    struct pause_log pauses;

    /* Written from outside the process. */
    _Atomic uint64_t flush_request; /* any new value asks for a flush */
    struct end_note witnessed_ending, witnessed_signal;
    struct vitals_note vitals_after_death;
    struct snapshot_note snapshot;
    struct frozen_note frozen;
    struct handled_note handled;
    uint8_t outside_spare[504];
    struct finding_note finding;
    _Atomic uint64_t detail_request;
    _Atomic uint64_t pause_request; /* a higher value asks, by its lowest bit, to pause or resume */
};
ASSERT_SIZE(control_page, 4096);
_Static_assert(offsetof(struct control_page, flush_request) == 3072, "control_page");

/* --- The catalog: entries, each padded to 8 bytes. --- */

enum entry_type {
    ENTRY_STRING = 1,
    ENTRY_POINTER = 2,    /* struct pointer_entry */
    ENTRY_LAYOUT = 3,     /* struct activity_layout */
    ENTRY_CALL_NAMES = 4, /* a kind byte, then for each id a flag byte, the name and a NUL */
    ENTRY_DESCRIPTOR = 5, /* a lane event */
    ENTRY_WARNING = 6,
    ENTRY_CUDA_PROBLEM = 7, /* a warning that also explains missing GPU work */
    ENTRY_CLOCK_STEP = 8,   /* struct clock_step */
    ENTRY_TRIGGER = 9,      /* its text; they come in the order of their counts */
    ENTRY_SOURCE = 10,      /* struct source_entry */
    ENTRY_FRAME = 11,       /* one line of a stack's text; see format/stack.h */
    ENTRY_STACK = 12,       /* the references of a stack's frames, 4 bytes each */
    ENTRY_SOFTWARE = 13,    /* a name, a NUL and a version */
    ENTRY_TYPE_LIMIT = 256,
};

struct entry_header {
    uint64_t checksum; /* of the rest and the body */
    uint32_t type, body_bytes;
};
ASSERT_SIZE(entry_header, 16);

struct pointer_entry {
    uint64_t address, name_ref;
};

struct clock_step {
    uint64_t after_ns, before_ns; /* it happened between these monotonic times */
    uint64_t wall_offset_ns;      /* from then on */
};

#define SOURCE_NAME_BYTES 16

/* From this time on, a producer of records is recording these kinds; none if it has stopped. */
struct source_entry {
    uint64_t monotonic_ns;
    uint64_t kinds;
    char name[SOURCE_NAME_BYTES]; /* padded with NULs */
};
ASSERT_SIZE(source_entry, 32);

#define CALL_IGNORED 1
#define CALL_ID_LIMIT 4096

/* Where the fields of one kind of CUPTI record are, in the library that the process loaded. */
struct activity_layout {
    uint32_t raw_kind;
    uint16_t size_bytes;
    uint8_t kind; /* 0 for a record to step over */
    uint8_t field_count;
    struct activity_field {
        uint8_t field, width_bytes;
        uint16_t offset;
    } fields[CUFLIGHT_FIELD_LIMIT];
};
ASSERT_SIZE(activity_layout, 136);

/* A device's layout may have these three fields, which its record does not keep as they are. */
enum {
    RAW_DEVICE_FLAGS = 29,    /* a byte that says CUDA can see it, then one that says MIG is on */
    RAW_DEVICE_MIG_UUID = 30, /* and 31 */
};

/* A name_ref is 0 for none, odd for a catalog string and even for one of the block's own. */
#define NAME_MAX_BYTES (128 * KIB)

static inline bool name_ref_in_catalog(uint64_t name_ref)
{
    return name_ref & 1;
}

static inline uint64_t name_ref_of_entry(uint64_t entry_offset)
{
    return entry_offset / 4 + 1;
}

/* --- Lanes and slots. --- */

/* Positions count bytes since the lane's first use. Each has a cache line of its own. */
struct lane_state {
    _Atomic uint64_t head; /* events before this are whole */
    uint64_t spare_head[7];
    _Atomic uint64_t tail; /* events before this are in blocks */
    uint64_t spare_tail[7];
};
ASSERT_SIZE(lane_state, 128);

enum slot_phase {
    SLOT_FREE,
    SLOT_LENT,
    SLOT_DELIVERED,
};

#define SLOT_STAMP(generation, phase) ((uint64_t)(generation) << 8 | (phase))
#define SLOT_GENERATION(stamp) ((stamp) >> 8)
#define SLOT_PHASE(stamp) ((stamp)&0xff)

/* CUPTI's buffer follows it. */
struct slot_header {
    _Atomic uint64_t stamp;
    uint64_t file_id;
    uint64_t valid_bytes; /* once delivered */
    uint64_t lent_ns;     /* monotonic */
    uint64_t spare[4];
};
ASSERT_SIZE(slot_header, 64);

/* --- The history. --- */

/* The units that belong to no tier. */
enum {
    HISTORY_SPARE,     /* a copy of the unit that was written last */
    HISTORY_UNSETTLED, /* the longest of the gaps that late operations may yet fill */
    HISTORY_FIRST_BUCKET,
};

struct history_unit {
    uint64_t start_ns;
    uint32_t width_s;
    uint32_t home; /* the unit's own number, or in the spare one the original's */
    uint8_t body[1000];
    uint64_t seal;
};
ASSERT_SIZE(history_unit, 1024);

/* --- The stacks that outlive the wrap. --- */

enum {
    STACKS_SAMPLES = 0, /* two units, written in turn so that one is always whole */
    STACKS_CRASHES = 2, /* likewise */
    STACKS_UNITS = 4,
};

#define STACKS_RAW_MAX_BYTES MIB

/* Followed by lane events, compressed with LZ4: stacks, and the descriptors that they need. */
struct stacks_header {
    uint64_t monotonic_ns;
    uint64_t payload_checksum;
    uint32_t stored_bytes, raw_bytes;
    uint32_t threads_left_out, number; /* the second counts the writes to the pair */
    uint64_t seal;
};
ASSERT_SIZE(stacks_header, 40);

/* --- The log: blocks, each padded to BLOCK_ALIGN. --- */

#define BLOCK_MAGIC UINT32_C(0x4b4c42cf)
#define BLOCK_ALIGN 8
#define BLOCK_HEADER_MAX_BYTES 8192
#define BLOCK_RAW_MAX_BYTES (8 * MIB)
#define BLOCK_ROWS_MAX 65536

enum block_flag {
    BLOCK_CHECKPOINT = 1 << 0, /* restates what is open and what was latest; holds no records */
};

/* Followed, from `fixed_bytes`, by the counts and then the sources. */
struct block_header {
    uint32_t magic;
    uint32_t header_bytes;
    uint64_t header_checksum; /* of the rest of the header and its lists */
    uint64_t payload_checksum;
    uint32_t stored_bytes, raw_bytes;
    uint16_t fixed_bytes, flags, kind_count, source_count;
    uint32_t untimed, unfinished;
    uint64_t sequence, first_record, oldest_sequence;
    uint64_t first_ns, last_ns; /* the earliest start and the latest end */
    uint64_t opened_ns;         /* when the block before it was written */
    struct anchor anchor;       /* when it was written */
};
ASSERT_SIZE(block_header, 128);

struct block_count {
    uint32_t kind, count;
};

enum source_type {
    SOURCE_LANE = 1,
    SOURCE_SLOT = 2,
};

/* Bytes that the block consumed. For a slot, a position is its generation << 32 | an offset. */
struct block_source {
    uint16_t type, index;
    uint32_t bytes;
    uint64_t end;
};
ASSERT_SIZE(block_source, 16);

#define SLOT_POSITION(generation, offset) ((uint64_t)(generation) << 32 | (offset))

enum section_type {
    SECTION_STRINGS = 1,
    SECTION_TABLE = 2,
    SECTION_JOURNAL = 3,
};

enum column_encoding {
    COLUMN_SHAPE = 1, /* one value for each shape, not for each row */
    COLUMN_PLAIN = 2,
    COLUMN_DELTA = 3,
    COLUMN_RECENT = 4,   /* the distance below two more than the largest value so far */
    COLUMN_GAP = 5,      /* start_ns, from the previous row's end */
    COLUMN_DURATION = 6, /* end_ns, from the last duration of the same shape and name */
};

/* In a table, the field number of the column that gives each row's shape. */
#define FIELD_SHAPE 127
