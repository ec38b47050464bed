#include "model/steps/launch_set.h"

#include "base/bisect.h"

#define ANY_THREAD UINT64_MAX
#define WORD_BITS 64

void launch_set_add_step(struct launch_set *set, const struct step *step)
{
    set->steps++;
    set->by_order = !step->item;
    if (step->item) {
        set->gpu_ns += step->work.gpu_ns;
        set->other_threads_ns += step->work.gpu_ns - step->own_work.gpu_ns;
    }
    struct launch_stretch stretch = {step->process->index,
                                     step->overlaps ? step->thread : ANY_THREAD, step->start_ns,
                                     step->last_launch_ns};
    set->out_of_memory |= !array_push(&set->stretches, stretch);
}

static int compare_threads(const struct launch_stretch *left, const struct launch_stretch *right)
{
    return compare_u64(left->process, right->process) ?: compare_u64(left->thread, right->thread);
}

static int compare_stretches(const void *a, const void *b)
{
    const struct launch_stretch *left = a, *right = b;
    return compare_threads(left, right) ?: compare_u64(left->from_ns, right->from_ns);
}

static void merge_stretches(struct launch_set *set)
{
    array_sort(&set->stretches, compare_stretches);
    struct launch_stretch *all = set->stretches.items;
    size_t kept = 0;
    for (size_t i = 0; i < set->stretches.count; i++) {
        struct launch_stretch *last = kept ? &all[kept - 1] : NULL;
        if (last && compare_threads(last, &all[i]) == 0 && all[i].from_ns <= last->to_ns + 1)
            last->to_ns = max_u64(last->to_ns, all[i].to_ns);
        else
            all[kept++] = all[i];
    }
    set->stretches.count = kept;
}

static bool stretch_holds(const struct launch_set *set, const struct cuflight_event *event,
                          uint64_t thread)
{
    struct launch_stretch wanted = {event->process->index, thread, event->start_ns};
    size_t low = bisect(i, 0, set->stretches.count,
                        compare_stretches(&set->stretches.items[i], &wanted) <= 0);
    if (low == 0)
        return false;
    const struct launch_stretch *found = &set->stretches.items[low - 1];
    bool is_around = event->kind == CUFLIGHT_RANGE && event->start_ns == found->from_ns &&
                     event->end_ns > found->to_ns;
    return compare_threads(found, &wanted) == 0 && event->start_ns <= found->to_ns && !is_around;
}

static bool began_in_set(const struct launch_set *set, const struct cuflight_event *event)
{
    return stretch_holds(set, event, ANY_THREAD) || stretch_holds(set, event, event->thread);
}

static bool add_call(void *argument, const struct cuflight_event *call)
{
    struct launch_set *set = argument;
    uint64_t key = launch_key(call), word = key / WORD_BITS;
    return !began_in_set(set, call) ||
           hash_map_put(&set->launches, word,
                        hash_map_get(&set->launches, word) | UINT64_C(1) << key % WORD_BITS);
}

int launch_set_read_calls(struct launch_set *set, const struct pass *pass,
                          struct cuflight_error *error)
{
    if (set->out_of_memory)
        return error_no_memory(error);
    merge_stretches(set);
    struct pass own = {pass->trace, pass->filter, .progress = pass->progress};
    pass_add_listener(&own, (struct pass_listener){set, CUFLIGHT_CALL_KINDS, add_call});
    int status = pass_read_records(&own, error);
    pass_fini(&own);
    return status;
}

static void add_step(void *set, const struct step *step)
{
    launch_set_add_step(set, step);
}

int launch_set_read(struct launch_set *set, const struct pass *pass, const char *glob,
                    struct cuflight_error *error)
{
    int status = steps_read(pass, glob, add_step, set, error);
    return status < 0 ? status : launch_set_read_calls(set, pass, error);
}

bool launch_set_keeps(const struct launch_set *set, const struct cuflight_event *event)
{
    uint64_t kind = CUFLIGHT_KIND_BIT(event->kind), key = launch_key(event);
    if (kind & CUFLIGHT_GPU_KINDS && !(set->by_order && process_lacks_calls(event->process)))
        return hash_map_get(&set->launches, key / WORD_BITS) >> key % WORD_BITS & 1;
    if (kind & (CUFLIGHT_GPU_KINDS | CUFLIGHT_CALL_KINDS | RANGE_KINDS | QUEUED_KINDS))
        return began_in_set(set, event);
    return true;
}

void launch_set_fini(struct launch_set *set)
{
    array_fini(&set->stretches);
    hash_map_fini(&set->launches);
}
