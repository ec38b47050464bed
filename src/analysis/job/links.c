#include "analysis/job/links.h"

#define DRIFT_SAMPLES_MIN 16

struct pair {
    const struct collective_kernel *from, *to;
};

static int compare_processes(const struct pair *left, const struct pair *right)
{
    int order = compare_u64(left->from->process, right->from->process);
    return order ? order : compare_u64(left->to->process, right->to->process);
}

static int compare_pairs(const void *a, const void *b)
{
    const struct pair *left = a, *right = b;
    int order = compare_processes(left, right);
    return order ? order : compare_u64(left->from->end_ns, right->from->end_ns);
}

static int64_t median(int64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_i64_at);
    return values[(count - 1) / 2] + (values[count / 2] - values[(count - 1) / 2]) / 2;
}

/* Times are below 2^62, so their differences, and the differences of those, have room. */
static int64_t end_difference(const struct pair *pair)
{
    return (int64_t)(pair->to->end_ns - pair->from->end_ns);
}

static int64_t median_difference(const struct pair *pairs, size_t count, int64_t *scratch)
{
    for (size_t i = 0; i < count; i++)
        scratch[i] = end_difference(&pairs[i]);
    return median(scratch, count);
}

/* The middles of the first and last quarters are three quarters of the whole apart. */
static uint64_t measure_drift(const struct pair *pairs, size_t count, int64_t *scratch)
{
    if (count < DRIFT_SAMPLES_MIN)
        return 0;
    int64_t early_ns = median_difference(pairs, count / 4, scratch);
    int64_t late_ns = median_difference(pairs + count - count / 4, count / 4, scratch);
    return min_u64((uint64_t)llabs(late_ns - early_ns) / 3 * 4, UNBOUNDED_NS);
}

/* The error of an offset if any one of the pairs is right, and it is not known which. */
static uint64_t widest_error_ns(const struct pair *pairs, size_t count, int64_t ahead_ns)
{
    uint64_t widest_ns = 0;
    for (const struct pair *pair = pairs; pair < pairs + count; pair++) {
        int64_t at_most_ns = (int64_t)(pair->to->end_ns - pair->from->start_ns);
        int64_t at_least_ns = (int64_t)(pair->to->start_ns - pair->from->end_ns);
        widest_ns = max_u64(widest_ns, max_u64((uint64_t)llabs(at_most_ns - ahead_ns),
                                               (uint64_t)llabs(at_least_ns - ahead_ns)));
    }
    return min_u64(widest_ns, UNBOUNDED_NS);
}

static struct clock_offset measure(const struct pair *pairs, size_t count, int64_t *scratch)
{
    /* Neither kernel can end before the other has started, which bounds the offset. A send is the
     * exception, because its message may be buffered. */
    int64_t low_ns = INT64_MIN, high_ns = INT64_MAX;
    for (const struct pair *pair = pairs; pair < pairs + count; pair++) {
        int64_t at_most_ns = (int64_t)(pair->to->end_ns - pair->from->start_ns);
        int64_t at_least_ns = (int64_t)(pair->to->start_ns - pair->from->end_ns);
        if (pair->to->role != CUFLIGHT_SEND && at_most_ns < high_ns)
            high_ns = at_most_ns;
        if (pair->from->role != CUFLIGHT_SEND && at_least_ns > low_ns)
            low_ns = at_least_ns;
    }
    struct clock_offset offset = {median_difference(pairs, count, scratch),
                                  .bound_ns = UNBOUNDED_NS,
                                  .drift_ns = measure_drift(pairs, count, scratch)};
    if (low_ns <= high_ns && offset.ahead_ns < low_ns)
        offset.ahead_ns = low_ns;
    if (low_ns <= high_ns && offset.ahead_ns > high_ns)
        offset.ahead_ns = high_ns;
    /* Drift narrows the bounds, until they cross, while it widens the error. */
    if (low_ns > INT64_MIN && high_ns < INT64_MAX)
        offset.bound_ns = min_u64(max_u64((uint64_t)llabs(offset.ahead_ns - low_ns),
                                          (uint64_t)llabs(high_ns - offset.ahead_ns)) +
                                      offset.drift_ns / 2,
                                  UNBOUNDED_NS);
    enum pairing pairing = max_u64(pairs->from->pairing, pairs->to->pairing);
    if (pairing == PAIRING_PARTLY_SURE)
        offset.bound_ns = widest_error_ns(pairs, count, offset.ahead_ns);
    offset.is_unsure = pairing == PAIRING_UNSURE;
    for (size_t i = 0; i < count; i++)
        scratch[i] = llabs(end_difference(&pairs[i]) - offset.ahead_ns);
    offset.spread_ns = min_u64((uint64_t)median(scratch, count), UNBOUNDED_NS);
    return offset;
}

bool links_measure(link_list *links, const struct matched_collectives *matched)
{
    const struct collective_kernel *matched_kernels = matched->matched_kernels.items;
    size_t count = 0;
    struct pair *pairs = malloc((matched->matched_kernels.count + 1) * sizeof *pairs);
    int64_t *scratch = malloc((matched->count + 1) * sizeof *scratch);
    bool fits = pairs && scratch;
    for (size_t first = 0, size; fits && first < matched->matched_kernels.count; first += size) {
        size = matched_collective_size(matched, first);
        for (size_t i = first + 1; i < first + size; i++)
            pairs[count++] = (struct pair){&matched_kernels[first], &matched_kernels[i]};
    }
    if (fits)
        qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t first = 0, end = 0; fits && first < count; first = end) {
        while (end < count && compare_processes(&pairs[first], &pairs[end]) == 0)
            end++;
        struct clock_link link = {pairs[first].from->process, pairs[first].to->process,
                                  measure(pairs + first, end - first, scratch)};
        fits = array_push(links, link);
    }
    free(pairs);
    free(scratch);
    return fits;
}
