/*
 * A trace added up by stack, for flame graphs and `stats -r lines`. Events go in by start time, and
 * a list of distinct stacks with their weights comes out. Memory does not grow with the trace.
 *
 * With launch sites, each entry is one GPU operation's name under one site (stack_sites.h). Without
 * them, each is a stack that the threads were sampled in.
 */
#pragma once

#include "model/pass.h"
#include "model/site_tracker.h"
#include "text/names.h"

#define PROFILE_ENTRY_LIMIT 65536
#define PROFILE_KINDS                                                                              \
    (STACK_KINDS | CUFLIGHT_GPU_KINDS | QUEUED_KINDS | CUFLIGHT_KIND_BIT(CUFLIGHT_DRIVER))

enum profile_measure {
    MEASURE_SAMPLES,  /* there are no sites */
    MEASURE_LAUNCHES, /* only processes in light mode have sites */
    MEASURE_GPU_NS,
};

struct profile_entry {
    struct site site;      /* unknown for work whose launch has no stack */
    const char *operation; /* its short name; null for samples */
    uint64_t gpu_ns, count;
};

/* An operation that came before its stack, or has none. */
struct early_operation {
    uint64_t key, start_ns, gpu_ns;
    const char *name;
};

/* Set the first two fields and zero the rest. */
struct stack_profile {
    struct cuflight_trace *trace;
    const struct cuflight_filter *filter;

    /* The result, after stack_profile_finish. The heaviest entry is first. */
    enum profile_measure measure;
    ARRAY(struct profile_entry) entries;
    uint64_t total;    /* the weight of them all */
    uint64_t left_out; /* operations or samples that were past PROFILE_ENTRY_LIMIT */
    uint64_t untimed;  /* operations that have no duration, and so no entry */

    bool has_sites, has_timed_sites, out_of_memory;
    struct site_tracker sites;
    struct hash_map threads;       /* the latest sample of each */
    struct hash_map work, samples; /* of profile_entry */
    struct hash_map texts;
    struct names names;
    struct failed_calls failed;
    struct early_operation early[1024];
    size_t early_first, early_end;
};

/* Gives a struct stack_profile an event of PROFILE_KINDS. False when memory runs out. */
bool stack_profile_add(void *argument, const struct cuflight_event *event);

/* It asks for no records if the trace has no stacks. */
struct pass_listener stack_profile_listener(struct stack_profile *profile);

/* False when memory ran out. */
bool stack_profile_finish(struct stack_profile *profile);
void stack_profile_fini(struct stack_profile *profile);

static inline uint64_t profile_weight(const struct stack_profile *profile,
                                      const struct profile_entry *entry)
{
    return profile->measure == MEASURE_GPU_NS ? entry->gpu_ns : entry->count;
}

#define SAMPLES_TEXT "samples of every thread, about one a second, waiting or not"

/* What the weights are: "GPU time in nanoseconds, by launch site". */
const char *profile_measure_text(enum profile_measure measure);

/* Visits the labels of an entry's frames for a flame graph, from the outermost to the operation.
 * They are safe for a terminal. `is_library` is false for the user's frames and the operation. */
typedef void profile_visitor(void *argument, const char *label, bool is_library);
void profile_visit_frames(const struct profile_entry *entry, profile_visitor *visit,
                          void *argument);
