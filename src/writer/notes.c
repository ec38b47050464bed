#include "writer/notes.h"

#include "cuda/hardware.h"
#include "format/checksum.h"
#include "format/column.h"
#include "writer/private.h"

#define NAME_BYTES 200
#define MESSAGE_BYTES 1500
#define ABORT_MESSAGE_BYTES 900
#define DRIVER_MESSAGE_BYTES 460
#define ELLIPSIS "..."

/* Places of one size, which are used in turn. The first `kept` of them are used only once. */
struct shelf {
    unsigned first_unit, units, places, kept;
};

enum shelf_name {
    SHELF_CRASH,
    SHELF_ENDED_PROGRAM,
    SHELF_FIRST_ENDED_THREAD,
    SHELF_OTHER_EXCEPTIONS,
    SHELF_HARDWARE,
    SHELF_DRIVER,
    SHELF_STDERR,
};

static const struct shelf shelves[NOTE_SHELVES] = {
    [SHELF_CRASH] = {0, 6, 1},
    [SHELF_ENDED_PROGRAM] = {6, 16, 1},
    [SHELF_FIRST_ENDED_THREAD] = {22, 16, 1},
    [SHELF_OTHER_EXCEPTIONS] = {38, 14, 2},
    [SHELF_HARDWARE] = {66, 2, 2},
    [SHELF_DRIVER] = {70, 1, 10, 2},
    [SHELF_STDERR] = {80, 20, 2},
};

/* A note while it is being written, in place. */
struct draft {
    struct ring *ring;
    unsigned unit;
    struct entry_header *header;
    uint8_t *at, *end;
};

static void put_number(struct draft *draft, uint64_t value)
{
    draft->at = varint_put(draft->at, value);
}

/* The callers' limits add up to less than their place. A cut falls between UTF-8 characters. */
static void put_text(struct draft *draft, const char *text, size_t limit_bytes)
{
    size_t length = text ? strnlen(text, limit_bytes + 1) : 0, ellipsis = 0;
    if (length > limit_bytes) {
        ellipsis = strlen(ELLIPSIS);
        length = limit_bytes - ellipsis;
        for (int i = 0; i < 3 && (text[length] & 0xc0) == 0x80; i++)
            length--;
    }
    put_number(draft, length + ellipsis);
    draft->at = mempcpy(mempcpy(draft->at, text ?: "", length), ELLIPSIS, ellipsis);
}

/* False if the place is busy. Until `seal`, the place holds no valid note. */
static bool begin(struct draft *draft, struct ring *ring, enum shelf_name name, uint64_t time_ns,
                  uint64_t thread)
{
    const struct shelf *shelf = &shelves[name];
    uint64_t turn = ring->notes.turns[name]++;
    if (turn >= shelf->kept)
        turn = shelf->kept + (turn - shelf->kept) % (shelf->places - shelf->kept);
    unsigned unit = shelf->first_unit + (unsigned)turn * shelf->units;
    if (ring->broken || atomic_exchange(&ring->notes.busy[unit], true))
        return false;
    uint8_t *place = ring_unit(ring, REGION_NOTES, unit);
    *draft = (struct draft){ring, unit, (struct entry_header *)place,
                            place + sizeof(struct entry_header),
                            place + (size_t)shelf->units * NOTE_UNIT_BYTES};
    memset(place, 0, (size_t)(draft->end - place));
    put_number(draft, time_ns);
    put_number(draft, thread);
    return true;
}

static void seal(struct draft *draft, enum note_type type)
{
    struct entry_header *header = draft->header;
    header->type = type;
    header->body_bytes = (uint32_t)(draft->at - (uint8_t *)(header + 1));
    header->checksum = entry_checksum(header, (uint64_t)draft->unit * NOTE_UNIT_BYTES,
                                      draft->ring->header.file_id);
    draft->ring->notes.busy[draft->unit] = false;
}

void ring_note_crash(struct ring *ring, const struct cuflight_crash *crash)
{
    struct draft draft;
    if (!crash) {
        memset(ring_unit(ring, REGION_NOTES, shelves[SHELF_CRASH].first_unit), 0,
               sizeof(struct entry_header));
        return;
    }
    if (!begin(&draft, ring, SHELF_CRASH, crash->time_ns, crash->thread))
        return;
    put_number(&draft, (uint32_t)crash->signal);
    put_number(&draft, zigzag((uint64_t)(int64_t)crash->code));
    put_number(&draft, crash->sender_pid);
    put_number(&draft, crash->has_address);
    put_number(&draft, crash->address);
    put_text(&draft, crash->thread_name, NAME_BYTES);
    put_text(&draft, crash->abort_message, ABORT_MESSAGE_BYTES);
    put_text(&draft, crash->exception_type, NAME_BYTES);
    put_text(&draft, crash->exception_what, MESSAGE_BYTES);
    put_number(&draft, crash->stack_overflow);
    seal(&draft, NOTE_CRASH);
}

/* A path is stored as the number of bytes that it shares with the one before, and the rest. */
static void put_exception(struct draft *draft, const struct cuflight_exception *exception,
                          const uint8_t *end)
{
    enum {
        SHARED_MAX_BYTES = NOTE_PATH_MAX_BYTES - 16, /* a path that was cut ends differently */
        NUMBERS_BYTES = 3 * VARINT_MAX_BYTES,
    };
    put_text(draft, exception->type, NAME_BYTES);
    put_text(draft, exception->message, MESSAGE_BYTES);
    const char *previous = "";
    size_t count = 0;
    for (; count < min_u64(exception->frame_count, NOTE_FRAMES_MAX); count++) {
        const struct cuflight_python_frame *frame = &exception->frames[count];
        size_t shared = 0;
        while (shared < SHARED_MAX_BYTES && previous[shared] &&
               previous[shared] == frame->file[shared])
            shared++;
        size_t rest_bytes = NOTE_PATH_MAX_BYTES - shared;
        if (strnlen(frame->file + shared, rest_bytes) + strnlen(frame->function, NAME_BYTES) +
                NUMBERS_BYTES >
            (size_t)(end - draft->at))
            break;
        put_number(draft, ANOTHER_FRAME);
        put_number(draft, frame->line);
        put_text(draft, frame->function, NAME_BYTES);
        put_number(draft, shared);
        put_text(draft, frame->file + shared, rest_bytes);
        previous = frame->file;
    }
    put_number(draft, exception->frames_cut || count < exception->frame_count ? FRAMES_CUT
                                                                              : NO_MORE_FRAMES);
}

void ring_note_exception(struct ring *ring, const struct cuflight_exception *exception)
{
    enum shelf_name shelf = SHELF_OTHER_EXCEPTIONS;
    if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM)
        shelf = SHELF_ENDED_PROGRAM;
    else if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_THREAD &&
             !ring->notes.turns[SHELF_FIRST_ENDED_THREAD])
        shelf = SHELF_FIRST_ENDED_THREAD;
    struct draft draft;
    if (!begin(&draft, ring, shelf, exception->time_ns, exception->thread))
        return;
    put_number(&draft, exception->outcome);
    put_number(&draft, exception->cause != NULL);
    /* The cause has at least half of the room. */
    put_exception(&draft, exception,
                  exception->cause ? draft.at + (draft.end - draft.at) / 2 : draft.end);
    if (exception->cause)
        put_exception(&draft, exception->cause, draft.end);
    seal(&draft, NOTE_EXCEPTION);
}

void ring_note_driver_message(struct ring *ring, const struct cuflight_driver_message *message)
{
    struct draft draft;
    if (!begin(&draft, ring, SHELF_DRIVER, message->time_ns, message->thread))
        return;
    put_number(&draft, message->is_error);
    put_text(&draft, message->text, DRIVER_MESSAGE_BYTES);
    seal(&draft, NOTE_DRIVER_MESSAGE);
}

void ring_note_stderr(struct ring *ring, uint64_t time_ns, const char *text)
{
    struct draft draft;
    if (!begin(&draft, ring, SHELF_STDERR, time_ns, 0))
        return;
    put_text(&draft, text, STDERR_TAIL_BYTES);
    seal(&draft, NOTE_STDERR);
}

/* The entry that counts the event. When all are taken, the least serious gives way, and of those
 * the oldest. Null if the event is itself less serious than all. */
static struct cuflight_hardware_event *hardware_entry(struct notes *notes,
                                                      const struct cuflight_hardware_event *event)
{
    struct cuflight_hardware_event *entry = notes->hardware, *least = entry;
    for (; entry < notes->hardware + notes->hardware_count; entry++) {
        if (entry->device == event->device && entry->type == event->type &&
            entry->code == event->code && entry->flags == event->flags)
            return entry;
        if ((compare_u64(hardware_severity(entry), hardware_severity(least))
                 ?: compare_u64(entry->last_ns, least->last_ns)) < 0)
            least = entry;
    }
    if (notes->hardware_count < HARDWARE_EVENTS_MAX)
        notes->hardware_count++;
    else if (hardware_severity(least) <= hardware_severity(event))
        entry = least;
    else
        return NULL;
    *entry = *event;
    entry->count = 0;
    return entry;
}

void ring_note_hardware(struct ring *ring, const struct cuflight_hardware_event *event)
{
    struct notes *notes = &ring->notes;
    struct cuflight_hardware_event *entry = hardware_entry(notes, event);
    if (!entry)
        return;
    entry->first_ns = min_u64(entry->first_ns, event->first_ns);
    entry->last_ns = max_u64(entry->last_ns, event->last_ns);
    entry->count += min_u64(event->count, UINT64_MAX - entry->count);

    struct draft draft;
    if (!begin(&draft, ring, SHELF_HARDWARE, event->last_ns, 0))
        return;
    put_number(&draft, notes->turns[SHELF_HARDWARE]);
    put_number(&draft, notes->hardware_count);
    for (entry = notes->hardware; entry < notes->hardware + notes->hardware_count; entry++) {
        const uint64_t numbers[] = {entry->first_ns,      entry->last_ns,       entry->count,
                                    entry->device,        (uint8_t)entry->type, entry->code,
                                    (uint8_t)entry->flags};
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            put_number(&draft, numbers[i]);
    }
    seal(&draft, NOTE_HARDWARE);
}

bool ring_note_software(struct ring *ring, const struct cuflight_software *software)
{
    char body[2 * (SOFTWARE_TEXT_MAX_BYTES + 1)];
    if (strlen(software->name) > SOFTWARE_TEXT_MAX_BYTES ||
        strlen(software->version) > SOFTWARE_TEXT_MAX_BYTES)
        return false;
    char *end = stpcpy(stpcpy(body, software->name) + 1, software->version);
    sigset_t saved_mask;
    signals_block_asynchronous(&saved_mask);
    bool added = catalog_add(ring, ENTRY_SOFTWARE, body, (size_t)(end - body));
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    return added;
}
