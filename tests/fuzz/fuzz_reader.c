/* The libFuzzer target: opens any ring that pieces can describe, and holds the reader to the
 * promises of its header. */
#include "pieces.h"

#include "format/column.h"
#include "format/liveness.h"

#include <cuflight/reader.h>

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The linker puts this in place of liveness_decide, which would sleep for seconds to learn that
 * nobody writes these files. */
__typeof__(liveness_decide) decide_at_once __asm__("__wrap_liveness_decide");

enum liveness decide_at_once(struct heartbeat_watch *watch, int descriptor,
                             const struct file_header *header)
{
    (void)watch, (void)descriptor, (void)header;
    return LIVENESS_GONE;
}

static void check_event(const struct cuflight_event *event, const struct cuflight_process *process)
{
    assert(event->process == process);
    assert(event->kind > 0 && event->kind < CUFLIGHT_KIND_LIMIT);
    assert(strlen(event->name->text) == event->name->length);
    assert(event->start_ns <= event->end_ns && event->end_ns <= INT64_MAX);
    const struct cuflight_frames *frames = cuflight_stack_frames(event);
    assert(!frames == (event->kind != CUFLIGHT_STACK));
    for (size_t i = 0; frames && i < frames->python_count; i++)
        assert(!strpbrk(frames->python[i].function, "\n\033") &&
               !strpbrk(frames->python[i].file, "\n\033"));
}

static void check_events(const struct cuflight_event *events, size_t count,
                         const struct cuflight_process *process)
{
    for (size_t i = 0; events && i < count; i++)
        check_event(&events[i], process);
}

static void check_process(const struct cuflight_process *process)
{
    check_events(process->descriptors, process->descriptor_count, process);
    check_events(process->open, process->open_count, process);
    check_events(process->last_operations, process->last_operation_count, process);
    check_events(process->memory_in_use, process->memory_in_use_count, process);
    check_events(process->thread_stacks, process->thread_stack_count, process);
    check_events(process->open_stacks, process->open_stack_count, process);
    check_events(process->crash_stack, 1, process);
    check_events(process->first_error, 1, process);
    check_events(process->first_fatal_error, 1, process);
    for (size_t i = 0; i < process->warning_count; i++)
        assert(strlen(process->warnings[i]) < 2 * KIB);
    assert(process->first_ns <= process->last_ns && process->last_ns <= INT64_MAX);
}

/* Returns the number of activity records. */
static uint64_t check_cursor(struct cuflight_trace *trace, const struct cuflight_filter *filter)
{
    const struct cuflight_process *process = cuflight_trace_process(trace, 0);
    struct cuflight_cursor *cursor;
    struct cuflight_error error;
    if (cuflight_cursor_open(&cursor, trace, filter, &error) < 0)
        abort();
    uint64_t records = 0, previous_ns = 0;
    for (const struct cuflight_event *event; cuflight_cursor_next(cursor, &event, &error) > 0;) {
        check_event(event, process);
        assert(event->start_ns >= previous_ns);
        assert(event->start_ns >= process->first_ns || event->kind >= CUFLIGHT_VITALS);
        assert(event->end_ns <= process->last_ns || event->kind >= CUFLIGHT_VITALS);
        previous_ns = event->start_ns;
        records += event->kind < CUFLIGHT_VITALS;
    }
    cuflight_cursor_close(cursor);
    return records;
}

static void check_trace(struct cuflight_trace *trace)
{
    const struct cuflight_process *process = cuflight_trace_process(trace, 0);
    check_process(process);
    uint64_t records = check_cursor(trace, NULL);
    assert(records <= process->records.kept);
    struct cuflight_filter filter = {sizeof filter, process->first_ns / 2 + process->last_ns / 2,
                                     .kinds = CUFLIGHT_GPU_KINDS, .devices = 1};
    assert(check_cursor(trace, &filter) <= records);
    check_cursor(trace, &(struct cuflight_filter){sizeof filter,
                                                  .kinds = CUFLIGHT_KIND_BIT(CUFLIGHT_STACK)});
    cuflight_trace_verify(trace);
    check_process(process);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int descriptors[2];
    char paths[2][32];
    size_t count = 0;
    for (bool more = true; more; count++) {
        descriptors[count] = memfd_create("ring", 0);
        snprintf(paths[count], sizeof *paths, "/proc/self/fd/%d", descriptors[count]);
        more = pieces_join(descriptors[count], data, size, count == 0);
    }

    struct cuflight_trace *trace;
    struct cuflight_error error = {""};
    if (cuflight_trace_open(&trace, (const char *[]){paths[0], paths[1]}, count, &error) < 0)
        assert(error.message[0]);
    else if (cuflight_trace_process_count(trace) == 1)
        check_trace(trace);
    cuflight_trace_close(trace);
    while (count)
        close(descriptors[--count]);
    return 0;
}
