#include "present/explain/hardware.h"

#include "model/hardware.h"
#include "present/explain/add_line.h"
#include "text/cuda_names.h"

#include <inttypes.h>

/* `GPU 0 (GPU-5d9c...)` */
static struct phrase phrase_gpu(const struct postmortem *postmortem, uint32_t device)
{
    struct gpu_uuid uuid = gpu_uuid(postmortem->process, device);
    struct phrase text = phrase("GPU %" PRIu32, device);
    if (uuid.text[0])
        phrase_append(&text, " (%s)", uuid.text);
    return text;
}

/* The end of a process can be noted just before the last look at its GPUs. */
static struct phrase phrase_noticed(const struct postmortem *postmortem, uint64_t time_ns)
{
    return time_ns >= postmortem->moment_ns && postmortem_ending(postmortem) != ENDING_NONE
               ? phrase("as the process ended")
               : phrase_when(postmortem, time_ns);
}

struct phrase phrase_hardware_fault(const struct postmortem *postmortem)
{
    const struct cuflight_hardware_event *event = postmortem->hardware_fault.event;
    return phrase("a hardware fault of %sGPU %" PRIu32 " (%s)",
                  hardware_is_of_link(event) ? "a link of " : "", event->device,
                  hardware_describe(event).text);
}

void write_hardware_verdict(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct hardware_link *fault = &postmortem->hardware_fault;
    struct phrase part = phrase_gpu(postmortem, fault->event->device);
    if (hardware_is_of_link(fault->event))
        part = phrase("a link of %s or of the device at its other end", part.text);
    say("%s. This is a fault of %s, and %snot of the program.",
        hardware_describe(fault->event).text, part.text,
        fault->is_confirmed ? "" : "the failure is probably ");

    const struct failure *error =
        postmortem->fatal_error.result_name ? &postmortem->fatal_error : &postmortem->last_error;
    struct phrase effect =
        phrase("It was noticed %s", phrase_noticed(postmortem, fault->time_ns).text);
    if (error->result_name && fault->is_confirmed)
        phrase_append(&effect, "; %s returned %s", phrase_name(error->origin.call).text,
                      phrase_result(error).text);
    else if (postmortem_pending_stream(postmortem))
        phrase_append(&effect, "; GPU work was left with no completion seen");
    say("%s.", effect.text);
}

void write_own_xid(struct explain_text *explained, const struct postmortem *postmortem)
{
    if (postmortem->own_xid.event)
        say("The driver reported %s. That is usually the program's fault, and not the hardware's.",
            hardware_describe(postmortem->own_xid.event).text);
}

static bool had_happened(const struct postmortem *postmortem,
                         const struct cuflight_hardware_event *event)
{
    return postmortem->at_end || event->first_ns <= postmortem->moment_ns;
}

void write_hardware_warning(struct explain_text *explained, const struct postmortem *postmortem)
{
    for_each_hardware_event(event, postmortem->process) {
        if (postmortem->hardware_fault.event || !had_happened(postmortem, event) ||
            hardware_severity_in(postmortem->process, event) != HARDWARE_FATAL)
            continue;
        say("%s needs attention, though the records do not show that it harmed this process: %s.",
            phrase_gpu(postmortem, event->device).text, hardware_describe(event).text);
        return;
    }
}

static const char *remark_on(const struct postmortem *postmortem,
                             const struct cuflight_hardware_event *event)
{
    if (event->flags & CUFLIGHT_OF_OTHER_INSTANCE)
        return "; it was in another MIG instance";
    bool is_own = postmortem->own_xid.event && postmortem->own_xid.event->device == event->device;
    if (hardware_severity(event) == HARDWARE_PROGRAM && !is_own &&
        !postmortem->hardware_fault.event)
        return "; it is a program's fault, and may be that of another process on the GPU";
    return "";
}

void write_hardware_facts(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    const char *last_action = NULL;
    explained->topic = "Hardware";
    for_each_hardware_event(event, process) {
        if (!had_happened(postmortem, event))
            continue;
        struct phrase when = phrase_noticed(postmortem, event->first_ns);
        if (event->flags & CUFLIGHT_PREEXISTING)
            when = phrase("from before this process used it");
        else if (event->type == CUFLIGHT_XID && event->count > 1)
            when = phrase("%s, first %s", human_counted(event->count, "time").text, when.text);
        else if (event->last_ns > event->first_ns)
            when = phrase("first %s", when.text);
        explain_text_add(explained, LINE_FACT, "GPU %" PRIu32 ": %s, %s%s", event->device,
                         hardware_describe(event).text, when.text, remark_on(postmortem, event));
        const char *action = hardware_action_in(process, event);
        if (!action || hardware_severity(event) == HARDWARE_PROGRAM ||
            postmortem->hardware_fault.event)
            continue;
        if (action != last_action)
            explain_text_add(explained, LINE_DETAIL, "to fix it, %s", action);
        last_action = action;
    }
}
