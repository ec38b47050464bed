/* Reads why the process failed: the notes of format/notes.h, and the versions in the catalog. */
#include "format/notes.h"

#include "format/checksum.h"
#include "format/column.h"
#include "format/header.h"
#include "reader/private.h"

#define REGION_MAX_BYTES (256 * KIB)
#define SOFTWARE_MAX 64
#define SOFTWARE_MAX_BYTES 256

/* One note, while it is being decoded. */
struct decoder {
    struct recording *recording;
    const struct clock_map *clock;
    struct span body;
    uint64_t time_ns, thread;
};

/* Zeroed memory that lasts as long as the recording, or null. */
static void *keep(struct recording *recording, size_t size_bytes)
{
    void *memory = calloc(1, size_bytes);
    if (recording_check(recording, memory && array_push(&recording->owned, memory)))
        return memory;
    free(memory);
    return NULL;
}

static const char *take_text(struct decoder *decoder)
{
    struct span text = span_take(&decoder->body);
    return recording_keep_name(decoder->recording, (const char *)text.at, span_size(&text))->text;
}

static uint64_t take_time(struct decoder *decoder)
{
    uint64_t trace_ns = clock_map_monotonic(decoder->clock, varint_get(&decoder->body));
    return recording_wall_ns(decoder->recording, clamp_u64(trace_ns, 1, TIME_LIMIT_NS));
}

static void decode_crash(struct decoder *decoder)
{
    struct cuflight_crash crash = {decoder->time_ns, decoder->thread};
    crash.signal = (uint8_t)varint_get(&decoder->body);
    crash.code = (int)unzigzag(varint_get(&decoder->body));
    crash.sender_pid = (uint32_t)varint_get(&decoder->body);
    crash.has_address = varint_get(&decoder->body);
    crash.address = varint_get(&decoder->body);
    crash.thread_name = take_text(decoder);
    crash.abort_message = take_text(decoder);
    crash.exception_type = take_text(decoder);
    crash.exception_what = take_text(decoder);
    crash.stack_overflow = span_size(&decoder->body) && varint_get(&decoder->body);
    if (decoder->body.failed)
        return;
    decoder->recording->notes.crash = crash;
    decoder->recording->process.crash = &decoder->recording->notes.crash;
}

static const char *take_path(struct decoder *decoder, const char *previous)
{
    char path[NOTE_PATH_MAX_BYTES];
    size_t shared = min_u64(varint_get(&decoder->body), strlen(previous));
    struct span rest = span_take(&decoder->body);
    size_t rest_bytes = min_u64(span_size(&rest), sizeof path - shared);
    memcpy(mempcpy(path, previous, shared), rest.at, rest_bytes);
    return recording_keep_name(decoder->recording, path, shared + rest_bytes)->text;
}

static struct cuflight_exception *take_exception(struct decoder *decoder, uint64_t outcome)
{
    struct cuflight_python_frame frames[NOTE_FRAMES_MAX];
    const char *type = take_text(decoder), *message = take_text(decoder);
    size_t count = 0;
    uint64_t step;
    while ((step = varint_get(&decoder->body)) == ANOTHER_FRAME && count < NOTE_FRAMES_MAX) {
        struct cuflight_python_frame frame = {.line = varint_get(&decoder->body)};
        frame.function = take_text(decoder);
        frame.file = take_path(decoder, count ? frames[count - 1].file : "");
        frames[count++] = frame;
    }
    struct cuflight_exception *exception =
        keep(decoder->recording, sizeof *exception + count * sizeof *frames);
    if (exception)
        *exception = (struct cuflight_exception){
            .time_ns = decoder->time_ns,
            .thread = decoder->thread,
            .outcome = (enum cuflight_exception_outcome)outcome,
            .type = type,
            .message = message,
            .frames = memcpy(exception + 1, frames, count * sizeof *frames),
            .frame_count = count,
            .frames_cut = step != NO_MORE_FRAMES,
        };
    return exception;
}

static void decode_exception(struct decoder *decoder)
{
    struct recording *recording = decoder->recording;
    uint64_t outcome = varint_get(&decoder->body), has_cause = varint_get(&decoder->body);
    if (outcome > CUFLIGHT_EXCEPTION_ENDED_PROGRAM)
        return;
    struct cuflight_exception *exception = take_exception(decoder, outcome);
    if (exception && has_cause)
        exception->cause = take_exception(decoder, outcome);
    if (exception && !decoder->body.failed)
        recording_check(recording, array_push(&recording->notes.exceptions, exception));
}

static void decode_driver_message(struct decoder *decoder)
{
    struct recording *recording = decoder->recording;
    struct cuflight_driver_message message = {decoder->time_ns, decoder->thread};
    message.is_error = varint_get(&decoder->body);
    message.text = take_text(decoder);
    if (!decoder->body.failed)
        recording_check(recording, array_push(&recording->notes.driver_messages, message));
}

static void decode_stderr(struct decoder *decoder)
{
    struct cuflight_process *process = &decoder->recording->process;
    const char *text = take_text(decoder);
    if (!decoder->body.failed && decoder->time_ns >= process->stderr_ns) {
        process->stderr_tail = text;
        process->stderr_ns = decoder->time_ns;
    }
}

static int compare_hardware_events(const void *a, const void *b)
{
    const struct cuflight_hardware_event *left = a, *right = b;
    return compare_u64(left->first_ns, right->first_ns) ?: memcmp(left, right, sizeof *left);
}

static void decode_hardware(struct decoder *decoder)
{
    struct recording_notes *notes = &decoder->recording->notes;
    struct cuflight_hardware_event events[HARDWARE_EVENTS_MAX];
    uint64_t number = varint_get(&decoder->body);
    size_t count = min_u64(varint_get(&decoder->body), HARDWARE_EVENTS_MAX);
    for (struct cuflight_hardware_event *event = events; event < events + count; event++) {
        event->first_ns = take_time(decoder);
        event->last_ns = max_u64(take_time(decoder), event->first_ns);
        event->count = varint_get(&decoder->body);
        event->device = (uint32_t)varint_get(&decoder->body);
        event->type = (uint32_t)varint_get(&decoder->body);
        event->code = (uint32_t)varint_get(&decoder->body);
        event->flags = (uint32_t)varint_get(&decoder->body);
    }
    if (decoder->body.failed || number < notes->hardware_number)
        return;
    qsort(events, count, sizeof *events, compare_hardware_events);
    notes->hardware_number = number;
    decoder->recording->process.hardware_events =
        memcpy(notes->hardware, events, count * sizeof *events);
    decoder->recording->process.hardware_event_count = count;
}

static void decode(struct recording *recording, const struct entry_header *note,
                   const struct clock_map *clock)
{
    const uint8_t *body = (const uint8_t *)(note + 1);
    struct decoder decoder = {recording, clock, {body, body + note->body_bytes}};
    decoder.time_ns = take_time(&decoder);
    decoder.thread = varint_get(&decoder.body);
    if (note->type == NOTE_CRASH)
        decode_crash(&decoder);
    else if (note->type == NOTE_EXCEPTION)
        decode_exception(&decoder);
    else if (note->type == NOTE_DRIVER_MESSAGE)
        decode_driver_message(&decoder);
    else if (note->type == NOTE_STDERR)
        decode_stderr(&decoder);
    else if (note->type == NOTE_HARDWARE)
        decode_hardware(&decoder);
}

static void read_region(struct recording *recording, const struct opened_file *file,
                        const struct clock_map *clock)
{
    const struct region *region = &file->header.regions[REGION_NOTES];
    if (region->unit_bytes != NOTE_UNIT_BYTES || !region->count ||
        region->offset > file->file_bytes)
        return;
    size_t size_bytes =
        min_u64(region->count, REGION_MAX_BYTES / NOTE_UNIT_BYTES) * NOTE_UNIT_BYTES;
    uint8_t *bytes = malloc(size_bytes);
    if (!bytes) {
        recording_check(recording, false);
        return;
    }
    file_read_at(file->descriptor, bytes, size_bytes, region->offset);
    for (size_t offset = 0; offset < size_bytes;) {
        const struct entry_header *note = (const void *)(bytes + offset);
        bool valid = note->type && note->body_bytes <= size_bytes - offset - sizeof *note &&
                     note->checksum == entry_checksum(note, offset, file->header.file_id);
        if (valid)
            decode(recording, note, clock);
        offset += align_up(sizeof *note + (valid ? note->body_bytes : 0), NOTE_UNIT_BYTES);
    }
    free(bytes);
}

static int compare_exceptions(const void *a, const void *b)
{
    const struct cuflight_exception *const *left = a, *const *right = b;
    return compare_u64((*left)->time_ns, (*right)->time_ns);
}

static int compare_messages(const void *a, const void *b)
{
    const struct cuflight_driver_message *left = a, *right = b;
    return compare_u64(left->time_ns, right->time_ns);
}

void notes_read(struct recording *recording, const struct opened_file *file,
                const struct clock_map *clock)
{
    struct cuflight_process *process = &recording->process;
    struct recording_notes *notes = &recording->notes;
    read_region(recording, file, clock);
    array_sort(&notes->exceptions, compare_exceptions);
    array_sort(&notes->driver_messages, compare_messages);
    process->exceptions = (const struct cuflight_exception *const *)notes->exceptions.items;
    process->exception_count = notes->exceptions.count;
    process->driver_messages = notes->driver_messages.items;
    process->driver_message_count = notes->driver_messages.count;
    process->software = notes->software.items;
    process->software_count = notes->software.count;
}

void notes_add_software(struct recording *recording, const char *body, size_t body_bytes)
{
    struct recording_notes *notes = &recording->notes;
    size_t name_bytes = strnlen(body, body_bytes), at = 0;
    if (name_bytes == body_bytes || body_bytes > SOFTWARE_MAX_BYTES)
        return;
    while (at < notes->software.count && strcmp(notes->software.items[at].name, body) != 0)
        at++;
    if (at == SOFTWARE_MAX)
        return;
    struct cuflight_software software = {
        recording_keep_name(recording, body, name_bytes)->text,
        recording_keep_name(recording, body + name_bytes + 1, body_bytes - name_bytes - 1)->text};
    if (at < notes->software.count)
        notes->software.items[at] = software;
    else
        recording_check(recording, array_push(&notes->software, software));
}

void notes_move(struct recording *recording, int64_t by_ns)
{
    struct recording_notes *notes = &recording->notes;
    notes->crash.time_ns += (uint64_t)by_ns;
    if (recording->process.stderr_tail)
        recording->process.stderr_ns += (uint64_t)by_ns;
    for (size_t i = 0; i < notes->driver_messages.count; i++)
        notes->driver_messages.items[i].time_ns += (uint64_t)by_ns;
    for (size_t i = 0; i < recording->process.hardware_event_count; i++) {
        notes->hardware[i].first_ns += (uint64_t)by_ns;
        notes->hardware[i].last_ns += (uint64_t)by_ns;
    }
    for (size_t i = 0; i < notes->exceptions.count; i++)
        for (struct cuflight_exception *exception = notes->exceptions.items[i]; exception;
             exception = (struct cuflight_exception *)exception->cause)
            exception->time_ns += (uint64_t)by_ns;
}

void notes_fini(struct recording_notes *notes)
{
    array_fini(&notes->exceptions);
    array_fini(&notes->driver_messages);
    array_fini(&notes->software);
}
