#include "present/explain/headline.h"

#include "cuda/codes.h"
#include "model/hardware.h"
#include "present/explain/add_line.h"
#include "present/explain/collectives.h"
#include "text/cuda_names.h"

#include <ctype.h>
#include <inttypes.h>

struct phrase phrase_judgement(struct judgement judgement)
{
    if (judgement.state == STATE_UNCLEAR)
        return phrase("unclear");
    return phrase("%s (%s)", judgement.state ? state_name(judgement.state) : "no fault",
                  judgement.confidence == CONFIDENCE_SHOWN ? "shown by the records" : "likely");
}

/* The GPU in which the process stood or faulted, else the last that it used, else the first. */
static uint64_t gpu_of(const struct postmortem *postmortem)
{
    if (postmortem->hardware_fault.event)
        return postmortem->hardware_fault.event->device;
    if (postmortem->possible_causes.count)
        return postmortem->possible_causes.items[0].operation.device;
    for (size_t i = 0; i < postmortem->streams.count; i++)
        if (postmortem->streams.items[i].known)
            return postmortem->streams.items[i].device;
    return 0;
}

struct phrase phrase_gpu_uuid(const struct postmortem *postmortem)
{
    return phrase("%s", gpu_uuid(postmortem->process, gpu_of(postmortem)).text);
}

const struct postmortem *explanation_subject(const struct explanation *explanation)
{
    const struct group *group = explanation->groups.items;
    if (!explanation->groups.count || explanation->judgement.state == STATE_NO_FAULT)
        return NULL;
    bool is_alone = group->members.count == 1 && group->state == explanation->judgement.state &&
                    !rank_of(&explanation->job_waits, group->members.items[0])->in_collective &&
                    (explanation->groups.count == 1 || group[1].state != group->state);
    return group->reason || is_alone || explanation->processes.count == 1 ? group->members.items[0]
                                                                          : NULL;
}

/* `on node7, with GPU 0 (GPU-5d9c...)` */
static struct phrase place_of(const struct postmortem *postmortem)
{
    const char *host = postmortem->process->host;
    struct phrase text =
        *host ? phrase("on %s", phrase_name(host).text) : phrase("on an unknown host");
    if (phrase_gpu_uuid(postmortem).text[0])
        phrase_append(&text, ", with GPU %" PRIu64 " (%s)", gpu_of(postmortem),
                      phrase_gpu_uuid(postmortem).text);
    return text;
}

static const char *step_for_process(const struct postmortem *postmortem)
{
    const struct stream_state *stream = postmortem_pending_stream(postmortem);
    const struct cuflight_hardware_event *failure = postmortem_gpu_failure(postmortem);
    if (failure && postmortem->judgement.state == STATE_UNCLEAR)
        return hardware_action_in(postmortem->process, failure);
    if (postmortem->own_xid.event)
        return hardware_action(postmortem->own_xid.event);
    if (postmortem->fatal_error.result_name)
        return "look for an Xid message in its host's kernel log, then run the program "
               "under compute-sanitizer";
    if (postmortem->cause->outcome == OUTCOME_OWN_FAILURE && !postmortem->oom &&
        postmortem->last_error.result == CALL_RESULT_OUT_OF_MEMORY)
        return "find what used up the memory: look for other processes on its GPU, and record with "
               "--trace memory to see its own allocations";
    if (postmortem->oom && !postmortem_uncaught(postmortem))
        return "check its host's kernel log for the OOM kill, and its memory limit";
    if (postmortem->silent_ns)
        return "find what stopped it: SIGSTOP, a debugger, a frozen cgroup, or its host";
    if (postmortem_ended_badly(postmortem) && postmortem->judgement.state == STATE_FAILED)
        return postmortem->places.exception || postmortem->places.crash
                   ? "look at the code named here, and at the end of its log"
                   : "read the end of its log, and its core dump if it left one";
    if (postmortem_is_paused(postmortem))
        return "record without pauses, since what it did in this one is not known";
    if (stream && stream_stood_ns(stream) >= STALL_NS)
        return "look for a loop or a barrier that never ends in that GPU work, and for an Xid "
               "message in its host's kernel log";
    return postmortem->cause->outcome == OUTCOME_INTERRUPTED
               ? "find what ended it, in its host's kernel log and the launcher's"
               : "look at what its threads were doing on the CPU";
}

static const char *step_for_suspect(const struct postmortem *postmortem, enum suspect_reason reason)
{
    switch (reason) {
    case SUSPECT_DIFFERENT:
    case SUSPECT_SKIPPED:
    case SUSPECT_OUT_OF_ORDER:
        return "find the branch or the data that made its calls differ from the other ranks'";
    case SUSPECT_DEADLOCKED:
        return "make these ranks call their collectives in the same order";
    default:
        return postmortem_ending(postmortem) == ENDING_CLEAN
                   ? "find why it ran out of work before the other ranks, as with uneven inputs"
                   : step_for_process(postmortem);
    }
}

/* What would tell, where the records do not. */
static const char *step_for_job(const struct explanation *explanation)
{
    const struct job_waits *job_waits = &explanation->job_waits;
    bool is_paused = false, is_light = false;
    for_each_rank(rank, job_waits) {
        is_paused |= rank->is_unknown && !postmortem_is_end_of_import(rank->standing);
        is_light |= rank->standing->by_markers;
    }
    if (job_waits->is_undecided)
        return "compare the calls of those ranks, or record with a larger --size and no pauses";
    if (explanation->missing_ranks.count)
        return "look at the ranks that left no ring, and at their hosts";
    if (is_paused)
        return "look at the ranks whose recording was paused";
    if (!job_waits->has_dead_end)
        return job_waits->long_from_ns ? "look at the ranks that were still working, which may "
                                         "only be slower than ever before"
                                       : NULL;
    return is_light
               ? "record with --mode full, which tells a stuck kernel from the collective "
                 "beside it, and check the GPUs and the network with NCCL_DEBUG=INFO"
               : "check these ranks' GPUs and the network, with NCCL_DEBUG=INFO and the hosts' "
                 "kernel logs";
}

struct phrase phrase_next_step(const struct explanation *explanation)
{
    const struct group *group = explanation->groups.items;
    const struct postmortem *first = explanation->groups.count ? group->members.items[0] : NULL;
    enum state state = explanation->judgement.state;
    bool is_filtered = explanation_lacks_ranks(explanation) && !explanation->missing_ranks.count;
    struct phrase read =
        phrase("only %zu of the job's %d ranks %s read", explanation->rank_count,
               explanation->world_size, explanation->rank_count == 1 ? "was" : "were");
    if (explanation_lacks_ranks(explanation) &&
        (state == STATE_NO_FAULT || (is_filtered && state != STATE_FAILED)))
        return phrase("Next, explain the rings of all the ranks together: %s.", read.text);
    if (state == STATE_NO_FAULT || !first)
        return phrase("%s", "");
    const char *step = group->reason ? step_for_suspect(first, group->reason)
                       : explanation->job_waits.long_from_ns &&
                               !rank_of(&explanation->job_waits, first)->own_stream
                           ? step_for_job(explanation)
                           : NULL;
    if (first->hardware_fault.event)
        step = hardware_action_in(first->process, first->hardware_fault.event);
    struct phrase text = phrase("Next, %s", step ?: step_for_process(first));
    if (is_filtered)
        phrase_append(&text, "; %s, so another may have failed first", read.text);
    return phrase("%s.", text.text);
}

void write_headline_end(struct explain_text *explained, const struct explanation *explanation)
{
    const struct job_waits *job_waits = &explanation->job_waits;
    const struct postmortem *subject = explanation_subject(explanation);
    if (subject && subject->process->rank >= 0 && explanation->processes.count > 1)
        say("Rank %d is pid %" PRIu32 " %s.", subject->process->rank, subject->process->pid,
            place_of(subject).text);
    else if (subject && (explanation->processes.count > 1 || phrase_gpu_uuid(subject).text[0]))
        say("Pid %" PRIu32 " ran %s.", subject->process->pid, place_of(subject).text);
    struct runs victims = {0};
    for_each_rank(rank, job_waits)
        if (explanation_is_victim(explanation, rank->postmortem))
            runs_add_process(&victims, job_waits, rank->postmortem);
    if (victims.count)
        say("%s %s of this, and not its cause.", runs_finish_processes(&victims, job_waits).text,
            victims.count > 1 ? "are victims" : "is a victim");
    if (phrase_next_step(explanation).text[0])
        say("%s", phrase_next_step(explanation).text);
}

struct phrase explanation_headline(const struct explanation *explanation)
{
    struct explain_text explained = {0};
    if (explanation->processes.count > 1)
        write_job_verdict(&explained, explanation);
    if (!explained.lines.count && explanation->groups.count)
        write_verdict(&explained, explanation->groups.items[0].members.items[0]);
    size_t cause_lines = explained.lines.count;
    write_headline_end(&explained, explanation);
    struct phrase text = phrase("%s.", phrase_judgement(explanation->judgement).text);
    text.text[0] = (char)toupper((unsigned char)text.text[0]);
    for (size_t i = 0; i < explained.lines.count; i++)
        if (i == 0 || i >= cause_lines)
            phrase_append(&text, " %s", explained.lines.items[i].text);
    explain_text_fini(&explained);
    char *end = text.text;
    for (const char *at = text.text; *at; at++)
        if (*at != *NAME_OPEN && *at != *NAME_CLOSE)
            *end++ = *at;
    *end = '\0';
    return text;
}
