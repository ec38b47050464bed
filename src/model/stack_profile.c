#include "model/stack_profile.h"

#include "base/hash.h"
#include "model/keys.h"
#include "text/escape.h"

/* How long an operation waits for a stack that has a later time than its own. */
#define EARLY_NS (100 * MILLISECOND)

#define SAMPLE_INTERVAL_NS SECOND
#define NAME_BYTES 200

struct latest_sample {
    const struct known_site *site; /* null once it has been counted */
    uint64_t start_ns;
};

/* The value of a key, or a new one of zeros. Null past the limit, or when memory runs out. */
static void *value_of(struct stack_profile *profile, struct hash_map *map, uint64_t key,
                      size_t size_bytes)
{
    void *value = hash_map_get_pointer(map, key);
    if (value || map->count >= PROFILE_ENTRY_LIMIT)
        return value;
    if ((value = calloc(1, size_bytes)) && hash_map_put_pointer(map, key, value))
        return value;
    free(value);
    profile->out_of_memory = true;
    return NULL;
}

static void add_weight(struct stack_profile *profile, const struct known_site *known,
                       const char *operation, uint64_t gpu_ns, uint64_t count)
{
    uint64_t key = hash_mix(known ? known->key : 0, (uintptr_t)operation);
    struct profile_entry *entry =
        value_of(profile, operation ? &profile->work : &profile->samples, key, sizeof *entry);
    if (!entry) {
        profile->left_out += count;
        return;
    }
    if (known)
        entry->site = known->site;
    entry->operation = operation;
    entry->gpu_ns += gpu_ns;
    entry->count += count;
}

/* --- Samples. A stack is logged only when it changes, so it stands for all until the next. --- */

static void count_sample(struct stack_profile *profile, struct latest_sample *sample,
                         uint64_t end_ns)
{
    uint64_t from_ns = max_u64(sample->start_ns, profile->filter->from_ns);
    uint64_t to_ns = min_u64(end_ns, profile->filter->to_ns ?: UINT64_MAX);
    if (sample->site && from_ns < to_ns)
        add_weight(profile, sample->site, NULL, 0,
                   max_u64((to_ns - from_ns + SAMPLE_INTERVAL_NS / 2) / SAMPLE_INTERVAL_NS, 1));
    sample->site = NULL;
}

static struct latest_sample *add_sample(struct stack_profile *profile,
                                        const struct cuflight_event *stack)
{
    uint64_t thread = thread_key(stack);
    struct latest_sample *latest = value_of(profile, &profile->threads, thread, sizeof *latest);
    profile->left_out += !latest;
    if (latest) {
        count_sample(profile, latest, stack->start_ns);
        *latest =
            (struct latest_sample){site_tracker_site_of(&profile->sites, stack), stack->start_ns};
    }
    return latest;
}

static bool add_last_sample(void *argument, const struct cuflight_event *stack)
{
    struct latest_sample *latest =
        stack->stack.reason == CUFLIGHT_STACK_CRASH ? NULL : add_sample(argument, stack);
    if (latest)
        count_sample(argument, latest, stack->end_ns + SAMPLE_INTERVAL_NS);
    return true;
}

/* --- Launches. --- */

static void add_stack(struct stack_profile *profile, const struct cuflight_event *stack)
{
    site_tracker_add_stack(&profile->sites, stack);
    if (!stack_is_of_call(stack)) {
        add_sample(profile, stack);
    } else if (stack->stack.reason == CUFLIGHT_STACK_LAUNCH) {
        profile->has_sites = true;
        profile->has_timed_sites |= !process_is_light(stack->process);
    }
}

static void settle_early(struct stack_profile *profile, uint64_t before_ns)
{
    for (; profile->early_first < profile->early_end; profile->early_first++) {
        const struct early_operation *early =
            &profile->early[profile->early_first % COUNT_OF(profile->early)];
        if (early->start_ns >= before_ns &&
            profile->early_end - profile->early_first < COUNT_OF(profile->early))
            return;
        add_weight(profile, site_tracker_find(&profile->sites, early->key), early->name,
                   early->gpu_ns, 1);
    }
}

static void add_operation(struct stack_profile *profile, const struct cuflight_event *event,
                          uint64_t gpu_ns)
{
    const struct cuflight_name *name = event_short_name(&profile->names, event);
    char *text = value_of(profile, &profile->texts, name->hash, NAME_BYTES);
    if (text && !*text)
        terminal_text(text, NAME_BYTES, name->length ? name->text : kind_name(event->kind));
    struct early_operation operation = {launch_key(event), event->start_ns, gpu_ns,
                                        text ?: "[other names]"};
    const struct known_site *known = site_tracker_find(&profile->sites, operation.key);
    if (known)
        add_weight(profile, known, operation.name, gpu_ns, 1);
    else
        profile->early[profile->early_end++ % COUNT_OF(profile->early)] = operation;
}

/* A process in light mode is counted by its launches alone, even during `cuflight detail`. */
bool stack_profile_add(void *argument, const struct cuflight_event *event)
{
    struct stack_profile *profile = argument;
    settle_early(profile, event->start_ns - min_u64(EARLY_NS, event->start_ns));
    failed_calls_add(&profile->failed, event);
    if (event->kind == CUFLIGHT_STACK) {
        add_stack(profile, event);
    } else if (event->kind == CUFLIGHT_QUEUED) {
        if (event->queued.type <= CUFLIGHT_QUEUED_GRAPH &&
            !failed_calls_result(&profile->failed, event))
            add_operation(profile, event, 0);
    } else if (event->kind != CUFLIGHT_DRIVER && !process_is_light(event->process)) {
        if (event->flags & CUFLIGHT_UNTIMED || event->end_ns < event->start_ns)
            profile->untimed++;
        else
            add_operation(profile, event, event->end_ns - event->start_ns);
    }
    return !profile->out_of_memory && !profile->sites.out_of_memory;
}

struct pass_listener stack_profile_listener(struct stack_profile *profile)
{
    uint64_t kinds = 0;
    for (size_t i = 0; i < cuflight_trace_process_count(profile->trace); i++)
        if (cuflight_trace_process(profile->trace, i)->records.by_kind[CUFLIGHT_STACK])
            kinds = PROFILE_KINDS;
    return (struct pass_listener){profile, kinds, stack_profile_add};
}

/* --- The result. --- */

static int compare_entries(const void *a, const void *b)
{
    const struct profile_entry *left = a, *right = b;
    return compare_u64(right->gpu_ns, left->gpu_ns) ?: compare_u64(right->count, left->count);
}

bool stack_profile_finish(struct stack_profile *profile)
{
    settle_early(profile, UINT64_MAX);
    for (size_t i = 0; i < cuflight_trace_process_count(profile->trace); i++) {
        const struct cuflight_process *process = cuflight_trace_process(profile->trace, i);
        if (!profile->filter->process || profile->filter->process == process)
            stacks_visit_kept(process, profile->filter, add_last_sample, profile);
    }
    /* These threads ended before the last sample, at a time that is not known. */
    hash_map_for_each(thread, &profile->threads) {
        struct latest_sample *latest = thread->pointer;
        count_sample(profile, latest, latest->start_ns + SAMPLE_INTERVAL_NS);
    }
    profile->measure = profile->has_timed_sites ? MEASURE_GPU_NS
                       : profile->has_sites     ? MEASURE_LAUNCHES
                                                : MEASURE_SAMPLES;
    const struct hash_map *chosen = profile->has_sites ? &profile->work : &profile->samples;
    hash_map_for_each(each, chosen) {
        const struct profile_entry *entry = each->pointer;
        profile->total += profile_weight(profile, entry);
        profile->out_of_memory |= !array_push(&profile->entries, *entry);
    }
    array_sort(&profile->entries, compare_entries);
    return !profile->out_of_memory && !profile->sites.out_of_memory;
}

void stack_profile_fini(struct stack_profile *profile)
{
    array_fini(&profile->entries);
    site_tracker_fini(&profile->sites);
    hash_map_fini_owned(&profile->threads);
    hash_map_fini_owned(&profile->work);
    hash_map_fini_owned(&profile->samples);
    hash_map_fini_owned(&profile->texts);
    names_fini(&profile->names);
}

const char *profile_measure_text(enum profile_measure measure)
{
    static const char *const texts[] = {
        [MEASURE_SAMPLES] = SAMPLES_TEXT,
        [MEASURE_LAUNCHES] = "launches by site, since light mode has no GPU times",
        [MEASURE_GPU_NS] = "GPU time by launch site, in nanoseconds"};
    return texts[measure];
}

void profile_visit_frames(const struct profile_entry *entry, profile_visitor *visit, void *argument)
{
    struct frame_list list;
    stack_list_frames(&list, &entry->site.frames, FRAMES_OF_PROGRAM);
    if (list.count == 0)
        visit(argument, "[no stack]", true);
    for (size_t i = list.count; i-- > 0;) {
        const struct frame *frame = &list.items[i];
        visit(argument, frame_text(frame).text, frame->owner < list.items[list.user].owner);
    }
    if (entry->site.in_backward)
        visit(argument, "[backward pass]", true);
    if (entry->operation)
        visit(argument, entry->operation, false);
}
