/* GPU work, by the line of the user's code that launched it. */
#include "analysis/stats/report.h"
#include "base/hash.h"
#include "model/stack_profile.h"
#include "text/human.h"

#include <stdio.h>

static const struct column columns[] = {
    {"percent", "Share", "Share (%)", COLUMN_PERCENT},
    {"total_ns", "GPU time", "Total GPU Time (ns)", COLUMN_DURATION},
    {"count", "Count", "GPU Ops", COLUMN_COUNT},
    {"line", "Line", "Line", COLUMN_ID, COLUMN_DETAIL},
    {"file", "File", "File", COLUMN_TEXT, COLUMN_DETAIL},
    {"top_operation", "Top operation", "Top Operation", COLUMN_TEXT, COLUMN_USEFUL},
    {"name", "Launched at", "Launch Site", COLUMN_TEXT},
};

struct line_work {
    struct frame frame;
    bool is_known, in_backward;
    uint64_t gpu_ns, count, weight;
    const char *top_operation;
    uint64_t top_weight;
};

static int begin(struct tally *tally, struct cuflight_error *error)
{
    (void)error;
    struct stack_profile *profile = tally->state;
    struct pass *pass = &tally->run->pass;
    profile->trace = pass->trace;
    profile->filter = &pass->filter;
    pass_add_listener(pass, stack_profile_listener(profile));
    return 0;
}

/* Several stacks can lead to one line, so `weights` adds up each operation of each line. */
static bool add_entry(struct tally *tally, struct hash_map *weights,
                      const struct profile_entry *entry)
{
    struct frame frame = {0};
    bool is_known = stack_user_frame(&entry->site.frames, &frame);
    uint64_t key = hash_mix(frame_key(&frame), entry->site.in_backward);
    struct line_work *work = tally_group(tally, key);
    if (!work)
        return true;
    uint64_t weight = profile_weight(tally->state, entry);
    work->frame = frame;
    work->is_known = is_known;
    work->in_backward = entry->site.in_backward;
    work->gpu_ns += entry->gpu_ns;
    work->count += entry->count;
    work->weight += weight;
    key = hash_mix(key, (uintptr_t)entry->operation);
    weight += hash_map_get(weights, key);
    if (weight > work->top_weight || !work->top_operation) {
        work->top_weight = weight;
        work->top_operation = entry->operation;
    }
    return weight == 0 || hash_map_put(weights, key, weight);
}

static void add_row(const struct stack_profile *profile, struct result *result,
                    const struct line_work *work)
{
    char name[sizeof(struct frame_text) + 16];
    snprintf(name, sizeof name, "%s%s",
             work->is_known ? frame_text(&work->frame).text : "[no stack]",
             work->in_backward ? ", backward" : "");
    struct cell row[] = {
        cell_percent((double)work->weight, (double)profile->total),
        cell_when(work->gpu_ns, cell_real((double)work->gpu_ns)),
        cell_whole(work->count),
        cell_when(work->frame.line && !work->frame.is_native, cell_whole(work->frame.line)),
        cell_when(work->frame.file, cell_text(work->frame.file)),
        cell_text(work->top_operation),
        cell_text(name),
    };
    result_add_row(result, row);
}

static void finish(struct tally *tally, struct result *result)
{
    struct stack_profile *profile = tally->state;
    result->out_of_memory |= !stack_profile_finish(profile);
    if (profile->measure == MEASURE_SAMPLES) {
        result_add_note(
            result,
            "This report needs the stack of each launch, and there is none in this window. %s.",
            HOW_TO_GET_SITES("To get them, ", cuflight_trace_process(profile->trace, 0)));
        return;
    }
    struct hash_map weights = {0};
    for (size_t i = 0; i < profile->entries.count; i++)
        result->out_of_memory |= !add_entry(tally, &weights, &profile->entries.items[i]);
    hash_map_fini(&weights);
    bool has_backward = false;
    hash_map_for_each(entry, &tally->groups) {
        add_row(profile, result, entry->pointer);
        has_backward |= ((const struct line_work *)entry->pointer)->in_backward;
    }
    result_sort(result, 0);
    if (profile->measure == MEASURE_LAUNCHES)
        result_add_note(result, "The shares are of launches, since light mode has no GPU times. "
                                "For time by line, record with --mode full.");
    else if (trace_count_light(profile->trace))
        result_add_note(result, "Processes in light mode add to the counts, but have no GPU time.");
    if (has_backward)
        result_add_note(result, "The work of PyTorch's backward threads is put under the latest "
                                "call of backward that was seen.");
    if (profile->untimed)
        result_add_note(result,
                        "Left out: %s with no completion seen. `cuflight explain` says more.",
                        human_counted(profile->untimed, "operation").text);
    if (profile->left_out)
        result_add_note(result, "Left out: %s past the limit of %s pairs of a stack and a name.",
                        human_counted(profile->left_out, "operation").text,
                        human_count(PROFILE_ENTRY_LIMIT).text);
}

static void fini(struct tally *tally)
{
    stack_profile_fini(tally->state);
}

const struct report lines_report = {
    .title = "GPU work by the line that launched it",
    REPORT_COLUMNS(columns),
    .state_bytes = sizeof(struct stack_profile),
    .group_bytes = sizeof(struct line_work),
    .begin = begin,
    .finish = finish,
    .fini = fini,
};
