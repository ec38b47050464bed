#include "base/bisect.h"
#include "model/steps/steps.h"

#define NEAR_STEPS 3

static void add_step(void *argument, const struct step *step)
{
    struct step_index *index = argument;
    struct indexed_step indexed = {step->process->index, step->start_ns, step->last_launch_ns,
                                   step->number};
    index->is_mixed |=
        index->steps.count && index->steps.items[index->steps.count - 1].process > indexed.process;
    index->out_of_memory |= !array_push(&index->steps, indexed);
}

static int compare_steps(const void *a, const void *b)
{
    const struct indexed_step *left = a, *right = b;
    return compare_u64(left->process, right->process) ?: compare_u64(left->number, right->number);
}

int steps_read(const struct pass *pass, const char *glob,
               void (*visit)(void *argument, const struct step *step), void *argument,
               struct cuflight_error *error)
{
    struct step_rule rule;
    int status = step_rule_find(&rule, pass, glob, error);
    if (status < 0 || rule.basis == STEPS_NONE)
        return status;
    struct pass own = {pass->trace, pass->filter, pass->named_items, pass->progress};
    struct step_tracker *tracker = step_tracker_create(&own, &rule, visit, argument);
    status = tracker ? pass_read_records(&own, error) : error_no_memory(error);
    step_tracker_finish(tracker);
    pass_fini(&own);
    return status;
}

int step_index_read(struct step_index *index, const struct pass *pass, const char *glob,
                    struct cuflight_error *error)
{
    *index = (struct step_index){0};
    int status = steps_read(pass, glob, add_step, index, error);
    if (index->is_mixed)
        array_sort(&index->steps, compare_steps);
    return status >= 0 && index->out_of_memory ? error_no_memory(error) : status;
}

static bool has_begun(const struct indexed_step *step, uint64_t process, uint64_t time_ns)
{
    return step->process != process ? step->process < process : step->start_ns <= time_ns;
}

uint64_t step_index_find(struct step_index *index, const struct cuflight_process *process,
                         uint64_t launch_ns)
{
    const struct indexed_step *steps = index->steps.items;
    size_t low = 0, high = index->steps.count, latest = index->latest;
    /* It is usually the step that was found last, or one of the next few. */
    if (latest > 0 && has_begun(&steps[latest - 1], process->index, launch_ns)) {
        low = latest;
        if (low + NEAR_STEPS < high &&
            !has_begun(&steps[low + NEAR_STEPS], process->index, launch_ns))
            high = low + NEAR_STEPS;
    }
    low = bisect(i, low, high, has_begun(&steps[i], process->index, launch_ns));
    index->latest = low;
    const struct indexed_step *step = low ? &steps[low - 1] : NULL;
    return step && step->process == process->index && launch_ns <= step->last_launch_ns
               ? step->number
               : 0;
}

void step_index_fini(struct step_index *index)
{
    array_fini(&index->steps);
}
