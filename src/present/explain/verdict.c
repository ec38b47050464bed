/* The sentences that open a process's post-mortem. Whatever is inferred says "probably". */
#include "analysis/job/stop_point.h"
#include "cuda/codes.h"
#include "model/coverage.h"
#include "present/explain/add_line.h"
#include "present/explain/hardware.h"
#include "present/explain/stacks.h"
#include "present/explain/window.h"
#include "text/ending.h"

#include <inttypes.h>

/* A launch blocks, with no record, once its stream's queue is full: at 1,022 kernels on an H100. */
#define LONG_QUEUE 500

static struct human ending_of_process(const struct explain_text *explained,
                                      const struct postmortem *postmortem)
{
    const struct cuflight_ending *ending = &postmortem->process->ending;
    return screen_or_json(human_ending(ending), ending_description(ending));
}

static void tell_gpu_fault(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct failure *error = &postmortem->fatal_error;
    say("Fatal CUDA error: %s, reported by %s.", phrase_result(error).text,
        phrase_name(error->origin.call).text);
    write_own_xid(explained, postmortem);
    if (postmortem->possible_causes.count == 0)
        return;
    const struct traced_operation *first = postmortem->possible_causes.items;
    if (first->operation.kind == CUFLIGHT_QUEUED) {
        bool alone = postmortem->possible_cause_count == 1 && first->origin.stack.count;
        say("The fault is in %s%s%s.",
            phrase_one_of(&postmortem->possible_causes, postmortem->possible_cause_count).text,
            alone ? ", launched" : "", alone ? phrase_within(&first->origin.stack).text : "");
        return;
    }
    say("%s %s%s%s.",
        first->operation.progress == PROGRESS_FINISHED
            ? "The last operation to run before it was"
            : "The first operation with no completion seen by then is",
        phrase_operation(&first->operation).text, first->origin.stack.count ? ", launched" : "",
        phrase_within(&first->origin.stack).text);
}

static void tell_failed_call(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct failure *error = &postmortem->last_error;
    say("%s: %s returned %s%s.",
        error->result == CALL_RESULT_OUT_OF_MEMORY ? "An allocation failed" : "A CUDA call failed",
        phrase_name(error->origin.call).text, phrase_result(error).text,
        phrase_within(&error->origin.stack).text);
    say("The process ended %s later: %s.", phrase_age(postmortem, error->time_ns).text,
        ending_of_process(explained, postmortem).text);
}

static void tell_thread(struct explain_text *explained, const struct postmortem *postmortem,
                        const struct thread_state *thread)
{
    if (!thread)
        return;
    struct phrase who = phrase_thread(postmortem, thread->thread);
    if (thread->call.name)
        say("%s had been in %s for %s%s%s.", who.text, phrase_name(thread->call.name).text,
            phrase_age(postmortem, thread->call.start_ns).text, thread->stack.count ? "," : "",
            phrase_within(&thread->stack).text);
    else
        say("%s had been%s for %s.", who.text, phrase_within(&thread->stack).text,
            phrase_age(postmortem, stack_top(&thread->stack)->start_ns).text);
}

static void tell_oom_kill(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_vitals *last = &postmortem->vitals.vitals;
    struct phrase when = phrase_when(postmortem, postmortem->vitals.start_ns);
    if (postmortem->oom == OOM_COUNTED)
        say("Probably OOM-killed: its cgroup's count of OOM kills rose from %" PRIu64 " to %" PRIu64
            " as it died.",
            last->cgroup_oom_kills,
            postmortem->process->vitals_after_death.vitals.cgroup_oom_kills);
    else if (postmortem->oom == OOM_CGROUP_FULL)
        say("Possibly OOM-killed: %s was resident %s, under a cgroup limit of %s.",
            human_size(last->resident_bytes).text, when.text,
            human_size(last->cgroup_limit_bytes).text);
    else
        say("Possibly OOM-killed: the host had %s of %s available %s.",
            human_size(last->host_available_bytes).text, human_size(last->host_bytes).text,
            when.text);
    if (postmortem->oom != OOM_COUNTED)
        say("No count of OOM kills was taken after it died; the kernel's log would settle it.");
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_unawaited(struct explain_text *explained, const struct stream_state *stream)
{
    if (stream->pending_count >= LONG_QUEUE)
        say("With %s queued, a thread may be blocked in a launch; --trace launches shows that.",
            human_counted(stream->pending_count, "operation").text);
    else
        say(screen_or_json(
            "No thread was seen waiting for it in a CUDA call, so it may have finished without "
            "that being recorded.",
            "No thread was seen waiting for it in a CUDA call; it may have finished unseen."));
}

static const char *stuck_words(const struct postmortem *postmortem)
{
    return postmortem->judgement.confidence == CONFIDENCE_SHOWN ? "Stuck" : "Probably stuck";
}

static void tell_stuck_window(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct stream_state *stream = postmortem_pending_stream(postmortem);
    const struct window *window = &stream->window;
    struct phrase text = phrase_pending(stream);
    if (window->name_count == 1 && window->distinct.items[0].origin.stack.count)
        phrase_append(&text, ", launched%s",
                      phrase_within(&window->distinct.items[0].origin.stack).text);
    if (window->name_count && (window->lost_count || window->has_pause))
        phrase_append(&text, ", or in work that the ring does not hold");
    say("%s on the GPU for %s, in %s.", stuck_words(postmortem),
        human_duration(stream_stood_ns(stream)).text, text.text);
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_gpu_stall(struct explain_text *explained, const struct postmortem *postmortem)
{
    if (postmortem->by_markers) {
        tell_stuck_window(explained, postmortem);
        return;
    }
    const struct traced_operation *pending = &postmortem_pending_stream(postmortem)->pending;
    const struct thread_state *thread = postmortem_lead_thread(postmortem);
    bool awaited = postmortem_awaits_gpu(postmortem);
    struct phrase name = phrase_operation(&pending->operation);
    struct phrase within = phrase_within(&pending->origin.stack);
    if (pending->operation.progress == PROGRESS_RUNNING)
        say("%s had been running for %s%s%s.", name.text,
            phrase_age(postmortem, pending->operation.start_ns).text,
            within.text[0] ? ", launched" : "", within.text);
    else
        say("%s%sno completion seen for %s, launched %s%s.", awaited ? stuck_words(postmortem) : "",
            awaited ? " on the GPU: " : "", name.text,
            phrase_when(postmortem, pending->operation.start_ns).text, within.text);
    if (!awaited && pending->operation.progress == PROGRESS_UNSEEN)
        tell_unawaited(explained, postmortem_pending_stream(postmortem));
    tell_thread(explained, postmortem, thread);
}

static void tell_cpu_stall(struct explain_text *explained, const struct postmortem *postmortem)
{
    struct human age = phrase_age(postmortem, postmortem_quiet_since_ns(postmortem));
    if (postmortem->last_gpu_ns && postmortem->last_gpu_ns < postmortem->paused_until_ns)
        say("No GPU work was seen in the %s since a pause ended; work and waits that began in the "
            "pause are not known.",
            age.text);
    else if (postmortem->last_gpu_ns && postmortem->by_markers)
        say("No GPU work had been queued for %s, and none was awaited.", age.text);
    else if (postmortem->last_gpu_ns)
        say("Its GPU streams had been idle for %s, with no work outstanding.", age.text);
    else
        say("Nothing had been recorded for %s.", age.text);
    for (size_t i = 0; i < min_u64(postmortem->threads.count, 2); i++)
        tell_thread(explained, postmortem, &postmortem->threads.items[i]);
}

static void tell_call_stall(struct explain_text *explained, const struct postmortem *postmortem)
{
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
    if (!postmortem_pending_stream(postmortem))
        say("No GPU operation was found that it could be waiting for.");
}

static struct phrase brief_frozen(const struct postmortem *postmortem)
{
    return phrase("no sign of life for %s", human_duration(postmortem->silent_ns).text);
}

static void tell_frozen(struct explain_text *explained, const struct postmortem *postmortem)
{
    say("Frozen: the process existed, but had given %s.", brief_frozen(postmortem).text);
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_crash(struct explain_text *explained, const struct postmortem *postmortem)
{
    say("Crashed: %s.", ending_of_process(explained, postmortem).text);
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_failure_status(struct explain_text *explained, const struct postmortem *postmortem)
{
    say("Failed: %s%s.", ending_of_process(explained, postmortem).text,
        postmortem->places.exception ? "" : ", with no CUDA error to explain it");
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

/* This follows the exception's own sentence, which death.c writes. */
static void tell_after_exception(struct explain_text *explained,
                                 const struct postmortem *postmortem)
{
    struct human age = phrase_age(postmortem, postmortem_uncaught(postmortem)->time_ns);
    if (postmortem_ending(postmortem) == ENDING_NONE)
        say("The process had still not ended %s later.", age.text);
    else if (postmortem->process->ending.how == CUFLIGHT_UNKNOWN)
        say("Failed: %s.", ending_of_process(explained, postmortem).text);
    else
        say("The process ended %s later: %s.", age.text,
            ending_of_process(explained, postmortem).text);
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_no_trouble(struct explain_text *explained, const struct postmortem *postmortem)
{
    if (postmortem->at_end)
        say("%s; the records show no stall or fatal CUDA error.",
            ending_of_process(explained, postmortem).text);
    else
        say("No stall or fatal CUDA error shows at that moment.");
    struct standstill standstill = standstill_of_process(&postmortem->history, postmortem);
    if (standstill.stood_ns >= STALL_NS && !standstill_is_long(standstill))
        say(screen_or_json(
                "It had made no progress for %s. Going by its earlier waits, that counts as a hang "
                "only after %s.",
                "It had stood still for %s. For this process, that would be long only from %s."),
            human_duration(standstill.stood_ns).text, human_duration(standstill.limit_ns).text);
    tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
}

static void tell_imported(struct explain_text *explained, const struct postmortem *postmortem)
{
    (void)postmortem;
    say("This trace was imported from another tool. It holds only GPU work that finished, and does "
        "not "
        "say how the process ended.");
    say("To see a crash or a hang, run the program under 'cuflight record'.");
}

static void tell_clean_exit(struct explain_text *explained, const struct postmortem *postmortem)
{
    say("Clean exit: %s.", ending_of_process(explained, postmortem).text);
}

static void tell_incident(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_snapshot *snapshot = postmortem->process->snapshot;
    say("This snapshot was taken %s.", phrase_plain(human_snapshot_cause(snapshot).text).text);
    if (snapshot->event_open)
        tell_thread(explained, postmortem, postmortem_lead_thread(postmortem));
    else if (!snapshot->event_result && snapshot->event_start_ns < snapshot->event_end_ns)
        say("That was over by then, and the process ran on. For the state during it, add --to %s.",
            human_time_of_day(snapshot->event_start_ns / 2 + snapshot->event_end_ns / 2).text);
}

static void tell_pause(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_pause *pause =
        coverage_pause_at(postmortem->process, postmortem->moment_ns);
    if (pause && postmortem->cause->outcome != OUTCOME_CLEAN_EXIT)
        say("Recording had been paused for %s, %s: what it did since is not known.",
            phrase_age(postmortem, pause->start_ns).text, human_pause_reason(pause->reason));
}

static struct phrase brief_failure(const struct failure *error)
{
    return phrase("%s returned %s", phrase_name(error->origin.call).text,
                  phrase_result(error).text);
}

static struct phrase brief_gpu_fault(const struct postmortem *postmortem)
{
    return brief_failure(&postmortem->fatal_error);
}

static struct phrase brief_failed_call(const struct postmortem *postmortem)
{
    return brief_failure(&postmortem->last_error);
}

static struct phrase brief_oom_kill(const struct postmortem *postmortem)
{
    return phrase("%s OOM-killed", postmortem->oom == OOM_COUNTED ? "probably" : "possibly");
}

/* A row for each cause in analysis/process/causes.c, by its id. */
static const struct verdict {
    const char *id;
    void (*tell)(struct explain_text *explained, const struct postmortem *postmortem);
    struct phrase (*brief)(const struct postmortem *postmortem); /* null to name the ending */
} verdicts[] = {
    {"hardware-fault", write_hardware_verdict, phrase_hardware_fault},
    {"gpu-fault", tell_gpu_fault, brief_gpu_fault},
    {"oom-kill", tell_oom_kill, brief_oom_kill},
    {"call-failed", tell_failed_call, brief_failed_call},
    {"crash", tell_crash},
    {"imported", tell_imported},
    {"frozen", tell_frozen, brief_frozen},
    {"gpu-stall", tell_gpu_stall},
    {"call-stall", tell_call_stall},
    {"cpu-stall", tell_cpu_stall},
    {"failure-status", tell_failure_status},
    {"exception", tell_after_exception},
    {"interrupted", tell_no_trouble},
    {"running", tell_no_trouble},
    {"clean-exit", tell_clean_exit},
};

static const struct verdict *verdict_of(const struct postmortem *postmortem)
{
    for (size_t i = 0; i < COUNT_OF(verdicts); i++)
        if (strcmp(verdicts[i].id, postmortem->cause->id) == 0)
            return &verdicts[i];
    abort(); /* a test checks that every cause has a row */
}

struct phrase phrase_cause(const struct explain_text *explained,
                           const struct postmortem *postmortem)
{
    const struct verdict *verdict = verdict_of(postmortem);
    return verdict->brief ? verdict->brief(postmortem)
                          : phrase("%s%s", ending_of_process(explained, postmortem).text,
                                   phrase_death(postmortem).text);
}

void write_verdict(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct postmortem *before = postmortem->before_abort;
    write_death_lead(explained, postmortem);
    if (postmortem->timed_out && postmortem->cause->outcome != OUTCOME_OWN_FAILURE &&
        !postmortem_pending_stream(postmortem)) {
        const struct stream_state *stream = postmortem_pending_stream(before);
        const char *range = stop_point_of(before).range;
        struct phrase where = stream  ? phrase_pending(stream)
                              : range ? phrase("\"%s\"", phrase_name(range).text)
                                      : phrase("a collective");
        say("Probably ended by a timeout, after a wait of %s in %s: %s.",
            human_duration(standstill_of_process(&before->history, before).stood_ns).text,
            where.text, ending_of_process(explained, postmortem).text);
        tell_thread(explained, before, postmortem_lead_thread(before));
    } else if (postmortem_is_of_incident(postmortem))
        tell_incident(explained, postmortem);
    else
        verdict_of(postmortem)->tell(explained, postmortem);
    write_places_verdict(explained, postmortem);
    write_hardware_warning(explained, postmortem);
    tell_pause(explained, postmortem);
}
