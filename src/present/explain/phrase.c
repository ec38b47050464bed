#include "present/explain/phrase.h"

#include "text/escape.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define NAME_BYTES 80
#define RANGES_SHOWN 3
#define RUNS_SHOWN 6

static void append(struct phrase *phrase, const char *format, va_list arguments)
{
    size_t used = strlen(phrase->text);
    vsnprintf(phrase->text + used, sizeof phrase->text - used, format, arguments);
}

struct phrase phrase(const char *format, ...)
{
    struct phrase result = {""};
    va_list arguments;
    va_start(arguments, format);
    append(&result, format, arguments);
    va_end(arguments);
    return result;
}

void phrase_append(struct phrase *phrase, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append(phrase, format, arguments);
    va_end(arguments);
}

struct phrase phrase_plain(const char *text)
{
    struct phrase result;
    terminal_text(result.text, sizeof result.text / 2, text);
    return result;
}

struct phrase phrase_name(const char *name)
{
    char safe[NAME_BYTES];
    return phrase(NAME_OPEN "%s" NAME_CLOSE, terminal_text(safe, sizeof safe, name));
}

struct phrase phrase_operation(const struct operation *operation)
{
    if (operation->is_graph)
        return operation->graph ? phrase("graph %" PRIu64, operation->graph) : phrase("a graph");
    return operation->short_name[0] ? phrase_name(operation->short_name)
                                    : phrase("a kernel whose name was not recovered");
}

struct phrase phrase_thread(const struct postmortem *postmortem, uint64_t thread)
{
    const struct cuflight_process *process = postmortem->process;
    const char *name = postmortem_thread_name(postmortem, thread);
    if (name && strncmp(name, process->program, strlen(name)) != 0)
        return phrase("thread %" PRIu64 " (%s)", thread, phrase_name(name).text);
    return thread == process->pid ? phrase("the main thread") : phrase("thread %" PRIu64, thread);
}

struct phrase phrase_stream(const struct postmortem *postmortem, const struct operation *operation)
{
    if (operation->kind == CUFLIGHT_LAUNCH)
        return phrase("an unknown stream");
    struct phrase result =
        phrase("GPU %" PRIu64 " stream %" PRIu64, operation->device, operation->stream);
    const struct cuflight_name *label =
        cuflight_process_label(postmortem->process, CUFLIGHT_LABEL_STREAM, operation->stream);
    if (label)
        phrase_append(&result, " (%s)", phrase_name(label->text).text);
    return result;
}

struct phrase phrase_within(const struct stack *stack)
{
    struct phrase result = {""};
    size_t first = stack->count - min_u64(stack->count, RANGES_SHOWN);
    for (size_t i = first; i < stack->count; i++) {
        const char *lead = stack->depth > RANGES_SHOWN ? " in ... > " : " in ";
        phrase_append(&result, "%s\"%s\"", i == first ? lead : " > ",
                      phrase_name(stack->ranges[i].name).text);
    }
    return result;
}

struct human phrase_age(const struct postmortem *postmortem, uint64_t time_ns)
{
    return human_duration(postmortem_age_ns(postmortem, time_ns));
}

struct phrase phrase_when(const struct postmortem *postmortem, uint64_t time_ns)
{
    bool ended = postmortem->at_end && postmortem->process->ending.how != CUFLIGHT_RUNNING;
    if (postmortem_age_ns(postmortem, time_ns) == 0)
        return phrase("%s", ended ? "at the end" : "at that moment");
    return phrase("%s %s", phrase_age(postmortem, time_ns).text,
                  ended ? "before the end" : "earlier");
}

struct phrase phrase_result(const struct failure *failure)
{
    return phrase("%s (%" PRIu64 ")", phrase_name(failure->result_name).text, failure->result);
}

void runs_add(struct runs *runs, int64_t number)
{
    runs->count++;
    (void)array_push(&runs->numbers, number); /* one that is left out is still counted */
}

struct phrase runs_finish(struct runs *runs, const char *noun)
{
    array_sort(&runs->numbers, compare_i64_at);
    const int64_t *numbers = runs->numbers.items;
    struct phrase text = phrase("%s%s ", noun, runs->count > 1 ? "s" : "");
    size_t at = 0;
    for (size_t shown = 0; at < runs->numbers.count && shown < RUNS_SHOWN; shown++) {
        size_t first = at++;
        while (at < runs->numbers.count && numbers[at] == numbers[at - 1] + 1)
            at++;
        phrase_append(&text, "%s%" PRId64, shown ? ", " : "", numbers[first]);
        if (at - first > 1)
            phrase_append(&text, "-%" PRId64, numbers[at - 1]);
    }
    if (at < runs->count)
        phrase_append(&text, ", ... (%s in all)", human_count(runs->count).text);
    array_fini(&runs->numbers);
    return text;
}

struct phrase phrase_members(const postmortem_list *members, bool of_ranks)
{
    struct runs runs = {0};
    for (size_t i = 0; i < members->count; i++) {
        const struct cuflight_process *process = members->items[i]->process;
        runs_add(&runs, of_ranks ? (int64_t)process->rank : process->pid);
    }
    return runs_finish(&runs, of_ranks ? "rank" : "pid");
}
