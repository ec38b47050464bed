/* Asks CUPTI for its buffers, and notices when another tool has taken it over. */
#include "tracer/control/flusher.h"
#include "tracer/core/warning.h"
#include "tracer/sources/cupti/api.h"
#include "writer/slot.h"

#include <stdio.h>

/* Each flush may leave an overhead record that would call for the next, so once the program has
 * been quiet for a while flushes become rare. */
#define QUIET_AFTER_NS (10 * SECOND)
#define QUIET_INTERVAL_NS (5 * SECOND)

/* A call's record is overdue after this long and this many flushes. */
#define SILENCE_NS SECOND
#define SILENCE_FLUSHES 2

struct flushing {
    _Atomic bool yielded; /* another tool has CUPTI for certain */
    _Atomic bool silent;  /* records have stopped coming, so one seems to */
    _Atomic bool reported;
    _Atomic uint64_t unanswered_call_ns; /* a call returned, and no record has come since */
    _Atomic uint64_t left_call_ns;       /* equal to it once that thread has made another call */
    _Atomic uint32_t served_at_call;
    _Atomic uint32_t deliveries; /* those under way */
    uint64_t last_request_ns, subscribed_ns;
};
static PER_PROCESS(struct flushing, flushing)

static void report_rival(const char *evidence)
{
    char reason[160];
    snprintf(reason, sizeof reason, "another CUPTI user, such as torch.profiler, took over (%s)",
             evidence);
    if (!atomic_exchange(&flushing->reported, true))
        cupti_report_stop(tracer->ring, reason);
    else if (!cupti_is_for_detail())
        ring_control(tracer->ring)->cuda_state = CUDA_STOPPED;
}

void cupti_forget_rivals(void)
{
    flushing->yielded = flushing->silent = flushing->reported = false;
    flushing->unanswered_call_ns = 0;
    flushing->subscribed_ns = monotonic_ns();
}

void cupti_yield(const char *evidence)
{
    flushing->yielded = true;
    report_rival(evidence);
}

bool cupti_is_ours(void)
{
    return source_is_running(&cupti_source) && !flushing->yielded && !flushing->silent;
}

bool cupti_owes_record(void)
{
    return atomic_load_explicit(&flushing->unanswered_call_ns, memory_order_relaxed) != 0;
}

void cupti_expect_record(uint64_t call_ns)
{
    if (!cupti_owes_record()) {
        flushing->served_at_call = flusher_served();
        flushing->unanswered_call_ns = call_ns;
    }
}

void cupti_note_call_left(uint64_t call_ns)
{
    if (call_ns == flushing->unanswered_call_ns)
        flushing->left_call_ns = call_ns;
}

void cupti_delivery_begin(void)
{
    flushing->deliveries++;
}

void cupti_delivery_end(void)
{
    flushing->deliveries--;
}

/* Whether every record so far has been looked at, and none is as new as that call. Those in a heap
 * buffer or a broken ring cannot be, nor those of a slot on its way from CUPTI to the packer. */
static bool is_silent_since(struct ring *ring, uint64_t call_ns)
{
    return ring_scan(ring) && flushing->deliveries == 0 && slots_last_work_ns(ring) < call_ns &&
           !ring_control(ring)->heap_buffers && !ring_is_broken(ring);
}

/* A tool that replaces the buffer callbacks tells nobody; records just stop coming. But CUPTI
 * writes a call's record after the last callback, and the thread may be held up in between, even by
 * the signal that asked for this flush. */
static void check_for_silence(struct ring *ring, uint64_t call_ns, bool is_owed_now)
{
    bool overdue = monotonic_ns() - call_ns > SILENCE_NS &&
                   flusher_served() - flushing->served_at_call >= SILENCE_FLUSHES;
    bool is_silent = is_silent_since(ring, call_ns);
    if (call_ns < cupti_collecting_since_ns()) { /* a pause came between */
        atomic_compare_exchange_strong(&flushing->unanswered_call_ns, &call_ns, 0);
    } else if (is_silent && (is_owed_now || overdue)) {
        flushing->silent = true;
        report_rival("CUDA calls stopped leaving records");
    }
}

bool cupti_is_in_doubt(struct ring *ring)
{
    uint64_t call_ns = flushing->unanswered_call_ns;
    if (call_ns < cupti_collecting_since_ns())
        return false;
    ring_scan(ring);
    return slots_last_work_ns(ring) < call_ns && monotonic_ns() - call_ns < 2 * SILENCE_NS;
}

static bool ask_for_buffers(uint32_t flags)
{
    static bool warned;
    uint64_t began_ns = monotonic_ns();
    CUptiResult result = cupti.ActivityFlushAll(flags);
    if (result == CUPTI_SUCCESS)
        ring_control(tracer->ring)->flush_began_ns = began_ns;
    if (result != CUPTI_SUCCESS && !warned) {
        warned = true;
        warning_record(ENTRY_WARNING, "CUPTI's flush failed with %s; GPU times may be missing",
                       cupti_result_name(result));
    }
    return result == CUPTI_SUCCESS;
}

/* A forced flush hands over every buffer, so one that stays out has gone to someone else. One
 * from an earlier period of detail went then. */
static bool force(struct ring *ring)
{
    uint64_t start_ns = monotonic_ns();
    /* CUPTI may yet write to a buffer that it was forced to give up. */
    slots_retire(ring, UINT64_MAX);
    if (!ask_for_buffers(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED))
        return false;
    slots_retire(ring, monotonic_ns());
    bool is_delivering = flushing->deliveries > 0;
    uint64_t lent_ns = slots_oldest_lent_ns(ring);
    if (is_delivering || lent_ns < flushing->subscribed_ns || lent_ns >= start_ns)
        return true;
    cupti_yield("a buffer of cuflight's never came back");
    return false;
}

bool cupti_flush(struct ring *ring, bool final)
{
    assert_on_thread(THREAD_FLUSHER);
    if (!cupti_is_ours())
        return false;
    /* Read first, since this flush need not bring the record of a later call. */
    uint64_t call_ns = flushing->unanswered_call_ns;
    bool has_left = flushing->left_call_ns == call_ns;
    bool flushed = ask_for_buffers(0);
    if (flushed)
        check_for_silence(ring, call_ns, final && has_left);
    if (final && cupti_is_ours() && slots_oldest_lent_ns(ring))
        flushed = force(ring);
    return flushed;
}

static bool timed_flush_is_due(struct ring *ring, uint64_t now_ns)
{
    uint64_t interval_ns = tracer_settings.flush_interval_ns, lent_ns = slots_oldest_lent_ns(ring);
    bool quiet =
        max_u64(slots_last_work_ns(ring), flushing->unanswered_call_ns) + QUIET_AFTER_NS < now_ns;
    if (interval_ns == 0 || (quiet && !lent_ns))
        return false;
    if (quiet)
        interval_ns = max_u64(interval_ns, QUIET_INTERVAL_NS);
    /* Under steady load every buffer is young, because they fill and come back by themselves. With
     * none lent, CUPTI may still hold records that it makes late. */
    return max_u64(lent_ns, flushing->last_request_ns) + interval_ns <= now_ns + tracer_tick_ns();
}

void cupti_tick(struct ring *ring, uint64_t now_ns)
{
    uint64_t call_ns = flushing->unanswered_call_ns;
    if (call_ns && slots_last_work_ns(ring) >= call_ns) {
        flushing->unanswered_call_ns = 0;
        if (atomic_exchange(&flushing->silent, false) && cupti_is_ours() &&
            !cupti_is_for_detail()) /* it was only late */
            ring_control(ring)->cuda_state = CUDA_TRACING;
    }
    if (cupti_is_ours() && flusher_backlog() == 0 && timed_flush_is_due(ring, now_ns)) {
        flushing->last_request_ns = now_ns;
        flusher_request(false);
    }
}
