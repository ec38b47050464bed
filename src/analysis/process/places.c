#include "analysis/process/postmortem_builder.h"

#include "format/stack.h"

/* A server logs a failed request and goes on. A worker logs its exception and then exits, which
 * can take this long. */
#define LOGGED_IS_RECENT_NS (10 * SECOND)

/* A call's stack is taken within this time of the call's start. */
#define SAME_CALL_NS MILLISECOND

/* A later stack of a thread replaces an earlier one. */
static void put_stack(struct postmortem_builder *builder, struct hash_map *index,
                      const struct cuflight_event *stack)
{
    __auto_type threads = &builder->postmortem->places.threads;
    const struct cuflight_frames *frames = cuflight_stack_frames(stack);
    if (!search_check(&builder->search,
                      frames && (hash_map_get(index, stack->thread) ||
                                 (array_push(threads, (struct thread_place){0}) &&
                                  hash_map_put(index, stack->thread, threads->count)))))
        return;
    threads->items[hash_map_get(index, stack->thread) - 1] =
        (struct thread_place){stack->thread,
                              *frames,
                              stack->name->hash,
                              stack->stack.reason,
                              stack->stack.caveats,
                              stack->start_ns,
                              max_u64(stack->start_ns, stack->end_ns)};
}

static void read_last_stacks(struct postmortem_builder *builder, struct hash_map *index)
{
    const struct cuflight_process *process = builder->postmortem->process;
    for (size_t i = 0; i < process->thread_stack_count; i++)
        put_stack(builder, index, &process->thread_stacks[i]);
    for (size_t i = 0; i < process->open_stack_count; i++)
        put_stack(builder, index, &process->open_stacks[i]);
    if (process->crash_stack)
        put_stack(builder, index, process->crash_stack);
}

static void read_earlier_stacks(struct postmortem_builder *builder, struct hash_map *index)
{
    const struct postmortem *postmortem = builder->postmortem;
    const struct cuflight_process *process = postmortem->process;
    struct search *search = &builder->search;
    uint64_t to_ns = postmortem->moment_ns;
    uint64_t from_ns = search_reach_back(search, STACK_KINDS, to_ns, builder->record_budget);
    struct search_cursor cursor =
        search_open(search, STACK_KINDS, from_ns, to_ns, 2 * builder->record_budget);
    for (const struct cuflight_event *stack; (stack = search_next(&cursor));)
        if (!stack_is_of_call(stack))
            put_stack(builder, index, stack);
    search_close(&cursor);
    for (size_t i = 0; i < process->thread_stack_count; i++)
        if (process->thread_stacks[i].start_ns <= to_ns)
            put_stack(builder, index, &process->thread_stacks[i]);

    for (size_t i = 0; i < postmortem->threads.count; i++) {
        const struct thread_state *state = &postmortem->threads.items[i];
        if (!state->call.name)
            continue;
        cursor = search_open(search, STACK_KINDS, state->call.start_ns - SAME_CALL_NS,
                             state->call.start_ns + SAME_CALL_NS, builder->record_budget);
        for (const struct cuflight_event *stack; (stack = search_next(&cursor));)
            if (stack->thread == state->thread && stack->stack.reason == CUFLIGHT_STACK_CALL &&
                stack->start_ns <= to_ns)
                put_stack(builder, index, stack);
        search_close(&cursor);
    }
}

int place_urgency(const struct thread_place *place)
{
    return place->reason == CUFLIGHT_STACK_CRASH ? 2 : place->reason == CUFLIGHT_STACK_CALL;
}

/* A server's main thread idles far below the user's line that started it, while a deadlocked
 * handler stands in the user's own line or just below it. */
static int compare_places(const void *left, const void *right)
{
    const struct thread_place *a = left, *b = right;
    return place_urgency(b) - place_urgency(a) ?: b->waits_for_lock - a->waits_for_lock
               ?: compare_u64(b->user.owner, a->user.owner)
               ?: compare_u64(!a->frames.python_count, !b->frames.python_count)
               ?: compare_u64(a->calls_below, b->calls_below) ?: compare_u64(a->thread, b->thread);
}

static void find_user_frame(struct thread_place *place)
{
    place->has_frames = stack_user_frame(&place->frames, &place->user);
    while (place->calls_below < place->frames.python_count &&
           place->frames.python[place->calls_below].file != place->user.file)
        place->calls_below++;
}

static bool stood_taking_lock(const struct thread_place *place)
{
    if (place->user.owner < OWNER_INSTALLED || place->calls_below ||
        place->taken_ns < place->since_ns + STACK_STOOD_NS || place->caveats & CUFLIGHT_THREAD_WOKE)
        return false;
    struct frame_list list;
    stack_list_frames(&list, &place->frames, FRAMES_ALL);
    return frame_list_waits_for_lock(&list);
}

static const struct cuflight_exception *choose_exception(const struct postmortem *postmortem)
{
    const struct cuflight_exception *logged = NULL, *of_thread = NULL;
    for (size_t i = 0; i < postmortem->process->exception_count; i++) {
        const struct cuflight_exception *exception = postmortem->process->exceptions[i];
        if (!postmortem->at_end && exception->time_ns > postmortem->moment_ns)
            continue;
        if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM)
            return exception;
        if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_THREAD)
            of_thread = of_thread ?: exception;
        else if (postmortem_age_ns(postmortem, exception->time_ns) < LOGGED_IS_RECENT_NS)
            logged = exception;
    }
    return logged ?: of_thread;
}

static void find_sites(struct postmortem_builder *builder, struct traced_operation *traced,
                       size_t count)
{
    for (; count > 0; count--, traced++)
        if (traced->operation.kind)
            traced->origin.site = site_find(&builder->search, traced->operation.correlation,
                                            traced->origin.thread ? traced->origin.time_ns
                                                                  : traced->operation.start_ns,
                                            builder->record_budget);
}

static void find_site_of_failure(struct postmortem_builder *builder, struct failure *failure)
{
    if (failure->result_name)
        failure->origin.site = site_find(&builder->search, failure->correlation,
                                         failure->origin.time_ns, builder->record_budget);
}

void examine_places(struct postmortem_builder *builder)
{
    struct postmortem *postmortem = builder->postmortem;
    struct places *places = &postmortem->places;
    places->crash = postmortem->at_end ? postmortem->process->crash : NULL;
    places->exception = choose_exception(postmortem);
    if (!process_has_stacks(postmortem->process))
        return;

    struct hash_map index = {0};
    (postmortem->at_end ? read_last_stacks : read_earlier_stacks)(builder, &index);
    hash_map_fini(&index);
    for (size_t i = 0; i < places->threads.count; i++) {
        struct thread_place *place = &places->threads.items[i];
        find_user_frame(place);
        place->waits_for_lock = stood_taking_lock(place);
    }
    array_sort(&places->threads, compare_places);

    find_sites(builder, postmortem->possible_causes.items, postmortem->possible_causes.count);
    for (size_t i = 0; i < postmortem->streams.count; i++) {
        struct stream_state *stream = &postmortem->streams.items[i];
        find_sites(builder, &stream->pending, 1);
        find_sites(builder, stream->window.distinct.items, stream->window.distinct.count);
    }
    find_site_of_failure(builder, &postmortem->first_error);
    find_site_of_failure(builder, &postmortem->fatal_error);
    find_site_of_failure(builder, &postmortem->failed_allocation);
    find_site_of_failure(builder, &postmortem->last_error);
}

const struct thread_place *places_lead(const struct places *places, uint32_t pid)
{
    const struct thread_place *first = places->threads.items;
    if (places->threads.count == 0 || !first->has_frames)
        return NULL;
    for (size_t i = 0; !place_urgency(first) && i < places->threads.count; i++)
        if (first[i].thread == pid && first[i].has_frames)
            return &first[i];
    return first;
}
