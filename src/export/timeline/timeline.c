#include "export/timeline/timeline.h"

#include "base/hash.h"
#include "cuda/traits.h"
#include "export/timeline/counters.h"
#include "export/timeline/device_memory.h"
#include "export/timeline/repeats.h"
#include "export/timeline/rows.h"
#include "export/timeline/stack_slices.h"
#include "model/queued.h"
#include "model/stacks.h"
#include "text/ending.h"
#include "text/human.h"
#include "text/names.h"

#include <stdio.h>

struct timeline {
    struct rows rows;
    struct repeats repeats;
    const struct export_job *job;
    struct names names;
    struct device_memory memory;
    struct system_counters system;
    struct backlogs backlogs;
    struct failed_calls failed;
    struct generic generic;
    struct stack_slices stacks;
    /* A flow's id is launch_key, except that only the processes in this file are counted. So in a
     * file of one process it equals the correlation id, as it does in PyTorch's traces. */
    uint64_t flow_base;
    struct { /* a cache of call_starts_gpu_work */
        uint64_t name_hash;
        bool launches;
    } calls[256];
};

static const struct placement {
    bool known, instant;
    enum category category;
    enum row_kind row;
} placements[CUFLIGHT_KIND_LIMIT] = {
    [CUFLIGHT_KERNEL] = {true, false, CATEGORY_KERNEL, ROW_STREAM},
    [CUFLIGHT_MEMCPY] = {true, false, CATEGORY_MEMCPY, ROW_STREAM},
    [CUFLIGHT_MEMSET] = {true, false, CATEGORY_MEMSET, ROW_STREAM},
    [CUFLIGHT_GRAPH] = {true, false, CATEGORY_COUNT + CUFLIGHT_GRAPH, ROW_STREAM},
    [CUFLIGHT_RUNTIME] = {true, false, CATEGORY_RUNTIME, ROW_THREAD},
    [CUFLIGHT_DRIVER] = {true, false, CATEGORY_DRIVER, ROW_THREAD},
    [CUFLIGHT_SYNC] = {true, false, CATEGORY_SYNC, ROW_SYNC},
    [CUFLIGHT_OVERHEAD] = {true, false, CATEGORY_OVERHEAD, ROW_OVERHEAD},
    [CUFLIGHT_MEMORY] = {true, true, CATEGORY_MEMORY, ROW_ALLOCATIONS},
    [CUFLIGHT_RANGE] = {true, false, CATEGORY_RANGE, ROW_THREAD},
    [CUFLIGHT_MARK] = {true, true, CATEGORY_MARK, ROW_THREAD},
    [CUFLIGHT_LAUNCH] = {true, true, CATEGORY_LAUNCH, ROW_THREAD},
};

/* A record of a generic kind goes on its thread's row. If it has no thread, it goes on a row for
 * the kind, under its device or its process. */
static struct placement generic_placement(const struct cuflight_event *event)
{
    enum row_kind row = ROW_THREAD;
    if (!event->thread)
        row =
            kind_of(event->kind)->device == KIND_NO_DEVICE ? ROW_HOST_GENERIC : ROW_DEVICE_GENERIC;
    return (struct placement){true, event->start_ns == event->end_ns, CATEGORY_COUNT + event->kind,
                              row};
}

static struct placement placement_of(const struct cuflight_event *event)
{
    struct placement placement =
        placements[event->kind].known ? placements[event->kind] : generic_placement(event);
    if (event->flags & CUFLIGHT_UNTIMED) {
        placement.instant = true;
        placement.category = CATEGORY_UNTIMED;
        placement.row = placement.row == ROW_STREAM ? ROW_UNTIMED : placement.row;
    } else if (event->kind == CUFLIGHT_RANGE && event->flags & CUFLIGHT_START_END) {
        placement.row = ROW_RANGES;
    }
    return placement;
}

static uint64_t row_key(enum row_kind row, const struct cuflight_event *event)
{
    if (row == ROW_THREAD || row == ROW_RANGES)
        return event->thread;
    if (row == ROW_STREAM || row == ROW_UNTIMED)
        return event->stream;
    return row == ROW_HOST_GENERIC || row == ROW_DEVICE_GENERIC ? event->kind : 0;
}

static inline bool call_launches(struct timeline *timeline, const struct cuflight_name *name)
{
    __auto_type cached = &timeline->calls[name->hash % COUNT_OF(timeline->calls)];
    if (cached->name_hash != name->hash) {
        cached->name_hash = name->hash;
        cached->launches = call_starts_gpu_work(name->text);
    }
    return cached->launches;
}

__attribute__((always_inline)) static inline enum flow_role
flow_role(struct timeline *timeline, struct row *row, const struct cuflight_event *event)
{
    uint64_t kind = CUFLIGHT_KIND_BIT(event->kind);
    if (event->correlation == 0 || call_is_from_light_mode(event))
        return FLOW_NONE;
    if (kind & CUFLIGHT_GPU_KINDS)
        return operation_is_graph_node(event) ? FLOW_GRAPH_OPERATION : FLOW_OPERATION;
    if (!(kind & CUFLIGHT_CALL_KINDS) || !call_launches(timeline, event->name) ||
        launch_contains_call(&row->last_launch, event))
        return FLOW_NONE;
    row->last_launch = launch_call_of(event);
    return FLOW_LAUNCH;
}

static struct cuflight_name name_of(const char *text)
{
    size_t length = strlen(text);
    return (struct cuflight_name){text, length, hash_bytes(text, length, 0)};
}

/* Gives the slice what differs from one record of a shape to the next. */
__attribute__((always_inline)) static inline bool place_slice(struct timeline *timeline,
                                                              struct row *row, struct slice *slice,
                                                              const struct cuflight_event *event)
{
    slice->start_ns = min_u64(event->start_ns, INT64_MAX);
    slice->end_ns = clamp_u64(event->end_ns, slice->start_ns, INT64_MAX);
    slice->track = slice->instant
                       ? row->tracks.items
                       : rows_place(&timeline->rows, row, slice->start_ns, slice->end_ns);
    slice->flow = flow_role(timeline, row, event);
    slice->flow_id = timeline->flow_base | (uint32_t)event->correlation;
    return slice->track != NULL;
}

static inline bool is_off_its_thread(const struct slice *slice, const struct cuflight_event *event)
{
    return slice->track->kind < ROW_STREAM && event->thread && event->thread != slice->track->tid;
}

static bool write_repeat(struct timeline *timeline, struct repeat *repeat,
                         const struct cuflight_event *event)
{
    struct slice *slice = &repeat->slice;
    if (!place_slice(timeline, repeat->row, slice, event))
        return false;
    if (is_off_its_thread(slice, event))
        args_add(&slice->args, ARG_THREAD, ARG_UNSIGNED, event->thread);
    timeline->rows.writer->slice(timeline->rows.writer_state, slice);
    return true;
}

__attribute__((noinline)) static bool write_slice(struct timeline *timeline,
                                                  const struct cuflight_event *event)
{
    struct rows *rows = &timeline->rows;
    struct placement placement = placement_of(event);
    struct slice slice;
    slice.category = placement.category;
    slice.instant = placement.instant;
    struct row *row = rows_find(rows, placement.row, event->device, row_key(placement.row, event),
                                min_u64(event->start_ns, INT64_MAX));
    if (!row || !place_slice(timeline, row, &slice, event))
        return false;
    const struct generic_kind *generic = &timeline->generic.kinds[event->kind];
    slice.has_generic_parts = generic->whole || generic->field_count;
    slice.name = event_name(&timeline->names, event);
    args_collect(&slice.args, event, generic);
    failed_calls_add(&timeline->failed, event);
    if (event->kind == CUFLIGHT_QUEUED && failed_calls_result(&timeline->failed, event))
        args_add(&slice.args, ARG_RESULT, ARG_UNSIGNED,
                 failed_calls_result(&timeline->failed, event));
    struct cuflight_name kind;
    if (generic->whole && slice.name->length == 0) {
        kind = name_of(kind_name(event->kind));
        slice.name = &kind;
    }
    /* A generic kind has its thread among its args already. */
    bool shows_thread = is_off_its_thread(&slice, event) && !generic->whole;
    if (shows_thread)
        args_add(&slice.args, ARG_THREAD, ARG_UNSIGNED, event->thread);
    uint64_t epoch = repeats_epoch(rows);
    rows->writer->slice(rows->writer_state, &slice);
    if (event_can_repeat(event) && !slice.has_generic_parts && !shows_thread &&
        epoch == repeats_epoch(rows))
        *timeline->job->memo = repeats_keep(&timeline->repeats, row, &slice);
    return true;
}

static bool write_vitals(struct rows *rows, const struct cuflight_event *event)
{
    const struct cuflight_vitals *vitals = &event->vitals;
    return (!vitals->resident_bytes ||
            counter_write(rows, ROW_RESIDENT_BYTES, 0, event, vitals->resident_bytes)) &&
           (!vitals->cgroup_bytes ||
            counter_write(rows, ROW_CGROUP_BYTES, 0, event, vitals->cgroup_bytes));
}

static bool write_sample(struct timeline *timeline, const struct cuflight_event *sample)
{
    bool written = true;
    if (sample->kind == CUFLIGHT_VITALS)
        written = write_vitals(&timeline->rows, sample);
    else if (sample->kind == CUFLIGHT_SYSTEM)
        written = counters_write_system(&timeline->system, &timeline->rows, sample);
    else if (sample->kind == CUFLIGHT_COUNTER)
        written = counters_write_named(&timeline->rows, sample);
    else if (sample->kind == CUFLIGHT_PROGRESS)
        written = counters_write_backlog(&timeline->backlogs, &timeline->rows, sample);
    return written &&
           counters_write_generic(&timeline->rows, sample, &timeline->generic.kinds[sample->kind]);
}

static int write_event(void *state, const struct cuflight_event *event,
                       struct cuflight_error *error)
{
    struct timeline *timeline = state;
    struct repeat *repeat = repeats_find(&timeline->repeats, *timeline->job->memo, event);
    if (repeat)
        return write_repeat(timeline, repeat, event) ? 0 : error_no_memory(error);
    bool written = true;
    uint64_t bytes;
    if (kind_in(event->kind, CUFLIGHT_ACTIVITY_KINDS))
        written = write_slice(timeline, event);
    else if (event->kind == CUFLIGHT_STACK)
        written = stack_slices_write(&timeline->stacks, event);
    else if (kind_in(event->kind, CUFLIGHT_SAMPLE_KINDS))
        written = write_sample(timeline, event);
    if (written && event->kind == CUFLIGHT_MEMORY &&
        device_memory_apply(&timeline->memory, event, &bytes))
        written = counter_write(&timeline->rows, ROW_DEVICE_BYTES, 0, event, bytes);
    return written ? 0 : error_no_memory(error);
}

static bool write_ending(struct rows *rows, const struct cuflight_filter *filter)
{
    const struct cuflight_ending *ending = &filter->process->ending;
    uint64_t time_ns = min_u64(ending->time_ns, INT64_MAX);
    if (time_ns == 0 || time_ns < filter->from_ns || (filter->to_ns && time_ns > filter->to_ns))
        return true;
    struct row *row = rows_find(rows, ROW_ENDING, 0, 0, time_ns);
    if (!row)
        return false;
    struct human text = ending_description(ending);
    struct cuflight_name name = name_of(text.text);
    struct slice slice = {row->tracks.items, CATEGORY_ENDING, &name, time_ns, time_ns, true};
    rows->writer->slice(rows->writer_state, &slice);
    return true;
}

static bool write_pauses(struct rows *rows, const struct cuflight_filter *filter)
{
    for (size_t i = 0; i < filter->process->pause_count; i++) {
        const struct cuflight_pause *pause = &filter->process->pauses[i];
        uint64_t end_ns = min_u64(pause->end_ns, min_u64(filter->to_ns - 1, INT64_MAX));
        uint64_t start_ns = max_u64(pause->start_ns, filter->from_ns);
        if (start_ns >= end_ns)
            continue;
        struct row *row = rows_find(rows, ROW_PAUSES, 0, 0, start_ns);
        if (!row)
            return false;
        char text[64];
        snprintf(text, sizeof text, "paused %s", human_pause_reason(pause->reason));
        struct cuflight_name name = name_of(text);
        struct slice slice = {row->tracks.items, CATEGORY_PAUSED, &name, start_ns, end_ns};
        rows->writer->slice(rows->writer_state, &slice);
    }
    return true;
}

static int write_process(struct timeline *timeline, struct export_job *job,
                         struct cuflight_error *error)
{
    if (!rows_begin_process(&timeline->rows, job->filter.process))
        return error_no_memory(error);
    timeline->system = (struct system_counters){0};
    timeline->backlogs = (struct backlogs){0};
    int result = device_memory_rewind(&timeline->memory, job->trace, &job->filter, error);
    if (result == 0)
        result = export_each_event(job, write_event, timeline, error);
    if (result == 0 && timeline->rows.writer->takes_stacks &&
        !(stacks_visit_kept(job->filter.process, &job->filter, stack_slices_write,
                            &timeline->stacks) &&
          program_errors_visit(job->filter.process, &job->filter, stack_slices_write_error,
                               &timeline->stacks)))
        return error_no_memory(error);
    if (result == 0 && !(write_pauses(&timeline->rows, &job->filter) &&
                         write_ending(&timeline->rows, &job->filter)))
        return error_no_memory(error);
    timeline->flow_base += UINT64_C(1) << 32;
    return result;
}

int timeline_write(struct export_job *job, const struct timeline_writer *writer, void *state,
                   struct cuflight_error *error)
{
    struct timeline timeline = {.rows = {writer, state}, .repeats = {&timeline.rows}};
    generic_init(&timeline.generic);
    size_t count = cuflight_trace_process_count(job->trace);
    struct export_job part = *job;
    int result = 0;
    part.part_count = 0;
    timeline.job = &part;
    timeline.stacks =
        (struct stack_slices){&timeline.rows, &timeline.generic.kinds[CUFLIGHT_STACK]};
    if (writer->takes_stacks)
        export_ask_for_stacks(&part);
    for (size_t i = 0; i < count && result == 0; i++) {
        const struct cuflight_process *process = cuflight_trace_process(job->trace, i);
        if (!export_includes(job, process))
            continue;
        part.part_count++;
        if (!rows_reserve_pid(&timeline.rows, process))
            result = error_no_memory(error);
    }
    for (size_t i = 0; i < count && result == 0; i++) {
        part.filter.process = cuflight_trace_process(job->trace, i);
        if (!export_includes(job, part.filter.process))
            continue;
        result = write_process(&timeline, &part, error);
        part.part++;
    }
    job->records = part.records;
    job->done = part.done;
    rows_fini(&timeline.rows);
    repeats_fini(&timeline.repeats);
    names_fini(&timeline.names);
    stack_slices_fini(&timeline.stacks);
    return result;
}
