/*
 * Light mode. The host's calls, the watchdog's polls and the tracer's ticks are replayed in order
 * of time, through the rules of markers.c, waits.c and progress.c in src/tracer/sources/light.
 */
#include "recorder.h"

#include "tracer/sources/light/marker_budget.h"

/* The default budget. */
#define NS_TO_EARN_ONE_NS 400
#define MARKER_INTERVAL_NS (ASSUMED_COST_NS * NS_TO_EARN_ONE_NS)
#define STILL_INTERVAL_NS (250 * MILLISECOND)

#define OWN_CORRELATION_BIT (UINT64_C(1) << 31)
#define KERNEL_NAMES_MAX 16

/* CUPTI's ids. */
static const struct driver_call {
    const char *name;
    uint64_t id;
} driver_calls[] =
    {
        [ACTION_LAUNCH] = {"cuLaunchKernel", 307},
        [ACTION_LAUNCH_GRAPH] = {"cuGraphLaunch", 514},
        [ACTION_RECORD_EVENT] = {"cuEventRecord", 119},
        [ACTION_WAIT_EVENT] = {"cuStreamWaitEvent", 295},
        [ACTION_SYNC_STREAM] = {"cuStreamSynchronize", 126},
        [ACTION_SYNC_DEVICE] = {"cuCtxSynchronize", 17},
        [ACTION_ALLOCATE] = {"cuMemAlloc_v2", 243},
        [ACTION_FREE] = {"cuMemFree_v2", 245},
},
  event_query = {"cuEventQuery", 120};

enum marker_need {
    MARKER_ORDINARY,
    MARKER_OVERDUE,
    MARKER_WANTED,
    MARKER_NEVER
};

struct marker {
    uint64_t sequence, lands_ns;
};

struct queue {
    struct cuflight_progress now, sampled; /* now.queue is 0 until the stream is first used */
    uint64_t sampled_ns, still_since_ns, marked_ns;
    bool wants_marker, was_polled;
    ARRAY(struct marker) markers;
    size_t markers_landed;
    int first_unseen; /* the watchdog has seen the end of the stream's work before this one */
};

struct light {
    struct recorder *recorder;
    struct rank *rank;
    struct queue queues[STREAM_COUNT];
    uint64_t queue_count;
    uint64_t paid_until_ns, last_marker_ns;
    uint64_t tick_ns, poll_ns;
    /* For each operation: its own number if it was logged, and the number that its queue had
     * reached when an event was recorded after it. */
    uint64_t *sequences, *event_places;
    const char *known_kernels[KERNEL_NAMES_MAX];
    bool has_listed_graph;
};

static struct queue *queue_of(struct light *light, int stream)
{
    struct queue *queue = &light->queues[stream];
    queue->now.queue = queue->now.queue ?: ++light->queue_count;
    return queue;
}

static void raise_finished(struct queue *queue, uint64_t sequence)
{
    queue->now.finished = max_u64(queue->now.finished, sequence);
}

/* --- Samples. --- */

static bool is_watched(const struct cuflight_progress *sample)
{
    return max_u64(sample->marked, sample->awaited) > sample->finished;
}

static bool is_still(const struct cuflight_progress *before, const struct cuflight_progress *now)
{
    if (now->advanced)
        return false;
    if (before->marked > now->finished)
        return true;
    return is_watched(now) ? now->awaited && now->awaited == before->awaited
                           : now->polled == before->polled;
}

static struct cuflight_progress read_queue(struct queue *queue, uint64_t now_ns)
{
    for (; queue->markers_landed < queue->markers.count &&
           queue->markers.items[queue->markers_landed].lands_ns <= now_ns;
         queue->markers_landed++)
        raise_finished(queue, queue->markers.items[queue->markers_landed].sequence);
    struct cuflight_progress now = queue->now;
    now.advanced = now.finished - queue->sampled.finished;
    if (now.awaited <= now.finished || !(now.stream_waits || now.context_waits))
        now.awaited = now.stream_waits = now.context_waits = 0;
    return now;
}

static void sample_queue(struct light *light, int stream, uint64_t now_ns, uint64_t interval_ns)
{
    struct queue *queue = &light->queues[stream];
    const struct cuflight_progress *before = &queue->sampled;
    struct cuflight_progress now = read_queue(queue, now_ns);
    bool is_outstanding = is_watched(&now) || (queue->was_polled && now.polled > now.finished);
    queue->was_polled = false;
    if (!is_still(before, &now))
        queue->still_since_ns = 0;
    if (is_outstanding && !queue->still_since_ns)
        queue->still_since_ns = now_ns;

    bool has_changed = now.advanced || now.issued != before->issued ||
                       now.marked != before->marked || now.polled != before->polled ||
                       now.awaited != before->awaited || now.stream_waits != before->stream_waits ||
                       now.context_waits != before->context_waits;
    if (!has_changed && !(is_outstanding && now_ns - queue->sampled_ns >= interval_ns))
        return;
    now.still_ns = is_outstanding ? now_ns - queue->still_since_ns : 0;
    recorder_add(light->recorder, "",
                 (struct cuflight_event){CUFLIGHT_PROGRESS, .start_ns = now_ns,
                                         .context = CONTEXT_ID, .stream = stream_id(stream),
                                         .progress = now});
    queue->sampled = now;
    queue->sampled_ns = now_ns;
}

static void sample(struct light *light, uint64_t now_ns, uint64_t still_interval_ns)
{
    for (int stream = 0; stream < STREAM_COUNT && !rank_is_paused(light->rank, now_ns); stream++)
        if (light->queues[stream].now.issued)
            sample_queue(light, stream, now_ns, still_interval_ns);
}

/* --- Calls. --- */

static uint64_t new_correlation(struct light *light)
{
    return OWN_CORRELATION_BIT | light->recorder->correlation++;
}

static void add_call(struct light *light, struct driver_call call, const struct action *action,
                     uint64_t thread, uint64_t correlation)
{
    uint64_t result = action->end_ns == NEVER ? 0 : (uint64_t)action->result;
    if (rank_is_paused(light->rank, action->start_ns))
        return;
    recorder_add(light->recorder, call.name,
                 (struct cuflight_event){CUFLIGHT_DRIVER, .start_ns = action->start_ns,
                                         .end_ns = action->end_ns, .correlation = correlation,
                                         .thread = thread, .call = {call.id, result}});
    if (result)
        sample(light, action->end_ns, MILLISECOND);
}

/* The watchdog asks for the event after each NCCL kernel whose end it has not seen. */
static void poll_stream(struct light *light, struct queue *queue, uint64_t now_ns)
{
    const struct operation *operations = light->rank->operations.items;
    for (; queue->first_unseen != NONE;
         queue->first_unseen = operations[queue->first_unseen].next) {
        const struct operation *operation = &operations[queue->first_unseen];
        uint64_t place = light->event_places[queue->first_unseen];
        if (operation->type != OPERATION_NCCL)
            continue;
        if (place == NEVER)
            return;
        if (operation->end_ns <= now_ns) {
            raise_finished(queue, place);
            continue;
        }
        if (place > queue->now.finished) {
            if (!queue->was_polled || place < queue->now.polled ||
                queue->now.polled <= queue->now.finished)
                queue->now.polled = place;
            queue->was_polled = true;
        }
        return;
    }
}

static void poll_events(struct light *light, uint64_t now_ns)
{
    const struct fate *fate = &light->rank->fate;
    if (now_ns == fate->watchdog_error_ns) {
        struct action query = {
            .result = fate->gpu_error, .start_ns = now_ns, .end_ns = now_ns + MICROSECOND};
        add_call(light, event_query, &query, light->recorder->watchdog_thread,
                 new_correlation(light));
    }
    if (now_ns > fate->watchdog_fired_ns || now_ns >= fate->gpu_fault_ns)
        return;
    for (int stream = COMPUTE_STREAM + 1; stream < STREAM_COUNT; stream++)
        poll_stream(light, &light->queues[stream], now_ns);
}

/* Runs the other threads up to that time. */
static void run_until(struct light *light, uint64_t time_ns)
{
    time_ns = min_u64(time_ns, light->recorder->until_ns);
    while (min_u64(light->tick_ns, light->poll_ns) < time_ns) {
        if (light->poll_ns < light->tick_ns) {
            poll_events(light, light->poll_ns);
            light->poll_ns += WATCHDOG_POLL_NS;
        } else {
            sample(light, light->tick_ns, STILL_INTERVAL_NS);
            light->tick_ns = recorder_next_tick_ns(light->recorder, light->tick_ns);
        }
    }
}

/* --- Operations and their markers. --- */

static bool marker_goes_in(const struct light *light, struct queue *queue, enum marker_need need,
                           uint64_t now_ns)
{
    bool is_neglected = now_ns - queue->marked_ns > NEGLECT_INTERVALS * MARKER_INTERVAL_NS;
    if (need == MARKER_ORDINARY && (queue->wants_marker || is_neglected))
        need = MARKER_WANTED;
    else if (need == MARKER_ORDINARY && queue->now.issued - queue->now.marked >= OVERDUE_OPERATIONS)
        need = MARKER_OVERDUE;
    uint64_t left = need == MARKER_ORDINARY  ? LEFT_BY_ORDINARY
                    : need == MARKER_OVERDUE ? LEFT_BY_OVERDUE
                                             : 0;
    uint64_t allowed_ns = light->paid_until_ns + (left + 1) * MARKER_INTERVAL_NS;
    if (need == MARKER_ORDINARY)
        allowed_ns = max_u64(allowed_ns, light->last_marker_ns + MARKER_INTERVAL_NS / 2);
    if (need == MARKER_NEVER || now_ns < allowed_ns)
        return false;
    queue->wants_marker = false;
    return max_u64(queue->now.marked, queue->now.finished) < queue->now.issued;
}

static void issue_marker(struct light *light, struct queue *queue, struct operation *previous,
                         uint64_t now_ns)
{
    uint64_t lands_ns = max_u64(now_ns, previous->end_ns);
    APPEND(&queue->markers, (struct marker){queue->now.issued, lands_ns});
    previous->has_marker_after = true;
    queue->now.marked = queue->now.issued;
    queue->marked_ns = light->last_marker_ns = now_ns;
    light->paid_until_ns = max_u64(light->paid_until_ns, now_ns - SAVED_MAX * MARKER_INTERVAL_NS) +
                           light->recorder->plan->marker_cost_ns * NS_TO_EARN_ONE_NS;
}

/* The names are string constants, of which each has one address. */
static bool has_run_before(struct light *light, const char *name)
{
    const char **known = light->known_kernels;
    while (*known && *known != name)
        known++;
    bool has_run = *known != NULL;
    *known = name;
    return has_run;
}

static void list_graph(struct light *light, const struct action *launch)
{
    const struct operation *nodes = &light->rank->operations.items[launch->operation];
    const char *names[KERNEL_NAMES_MAX] = {0};
    uint64_t counts[KERNEL_NAMES_MAX] = {0}, name_count = 0;
    for (int node = 0; node < launch->operation_count; node++) {
        uint64_t index = 0;
        while (index < name_count && names[index] != nodes[node].name)
            index++;
        names[index] = nodes[node].name;
        counts[index]++;
        name_count += index == name_count;
    }
    for (uint64_t index = 0; index < name_count; index++)
        recorder_add(
            light->recorder, names[index],
            (struct cuflight_event){CUFLIGHT_GRAPH_KERNEL,
                                    .graph_kernel = {1, index, counts[index], name_count}});
    light->has_listed_graph = true;
}

static enum marker_need describe(struct light *light, const struct action *action,
                                 struct cuflight_queued *queued)
{
    const struct operation *operation = &light->rank->operations.items[action->operation];
    if (action->type == ACTION_LAUNCH_GRAPH) {
        if (!light->has_listed_graph)
            list_graph(light, action);
        *queued = (struct cuflight_queued){CUFLIGHT_QUEUED_GRAPH, .graph = 1, .graph_contents = 1};
        return MARKER_WANTED;
    }
    if (action->type == ACTION_WAIT_EVENT) {
        int stream = light->rank->operations.items[operation->waited].stream;
        *queued =
            (struct cuflight_queued){CUFLIGHT_QUEUED_WAIT, .waited_stream = stream_id(stream),
                                     .waited_queue = light->queues[stream].now.queue,
                                     .waited_sequence = light->event_places[operation->waited]};
        return MARKER_NEVER;
    }
    *queued = (struct cuflight_queued){CUFLIGHT_QUEUED_KERNEL, .grid_x = 1, 1, 1, 128, 1, 1};
    bool is_new = !has_run_before(light, operation->name);
    return is_new || operation->type == OPERATION_NCCL ? MARKER_WANTED : MARKER_ORDINARY;
}

static void log_operation(struct light *light, const struct action *action)
{
    struct operation *operations = light->rank->operations.items;
    const struct operation *first = &operations[action->operation];
    if (rank_is_paused(light->rank, action->start_ns))
        return;
    struct queue *queue = queue_of(light, first->stream);
    struct cuflight_event record = {CUFLIGHT_QUEUED,
                                    .start_ns = action->start_ns,
                                    .correlation = new_correlation(light),
                                    .thread = light->recorder->main_thread,
                                    .context = CONTEXT_ID,
                                    .stream = stream_id(first->stream)};
    enum marker_need need = describe(light, action, &record.queued);
    record.queued.queue = queue->now.queue;
    record.queued.sequence = queue->now.issued + 1;
    record.queued.call = driver_calls[action->type].id;
    /* After a fault the driver refuses a marker too. */
    record.queued.marked = marker_goes_in(light, queue, need, action->start_ns) &&
                           action->start_ns < light->rank->fate.gpu_fault_ns;
    recorder_add(light->recorder, action->type == ACTION_LAUNCH ? first->name : "", record);
    if (record.queued.marked)
        issue_marker(light, queue, &operations[first->previous], action->start_ns);

    if (action->end_ns != NEVER) {
        queue->now.issued++;
        queue->wants_marker |= need == MARKER_WANTED;
    }
    if (action->end_ns == NEVER || action->result || action->type == ACTION_LAUNCH_GRAPH)
        add_call(light, driver_calls[action->type], action, record.thread, record.correlation);
    for (int index = action->operation; index < action->operation + action->operation_count;
         index++) {
        operations[index].is_recorded = true;
        light->sequences[index] = record.queued.sequence;
    }
}

/* --- Waits. --- */

static void log_wait(struct light *light, const struct action *action)
{
    bool is_context = action->type == ACTION_SYNC_DEVICE;
    /* The tracer does not count on cuMemFree to wait. */
    int streams = is_context ? STREAM_COUNT : action->type == ACTION_SYNC_STREAM;
    uint64_t correlation = new_correlation(light);
    for (struct queue *queue = light->queues; queue < light->queues + streams; queue++) {
        queue->now.awaited = queue->now.issued;
        *(is_context ? &queue->now.context_waits : &queue->now.stream_waits) = 1;
    }
    run_until(light, action->end_ns);
    for (struct queue *queue = light->queues;
         queue < light->queues + streams && action->end_ns != NEVER; queue++) {
        if (action->result == 0)
            raise_finished(queue, queue->now.awaited);
        queue->now.context_waits = queue->now.stream_waits = 0;
    }
    add_call(light, driver_calls[action->type], action, light->recorder->main_thread, correlation);
}

static void record_event(struct light *light, const struct action *action)
{
    int stream = light->rank->operations.items[action->operation].stream;
    if (action->end_ns == NEVER)
        return;
    if (action->result)
        add_call(light, driver_calls[action->type], action, light->recorder->main_thread,
                 new_correlation(light));
    else
        light->event_places[action->operation] = queue_of(light, stream)->now.issued;
}

static void replay(struct light *light, const struct action *action)
{
    run_until(light, action->start_ns);
    recorder_follow_ranges(light->recorder, action);
    if (action->type == ACTION_RECORD_EVENT)
        record_event(light, action);
    else if (action->type >= ACTION_LAUNCH && action->type <= ACTION_WAIT_EVENT)
        log_operation(light, action);
    else if (action->type >= ACTION_SYNC_STREAM && action->type <= ACTION_FREE)
        log_wait(light, action);
}

void recorder_write_light(struct recorder *recorder)
{
    struct rank *rank = recorder->rank;
    size_t count = rank->operations.count;
    struct light light = {
        recorder,
        rank,
        .tick_ns = rank->started_ns + TICK_NS,
        .poll_ns = recorder->plan->watchdog == WATCHDOG_NONE ? NEVER : rank->watchdog_phase_ns,
        .sequences = calloc(2 * count, sizeof(uint64_t)),
    };
    if (!light.sequences)
        errx(1, "out of memory");
    light.event_places = light.sequences + count;
    for (size_t i = 0; i < count; i++)
        light.event_places[i] = NEVER;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        light.queues[stream].first_unseen = rank->streams[stream].first;

    for (size_t i = 0; i < rank->actions.count && rank->actions.items[i].start_ns != NEVER; i++)
        replay(&light, &rank->actions.items[i]);
    run_until(&light, recorder->until_ns);
    if (recorder->last_act >= LAST_ACT_FLUSH)
        sample(&light, recorder->until_ns, MILLISECOND);

    for (size_t i = 0; i < count; i++) {
        struct operation *operation = &rank->operations.items[i];
        operation->is_seen_finished =
            operation->end_ns != NEVER &&
            light.sequences[i] <= light.queues[operation->stream].sampled.finished;
    }
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        array_fini(&light.queues[stream].markers);
    free(light.sequences);
}
