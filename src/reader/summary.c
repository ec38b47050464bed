/* What is said about a process: who it was, how it ended, and what its trace lacks. */
#include "format/checksum.h"
#include "format/header.h"
#include "reader/private.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define WARNINGS_MAX 64
#define MANY_UNTIMED 100

void recording_warn(struct recording *recording, const char *format, ...)
{
    char text[1400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (recording->warnings.count < WARNINGS_MAX)
        recording_check(recording,
                        array_push(&recording->warnings,
                                   recording_keep_name(recording, text, sizeof text)->text));
    recording->process.warnings = recording->warnings.items;
    recording->process.warning_count = recording->warnings.count;
}

const char *cuflight_process_attribute(const struct cuflight_process *process, const char *key)
{
    for (size_t i = 0; i < process->attribute_count; i++)
        if (strcmp(process->attributes[i].key, key) == 0)
            return process->attributes[i].value;
    return NULL;
}

static const char *text_attribute(const struct cuflight_process *process, const char *key)
{
    const char *value = cuflight_process_attribute(process, key);
    return value ? value : "";
}

static int number_attribute(const struct cuflight_process *process, const char *key)
{
    const char *text = cuflight_process_attribute(process, key);
    long value = text ? strtol(text, NULL, 10) : -1;
    return value >= 0 && value < 1000000000 ? (int)value : -1;
}

void summary_identify(struct recording *recording, const struct opened_file *file)
{
    const struct file_header *header = &file->header;
    struct cuflight_process *process = &recording->process;
    for (const char *key = header->attributes; *key;) {
        const char *value = key + strlen(key) + 1;
        struct cuflight_attribute attribute = {
            recording_keep_name(recording, key, strlen(key))->text,
            recording_keep_name(recording, value, strlen(value))->text};
        recording_check(recording, array_push(&recording->attributes, attribute));
        key = value + strlen(value) + 1;
    }
    process->attributes = recording->attributes.items;
    process->attribute_count = recording->attributes.count;
    process->host = text_attribute(process, "host");
    process->program = text_attribute(process, "program");
    process->command = text_attribute(process, "command");
    process->rank = number_attribute(process, "rank");
    process->world_size = number_attribute(process, "world_size");

    process->path = file->path;
    process->file_id = header->file_id;
    process->run_id = header->run_id;
    process->pid = header->pid;
    process->parent_pid = header->parent_pid;
    process->size_limit_bytes = header->size_limit_bytes;
    process->file_bytes = file->file_bytes;
    recording->pid_namespace = header->pid_namespace;
    recording->start_ticks = header->start_ticks;
    recording->control_offset = header->regions[REGION_CONTROL].offset;
    recording->history_region = header->regions[REGION_HISTORY];
}

static void read_ending(struct recording *recording, const struct opened_file *file,
                        uint64_t last_sign_ns)
{
    const struct control_page *control = &file->control;
    uint64_t file_id = file->header.file_id;
    struct cuflight_ending *ending = &recording->process.ending;
    *ending = (struct cuflight_ending){file->running ? CUFLIGHT_RUNNING : CUFLIGHT_UNKNOWN,
                                       .time_ns = min_u64(last_sign_ns, TIME_LIMIT_NS - 1)};

    /* The ending that `record` saw overrides the process's own note, since SIGKILL may have
     * followed that. */
    bool witnessed = seal_is_valid(&control->witnessed_ending, file_id);
    const struct end_note *note = witnessed ? &control->witnessed_ending : &control->ending;
    if (!file->running && seal_is_valid(note, file_id)) {
        ending->replaced = note->end_type == END_BY_EXEC;
        ending->witnessed = witnessed;
        if (note->end_type == END_BY_EXIT || note->end_type == END_BY_SIGNAL) {
            ending->how = note->end_type == END_BY_EXIT ? CUFLIGHT_EXIT : CUFLIGHT_SIGNAL;
            ending->code = (int)(note->code & 0xff);
            ending->time_ns = min_u64(note->wall_ns, TIME_LIMIT_NS - 1);
        }
    }
    recording->process.alive_ns = min_u64(last_sign_ns, TIME_LIMIT_NS - 1);
    if (seal_is_valid(&control->ending, file_id) && control->ending.wall_ns < TIME_LIMIT_NS)
        recording->process.alive_ns = max_u64(recording->process.alive_ns, control->ending.wall_ns);
    recording->frozen_until_ns = file->frozen_until_ns;
    recording->ran_until_ns =
        seal_is_valid(&control->ending, file_id) ? control->ending.wall_ns : ending->time_ns;
    const struct end_note *signals[] = {&control->last_signal, &control->witnessed_signal};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        if (seal_is_valid(signals[i], file_id) && signals[i]->wall_ns > ending->last_signal_ns) {
            ending->last_signal = (int)(signals[i]->code & 0xff);
            ending->last_signal_ns = signals[i]->wall_ns;
        }
    }
    ending->imported = *file_header_attribute(&file->header, ATTRIBUTE_IMPORTED);
    ending->flushed = file->has_control && control->flushed == 1;
}

/* Replaces `sample` with the note if that is valid and later. */
static void read_vitals(struct recording *recording, struct cuflight_event *sample,
                        const struct vitals_note *note)
{
    sample->kind = CUFLIGHT_VITALS;
    sample->name = &empty_name;
    sample->process = &recording->process;
    if (seal_is_valid(note, recording->process.file_id) && note->wall_ns > sample->start_ns) {
        sample->start_ns = sample->end_ns = note->wall_ns;
        sample->vitals = note->vitals;
    }
}

static void read_counters(struct recording *recording, const struct control_page *control)
{
    struct cuflight_process *process = &recording->process;
    process->records.dropped = control->dropped;
    process->records.truncated_names = control->truncated_names;
    process->cupti_version = control->cupti_version;
    recording->cuda_state = control->cuda_state;
    if (control->truncated_names)
        recording_warn(recording, "names cut short or lost at a limit: %" PRIu64,
                       control->truncated_names);
    if (control->cut_ranges)
        recording_warn(recording,
                       "too many ranges were open at once, so %" PRIu64
                       " are marked unfinished and may have ended; look for a push without a pop, "
                       "or a start without an end",
                       control->cut_ranges);
    if (control->heap_buffers && (control->heap_buffers_out || !process->ending.flushed))
        recording_warn(recording,
                       "%" PRIu64
                       " of CUPTI's buffers were outside the file, because every slot was "
                       "in use or the disk was full; records that were still in one are missing",
                       control->heap_buffers);
}

void summary_read_control(struct recording *recording, const struct opened_file *file,
                          const struct clock_map *clock)
{
    struct cuflight_process *process = &recording->process;
    uint64_t wall_offset_ns = clock_map_wall_offset(clock);
    recording->shift_ns = wall_offset_ns - clock->origin.wall_offset_ns;
    process->started_ns = clock->origin.monotonic_ns + wall_offset_ns;
    read_ending(recording, file, clock_map_newest(clock)->monotonic_ns + wall_offset_ns);

    const struct control_page *control = &file->control;
    uint64_t flush_began_ns = control->flush_began_ns + wall_offset_ns;
    process->knows_flushes =
        file->has_control && file->header.compatible_features & FEATURE_FLUSH_TIME;
    if (process->knows_flushes && control->flush_began_ns && flush_began_ns < TIME_LIMIT_NS)
        process->flushed_ns = flush_began_ns;
    read_vitals(recording, &process->first_vitals, &control->first_vitals);
    read_vitals(recording, &process->last_vitals, &control->last_vitals[0]);
    read_vitals(recording, &process->last_vitals, &control->last_vitals[1]);
    read_vitals(recording, &process->vitals_after_death, &control->vitals_after_death);

    if (file->header_damaged)
        recording_warn(recording, "one of the header's two copies is damaged");
    process->is_cut_short = file->is_cut_short;
    if (file->is_cut_short)
        recording_warn(recording,
                       "the file is cut short after %" PRIu64
                       " bytes, and a ring's records lie at its end; if it is a copy, copy the "
                       "original again, or the smaller file that 'cuflight snapshot' makes of it",
                       file->file_bytes);
    if (file->has_control)
        read_counters(recording, control);
    else
        recording_warn(recording, "the control page is damaged: the ending and the loss counts are "
                                  "unknown, and the newest NVTX times may be off");
    recording->control_lost = !file->has_control;
    if (clock->step_count)
        recording_warn(recording,
                       "the wall clock was stepped by %+.3f s while recording; all times follow "
                       "its last setting",
                       (double)(int64_t)recording->shift_ns / (double)SECOND);
}

/* A process whose packer is held up has no heartbeat, but its threads may still write records. And
 * one that was seen frozen may have woken since. */
void summary_note_last_sign(struct recording *recording)
{
    struct cuflight_process *process = &recording->process;
    process->alive_ns = max_u64(process->alive_ns, process->last_ns);
    if (recording->frozen_until_ns >= process->alive_ns + FROZEN_AFTER_NS)
        process->silent_ns = recording->frozen_until_ns - process->alive_ns;
}

/* The kinds that light mode was last recording, or null if it never was. */
static const uint64_t *light_kinds(const struct recording *recording)
{
    for (size_t i = recording->sources.count; i-- > 0;)
        if (strcmp(recording->sources.items[i].name, "light") == 0)
            return &recording->sources.items[i].kinds;
    return NULL;
}

static const char *why_no_gpu_work(struct recording *recording)
{
    const struct cuflight_process *process = &recording->process;
    const uint64_t *counts = process->records.by_kind;
    if (counts[CUFLIGHT_KERNEL] || counts[CUFLIGHT_MEMCPY] || counts[CUFLIGHT_MEMSET] ||
        counts[CUFLIGHT_GRAPH] || counts[CUFLIGHT_QUEUED])
        return NULL;
    if (recording->cuda_problem)
        return recording->cuda_problem;
    if (process->is_cut_short)
        return "the file is cut short, and what is left holds none";
    if (recording->control_lost || process->damaged_blocks)
        return "the ring is damaged, and what is intact holds none";
    if (process->ending.imported)
        return "the trace that was imported holds none";
    if (recording->cuda_state == CUDA_NOT_STARTED)
        return "the process never initialised CUDA; if it should have, 'cuflight doctor' checks "
               "the driver and the injection variables";
    const uint64_t *light = light_kinds(recording);
    if (recording->cuda_state == CUDA_NOT_WANTED || (light && !kind_in(CUFLIGHT_QUEUED, *light)))
        return "--trace (CUFLIGHT_TRACE) leaves it out; add gpu to the list";
    if (recording->last_operations.count ||
        (recording->progress.count && process->records.overwritten))
        return "later records have overwritten it; a larger --size holds more";
    if (!process->first_error && process->pause_count)
        return pauses_explain_absence(process);
    if (!process->first_error)
        return light ? "CUDA started and light mode was recording, but no launch or copy was seen"
                     : "CUDA started and CUPTI was recording, but no launch or copy was seen";
    char text[256];
    snprintf(text, sizeof text,
             "CUDA calls failed, the first being %.100s with error %" PRIu64
             "; 'cuflight explain' has the details",
             process->first_error->name->text, process->first_error->call.result);
    return recording_keep_name(recording, text, sizeof text)->text;
}

/* A few untimed operations are those in flight at the end. Many, in blocks that CUPTI delivered
 * while the program ran on, mean that it has stopped timing them. */
static void warn_of_untimed(struct recording *recording)
{
    uint64_t untimed = 0, running_until_ns = recording->ran_until_ns - recording->shift_ns;
    for (size_t i = 0; i < recording->blocks.count; i++) {
        const struct block_ref *ref = &recording->blocks.items[i];
        if (ref->path && ref->written_ns < running_until_ns)
            untimed += ref->untimed;
    }
    if (untimed >= MANY_UNTIMED)
        recording_warn(
            recording,
            "%" PRIu64 " GPU operations arrived untimed while the program ran on; CUPTI may "
            "have run out of device buffers, as versions before 13.3 can with CUDA graphs",
            untimed);
}

static int compare_start(const void *a, const void *b)
{
    const struct cuflight_event *left = a, *right = b;
    int order = compare_u64(left->start_ns, right->start_ns);
    return order ? order : compare_u64(left->nvtx.level, right->nvtx.level);
}

void summary_conclude(struct recording *recording)
{
    struct cuflight_process *process = &recording->process;
    for (size_t i = 0; i < recording->descriptors.count; i++) {
        struct cuflight_event *descriptor = &recording->descriptors.items[i];
        recording_complete(recording, descriptor);
        descriptor->start_ns = descriptor->end_ns = 0;
    }
    array_sort(&recording->open, compare_start);
    process->descriptors = recording->descriptors.items;
    process->descriptor_count = recording->descriptors.count;
    process->open = recording->open.items;
    process->open_count = recording->open.count;
    process->last_operations = recording->last_operations.items;
    process->last_operation_count = recording->last_operations.count;
    process->last_nccl_calls = recording->last_nccl_calls.items;
    process->last_nccl_call_count = recording->last_nccl_calls.count;
    process->progress = recording->progress.items;
    process->progress_count = recording->progress.count;
    process->outstanding = recording->outstanding.items;
    process->outstanding_count = recording->outstanding.count;
    process->memory_in_use = recording->memory_in_use.items;
    process->memory_in_use_count = recording->memory_in_use.count;
    process->first_error = recording->first_error.kind ? &recording->first_error : NULL;
    process->first_fatal_error =
        recording->first_fatal_error.kind ? &recording->first_fatal_error : NULL;

    process->no_gpu_reason = why_no_gpu_work(recording);
    warn_of_untimed(recording);
    if (process->records.dropped)
        recording_warn(recording, "%" PRIu64 " records were dropped before they reached the file",
                       process->records.dropped);
}
