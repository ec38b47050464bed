/*
 * Drives the offline writer for tests/support/offline.py, which is the only intended caller.
 *
 * Standard input is a list of commands. Each is a number of words and then those words, and every
 * one of them ends in NUL. The first word names the command, and the functions below show the rest.
 */
#include "base/array.h"
#include "format/kinds.h"
#include "writer/offline.h"

#include <stdarg.h>
#include <stdio.h>

static struct offline_ring *ring;
static struct cuflight_error error;
static size_t words_left;

/* What the ring that is being written has been told so far, for its end. */
static ARRAY(char *) kept_texts;
static struct offline_outcome outcome;
static struct cuflight_snapshot snapshot;
static struct cuflight_trigger triggers[TRIGGERS_MAX];
static struct cuflight_event vitals_after_death;

static _Noreturn PRINTF_LIKE(1) void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    offline_ring_discard(ring);
    exit(1);
}

static void check(int status)
{
    if (status < 0)
        fail("%s", error.message);
}

/* Valid until the next call. Null at the end of the input. */
static const char *read_word(void)
{
    static char *word;
    static size_t capacity;
    return getdelim(&word, &capacity, '\0', stdin) > 0 ? word : NULL;
}

static const char *next_word(void)
{
    const char *word = words_left-- ? read_word() : NULL;
    if (!word)
        fail("a command is cut short");
    return word;
}

/* Valid until the ring is finished. */
static const char *next_text(void)
{
    char *text = strdup(next_word());
    if (!text || !array_push(&kept_texts, text))
        fail("out of memory");
    return text;
}

static uint64_t next_number(void)
{
    char *end;
    const char *word = next_word();
    uint64_t number = strtoull(word, &end, 10);
    if (end == word || *end)
        fail("'%s' is not a whole number", word);
    return number;
}

static uint32_t next_kind(void)
{
    const char *name = next_word();
    if (!kind_named(name))
        fail("'%s' is not a kind of record", name);
    return kind_named(name);
}

static void read_fields(struct cuflight_event *record)
{
    while (words_left) {
        const char *name = next_word();
        int field = kind_field_named(record->kind, name);
        if (field < 0)
            fail("a %s record has no field '%s'", kind_name(record->kind), name);
        record->fields[field] = next_number();
    }
}

static void open_ring(void)
{
    const char *path = next_text();
    struct offline_process process = {.started_ns = next_number()};
    process.pid = (uint32_t)next_number();
    process.parent_pid = (uint32_t)next_number();
    process.run_id = next_number();
    process.file_id = next_number();
    struct cuflight_attribute attributes[256];
    while (words_left && process.attribute_count < COUNT_OF(attributes)) {
        attributes[process.attribute_count].key = next_text();
        attributes[process.attribute_count++].value = next_text();
    }
    process.attributes = attributes;
    check(offline_ring_open(&ring, path, &process, &error));
}

static void add_record(void)
{
    static byte_array text;
    struct cuflight_event record = {.kind = next_kind()};
    const char *word = next_word();
    text.count = 0;
    if (!bytes_append(&text, word, strlen(word) + 1))
        fail("out of memory");
    struct cuflight_name name = {(const char *)text.items, text.count - 1};
    record.name = &name;
    read_fields(&record);
    check(offline_ring_add(ring, &record, &error));
}

static void add_pause(void)
{
    uint64_t time_ns = next_number();
    check(offline_ring_pause(ring, time_ns, (enum cuflight_pause_reason)next_number(), &error));
}

static void add_source(void)
{
    uint64_t time_ns = next_number(), kinds = 0;
    const char *name = next_text();
    while (words_left)
        kinds |= CUFLIGHT_KIND_BIT(next_kind());
    check(offline_ring_source(ring, time_ns, name, kinds, &error));
}

static void add_warning(void)
{
    enum offline_warning type = (enum offline_warning)next_number();
    check(offline_ring_warn(ring, type, next_word(), &error));
}

static void add_crash(void)
{
    struct cuflight_crash crash = {.time_ns = next_number()};
    crash.thread = next_number();
    crash.signal = (int)next_number();
    crash.code = (int)next_number();
    crash.sender_pid = (uint32_t)next_number();
    crash.has_address = next_number();
    crash.address = next_number();
    crash.stack_overflow = next_number();
    crash.thread_name = next_text();
    crash.abort_message = next_text();
    crash.exception_type = next_text();
    crash.exception_what = next_text();
    check(offline_ring_crash(ring, &crash, &error));
}

static void read_traceback(struct cuflight_exception *exception)
{
    exception->type = next_text();
    exception->message = next_text();
    exception->frame_count = next_number();
    struct cuflight_python_frame *frames = calloc(exception->frame_count + 1, sizeof *frames);
    if (!frames || !array_push(&kept_texts, (char *)frames))
        fail("out of memory");
    for (size_t i = 0; i < exception->frame_count; i++) {
        frames[i].function = next_text();
        frames[i].file = next_text();
        frames[i].line = next_number();
    }
    exception->frames = frames;
}

static void add_exception(void)
{
    struct cuflight_exception exception = {.time_ns = next_number()}, cause = {0};
    exception.thread = next_number();
    exception.outcome = (enum cuflight_exception_outcome)next_number();
    read_traceback(&exception);
    if (words_left) {
        read_traceback(&cause);
        exception.cause = &cause;
    }
    check(offline_ring_exception(ring, &exception, &error));
}

static void add_driver_message(void)
{
    struct cuflight_driver_message message = {.time_ns = next_number()};
    message.thread = next_number();
    message.is_error = next_number();
    message.text = next_word();
    check(offline_ring_driver_message(ring, &message, &error));
}

static void add_hardware_event(void)
{
    struct cuflight_hardware_event event = {0};
    event.first_ns = event.last_ns = next_number();
    event.count = next_number();
    event.device = (uint32_t)next_number();
    event.type = (uint32_t)next_number();
    event.code = (uint32_t)next_number();
    event.flags = (uint32_t)next_number();
    check(offline_ring_hardware(ring, &event, &error));
}

static void add_stderr(void)
{
    uint64_t time_ns = next_number();
    check(offline_ring_stderr(ring, time_ns, next_word(), &error));
}

static void add_software(void)
{
    struct cuflight_software software = {.name = next_text()};
    software.version = next_word();
    check(offline_ring_software(ring, &software, &error));
}

static void wrap(void)
{
    check(offline_ring_wrap(ring, &error));
}

static void set_snapshot(void)
{
    snapshot.reason = next_text();
    snapshot.event_name = next_text();
    snapshot.event_start_ns = next_number();
    snapshot.event_end_ns = next_number();
    snapshot.event_result = (uint32_t)next_number();
    snapshot.event_open = next_number();
    outcome.snapshot = &snapshot;
}

static void add_trigger(void)
{
    if (outcome.trigger_count == TRIGGERS_MAX)
        fail("a ring holds at most %d triggers", TRIGGERS_MAX);
    struct cuflight_trigger *trigger = &triggers[outcome.trigger_count++];
    trigger->text = next_text();
    trigger->matched = next_number();
    trigger->fired = (uint32_t)next_number();
    trigger->held_back = (uint32_t)next_number();
    trigger->failed = (uint32_t)next_number();
    outcome.triggers = triggers;
}

static void set_vitals_after_death(void)
{
    vitals_after_death = (struct cuflight_event){.kind = CUFLIGHT_VITALS};
    read_fields(&vitals_after_death);
    outcome.vitals_after_death = &vitals_after_death.vitals;
}

static void finish(void)
{
    struct cuflight_ending *ending = &outcome.ending;
    ending->how = (enum cuflight_how)next_number();
    ending->code = (int)next_number();
    ending->time_ns = next_number();
    ending->witnessed = next_number();
    ending->replaced = next_number();
    ending->flushed = next_number();
    ending->last_signal = (int)next_number();
    ending->last_signal_ns = next_number();
    ending->at_snapshot = next_number();
    outcome.cuda_state = (enum cuda_state)next_number();
    outcome.cupti_version = (uint32_t)next_number();
    outcome.dropped = next_number();
    outcome.truncated_names = next_number();
    outcome.alive_ns = next_number();
    outcome.silent_ns = next_number();
    outcome.knows_flushes = next_number();
    outcome.flushed_ns = next_number();
    int status = offline_ring_finish(ring, &outcome, &error);
    ring = NULL;
    check(status);
    outcome = (struct offline_outcome){0};
    while (kept_texts.count)
        free(kept_texts.items[--kept_texts.count]);
}

static const struct command {
    const char *name;
    void (*run)(void);
} commands[] = {
    {"ring", open_ring},
    {"record", add_record},
    {"pause", add_pause},
    {"source", add_source},
    {"warning", add_warning},
    {"crash", add_crash},
    {"exception", add_exception},
    {"driver_message", add_driver_message},
    {"hardware", add_hardware_event},
    {"stderr", add_stderr},
    {"software", add_software},
    {"wrap", wrap},
    {"snapshot", set_snapshot},
    {"trigger", add_trigger},
    {"vitals_after_death", set_vitals_after_death},
    {"finish", finish},
};

int main(void)
{
    for (const char *count; (count = read_word());) {
        words_left = strtoul(count, NULL, 10);
        const char *name = next_word();
        const struct command *command = commands;
        while (strcmp(command->name, name) != 0)
            if (++command == commands + COUNT_OF(commands))
                fail("'%s' is not a command", name);
        if ((command->run == open_ring) != !ring)
            fail("'%s' is out of place", name);
        command->run();
        if (words_left)
            fail("'%s' has too many words", command->name);
    }
    if (ring)
        fail("the last ring is not finished");
    return 0;
}
