/* The evidence under a process's verdict, topic by topic. */
#include "cuda/codes.h"
#include "present/explain/add_line.h"
#include "present/explain/hardware.h"
#include "present/explain/stacks.h"
#include "present/explain/window.h"

#include <inttypes.h>
#include <string.h>

/* How many threads, streams or possible causes are listed without --all. */
#define LIST_LENGTH 4

static size_t shown_count(const struct explain_text *explained, size_t count)
{
    return explained->in_full ? count : min_u64(count, LIST_LENGTH);
}

static void tell_rest(struct explain_text *explained, enum line_style style, size_t shown,
                      size_t count)
{
    if (shown < count)
        explain_text_add(explained, style, "and %s more", human_count(count - shown).text);
}

static void tell_ending(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    const struct cuflight_ending *ending = &process->ending;
    if (!postmortem->at_end) {
        explained->topic = "Moment";
        fact("%s, the end of the window", human_time(postmortem->moment_ns).text);
    }
    bool seen = ending->how == CUFLIGHT_EXIT || ending->how == CUFLIGHT_SIGNAL;
    uint64_t lived_ns = ending->time_ns - min_u64(process->started_ns, ending->time_ns);
    explained->topic = ending->how == CUFLIGHT_RUNNING ? "State" : "Ending";
    fact("%s%s %s, after %s", human_ending(ending).text,
         seen || ending->at_snapshot || ending->imported ? " at" : "; last sign of life",
         human_time(ending->time_ns).text, human_duration(lived_ns).text);
    if (process->snapshot && !postmortem_is_of_incident(postmortem)) {
        explained->topic = "Snapshot";
        fact("taken %s", phrase_plain(human_snapshot_cause(process->snapshot).text).text);
    }
}

static void tell_failure(struct explain_text *explained, const struct postmortem *postmortem,
                         const char *which, const struct failure *failure)
{
    if (!failure->result_name)
        return;
    struct phrase call = phrase_name(failure->origin.call);
    if (failure->kernel)
        phrase_append(&call, " of %s", phrase_name(failure->kernel).text);
    fact("%s: %s returned %s, %s", which, call.text, phrase_result(failure).text,
         phrase_when(postmortem, failure->time_ns).text);
    detail("on %s%s", phrase_thread(postmortem, failure->origin.thread).text,
           phrase_within(&failure->origin.stack).text);
}

static void tell_errors(struct explain_text *explained, const struct postmortem *postmortem)
{
    explained->topic = "Errors";
    tell_failure(explained, postmortem, "first", &postmortem->first_error);
    tell_failure(explained, postmortem, "latest failed allocation", &postmortem->failed_allocation);
    tell_failure(explained, postmortem, "fatal", &postmortem->fatal_error);
    if (postmortem->possible_cause_count == 0 || postmortem->hardware_fault.event)
        return;
    fact("a fault surfaces in a later call; any of these could have caused it:");
    size_t shown = shown_count(explained, postmortem->possible_causes.count);
    if (postmortem->by_markers) /* there the first is no likelier than the rest */
        shown = max_u64(shown, min_u64(postmortem->possible_causes.count, 2 * LIST_LENGTH));
    for (size_t i = 0; i < shown; i++)
        write_candidate(explained, postmortem, &postmortem->possible_causes.items[i]);
    tell_rest(explained, LINE_DETAIL, shown, postmortem->possible_cause_count);
}

static void tell_stack(struct explain_text *explained, const struct postmortem *postmortem,
                       const struct stack *stack, const char *separator)
{
    struct phrase ranges = {""};
    size_t shown = min_u64(stack->count, 2 * LIST_LENGTH);
    if (shown < stack->depth)
        ranges = phrase("%s more%s", human_count(stack->depth - shown).text, separator);
    for (size_t i = stack->count - shown; i < stack->count; i++)
        phrase_append(&ranges, "\"%s\" (%s)%s", phrase_name(stack->ranges[i].name).text,
                      phrase_age(postmortem, stack->ranges[i].start_ns).text,
                      i + 1 < stack->count ? separator : "");
    if (shown)
        detail("%s", ranges.text);
}

static void tell_threads(struct explain_text *explained, const struct postmortem *postmortem)
{
    explained->topic = "Threads";
    size_t shown = shown_count(explained, postmortem->threads.count);
    for (size_t i = 0; i < shown; i++) {
        const struct thread_state *thread = &postmortem->threads.items[i];
        struct phrase who = phrase_thread(postmortem, thread->thread);
        if (thread->call.name)
            phrase_append(&who, ", in %s for %s", phrase_name(thread->call.name).text,
                          phrase_age(postmortem, thread->call.start_ns).text);
        fact("%s", who.text);
        tell_stack(explained, postmortem, &thread->stack, " > ");
    }
    tell_rest(explained, LINE_FACT, shown, postmortem->thread_count);
    if (postmortem->spans.count)
        fact("open ranges that belong to no thread (nvtxRangeStart)");
    tell_stack(explained, postmortem, &postmortem->spans, ", ");
}

static void tell_operation(struct explain_text *explained, const struct postmortem *postmortem,
                           const struct traced_operation *traced, size_t behind)
{
    static const struct {
        const char *state, *verb;
    } words[] = {
        [PROGRESS_UNSEEN] = {"no completion seen:", "launched"},
        [PROGRESS_RUNNING] = {"running:", "started"},
        [PROGRESS_FINISHED] = {"last finished:", "ended"},
        [PROGRESS_SYNCHRONIZED] = {"last finished:", "not timed, but a wait for it returned"},
        [PROGRESS_PASSED] = {"last known to have finished:", "launched"},
    };
    const struct operation *operation = &traced->operation;
    if (!operation->kind)
        return;
    bool unseen = operation->progress == PROGRESS_UNSEEN || operation->progress == PROGRESS_PASSED;
    bool ended = !unseen && operation->progress != PROGRESS_RUNNING;
    struct phrase text = phrase_when(postmortem, ended ? operation->end_ns : operation->start_ns);
    if (traced->origin.stack.count)
        phrase_append(&text, "%s%s", unseen ? "" : ", launched",
                      phrase_within(&traced->origin.stack).text);
    if (behind)
        phrase_append(&text, "; %s more after it", human_count(behind).text);
    detail("%s %s, %s %s", words[operation->progress].state, phrase_operation(operation).text,
           words[operation->progress].verb, text.text);
}

static void tell_streams(struct explain_text *explained, const struct postmortem *postmortem)
{
    explained->topic = "Streams";
    size_t shown = shown_count(explained, postmortem->streams.count);
    for (size_t i = 0; i < shown; i++) {
        const struct stream_state *stream = &postmortem->streams.items[i];
        struct operation place = {.device = stream->device, .stream = stream->stream};
        fact("%s", stream->known ? phrase_stream(postmortem, &place).text
                                 : "launches that left no kernel record");
        tell_operation(explained, postmortem, &stream->finished, 0);
        if (postmortem->by_markers)
            write_window(explained, postmortem, stream);
        else
            tell_operation(explained, postmortem, &stream->pending, stream->pending_count - 1);
    }
    tell_rest(explained, LINE_FACT, shown, postmortem->stream_count);
}

static void tell_device_memory(struct explain_text *explained,
                               const struct cuflight_process *process)
{
    for (size_t i = 0; i < process->memory_in_use_count; i++) {
        const struct cuflight_event *use = &process->memory_in_use[i];
        const struct cuflight_event *device =
            cuflight_process_describe(process, CUFLIGHT_DEVICE, use->device);
        struct phrase text = phrase("%s", human_size(use->memory.bytes).text);
        if (device && device->device_info.memory_bytes)
            phrase_append(&text, " of %s", human_size(device->device_info.memory_bytes).text);
        fact("GPU %" PRIu64 ": %s allocated by this process", use->device, text.text);
    }
}

static void tell_vitals(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_vitals *first = &postmortem->process->first_vitals.vitals;
    const struct cuflight_vitals *last = &postmortem->vitals.vitals;
    if (!postmortem->vitals.start_ns)
        return;
    struct phrase text = phrase("host: %s resident", human_size(last->resident_bytes).text);
    if (last->cgroup_limit_bytes)
        phrase_append(&text, ", cgroup at %s of %s", human_size(last->cgroup_bytes).text,
                      human_size(last->cgroup_limit_bytes).text);
    fact("%s, sampled %s", text.text, phrase_when(postmortem, postmortem->vitals.start_ns).text);
    if (last->cgroup_oom_kills > first->cgroup_oom_kills)
        fact("its cgroup counted %s while this process lived",
             human_counted(last->cgroup_oom_kills - first->cgroup_oom_kills, "OOM kill").text);
    explained->topic = "CPU";
    if (last->throttled_ns > first->throttled_ns)
        fact("its cgroup was throttled for %s, in %s, while this process lived",
             human_duration(last->throttled_ns - first->throttled_ns).text,
             human_counted(last->throttled_periods - first->throttled_periods, "period").text);
}

void write_facts(struct explain_text *explained, const struct postmortem *postmortem)
{
    tell_ending(explained, postmortem);
    write_hardware_facts(explained, postmortem);
    write_death_facts(explained, postmortem);
    tell_errors(explained, postmortem);
    tell_threads(explained, postmortem);
    tell_streams(explained, postmortem);
    write_places_facts(explained, postmortem);
    explained->topic = "Memory";
    if (postmortem->at_end)
        tell_device_memory(explained, postmortem->process);
    tell_vitals(explained, postmortem);
    write_logs_and_versions(explained, postmortem);
}

/* A ring that lists its sources says which kinds were on. For an older ring, guess from whether any
 * were seen. */
static bool was_not_recorded(const struct cuflight_process *process, uint64_t kinds, bool any_seen)
{
    return !any_seen && (process->source_count == 0 || !(process->recorded_kinds & kinds));
}

void write_gaps(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    const struct stream_state *stream = postmortem_pending_stream(postmortem);
    const struct failure *error = postmortem_latest_error(postmortem);
    if (process->no_gpu_reason)
        fact(screen_or_json("no GPU work was recorded: %s", "GPU work: %s"),
             phrase_plain(process->no_gpu_reason).text);
    bool has_calls =
        process->records.by_kind[CUFLIGHT_RUNTIME] || process->records.by_kind[CUFLIGHT_DRIVER];
    if (postmortem->stream_count && was_not_recorded(process, CUFLIGHT_CALL_KINDS, has_calls))
        fact(screen_or_json(
            "CUDA calls were not recorded, so their errors and waits are not known; record with "
            "--trace default",
            "CUDA calls, and so their errors and waits: record with --trace default"));
    if (postmortem->by_markers && (stream || postmortem->fatal_error.result_name))
        fact(screen_or_json(
            "light mode has no GPU times: --mode full names the exact kernel, and a larger "
            "--marker-budget leaves fewer candidates",
            "GPU times, in light mode: --mode full names the exact kernel, and a larger "
            "--marker-budget leaves fewer to choose from"));
    else if (stream && stream->pending.operation.progress == PROGRESS_UNSEEN)
        fact(screen_or_json(
            "the GPU reports its work after a delay, so work with no completion seen may have "
            "finished, or not begun",
            "GPU times arrive late: work with no completion seen may have finished, or not begun"));
    write_places_gaps(explained, postmortem);
    if (postmortem->searched_from_ns)
        fact("the search for work with no completion seen stopped at its limit, %s",
             phrase_when(postmortem, postmortem->searched_from_ns).text);
    if (postmortem->waits_cut)
        fact("the search for waits that prove such work finished stopped at its limit");
    if (error && error->result == CALL_RESULT_OUT_OF_MEMORY &&
        was_not_recorded(process, CUFLIGHT_KIND_BIT(CUFLIGHT_MEMORY), process->memory_in_use_count))
        fact(screen_or_json("to see the device memory in use, record with --trace memory",
                            "device memory in use: record with --trace memory"));
    if (process->memory_in_use_count && process->pause_count)
        fact(screen_or_json(
            "allocations and frees were missed while recording was paused, so the device memory in "
            "use may be wrong",
            "allocations and frees in pauses, so the device memory in use may be wrong"));
    if (process->records.dropped)
        fact(screen_or_json("%s could not be stored, so the trace has holes",
                            "%s that never reached the file"),
             human_counted(process->records.dropped, "record").text);
    if (process->records.overwritten)
        fact("%s overwritten: the ring holds the time from %s%s",
             human_counted(process->records.overwritten, "record").text,
             human_time(process->whole_from_ns).text,
             process->earlier_count ? ", and older copies some of the time before" : "");
    for (size_t i = 0; i < process->warning_count; i++)
        if (!process->no_gpu_reason || strcmp(process->warnings[i], process->no_gpu_reason) != 0)
            fact("%s", phrase_plain(process->warnings[i]).text);
}
