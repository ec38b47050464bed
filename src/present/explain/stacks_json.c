/* The stacks in `explain --json`. docs/reference/stacks.md describes the fields. */
#include "analysis/job/stack_groups.h"
#include "present/explain/stacks.h"
#include "text/failure_json.h"

#include <errno.h>
#include <inttypes.h>

static void put_frame(struct json_writer *document, const char *key, const struct frame *frame)
{
    json_begin_if(document, key, frame);
    if (!frame)
        return;
    json_put_text(document, "function", frame->function);
    json_put_text(document, frame->is_native ? "module" : "file", frame->file);
    if (frame->is_native)
        sink_printf(json_member(document, "offset"), "\"0x%" PRIx64 "\"", frame->line);
    else
        json_put_number_if(document, "line", frame->line, frame->line);
    json_put_text(document, "owner", frame_owner_name(frame->owner));
    json_end(document, '}');
}

static void put_user_frame(struct json_writer *document, const char *key,
                           const struct cuflight_frames *frames)
{
    struct frame user;
    put_frame(document, key, stack_user_frame(frames, &user) ? &user : NULL);
}

static void put_frames(struct json_writer *document, const struct cuflight_frames *frames)
{
    struct frame_list list;
    stack_list_frames(&list, frames, FRAMES_ALL);
    put_user_frame(document, "user_frame", frames);
    size_t at = 0;
    json_begin(document, "native_frames", '[');
    for (; at < list.count && list.items[at].is_native; at++)
        put_frame(document, NULL, &list.items[at]);
    json_end(document, ']');
    json_begin(document, "python_frames", '[');
    for (; at < list.count; at++)
        put_frame(document, NULL, &list.items[at]);
    json_end(document, ']');
}

void put_site(struct json_writer *document, const char *key, const struct site *site)
{
    if (!site_is_known(site))
        return;
    json_begin(document, key, '{');
    json_put_boolean(document, "in_backward", site->in_backward);
    put_frames(document, &site->frames);
    json_end(document, '}');
}

void put_places(struct json_writer *document, const struct postmortem *postmortem)
{
    const struct places *places = &postmortem->places;
    if (postmortem->at_end)
        json_put_failure(document, postmortem->process);
    if (places->threads.count == 0)
        return;
    json_begin(document, "stacks", '[');
    for (size_t i = 0; i < places->threads.count; i++) {
        const struct thread_place *place = &places->threads.items[i];
        json_begin(document, NULL, '{');
        json_put_number(document, "thread", place->thread);
        json_put_text(document, "name", postmortem_thread_name(postmortem, place->thread));
        json_put_text(document, "reason", stack_reason_name(place->reason));
        json_put_number(document, "since_ns", place->since_ns);
        json_put_number(document, "taken_ns", place->taken_ns);
        json_put_boolean(document, "ran", place->caveats & CUFLIGHT_THREAD_RAN);
        json_put_boolean(document, "woke", place->caveats & CUFLIGHT_THREAD_WOKE);
        json_put_boolean(document, "frames_cut",
                         place->caveats & (CUFLIGHT_PYTHON_CUT | CUFLIGHT_NATIVE_CUT));
        put_frames(document, &place->frames);
        json_end(document, '}');
    }
    json_end(document, ']');
}

static void put_group(struct json_writer *document, const struct stack_group *group, bool differs)
{
    json_begin(document, NULL, '{');
    json_begin(document, group->of_ranks ? "ranks" : "pids", '[');
    for (size_t i = 0; i < group->members.count; i++) {
        const struct cuflight_process *process = group->members.items[i]->process;
        sink_i64(json_member(document, NULL),
                 group->of_ranks ? (int64_t)process->rank : process->pid);
    }
    json_end(document, ']');
    json_put_boolean(document, "differs", differs);
    put_user_frame(document, "user_frame", &group->frames);
    json_end(document, '}');
}

void put_stack_groups(struct json_writer *document, const struct explanation *explanation)
{
    struct stack_groups groups;
    if (!stack_groups_init(&groups, explanation)) {
        document->sink->error = document->sink->error ?: ENOMEM;
    } else if (groups.list.count && explanation->processes.count > 1) {
        json_begin(document, "stack_groups", '[');
        for (size_t i = 0; i < groups.list.count; i++)
            put_group(document, &groups.list.items[i], &groups.list.items[i] == groups.odd);
        json_end(document, ']');
    }
    stack_groups_fini(&groups);
}
