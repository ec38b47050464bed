/* Applies a rule of steps.h during a pass. Memory does not grow with the trace. */
#include "base/bisect.h"
#include "model/coverage.h"
#include "model/steps/steps.h"

/* The CPU can be many steps ahead of the GPU, so the latest steps stay open for their work. */
#define OPEN_STEPS_IN_ALL 32768
#define OPEN_STEPS_EACH_MIN 256

/* A marker shows only when its last operation runs, and by then others of the new step have run. So
 * operations wait in line before they are given to a step. Both numbers are powers of two. */
#define DELAY_EACH 1024
#define DELAY_LIMIT 65536

/* A step that no marker ends is whole if its launches are within this share of the last one's. */
#define WHOLE_WITHIN 0.1

struct process_steps {
    const struct cuflight_process *process;
    bool is_light, lacks_calls;
    ARRAY(struct step) open; /* by start */
    size_t latest_found;     /* an index in `open` */
    uint64_t closed, previous_launches;
    uint64_t furthest_end_ns; /* of any step; that of `furthest`, unless it has been closed */
    size_t furthest;
    uint64_t held_from_ns;
    uint64_t cut_from_ns; /* the window's end, or the first launch whose operation outlasted it */
    int device;           /* on which markers count; -1 before the first */
    struct recent_launches *recent;
};

/* Either of its two parts may be absent, since light mode has launches and times apart. */
struct delayed_operation {
    struct process_steps *steps;
    uint64_t launch_ns;
    uint64_t launch_end_ns;    /* 0 unless it counts as a launch */
    uint64_t start_ns, end_ns; /* 0 unless it is timed */
};

struct step_tracker {
    struct pass *pass;
    struct step_rule rule;
    void (*add_step)(void *argument, const struct step *step);
    void *argument;
    struct step_totals totals;
    size_t open_limit;
    struct delayed_operation *delayed;
    size_t delay, oldest, next;
    size_t process_count;
    struct process_steps processes[];
};

static void work_add(struct step_work *work, uint64_t start_ns, uint64_t end_ns)
{
    work->gpu_start_ns = work->operations++ ? min_u64(work->gpu_start_ns, start_ns) : start_ns;
    work->gpu_end_ns = max_u64(work->gpu_end_ns, end_ns);
    work->gpu_ns += end_ns - start_ns;
}

static bool is_timed(const struct process_steps *steps, const struct step *step)
{
    const struct cuflight_process *process = steps->process;
    uint64_t end_ns = max_u64(step->end_ns, step->work.gpu_end_ns);
    return sum_over_kinds(process->records.by_kind, CUFLIGHT_GPU_KINDS) > 0 &&
           !(step->item && steps->lacks_calls) && !step->is_cut &&
           (!steps->is_light || (step->work.operations >= step->launches &&
                                 coverage_not_timed_ns(process, step->start_ns, end_ns + 1) == 0));
}

/* `next` is null for the last step. */
static void close_step(struct step_tracker *tracker, struct process_steps *steps, struct step *step,
                       const struct step *next)
{
    if (next && !step->overlaps &&
        coverage_recorded_ns(steps->process, step->start_ns, next->start_ns) ==
            next->start_ns - step->start_ns)
        step->period_ns = next->start_ns - step->start_ns;
    if (step->overlaps)
        step->work = step->own_work;
    if (!step->item) {
        uint64_t usual = steps->previous_launches ?: next ? next->launches : 0;
        uint64_t difference = max_u64(step->launches, usual) - min_u64(step->launches, usual);
        if (!step->period_ns && (double)difference > WHOLE_WITHIN * (double)usual)
            return;
        steps->previous_launches = step->launches;
        step->last_launch_ns = next ? next->start_ns - 1 : step->end_ns;
    }
    step->number = ++steps->closed;
    step->is_last = !next;
    step->is_cut = step->start_ns < steps->held_from_ns || step->end_ns >= steps->cut_from_ns;
    step->is_timed = is_timed(steps, step);
    tracker->totals.operations_in_steps += step->work.operations;
    tracker->totals.gpu_in_steps_ns += step->work.gpu_ns;
    tracker->totals.launches_in_steps += step->launches;
    tracker->add_step(tracker->argument, step);
}

static void close_steps(struct step_tracker *tracker, struct process_steps *steps, size_t count)
{
    struct step *open = steps->open.items;
    for (size_t i = 0; open && i < count; i++)
        close_step(tracker, steps, &open[i], i + 1 < steps->open.count ? &open[i + 1] : NULL);
    steps->open.count -= count;
    if (open)
        memmove(open, open + count, steps->open.count * sizeof *open);
    steps->furthest -= count; /* wraps to a large number if that step was closed */
    steps->latest_found = 0;
}

/* Null when memory runs out. */
static struct step *open_step(struct step_tracker *tracker, struct process_steps *steps,
                              uint64_t start_ns)
{
    if (steps->open.count == 2 * tracker->open_limit)
        close_steps(tracker, steps, tracker->open_limit);
    struct step *step = array_add(&steps->open);
    if (step)
        *step = (struct step){steps->process, .start_ns = start_ns, .end_ns = start_ns};
    else
        tracker->pass->out_of_memory = true;
    return step;
}

/* The open step that began last at or before the time, or null. */
static struct step *step_before(struct process_steps *steps, uint64_t time_ns)
{
    struct step *open = steps->open.items;
    size_t high = steps->open.count, at = steps->latest_found;
    /* It is nearly always the step that was found last, or the one after that. */
    for (size_t end = min_u64(at + 2, high); at < end && open[at].start_ns <= time_ns; at++)
        if (likely(at + 1 == high || time_ns < open[at + 1].start_ns))
            return &open[steps->latest_found = at];
    size_t low = bisect(i, 0, high, open[i].start_ns <= time_ns);
    steps->latest_found = low ? low - 1 : 0;
    return low ? &open[low - 1] : NULL;
}

/* In light mode a step begins when the driver's call is entered, which is a little after the start
 * of the runtime's call that CUPTI reports for the same launch. */
static uint64_t launch_time_ns(const struct linked_operation *operation, bool by_order)
{
    if (!operation->launch)
        return operation->start_ns;
    const struct launch_call *call = &operation->launch->call;
    return by_order && process_is_light(operation->process) ? call->end_ns - 1 : call->start_ns;
}

static bool is_range_of(const struct range_instance *range, const struct step *step)
{
    return range->start_ns == step->start_ns && range->end_ns == step->end_ns &&
           range->item == step->item;
}

static bool is_on_own_thread(const struct step *step, const struct launch *launch)
{
    for (size_t i = 0; i < launch->range_count; i++)
        if (is_range_of(launch->ranges[i], step))
            return true;
    return false;
}

bool step_has_operation(const struct step *step, const struct linked_operation *operation)
{
    if (operation->process != step->process || (!operation->launch && !step->lacks_calls))
        return false;
    uint64_t launch_ns = launch_time_ns(operation, !step->item);
    return step->start_ns <= launch_ns && launch_ns <= step->last_launch_ns &&
           (!step->overlaps || (operation->launch && is_on_own_thread(step, operation->launch)));
}

/* Steps that are ranges. */

static void add_range(void *argument, const struct timed_record *record)
{
    struct step_tracker *tracker = argument;
    const struct step_rule *rule = &tracker->rule;
    if (rule->basis != STEPS_BY_RANGE ||
        !(rule->glob ? range_matches_glob(record, rule->glob)
                     : record->item->family_hash == rule->family_hash))
        return;
    const struct cuflight_event *event = record->event;
    struct process_steps *steps = &tracker->processes[event->process->index];
    struct step *step = open_step(tracker, steps, event->start_ns);
    if (!step)
        return;
    step->end_ns = step->last_launch_ns = event->end_ns;
    step->item = record->item;
    step->thread = event->thread;
    memcpy(step->name, event->name->text, min_u64(event->name->length, sizeof step->name - 1));
    /* Any other step that this one overlaps also overlaps the furthest, and is marked already. */
    step->overlaps = step->start_ns < steps->furthest_end_ns;
    if (step->overlaps && steps->furthest < steps->open.count)
        steps->open.items[steps->furthest].overlaps = true;
    if (step->end_ns > steps->furthest_end_ns) {
        steps->furthest_end_ns = step->end_ns;
        steps->furthest = steps->open.count - 1;
    }
}

/* Gives the operation to each step whose range is around its launch, on that thread. */
static void credit_own_steps(struct process_steps *steps, const struct linked_operation *operation)
{
    const struct step *previous = NULL;
    for (size_t i = 0; i < operation->launch->range_count; i++) {
        const struct range_instance *range = operation->launch->ranges[i];
        struct step *step = step_before(steps, range->start_ns);
        for (; step && step->start_ns == range->start_ns;
             step = step > steps->open.items ? step - 1 : NULL) {
            if (step != previous && is_range_of(range, step)) {
                work_add(&step->own_work, operation->start_ns, operation->end_ns);
                previous = step;
                break;
            }
        }
    }
}

static void credit_range(struct process_steps *steps, const struct linked_operation *operation)
{
    const struct launch *launch = operation->launch;
    struct step *step = step_before(steps, launch->call.start_ns);
    if (step && step->overlaps) {
        credit_own_steps(steps, operation);
    } else if (step && launch->call.start_ns <= step->end_ns) {
        work_add(&step->work, operation->start_ns, operation->end_ns);
        if (is_on_own_thread(step, launch))
            work_add(&step->own_work, operation->start_ns, operation->end_ns);
    }
}

/* Steps that are found by order. */

static void credit_oldest(struct step_tracker *tracker)
{
    const struct delayed_operation *operation =
        &tracker->delayed[tracker->oldest++ & (tracker->delay - 1)];
    struct step *step = step_before(operation->steps, operation->launch_ns);
    if (step && operation->launch_end_ns) {
        step->launches++;
        step->end_ns = max_u64(step->end_ns, operation->launch_end_ns);
    }
    if (step && operation->end_ns)
        work_add(&step->work, operation->start_ns, operation->end_ns);
}

static inline void delay(struct step_tracker *tracker, struct delayed_operation operation)
{
    if (tracker->next - tracker->oldest == tracker->delay)
        credit_oldest(tracker);
    tracker->delayed[tracker->next++ & (tracker->delay - 1)] = operation;
}

static void look_for_marker(struct step_tracker *tracker, struct process_steps *steps,
                            const struct ordered_launch *launch)
{
    const struct step_marker *marker = &tracker->rule.marker;
    uint64_t start_ns = launch->launch_ns;
    if (marker->length > 1) {
        if (!steps->recent && !(steps->recent = calloc(1, sizeof *steps->recent))) {
            tracker->pass->out_of_memory = true;
            return;
        }
        const struct stream_launches *stream = recent_launches_add(steps->recent, launch, start_ns);
        for (size_t i = 0; i < marker->length; i++)
            if (stream->tokens[i] != marker->tokens[i])
                return;
        start_ns = stream->places[marker->length - 1];
    } else if (launch->token != marker->tokens[0]) {
        return;
    }
    steps->device = steps->device < 0 ? launch->device : steps->device;
    if (launch->device != steps->device ||
        (steps->open.count && start_ns <= steps->open.items[steps->open.count - 1].start_ns))
        return;
    struct step *step = open_step(tracker, steps, start_ns);
    if (step)
        step->lacks_calls = steps->lacks_calls;
}

static bool add_queued(void *argument, const struct cuflight_event *queued)
{
    struct step_tracker *tracker = argument;
    struct process_steps *steps = &tracker->processes[queued->process->index];
    struct ordered_launch launch;
    if (ordered_launch_of_queued(&launch, tracker->pass->named_items, queued)) {
        look_for_marker(tracker, steps, &launch);
        delay(tracker, (struct delayed_operation){steps, launch.launch_ns, launch.launch_ns});
    }
    return true;
}

static void add_operation(void *argument, const struct linked_operation *operation)
{
    struct step_tracker *tracker = argument;
    struct process_steps *steps = &tracker->processes[operation->process->index];
    bool by_order = tracker->rule.basis == STEPS_BY_ORDER;
    tracker->totals.operations++;
    tracker->totals.gpu_ns += operation->end_ns - operation->start_ns;
    if (!operation->launch && !(by_order && steps->lacks_calls)) {
        tracker->totals.without_launch_ns += operation->end_ns - operation->start_ns;
        return;
    }
    uint64_t launch_ns = launch_time_ns(operation, by_order), to_ns = tracker->pass->filter.to_ns;
    if (unlikely(to_ns && operation->end_ns > to_ns))
        steps->cut_from_ns = min_u64(steps->cut_from_ns, launch_ns);
    if (!by_order) {
        credit_range(steps, operation);
        return;
    }
    uint64_t launch_end_ns = 0;
    struct ordered_launch launch;
    if (ordered_launch_of_operation(&launch, operation)) {
        look_for_marker(tracker, steps, &launch);
        launch_end_ns = operation->launch ? operation->launch->call.end_ns : operation->start_ns;
    }
    delay(tracker, (struct delayed_operation){steps, launch_ns, launch_end_ns, operation->start_ns,
                                              operation->end_ns});
}

struct step_tracker *step_tracker_create(struct pass *pass, const struct step_rule *rule,
                                         void (*add_step)(void *argument, const struct step *step),
                                         void *argument)
{
    size_t count = cuflight_trace_process_count(pass->trace), delay = DELAY_EACH;
    while (delay < min_u64(count * DELAY_EACH, DELAY_LIMIT))
        delay *= 2;
    bool has_work = trace_holds(pass->trace, CUFLIGHT_GPU_KINDS | QUEUED_KINDS);
    size_t open_in_all = has_work ? OPEN_STEPS_IN_ALL : 0;
    struct step_tracker *tracker = calloc(1, sizeof *tracker + count * sizeof *tracker->processes);
    struct delayed_operation *delayed = malloc(delay * sizeof *delayed);
    if (!tracker || !delayed) {
        free(tracker);
        free(delayed);
        return NULL;
    }
    *tracker = (struct step_tracker){
        pass,
        *rule,
        add_step,
        argument,
        .open_limit = max_u64(open_in_all / max_u64(count, 1), OPEN_STEPS_EACH_MIN),
        .delayed = delayed,
        .delay = delay,
        .process_count = count};
    bool has_operations = false;
    for (size_t i = 0; i < count; i++) {
        const struct cuflight_process *process = cuflight_trace_process(pass->trace, i);
        struct held_window held = coverage_held_window(process, &pass->filter);
        tracker->processes[i] = (struct process_steps){
            process,
            process_is_light(process),
            process_lacks_calls(process),
            .held_from_ns = held.wrapped ? held.from_ns : pass->filter.from_ns,
            .cut_from_ns = pass->filter.to_ns ? pass->filter.to_ns + 1 : UINT64_MAX,
            .device = -1};
        has_operations |= sum_over_kinds(process->records.by_kind, CUFLIGHT_GPU_KINDS) > 0;
    }
    pass_add_listener(
        pass,
        (struct pass_listener){
            tracker, RANGE_KINDS, .add_record = add_range,
            .add_operation = has_operations && rule->basis != STEPS_NONE ? add_operation : NULL,
            .add_queued = rule->basis == STEPS_BY_ORDER ? add_queued : NULL});
    return tracker;
}

struct step_totals step_tracker_finish(struct step_tracker *tracker)
{
    if (!tracker)
        return (struct step_totals){0};
    while (tracker->oldest < tracker->next)
        credit_oldest(tracker);
    for (size_t i = 0; i < tracker->process_count; i++) {
        struct process_steps *steps = &tracker->processes[i];
        close_steps(tracker, steps, steps->open.count);
        array_fini(&steps->open);
        free(steps->recent);
    }
    struct step_totals totals = tracker->totals;
    free(tracker->delayed);
    free(tracker);
    return totals;
}
