#include "format/counter.h"
#include "format/pairing_private.h"
#include "format/stack.h"
#include "format/wrapped_call.h"

struct open_push {
    const struct lane_event *event; /* in its lane, or a copy once it is pinned */
    uint64_t start_ns;
    uint32_t level;
    uint32_t pinned_bytes;
};

struct open_stack {
    uint64_t key;
    uint64_t last_ns;
    ARRAY(struct open_push) pushes; /* the pinned ones are at the bottom */
    size_t pinned_bytes;
    size_t wanted_bytes; /* while pinning: what all of its pushes would take */
};

/* The level of a push, a pop or a discard. One that is too deep for its word is in a field. */
static inline uint32_t stack_level(const struct lane_event *event)
{
    uint32_t level = lane_event_level(event);
    return likely(level < LANE_LEVEL_MAX) ? level
                                          : (uint32_t)lane_event_field(event, FIELD(nvtx.level));
}

void pairing_init(struct range_pairing *pairing, record_sink *sink, void *context,
                  size_t open_limit_bytes)
{
    *pairing = (struct range_pairing){
        .sink = sink, .context = context, .open_limit_bytes = open_limit_bytes};
}

/* --- Records out. --- */

/* An NVTX payload may name a range as it ends. */
static void rename_range(struct cuflight_event *record, struct cuflight_name *name,
                         const struct lane_event *end)
{
    uint64_t name_flags = CUFLIGHT_REGISTERED | CUFLIGHT_TRUNCATED;
    name->text = (const char *)(end->rest + lane_event_field_words(end));
    name->length = lane_event_text_bytes(end);
    record->flags =
        (record->flags & ~name_flags) | (lane_event_field(end, FIELD(flags)) & name_flags);
}

static void turn_into_call(struct cuflight_event *record)
{
    record->kind = record->nvtx.domain == DOMAIN_DRIVER_CALLS ? CUFLIGHT_DRIVER : CUFLIGHT_RUNTIME;
    record->call = (struct cuflight_call){.id = record->nvtx.category};
}

static inline __attribute__((always_inline)) void emit(struct range_pairing *pairing,
                                                       const struct lane_event *event,
                                                       uint32_t kind, uint64_t start_ns,
                                                       struct ending ending)
{
    struct cuflight_event *record = &pairing->record;
    struct cuflight_name name;
    uint32_t mask = (uint32_t)lane_event_mask(event);
    lane_event_unpack(event, record, &name);
    record->kind = kind;
    record->start_ns = start_ns;
    record->end_ns = max_u64(start_ns, ending.time_ns);
    record->flags |= ending.flags;
    if (kind == CUFLIGHT_RANGE) {
        record->nvtx.level = stack_level(event);
        record->nvtx.end_thread = ending.thread;
        if (unlikely(ending.event && lane_event_text_bytes(ending.event)))
            rename_range(record, &name, ending.event);
        if (unlikely(record->nvtx.domain >= DOMAIN_RUNTIME_CALLS))
            turn_into_call(record);
    }
    if (likely(!pairing->replaying))
        pairing->sink(pairing->context, record);

    record->name = NULL;
    record->flags = record->nvtx.level = record->nvtx.end_thread = 0;
    for (; mask; mask &= mask - 1)
        record->fields[__builtin_ctz(mask)] = 0;
}

/* `push` holds the event with which light mode entered the call. */
static void emit_wrapped_call(struct range_pairing *pairing, const struct open_push *push,
                              struct ending ending, uint64_t result)
{
    const struct lane_event *entry = push->event;
    const struct packed_queued *packed = packed_queued_in(entry);
    struct cuflight_event call = {.kind = CUFLIGHT_DRIVER, .name = &empty_name};
    call.start_ns = push->start_ns;
    call.end_ns = max_u64(push->start_ns, ending.time_ns);
    call.flags = ending.flags;
    call.thread = lane_event_thread(entry);
    call.correlation = packed ? packed->correlation : lane_event_field(entry, FIELD(correlation));
    call.call.id = packed ? packed->call : lane_event_field(entry, FIELD(call.id));
    call.call.result = result;
    if (!pairing->replaying)
        pairing->sink(pairing->context, &call);
}

static bool is_call_stack(const struct lane_event *event)
{
    return lane_event_op(event) == LANE_RECORD && lane_event_level(event) == CUFLIGHT_STACK;
}

static void emit_call_stack(struct range_pairing *pairing, const struct lane_event *event,
                            uint64_t time_ns)
{
    struct cuflight_event record = {.kind = CUFLIGHT_STACK};
    struct cuflight_name name;
    lane_event_unpack(event, &record, &name);
    record.start_ns = record.end_ns = time_ns;
    if (name_ref_in_catalog(record.fields[STACK_FIELD_NAME_REF]))
        record.name_ref = record.fields[STACK_FIELD_NAME_REF];
    record.fields[STACK_FIELD_NAME_REF] = record.fields[STACK_FIELD_CALL_DOMAIN] = 0;
    if (!pairing->replaying)
        pairing->sink(pairing->context, &record);
}

/* A counter's sample may have been taken before it was written. */
static void emit_instant(struct range_pairing *pairing, const struct lane_event *event,
                         uint64_t time_ns)
{
    uint32_t kind = lane_event_level(event);
    if (unlikely(kind == CUFLIGHT_COUNTER))
        time_ns = lane_event_field(event, COUNTER_FIELD_TIME_NS)
                      ?: time_ns - min_u64(lane_event_field(event, COUNTER_FIELD_AGE_NS), time_ns);
    emit(pairing, event, kind, time_ns, (struct ending){time_ns});
}

static void emit_push(struct range_pairing *pairing, const struct open_push *push,
                      struct ending ending)
{
    if (unlikely(lane_event_op(push->event) == LANE_RECORD))
        emit_wrapped_call(pairing, push, ending, 0);
    else
        emit(pairing, push->event, CUFLIGHT_RANGE, push->start_ns, ending);
}

void pairing_emit_start(struct range_pairing *pairing, const struct lane_event *start,
                        uint64_t start_ns, struct ending ending)
{
    ending.flags |= CUFLIGHT_START_END;
    emit(pairing, start, CUFLIGHT_RANGE, start_ns, ending);
}

/* --- The journal. --- */

void journal_add(struct range_pairing *pairing, const struct lane_event *event)
{
    if (!pairing->replaying)
        bytes_append(&pairing->journal, event, lane_event_bytes(event));
}

void journal_discard(struct range_pairing *pairing, uint64_t thread, uint32_t level,
                     const struct lane_fields *fields)
{
    uint64_t words[3 + CUFLIGHT_FIELD_LIMIT];
    struct lane_event *event = (struct lane_event *)words;
    lane_event_fill(event, lane_word(LANE_DISCARD, thread, level), 0, fields, NULL, 0);
    journal_add(pairing, event);
}

/* Which of a stack's pushes a discard forgets, besides the one at its level. It is the flags. */
enum discarded {
    DISCARD_INNER = 0,
    DISCARD_OUTER = CUFLIGHT_UNFINISHED,
};

static void journal_discard_pushes(struct range_pairing *pairing, const struct open_stack *stack,
                                   uint32_t level, enum discarded which)
{
    struct lane_fields fields;
    lane_fields_init(&fields);
    lane_fields_set(&fields, FIELD(flags), which);
    lane_fields_set(&fields, FIELD(nvtx.domain), (uint32_t)stack->key);
    lane_fields_set(&fields, FIELD(nvtx.level), level >= LANE_LEVEL_MAX ? level : 0);
    journal_discard(pairing, stack->key >> 32, (uint32_t)min_u64(level, LANE_LEVEL_MAX), &fields);
}

/* The padding is zeroed, so that leftovers in a lane do not reach a block. */
void journal_copy_event(struct lane_event *copy, const struct lane_event *event, size_t bytes,
                        uint64_t time_ns)
{
    size_t padding = -lane_event_text_bytes(event) % 8;
    memcpy(copy, event, bytes - padding);
    memset((char *)copy + bytes - padding, 0, padding);
    copy->word &= ~LANE_LAP_MASK;
    copy->ticks = time_ns;
}

/* --- Push/pop ranges. --- */

static struct open_stack *find_stack(struct range_pairing *pairing, uint64_t key)
{
    struct open_stack *stack = hash_map_get_pointer(&pairing->stacks, key);
    if (!stack) {
        stack = calloc(1, sizeof *stack);
        if (!stack || !hash_map_put_pointer(&pairing->stacks, key, stack)) {
            free(stack);
            return NULL;
        }
        stack->key = key;
    }
    return pairing->last_stack = stack;
}

static bool holds_calls(const struct open_stack *stack)
{
    return (uint32_t)stack->key >= DOMAIN_WRAPPED_CALLS;
}

static void unpin_push(struct range_pairing *pairing, struct open_stack *stack,
                       const struct open_push *push)
{
    stack->pinned_bytes -= push->pinned_bytes;
    pairing->pinned_bytes -= push->pinned_bytes;
    pairing->call_bytes -= holds_calls(stack) ? push->pinned_bytes : 0;
    free((void *)push->event);
}

static inline void stack_drop_top(struct range_pairing *pairing, struct open_stack *stack)
{
    const struct open_push *push = &stack->pushes.items[--stack->pushes.count];
    if (unlikely(push->pinned_bytes)) {
        journal_discard_pushes(pairing, stack, push->level, DISCARD_INNER);
        unpin_push(pairing, stack, push);
    }
}

/* Forgets the pushes from the bottom of the stack up to this level. */
static void stack_drop_bottom(struct range_pairing *pairing, struct open_stack *stack,
                              uint32_t level)
{
    struct open_push *pushes = stack->pushes.items;
    size_t count = 0;
    for (; count < stack->pushes.count && pushes[count].level <= level; count++)
        if (pushes[count].pinned_bytes)
            unpin_push(pairing, stack, &pushes[count]);
    if (count == 0)
        return;
    if (pushes[0].pinned_bytes)
        journal_discard_pushes(pairing, stack, level, DISCARD_OUTER);
    stack->pushes.count -= count;
    memmove(pushes, pushes + count, stack->pushes.count * sizeof *pushes);
}

static inline struct open_push *stack_top_from(struct open_stack *stack, uint32_t level)
{
    struct open_push *top =
        stack->pushes.count ? &stack->pushes.items[stack->pushes.count - 1] : NULL;
    return top && top->level >= level ? top : NULL;
}

static inline void stack_discard(struct range_pairing *pairing, struct open_stack *stack,
                                 uint32_t level)
{
    while (unlikely(stack_top_from(stack, level))) {
        pairing->lost_ranges += !pairing->replaying && !holds_calls(stack);
        stack_drop_top(pairing, stack);
    }
}

/* The stack that a push or a pop is on. Null when memory runs out. */
static inline struct open_stack *stack_of(struct range_pairing *pairing,
                                          const struct lane_event *event)
{
    uint64_t key = (uint64_t)lane_event_thread(event) << 32 |
                   (uint32_t)lane_event_field(event, FIELD(nvtx.domain));
    struct open_stack *stack = pairing->last_stack;
    return likely(stack && stack->key == key) ? stack : find_stack(pairing, key);
}

static __attribute__((noinline)) void feed_stack(struct range_pairing *pairing,
                                                 struct open_stack *stack,
                                                 const struct lane_event *event, uint64_t time_ns)
{
    if (!stack) {
        pairing->lost_ranges += lane_event_op(event) == LANE_PUSH;
        return;
    }
    /* The counter can differ by a few ticks between cores. Ranges must still nest. */
    time_ns = stack->last_ns = max_u64(time_ns, stack->last_ns);
    uint32_t level = stack_level(event);
    struct open_push *top;

    switch (lane_event_op(event)) {
    case LANE_PUSH:
        stack_discard(pairing, stack, level);
        pairing->lost_ranges +=
            !array_push(&stack->pushes, (struct open_push){event, time_ns, level});
        break;
    case LANE_POP:
        stack_discard(pairing, stack, level + 1);
        if ((top = stack_top_from(stack, level))) {
            /* A CUDA call that returns needs no record from here, because CUPTI makes one. */
            if (!holds_calls(stack))
                emit_push(pairing, top, (struct ending){time_ns, .event = event});
            stack_drop_top(pairing, stack);
        }
        break;
    case LANE_EXITED:
        if (holds_calls(stack))
            stack_discard(pairing, stack, level + 1);
        if ((top = stack_top_from(stack, level))) {
            emit_push(pairing, top, (struct ending){time_ns, CUFLIGHT_UNFINISHED});
            stack_drop_top(pairing, stack);
        }
        break;
    default:
        if (lane_event_field(event, FIELD(flags)) == DISCARD_OUTER)
            stack_drop_bottom(pairing, stack, level);
        else
            stack_discard(pairing, stack, level);
    }
}

/* Does what feed_stack would for nearly every push and pop, in fewer steps. Returns false, having
 * done nothing, for any other. */
static inline bool feed_stack_quickly(struct range_pairing *pairing, struct open_stack *stack,
                                      const struct lane_event *event, uint64_t time_ns)
{
    if (unlikely(!stack || !stack->pushes.items || time_ns < stack->last_ns))
        return false;
    size_t count = stack->pushes.count;
    struct open_push *next = stack->pushes.items + count;
    uint32_t level = lane_event_level(event);
    if (unlikely(level == LANE_LEVEL_MAX))
        return false;
    if (lane_event_op(event) == LANE_PUSH) {
        if (unlikely(count == stack->pushes.capacity || (count && next[-1].level >= level)))
            return false;
        *next = (struct open_push){event, time_ns, level};
        stack->pushes.count = count + 1;
    } else {
        if (unlikely(!count || next[-1].level != level || lane_event_text_bytes(event)))
            return false;
        if (!holds_calls(stack) &&
            !pairing->range_sink(pairing->context, next[-1].event, next[-1].start_ns, time_ns))
            return false;
        stack_drop_top(pairing, stack);
    }
    stack->last_ns = time_ns;
    return true;
}

/* --- Pinning, and the limit on open pushes. --- */

static size_t first_unpinned(const struct open_stack *stack)
{
    size_t first = stack->pushes.count;
    while (first > 0 && !stack->pushes.items[first - 1].pinned_bytes)
        first--;
    return first;
}

static bool pin_push(struct range_pairing *pairing, struct open_stack *stack,
                     struct open_push *push)
{
    size_t bytes = lane_event_bytes(push->event);
    /* Calls' stacks can be long, and must not crowd out the ranges. */
    size_t call_limit_bytes = pairing->open_limit_bytes / (is_call_stack(push->event) ? 2 : 1);
    struct lane_event *copy;
    if ((holds_calls(stack) && pairing->call_bytes + bytes > call_limit_bytes) ||
        !(copy = malloc(bytes)))
        return false;
    journal_copy_event(copy, push->event, bytes, push->start_ns);
    journal_add(pairing, copy);
    push->event = copy;
    push->pinned_bytes = (uint32_t)bytes;
    stack->pinned_bytes += bytes;
    pairing->pinned_bytes += bytes;
    pairing->call_bytes += holds_calls(stack) ? bytes : 0;
    return true;
}

static void pin_stack(struct range_pairing *pairing, struct open_stack *stack)
{
    size_t kept = first_unpinned(stack);
    while (kept < stack->pushes.count && pin_push(pairing, stack, &stack->pushes.items[kept]))
        kept++;
    if (kept < stack->pushes.count)
        stack_discard(pairing, stack, stack->pushes.items[kept].level);
}

/* The most that each stack of ranges may keep, for all of them together to fit. */
static size_t fair_share_bytes(const struct range_pairing *pairing, size_t room_bytes)
{
    size_t fits = 0, too_much = room_bytes + 1;
    while (too_much - fits > 1) {
        size_t share = (fits + too_much) / 2, total = 0;
        hash_map_for_each(entry, &pairing->stacks)
            total += min_u64(((const struct open_stack *)entry->pointer)->wanted_bytes, share);
        *(total <= room_bytes ? &fits : &too_much) = share;
    }
    return fits;
}

/* Turns the oldest pushes into unfinished records, until they make up `bytes`. Returns what they
 * took. Each ends where the next begins, so that a thread's leaked ranges lie side by side in a
 * timeline. Their pops, should they come, match nothing. */
static size_t cut_oldest(struct range_pairing *pairing, struct open_stack *stack, size_t bytes)
{
    const struct open_push *push = stack->pushes.items, *end = push + stack->pushes.count;
    size_t cut_bytes = 0;
    for (; cut_bytes < bytes; push++) {
        uint64_t end_ns = push + 1 < end ? push[1].start_ns : stack->last_ns;
        emit_push(pairing, push, (struct ending){end_ns, CUFLIGHT_UNFINISHED});
        cut_bytes += lane_event_bytes(push->event);
        pairing->cut_ranges++;
    }
    stack_drop_bottom(pairing, stack, push[-1].level);
    return cut_bytes;
}

/* The stacks that hold the most give way, so a thread that never pops costs the others nothing. */
static void cut_to_fit(struct range_pairing *pairing, size_t wanted_bytes, size_t room_bytes)
{
    size_t share_bytes = fair_share_bytes(pairing, room_bytes);
    hash_map_for_each(entry, &pairing->stacks) {
        struct open_stack *stack = entry->pointer;
        if (wanted_bytes > room_bytes && stack->wanted_bytes > share_bytes)
            wanted_bytes -= cut_oldest(pairing, stack, stack->wanted_bytes - share_bytes);
    }
}

static void stack_destroy(struct range_pairing *pairing, struct open_stack *stack)
{
    while (stack->pushes.count)
        stack_drop_top(pairing, stack);
    array_fini(&stack->pushes);
    free(stack);
    pairing->last_stack = NULL;
}

/* Frees the empty stacks. Otherwise a program that keeps making threads would grow without
 * limit. */
static void sweep_stacks(struct range_pairing *pairing)
{
    ARRAY(uint64_t) empty = {0};
    hash_map_for_each(entry, &pairing->stacks)
        if (((struct open_stack *)entry->pointer)->pushes.count == 0)
            array_push(&empty, entry->key);
    for (size_t i = 0; i < empty.count; i++) {
        stack_destroy(pairing, hash_map_get_pointer(&pairing->stacks, empty.items[i]));
        hash_map_remove(&pairing->stacks, empty.items[i]);
    }
    array_fini(&empty);
}

/* --- Light mode's calls. A thread is in one at most, so their stack has only level 0. --- */

static void emit_queued(struct range_pairing *pairing, const struct lane_event *event,
                        uint64_t time_ns)
{
    const struct packed_queued *packed = packed_queued_in(event);
    if (!packed || pairing->replaying)
        return;
    struct cuflight_name name = {(const char *)(packed + 1), lane_event_text_bytes(event)};
    struct cuflight_event record = {.name = &name};
    record.start_ns = record.end_ns = time_ns;
    record.thread = lane_event_thread(event);
    packed_queued_unpack(packed, &record);
    pairing->sink(pairing->context, &record);
}

static inline struct open_stack *wrapped_stack(struct range_pairing *pairing, uint32_t thread)
{
    uint64_t key = (uint64_t)thread << 32 | DOMAIN_WRAPPED_CALLS;
    struct open_stack *stack = pairing->last_stack;
    return likely(stack && stack->key == key) ? stack : find_stack(pairing, key);
}

/* The size of the event if it is the frames of a wrapped call, stored in the catalog. Otherwise 0.
 * `word` has what all the events of the call share. */
static inline size_t site_bytes(const struct lane_event *event, uint64_t word,
                                size_t available_bytes)
{
    if (likely(event->word != (word | lane_word(0, 0, CUFLIGHT_STACK) | LANE_HAS_FIELDS)))
        return 0;
    size_t bytes = lane_event_check(event, available_bytes);
    return bytes && lane_event_field(event, STACK_FIELD_CALL_DOMAIN) == DOMAIN_WRAPPED_CALLS ? bytes
                                                                                             : 0;
}

/* Nearly every launch is followed at once by its return, with at most its site between them, and
 * then the stack is not needed. Returns whether the walk was at such a launch, and has been moved
 * past it. */
static inline bool feed_whole_launch(struct range_pairing *pairing, struct lane_walk *walk,
                                     struct clock_map *clock)
{
    const struct lane_event *entry =
        (const struct lane_event *)(walk->data + (walk->position & (walk->lane_bytes - 1)));
    size_t pair_bytes = QUEUED_EVENT_BYTES + sizeof *entry;
    if (walk->position + pair_bytes > walk->lap_end)
        return false;
    uint32_t thread = lane_event_thread(entry);
    uint64_t word = lane_word(LANE_RECORD, thread, 0) | walk->lap_tag;
    if (entry->word != (word | lane_word(0, 0, WRAPPED_QUEUED) | LANE_HAS_FIELDS) ||
        entry->rest[0] != PACKED_QUEUED_MASK)
        return false;
    const struct lane_event *site = (const void *)((const char *)entry + QUEUED_EVENT_BYTES);
    size_t between_bytes = site_bytes(site, word, walk->lap_end - walk->position - pair_bytes);
    const struct lane_event *exit = (const void *)((const char *)site + between_bytes);
    if (exit->word != (word | lane_word(0, 0, WRAPPED_LEFT)))
        return false;
    __builtin_prefetch((const char *)entry + 1024); /* another core wrote these lines */
    __builtin_prefetch((const char *)entry + 1024 + 64);
    const struct open_stack *stack = wrapped_stack(pairing, thread);
    if (!stack || stack->pushes.count || !pairing->queued_sink ||
        !pairing->queued_sink(pairing->context, (const struct packed_queued *)(entry->rest + 1),
                              thread, clock_map_ticks(clock, entry->ticks)))
        return false;
    if (between_bytes)
        emit_call_stack(pairing, site, clock_map_ticks(clock, site->ticks));
    walk->position += pair_bytes + between_bytes;
    return true;
}

static void feed_wrapped_call(struct range_pairing *pairing, const struct lane_event *event,
                              uint64_t time_ns)
{
    uint32_t level = lane_event_level(event);
    struct open_stack *stack = wrapped_stack(pairing, lane_event_thread(event));
    if (level == WRAPPED_QUEUED)
        emit_queued(pairing, event, time_ns);
    if (!stack || level > WRAPPED_LEFT)
        return;
    if (level == WRAPPED_RETURNED && stack->pushes.count)
        emit_wrapped_call(pairing, stack->pushes.items, (struct ending){time_ns},
                          lane_event_field(event, FIELD(call.result)));
    stack_discard(pairing, stack, 0);
    if (level == WRAPPED_ENTERED || level == WRAPPED_QUEUED)
        array_push(&stack->pushes, (struct open_push){event, time_ns});
}

/* --- The stack of frames with which a thread entered a call. --- */

/* It makes its record at once. It is also pushed just above the call, so that it is pinned and
 * journalled with the call, and discarded when the call returns. */
static void feed_call_stack(struct range_pairing *pairing, const struct lane_event *event,
                            uint64_t time_ns)
{
    emit_call_stack(pairing, event, time_ns);
    uint32_t domain = (uint32_t)lane_event_field(event, STACK_FIELD_CALL_DOMAIN);
    if (domain < DOMAIN_WRAPPED_CALLS)
        return;
    struct open_stack *calls =
        hash_map_get_pointer(&pairing->stacks, (uint64_t)lane_event_thread(event) << 32 | domain);
    const struct open_push *call = calls ? stack_top_from(calls, 0) : NULL;
    if (call && !is_call_stack(call->event) && call->level < LANE_LEVEL_MAX) {
        struct open_push push = {event, time_ns, call->level + 1};
        array_push(&calls->pushes, push);
    }
}

/* --- The interface. --- */

void pairing_feed(struct range_pairing *pairing, const struct lane_event *event, uint64_t time_ns)
{
    enum lane_op op = lane_event_op(event);
    if (likely(op == LANE_PUSH || op == LANE_POP || op == LANE_EXITED) ||
        (op == LANE_DISCARD && !lane_event_field(event, FIELD(nvtx.range_id))))
        feed_stack(pairing, stack_of(pairing, event), event, time_ns);
    else if (op == LANE_RECORD && lane_event_level(event) >= WRAPPED_ENTERED)
        feed_wrapped_call(pairing, event, time_ns);
    else if (is_call_stack(event))
        feed_call_stack(pairing, event, time_ns);
    else if (op == LANE_RECORD && lane_event_level(event) != CUFLIGHT_RANGE)
        emit_instant(pairing, event, time_ns);
    else if (op == LANE_START || op == LANE_END || op == LANE_DISCARD)
        halves_feed(pairing, event, time_ns);
}

uint64_t pairing_feed_lane(struct range_pairing *pairing, struct lane_walk *walk,
                           struct clock_map *clock, const bool *stop, uint64_t others_ticks)
{
    struct lane_walk at = *walk;
    uint64_t waiting_ticks = UINT64_MAX;
    for (const struct lane_event *event; likely(!*stop) && (event = lane_walk_next(&at));) {
        /* Another core wrote these cache lines, so fetch them early. */
        __builtin_prefetch((const char *)event + 512);
        uint64_t time_ns = clock_map_ticks(clock, event->ticks);
        if (likely(lane_event_op(event) == LANE_PUSH || lane_event_op(event) == LANE_POP)) {
            struct open_stack *stack = stack_of(pairing, event);
            if (unlikely(!feed_stack_quickly(pairing, stack, event, time_ns)))
                feed_stack(pairing, stack, event, time_ns);
            continue;
        }
        if (unlikely(halves_must_wait(pairing, event, others_ticks))) {
            waiting_ticks = event->ticks;
            at.position -= lane_event_bytes(event);
            break;
        }
        pairing_feed(pairing, event, time_ns);
        while (!*stop && feed_whole_launch(pairing, &at, clock))
            continue;
    }
    *walk = at;
    return waiting_ticks;
}

void pairing_pin_pushes(struct range_pairing *pairing)
{
    size_t wanted_bytes = 0, empty_count = 0;
    hash_map_for_each(entry, &pairing->stacks) {
        struct open_stack *stack = entry->pointer;
        if (holds_calls(stack)) {
            pin_stack(pairing, stack);
            continue;
        }
        stack->wanted_bytes = stack->pinned_bytes;
        for (size_t i = first_unpinned(stack); i < stack->pushes.count; i++)
            stack->wanted_bytes += lane_event_bytes(stack->pushes.items[i].event);
        wanted_bytes += stack->wanted_bytes;
    }
    size_t room_bytes = pairing->open_limit_bytes - pairing->call_bytes;
    if (wanted_bytes > room_bytes)
        cut_to_fit(pairing, wanted_bytes, room_bytes);

    hash_map_for_each(entry, &pairing->stacks) {
        struct open_stack *stack = entry->pointer;
        pin_stack(pairing, stack);
        empty_count += stack->pushes.count == 0;
    }
    if (empty_count > 128)
        sweep_stacks(pairing);
}

void pairing_pin(struct range_pairing *pairing)
{
    pairing_pin_pushes(pairing);
    halves_journal_new(pairing);
}

void pairing_checkpoint(struct range_pairing *pairing)
{
    pairing->journal.count = 0;
    hash_map_for_each(entry, &pairing->stacks) {
        const struct open_stack *stack = entry->pointer;
        for (size_t i = 0; i < stack->pushes.count; i++)
            journal_add(pairing, stack->pushes.items[i].event);
    }
    halves_journal_all(pairing);
}

void pairing_replay(struct range_pairing *pairing, struct span journal)
{
    /* A payload's sections are not aligned. */
    size_t size_bytes = span_size(&journal), event_bytes;
    uint8_t *aligned = size_bytes ? malloc(size_bytes) : NULL;
    if (!aligned)
        return;
    memcpy(aligned, journal.at, size_bytes);
    pairing->replaying = true;
    for (size_t at = 0; at < size_bytes; at += event_bytes) {
        const struct lane_event *event = (const struct lane_event *)(aligned + at);
        if (!(event_bytes = lane_event_check(event, size_bytes - at)) ||
            event->ticks >= TIME_LIMIT_NS)
            break;
        pairing_feed(pairing, event, event->ticks);
    }
    pairing_pin(pairing);
    pairing->replaying = false;
    free(aligned);
}

void pairing_forget(struct range_pairing *pairing)
{
    hash_map_for_each(entry, &pairing->stacks) {
        struct open_stack *stack = entry->pointer;
        while (stack->pushes.count)
            stack_drop_top(pairing, stack);
    }
    halves_forget(pairing);
}

void pairing_report_open(struct range_pairing *pairing, uint64_t end_ns)
{
    struct ending ending = {end_ns, CUFLIGHT_UNFINISHED};
    hash_map_for_each(entry, &pairing->stacks) {
        const struct open_stack *stack = entry->pointer;
        for (size_t i = 0; i < stack->pushes.count; i++)
            if (!is_call_stack(stack->pushes.items[i].event))
                emit_push(pairing, &stack->pushes.items[i], ending);
    }
    halves_report_open(pairing, ending);
}

void pairing_report_call_stacks(struct range_pairing *pairing)
{
    hash_map_for_each(entry, &pairing->stacks) {
        const struct open_push *top = stack_top_from(entry->pointer, 0);
        if (top && is_call_stack(top->event))
            emit_call_stack(pairing, top->event, top->start_ns);
    }
}

void pairing_fini(struct range_pairing *pairing)
{
    pairing->replaying = true;
    pairing_forget(pairing);
    hash_map_for_each(entry, &pairing->stacks)
        stack_destroy(pairing, entry->pointer);
    hash_map_fini(&pairing->stacks);
    hash_map_fini(&pairing->halves);
    array_fini(&pairing->journal);
}
