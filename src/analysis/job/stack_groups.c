#include "analysis/job/stack_groups.h"

#include "base/hash.h"
#include "format/stack.h"

/* Native frames under the same Python lines differ with what a spinning wait was doing. */
void stack_list_compared(struct frame_list *list, const struct cuflight_frames *frames)
{
    struct cuflight_frames chosen = *frames;
    if (chosen.python_count)
        chosen.native_count = 0;
    stack_list_frames(list, &chosen, FRAMES_OF_PROGRAM);
    if (chosen.python_count)
        return;
    list->count -= list->user;
    memmove(list->items, list->items + list->user, list->count * sizeof *list->items);
    list->user = 0;
}

/* Paths differ between hosts, so frames are compared by their short texts. */
static uint64_t key_of(struct cuflight_frames frames, bool of_ranks)
{
    struct frame_list list;
    stack_list_compared(&list, &frames);
    uint64_t key = of_ranks;
    for (size_t i = 0; i < list.count; i++) {
        struct frame_text text = frame_text(&list.items[i]);
        key = hash_bytes(text.text, strlen(text.text), key);
    }
    return key;
}

enum leader {
    LEADER_USUAL,
    LEADER_LOCK_WAITER, /* in the processes that have one, unless a thread crashed or is in CUDA */
};

/* Among several waiters the key decides, so that the order of their ids does not. */
static const struct thread_place *lead_of(const struct postmortem *postmortem, enum leader leader)
{
    const struct thread_place *lead = places_lead(&postmortem->places, postmortem->process->pid);
    if (!lead || leader == LEADER_USUAL || place_urgency(lead))
        return lead;
    for (size_t i = 0; i < postmortem->places.threads.count; i++) {
        const struct thread_place *place = &postmortem->places.threads.items[i];
        if (place->waits_for_lock &&
            (!lead->waits_for_lock || key_of(place->frames, false) < key_of(lead->frames, false)))
            lead = place;
    }
    return lead;
}

static bool add_process(struct stack_groups *groups, const struct postmortem *postmortem,
                        bool of_ranks, enum leader leader)
{
    const struct postmortem *standing = postmortem_standing(postmortem);
    const struct cuflight_exception *exception = postmortem->places.exception;
    const struct thread_place *lead = lead_of(standing, leader);
    struct stack_group found = {.of_ranks = of_ranks, .stood_still = true};
    if (exception && exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM &&
        exception->frame_count) {
        found.frames = exception_frames(exception);
    } else if (lead && postmortem->cause->outcome != OUTCOME_CLEAN_EXIT) {
        uint64_t until_ns =
            lead->reason == CUFLIGHT_STACK_CALL ? standing->moment_ns : lead->taken_ns;
        found.frames = lead->frames;
        found.stood_still =
            lead->reason == CUFLIGHT_STACK_CRASH || until_ns >= lead->since_ns + STACK_STOOD_NS;
        found.waits_for_lock = lead->waits_for_lock;
    } else {
        return true;
    }
    bool is_alive = postmortem_ending(postmortem) == ENDING_NONE;
    found.key = hash_mix(key_of(found.frames, of_ranks), is_alive);
    size_t at = 0;
    while (at < groups->list.count && groups->list.items[at].key != found.key)
        at++;
    if (at == groups->list.count && !array_push(&groups->list, found))
        return false;
    groups->list.items[at].stood_still |= found.stood_still;
    groups->list.items[at].waits_for_lock &= found.waits_for_lock;
    return array_push(&groups->list.items[at].members, postmortem);
}

static int compare_members(const void *a, const void *b)
{
    const struct postmortem *const *left = a, *const *right = b;
    return compare_u64((*left)->process->index, (*right)->process->index);
}

static int compare_groups(const void *a, const void *b)
{
    const struct stack_group *left = a, *right = b;
    return right->of_ranks - left->of_ranks
               ?: compare_u64(left->members.count, right->members.count)
               ?: compare_members(left->members.items, right->members.items);
}

static bool add_processes(struct stack_groups *groups, const struct explanation *explanation,
                          enum leader leader)
{
    for (size_t i = 0; i < explanation->groups.count; i++) {
        const struct group *group = &explanation->groups.items[i];
        for (size_t member = 0; !group->of_other_run && member < group->members.count; member++)
            if (!add_process(groups, group->members.items[member], group->of_ranks, leader))
                return false;
    }
    return true;
}

/* A deadlocked handler tells one worker of a server from the others, whose main threads all idle.
 * But a thread that waits for a lock in every rank would hide where their main threads differ. */
static bool add_most_telling(struct stack_groups *groups, const struct explanation *explanation)
{
    struct stack_groups other = {0};
    bool complete = add_processes(groups, explanation, LEADER_LOCK_WAITER) &&
                    add_processes(&other, explanation, LEADER_USUAL);
    if (other.list.count > groups->list.count) {
        stack_groups_fini(groups);
        *groups = other;
    } else {
        stack_groups_fini(&other);
    }
    return complete;
}

bool stack_groups_init(struct stack_groups *groups, const struct explanation *explanation)
{
    *groups = (struct stack_groups){0};
    if (!add_most_telling(groups, explanation))
        return false;
    struct stack_group *list = groups->list.items;
    for (size_t i = 0; i < groups->list.count; i++)
        array_sort(&list[i].members, compare_members);
    array_sort(&groups->list, compare_groups);

    size_t alike = 0; /* the groups of ranks; or all of them, in a job with no ranks */
    while (alike < groups->list.count && list[alike].of_ranks == list[0].of_ranks)
        alike++;
    if (alike == 2 && list[0].members.count == 1 && list[1].members.count > 1 &&
        list[0].stood_still && list[1].stood_still) {
        groups->odd = &list[0];
        groups->usual = &list[1];
    }
    return true;
}

void stack_groups_fini(struct stack_groups *groups)
{
    for (size_t i = 0; i < groups->list.count; i++)
        array_fini(&groups->list.items[i].members);
    array_fini(&groups->list);
}
