#include "analysis/job/stack_groups.h"
#include "present/explain/headline.h"
#include "text/json.h"
#include "text/paragraph.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Groups that get a whole post-mortem, of one member, on the one screen. */
#define DETAILED_GROUPS 2

#define TOPIC_WIDTH 9

void explain_text_add(struct explain_text *explained, enum line_style style, const char *format,
                      ...)
{
    struct line line = {.style = style, .topic = ""};
    if (style == LINE_FACT && explained->topic) {
        line.topic = explained->topic;
        explained->topic = NULL;
    }
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&line.text, format, arguments) < 0)
        line.text = NULL;
    va_end(arguments);
    if (!line.text || !array_push(&explained->lines, line)) {
        free(line.text);
        explained->out_of_memory = true;
    } else if (style == LINE_VERDICT) {
        line.text[0] = (char)toupper((unsigned char)line.text[0]);
    }
}

/* `whole` is the explanation if this process is all of it, and else null. */
static void write_process(struct explain_text *explained, const struct postmortem *postmortem,
                          const struct explanation *whole, bool is_victim)
{
    struct phrase title = phrase_plain(human_process(postmortem->process).text);
    if (whole || is_victim)
        phrase_append(&title, ": %s", whole ? phrase_judgement(whole->judgement).text : "a victim");
    explain_text_add(explained, LINE_TITLE, "%s", title.text);
    write_verdict(explained, postmortem);
    if (whole)
        write_headline_end(explained, whole);
    write_facts(explained, postmortem);
    explained->topic = "Notes";
    write_gaps(explained, postmortem);
}

/* The index of the member whose stack differs from all the other processes'. With none, the count.
 */
static size_t find_odd_member(const struct group *group, const struct stack_groups *stacks)
{
    for (size_t i = 0; stacks->odd && i < group->members.count; i++)
        if (group->members.items[i] == stacks->odd->members.items[0])
            return i;
    return group->members.count;
}

/* A trigger, or another profiler, saves only its own process. There the other ranks are not
 * missing. */
static bool is_saved_alone(const struct cuflight_process *process)
{
    return process->snapshot || process->ending.imported;
}

int explain_text_write(struct explain_text *explained, const struct explanation *explanation,
                       struct cuflight_error *error)
{
    explained->is_for_screen = true;
    bool is_job = explanation->processes.count > 1 ||
                  (explanation->missing_ranks.count &&
                   !is_saved_alone(explanation->processes.items[0].process));
    if (is_job)
        write_groups(explained, explanation);
    struct stack_groups stacks;
    explained->out_of_memory |= !stack_groups_init(&stacks, explanation);
    size_t told = 0;
    for (size_t i = 0; i < explanation->groups.count; i++) {
        const struct group *group = &explanation->groups.items[i];
        size_t odd = find_odd_member(group, &stacks);
        bool has_odd = odd < group->members.count;
        size_t first = has_odd && !explained->in_full ? odd : 0;
        bool telling = i == 0 || group->reason ||
                       (!group->of_other_run &&
                        !explanation_is_victim(explanation, group->members.items[first]) &&
                        (has_odd || postmortem_shows_trouble(group->members.items[0])));
        size_t count = explained->in_full ? group->members.count : telling && i < DETAILED_GROUPS;
        for (size_t member = first; member < first + count; member++, told++) {
            const struct postmortem *postmortem = group->members.items[member];
            write_process(explained, postmortem, is_job ? NULL : explanation,
                          explanation_is_victim(explanation, postmortem));
        }
    }
    stack_groups_fini(&stacks);
    size_t untold = explanation->processes.count - told;
    if (untold)
        explain_text_add(explained, LINE_HINT, "For the other %s: explain %s--pid N or --all.",
                         untold == 1 ? "process" : human_counted(untold, "process").text,
                         explanation->rank_count ? "--rank N, " : "");
    return explained->out_of_memory ? error_no_memory(error) : 0;
}

void explain_text_fini(struct explain_text *explained)
{
    for (size_t i = 0; i < explained->lines.count; i++)
        free(explained->lines.items[i].text);
    array_fini(&explained->lines);
}

/* Name marks and UTF-8's continuation bytes take none. */
static bool takes_column(char byte)
{
    return byte != *NAME_OPEN && byte != *NAME_CLOSE && (byte & 0xc0) != 0x80;
}

/* Returns the end of the word at `text`, and its columns. A name is never split, so that it can be
 * copied. */
static const char *measure_word(const char *text, size_t *columns)
{
    *columns = 0;
    for (bool in_name = false; *text && (*text != ' ' || in_name); text++) {
        in_name = *text == *NAME_OPEN || (in_name && *text != *NAME_CLOSE);
        *columns += takes_column(*text);
    }
    return text;
}

static void print_marked(struct sink *sink, const char *text, const char *end, bool styled)
{
    for (; text < end; text++) {
        if (*text == *NAME_OPEN)
            sink_text(sink, styled ? "\033[36m" : "");
        else if (*text == *NAME_CLOSE)
            sink_text(sink, styled ? "\033[39m" : "");
        else
            sink_char(sink, *text);
    }
}

/* The caller has printed `indent` columns. Further lines hang two columns deeper. */
static void print_wrapped(struct sink *sink, const char *text, size_t indent, size_t width,
                          bool styled)
{
    for (size_t used = indent, words = 0;; words++) {
        size_t columns;
        const char *end = measure_word(text, &columns);
        if (words && used + 1 + columns > width) {
            used = indent + 2;
            sink_printf(sink, "\n%*s", (int)used, "");
        } else if (words) {
            sink_char(sink, ' ');
            used++;
        }
        print_marked(sink, text, end, styled);
        used += columns;
        if (!*end)
            return;
        text = end + 1;
    }
}

void explain_text_print(const struct explain_text *explained, struct sink *sink, bool styled)
{
    size_t width = isatty(sink->fd) ? output_width(sink->fd) : SIZE_MAX;
    for (size_t i = 0; i < explained->lines.count; i++) {
        const struct line *line = &explained->lines.items[i];
        bool listed = line->style == LINE_FACT || line->style == LINE_DETAIL;
        bool after_verdict = i > 0 && line[-1].style == LINE_VERDICT;
        if (i > 0 && (listed ? after_verdict : line->style != LINE_VERDICT))
            sink_char(sink, '\n');
        size_t indent = listed ? 2 + TOPIC_WIDTH + (line->style == LINE_DETAIL ? 2 : 0) : 0;
        if (listed)
            sink_printf(sink, "  %-*s", (int)indent - 2, line->topic);
        if (styled && !listed)
            sink_text(sink, line->style == LINE_VERDICT ? "\033[1m"
                            : line->style == LINE_TITLE ? "\033[4m"
                                                        : "\033[2m");
        print_wrapped(sink, line->text, indent, width, styled);
        sink_text(sink, styled && !listed ? "\033[0m\n" : "\n");
    }
}

void line_write_json(const struct line *line, struct sink *sink)
{
    struct phrase plain;
    size_t length = 0;
    for (const char *at = line->text; *at && length < sizeof plain.text; at++)
        if (*at != *NAME_OPEN && *at != *NAME_CLOSE)
            plain.text[length++] = *at;
    json_string_n(sink, plain.text, length);
}
