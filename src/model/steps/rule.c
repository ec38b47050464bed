/* Decides what marks a step, from a sample of the busiest process. */
#include "base/bisect.h"
#include "base/fold.h"
#include "base/hash.h"
#include "model/sample.h"
#include "model/steps/steps.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#define SAMPLE_RECORDS 262144
#define SAMPLE_LIMIT 262144 /* of launches, and of ranges */
#define SAMPLE_GROWTH 8
#define PROCESSES_TRIED 4
#define DEVICE_LIMIT 64

/* The share of the launches that a range must hold to be the step. `Optimizer.step` holds few. */
#define SHARE_IF_NAMED_AS_LOOP 0.5
#define SHARE_OTHERWISE 0.8
/* A range agrees with the order of launches if their counts differ by this share, or by one. */
#define COUNTS_AGREE_WITHIN 0.2

/* The ranges whose names differ only by numbers. */
struct range_family {
    const struct named_item *item; /* the first */
    bool has_several_items;
    size_t count, launches;
    uint64_t total_ns, shortest_ns, reach_ns;
};

struct sampled_range {
    struct range_family *family;
    uint64_t start_ns, end_ns;
};

struct step_sample {
    struct pass pass;
    ARRAY(struct ordered_launch) launches;
    ARRAY(struct sampled_range) ranges;
    struct hash_map families;
    uint64_t full_at_ns; /* when either list reached its limit; 0 if neither did */
    struct repeat repeat;
};

/* Scripts may spell the folded "ProfilerStep#7" as "ProfilerStep##", as earlier releases did. */
static bool names_family(const char *glob, uint64_t family_hash)
{
    size_t length = strlen(glob);
    return hash_bytes(glob, length, 0) == family_hash ||
           (length > 2 && strcmp(glob + length - 2, "##") == 0 &&
            hash_bytes(glob, length - 1, 0) == family_hash);
}

bool range_matches_glob(const struct timed_record *range, const char *glob)
{
    const char *name = range->event->name->text;
    return strcmp(glob, range->item->pattern) == 0 || strcmp(glob, name) == 0 ||
           fnmatch(glob, name, 0) == 0 ||
           (strchr(glob, '#') && names_family(glob, range->item->family_hash));
}

static bool has_room(struct step_sample *sample, size_t count, uint64_t time_ns)
{
    if (count == SAMPLE_LIMIT && !sample->full_at_ns)
        sample->full_at_ns = time_ns;
    return count < SAMPLE_LIMIT && (!sample->full_at_ns || time_ns < sample->full_at_ns);
}

static void add_launch(struct step_sample *sample, struct ordered_launch *launch)
{
    launch->position = (uint32_t)sample->launches.count;
    if (has_room(sample, sample->launches.count, launch->launch_ns))
        sample->pass.out_of_memory |= !array_push(&sample->launches, *launch);
}

static void add_operation(void *sample, const struct linked_operation *operation)
{
    struct ordered_launch launch;
    if (ordered_launch_of_operation(&launch, operation))
        add_launch(sample, &launch);
}

static bool add_queued(void *argument, const struct cuflight_event *queued)
{
    struct step_sample *sample = argument;
    struct ordered_launch launch;
    if (ordered_launch_of_queued(&launch, sample->pass.named_items, queued))
        add_launch(sample, &launch);
    return true;
}

static void add_range(void *argument, const struct timed_record *record)
{
    struct step_sample *sample = argument;
    const struct cuflight_event *event = record->event;
    if (record->item->stands_for_rest || !has_room(sample, sample->ranges.count, event->start_ns))
        return;
    uint64_t key = record->item->family_hash;
    struct range_family *family = hash_map_get_pointer(&sample->families, key);
    if (!family) {
        family = malloc(sizeof *family);
        if (!family || !hash_map_put_pointer(&sample->families, key, family)) {
            free(family);
            sample->pass.out_of_memory = true;
            return;
        }
        *family = (struct range_family){record->item, .shortest_ns = UINT64_MAX};
    }
    family->has_several_items |= family->item != record->item;
    sample->pass.out_of_memory |= !array_push(
        &sample->ranges, (struct sampled_range){family, event->start_ns, event->end_ns});
}

/* The nodes of a graph stay in the order in which they ran. */
static int compare_launches(const void *a, const void *b)
{
    const struct ordered_launch *left = a, *right = b;
    return compare_u64(left->launch_ns, right->launch_ns)
               ?: compare_u64(left->position, right->position);
}

/* A process that drives several GPUs runs each step on all of them, so one is enough. */
static void keep_busiest_device(struct step_sample *sample)
{
    struct ordered_launch *launches = sample->launches.items;
    size_t counts[DEVICE_LIMIT] = {0}, busiest = 0, kept = 0;
    for (size_t i = 0; i < sample->launches.count; i++)
        counts[launches[i].device % DEVICE_LIMIT]++;
    for (size_t device = 1; device < DEVICE_LIMIT; device++)
        busiest = counts[device] > counts[busiest] ? device : busiest;
    for (size_t i = 0; i < sample->launches.count; i++)
        if (launches[i].device % DEVICE_LIMIT == busiest)
            launches[kept++] = launches[i];
    sample->launches.count = kept;
}

static size_t launches_before(const struct step_sample *sample, uint64_t time_ns)
{
    return bisect(i, 0, sample->launches.count, sample->launches.items[i].launch_ns < time_ns);
}

static void measure_ranges(struct step_sample *sample)
{
    for (size_t i = 0; i < sample->ranges.count; i++) {
        const struct sampled_range *range = &sample->ranges.items[i];
        struct range_family *family = range->family;
        if (sample->full_at_ns && range->start_ns >= sample->full_at_ns)
            break;
        family->count++;
        family->total_ns += range->end_ns - range->start_ns;
        family->shortest_ns = min_u64(family->shortest_ns, range->end_ns - range->start_ns);
        if (range->end_ns < family->reach_ns)
            continue;
        family->launches += launches_before(sample, range->end_ns + 1) -
                            launches_before(sample, max_u64(range->start_ns, family->reach_ns));
        family->reach_ns = range->end_ns + 1;
    }
}

/* What speaks for a range as the step, weakest first. */
enum evidence {
    EVIDENCE_NONE,
    EVIDENCE_ONE_STEP, /* it is named as a loop, and there is just one */
    EVIDENCE_REPEATS,
    EVIDENCE_ORDER, /* that of the repeating launches, which a range must beat */
    EVIDENCE_HOLDS_REPEATS,
    EVIDENCE_AGREES,
    EVIDENCE_NAMED,
    EVIDENCE_NAMED_AND_AGREES,
};

static enum evidence weigh(const struct step_sample *sample, const struct range_family *family,
                           uint64_t window_ns)
{
    const char *name = family->item->name;
    bool is_named = strcasestr(name, "step") || strcasestr(name, "iter");
    /* A step may be so long that the sample has only one. */
    bool repeats = family->count > 1 || (family->count == 1 && family->total_ns < window_ns / 3 &&
                                         sample->launches.count >= SAMPLE_LIMIT / SAMPLE_GROWTH);
    if (sample->launches.count == 0 || process_lacks_calls(sample->pass.filter.process))
        return !repeats ? EVIDENCE_NONE : is_named ? EVIDENCE_NAMED : EVIDENCE_REPEATS;

    double share = (double)family->launches / (double)sample->launches.count;
    if (share < (is_named ? SHARE_IF_NAMED_AS_LOOP : SHARE_OTHERWISE))
        return EVIDENCE_NONE;
    const struct repeat *repeat = &sample->repeat;
    double expected = (double)repeat->count;
    bool agrees = repeat->count &&
                  fabs((double)family->count - expected) <= fmax(1, COUNTS_AGREE_WITHIN * expected);
    if (!repeats)
        return is_named ? EVIDENCE_ONE_STEP : EVIDENCE_NONE;
    if (is_named)
        return agrees ? EVIDENCE_NAMED_AND_AGREES : EVIDENCE_NAMED;
    if (agrees)
        return EVIDENCE_AGREES;
    if (family->count < 3)
        return EVIDENCE_NONE;
    /* Repeats inside a range are its layers, unless the program waits before each. */
    return family->count < repeat->count && !repeat->follows_wait ? EVIDENCE_HOLDS_REPEATS
                                                                  : EVIDENCE_REPEATS;
}

/* A loop takes much of the time. It is also never very short, unlike a wait that is usually
 * instant, so the geometric mean of its average and its shortest duration stands for an instance.
 */
static double steady_time_ns(const struct range_family *family)
{
    return sqrt((double)family->total_ns * (double)family->count *
                (double)(family->shortest_ns + 1));
}

static bool is_likelier(const struct range_family *one, const struct range_family *other)
{
    if (one->launches != other->launches)
        return one->launches > other->launches;
    if (steady_time_ns(one) != steady_time_ns(other))
        return steady_time_ns(one) > steady_time_ns(other);
    return strcmp(one->item->name, other->item->name) < 0;
}

static void choose_rule(struct step_rule *rule, const struct step_sample *sample,
                        uint64_t window_ns)
{
    const struct range_family *best = NULL;
    enum evidence strongest = sample->repeat.count ? EVIDENCE_ORDER : EVIDENCE_NONE;
    hash_map_for_each(entry, &sample->families) {
        enum evidence evidence = weigh(sample, entry->pointer, window_ns);
        if (evidence > strongest ||
            (best && evidence == strongest && is_likelier(entry->pointer, best))) {
            best = entry->pointer;
            strongest = evidence;
        }
    }
    if (best) {
        *rule = (struct step_rule){STEPS_BY_RANGE, .family_hash = best->item->family_hash};
        const char *name = best->item->name;
        if (best->has_several_items)
            fold_numbers(rule->name, name, strnlen(name, sizeof rule->name - 1));
        else
            snprintf(rule->name, sizeof rule->name, "%s", name);
    } else if (sample->repeat.count) {
        *rule = (struct step_rule){STEPS_BY_ORDER, .marker = sample->repeat.marker};
        const struct named_item *first = sample->launches.items[sample->repeat.first].item;
        snprintf(rule->name, sizeof rule->name, "%s", first ? first->name : "[CUDA graph]");
    }
}

/* Sets `is_enough` unless the sample had so few records that a longer one may say more. */
static int judge_sample(struct step_rule *rule, const struct pass *outer,
                        struct cuflight_filter filter, bool *is_enough,
                        struct cuflight_error *error)
{
    struct step_sample sample = {{outer->trace, filter, outer->named_items}};
    sample.pass.only = outer->only;
    sample.pass.keeps = outer->keeps;
    pass_add_listener(&sample.pass, (struct pass_listener){
                                        &sample, RANGE_KINDS, .add_record = add_range,
                                        .add_operation = add_operation, .add_queued = add_queued});
    int status = pass_read_records(&sample.pass, error);
    size_t size = sample.launches.count + sample.ranges.count;
    keep_busiest_device(&sample);
    array_sort(&sample.launches, compare_launches);
    if (status >= 0 && !repeat_find(&sample.repeat, sample.launches.items, sample.launches.count))
        status = error_no_memory(error);
    if (status >= 0) {
        struct held_window window = coverage_held_window(filter.process, &outer->filter);
        measure_ranges(&sample);
        choose_rule(rule, &sample, window.to_ns - window.from_ns);
    }
    *is_enough = sample.full_at_ns ||
                 (rule->basis != STEPS_NONE && size >= SAMPLE_RECORDS / (2 * SAMPLE_GROWTH));
    array_fini(&sample.launches);
    array_fini(&sample.ranges);
    hash_map_fini_owned(&sample.families);
    pass_fini(&sample.pass);
    return status;
}

static int judge_process(struct step_rule *rule, const struct pass *pass,
                         const struct cuflight_process *process, struct cuflight_error *error)
{
    uint64_t records = sum_over_kinds(process->records.by_kind, CUFLIGHT_ACTIVITY_KINDS);
    for (uint64_t wanted = SAMPLE_RECORDS;; wanted *= SAMPLE_GROWTH) {
        struct cuflight_filter filter =
            sample_filter(process, pass->filter, (double)wanted / (double)records, SAMPLE_MIDDLE);
        bool is_enough;
        *rule = (struct step_rule){STEPS_NONE};
        int status = judge_sample(rule, pass, filter, &is_enough, error);
        if (status < 0 || is_enough || wanted >= records ||
            (filter.from_ns == pass->filter.from_ns && filter.to_ns == pass->filter.to_ns))
            return status;
    }
}

struct busy_process {
    uint64_t launches, ranges;
    const struct cuflight_process *process;
};

static int compare_busy(const void *a, const void *b)
{
    const struct busy_process *left = a, *right = b;
    return compare_u64(right->launches, left->launches)
               ?: compare_u64(right->ranges, left->ranges)
                      ?: compare_u64(left->process->index, right->process->index);
}

int step_rule_find(struct step_rule *rule, const struct pass *pass, const char *glob,
                   struct cuflight_error *error)
{
    *rule = (struct step_rule){glob ? STEPS_BY_RANGE : STEPS_NONE, .glob = glob};
    if (glob) {
        snprintf(rule->name, sizeof rule->name, "%s", glob);
        return 0;
    }
    ARRAY(struct busy_process) all = {0};
    int status = 0;
    for (size_t i = 0; i < cuflight_trace_process_count(pass->trace); i++) {
        const struct cuflight_process *process = cuflight_trace_process(pass->trace, i);
        const uint64_t *counts = process->records.by_kind;
        struct busy_process busy = {sum_over_kinds(counts, CUFLIGHT_GPU_KINDS | QUEUED_KINDS),
                                    counts[CUFLIGHT_RANGE], process};
        struct held_window window = coverage_held_window(process, &pass->filter);
        if (pass_has_process(pass, process) && window.from_ns < window.to_ns &&
            (busy.launches || busy.ranges) && !array_push(&all, busy))
            status = error_no_memory(error);
    }
    array_sort(&all, compare_busy);
    for (size_t i = 0;
         status >= 0 && rule->basis == STEPS_NONE && i < min_u64(all.count, PROCESSES_TRIED); i++)
        status = judge_process(rule, pass, all.items[i].process, error);
    array_fini(&all);
    return status;
}
