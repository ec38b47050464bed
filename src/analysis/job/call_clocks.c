/*
 * How far apart the hosts' clocks are, well enough to say which rank failed first. The ranks of a
 * communicator make the same call at about the same time, so the median difference over their
 * latest calls is the offset. clocks.h measures it far better, but needs GPU times and a whole
 * pass.
 */
#include "analysis/job/job_waits.h"

#include "model/collectives/identity.h"

/* GPU times arrive up to a flush late. */
#define LAST_WORK_DOUBT_NS (250 * MILLISECOND)

#define UNMEASURED_DOUBT_NS (10 * SECOND)

/* A send matches a receive of the same number. The two ranks' places are not needed for that. */
static uint64_t call_key(const struct rank_state *rank, const struct nccl_call *call)
{
    const struct cuflight_event *description = cuflight_process_describe(
        rank->postmortem->process, CUFLIGHT_COMMUNICATOR, call->nccl.communicator);
    int64_t place = description ? communicator_described_rank(&description->communicator) : -1;
    return collective_key(&call->nccl, (uint64_t)place);
}

static bool share_host(const struct rank_state *a, const struct rank_state *b)
{
    return strcmp(a->postmortem->process->host, b->postmortem->process->host) == 0;
}

struct clock_estimate {
    struct job_waits *job_waits;
    struct hash_map called_ns; /* when the ranks placed so far made each call, on the job's clock */
    size_t placed;
    bool allocated;
};

static void place_host(struct clock_estimate *estimate, const struct rank_state *first,
                       int64_t ahead_ns, uint64_t doubt_ns)
{
    for_each_rank(rank, estimate->job_waits) {
        if (!share_host(rank, first))
            continue;
        rank->ahead_ns = ahead_ns;
        rank->clock_doubt_ns = doubt_ns;
        rank->host = first;
        estimate->placed++;
        const struct nccl_log *log = &rank->standing->nccl;
        for (size_t i = 0; i < log->recent.count; i++)
            estimate->allocated &=
                hash_map_put(&estimate->called_ns, call_key(rank, &log->recent.items[i]),
                             rank_job_time_ns(rank, log->recent.items[i].start_ns) | 1);
    }
}

/* A receive is often made long before its send, so those count only if `with_transfers`. */
static bool place_by_calls(struct clock_estimate *estimate, const struct rank_state *rank,
                           bool with_transfers)
{
    ARRAY(int64_t) differences = {0};
    const struct nccl_log *log = &rank->standing->nccl;
    for (size_t i = 0; i < log->recent.count; i++) {
        const struct nccl_call *call = &log->recent.items[i];
        uint64_t other_ns = hash_map_get(&estimate->called_ns, call_key(rank, call));
        if (other_ns && (with_transfers || !is_point_to_point(&call->nccl)))
            estimate->allocated &= array_push(&differences, (int64_t)(call->start_ns - other_ns));
    }
    size_t count = differences.count;
    array_sort(&differences, compare_i64_at);
    if (count)
        place_host(estimate, rank, differences.items[count / 2],
                   (uint64_t)differences.items[count * 3 / 4] -
                       (uint64_t)differences.items[count / 4]);
    array_fini(&differences);
    return count;
}

/* The last GPU work on the rank's host, or with no rank on the hosts placed so far; or 0. */
static uint64_t last_work_ns(const struct job_waits *job_waits, const struct rank_state *on_host)
{
    uint64_t last_ns = 0;
    for_each_rank(rank, job_waits)
        if ((on_host ? share_host(rank, on_host) : rank->host != NULL) &&
            rank->standing->last_gpu_ns && !postmortem_is_paused(rank->standing))
            last_ns = max_u64(last_ns, rank_job_time_ns(rank, rank->standing->last_gpu_ns));
    return last_ns;
}

/* With no call in common, this uses that the ranks of a job stop working within one wait of each
 * other. A pause hides when that was. With no GPU work at all, the clocks are trusted. */
static void place_by_last_work(struct clock_estimate *estimate, const struct rank_state *first)
{
    const struct job_waits *job_waits = estimate->job_waits;
    uint64_t own_ns = last_work_ns(job_waits, first), others_ns = last_work_ns(job_waits, NULL);
    if (own_ns && others_ns)
        place_host(estimate, first, (int64_t)(own_ns - others_ns),
                   job_waits->history.gpu_ns + LAST_WORK_DOUBT_NS);
    else
        place_host(estimate, first, 0,
                   postmortem_is_paused(first->standing) ? UNMEASURED_DOUBT_NS : 0);
}

bool estimate_clocks(struct job_waits *job_waits)
{
    struct clock_estimate estimate = {job_waits, .allocated = true};
    while (estimate.allocated && estimate.placed < job_waits->processes.count) {
        size_t placed = estimate.placed;
        for (int basis = 0; basis < 3 && placed == estimate.placed; basis++) {
            for_each_rank(rank, job_waits) {
                if (rank->host)
                    continue;
                if (basis < 2)
                    place_by_calls(&estimate, rank, basis == 1);
                else if (placed == estimate.placed)
                    place_by_last_work(&estimate, rank);
            }
        }
    }
    hash_map_fini(&estimate.called_ns);
    return estimate.allocated;
}
