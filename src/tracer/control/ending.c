#include "tracer/control/ending.h"

#include "tracer/control/flusher.h"
#include "tracer/control/signal_chain.h"
#include "tracer/core/source.h"
#include "tracer/core/warning.h"

#include <errno.h>
#include <unistd.h>

#define BUDGET_RENEWAL_NS (60 * SECOND)
#define STUCK_EXIT_NS (10 * SECOND)

struct end_state {
    _Atomic int dying_signal;
    _Atomic int exit_status;      /* plus one */
    _Atomic uint32_t ticket;      /* of the last flush */
    _Atomic uint64_t deadline_ns; /* 0 until the process is certain to end */
    _Atomic uint64_t waited_ns, last_wait_ns;
    _Atomic uint64_t crashed_ns;
    _Atomic bool settled;
};
static PER_PROCESS(struct end_state, end)

static exit_listener *after_last_records;

/* What is left of a share of --exit-timeout. If the program survives a signal by a minute, the
 * whole share is available again. */
static uint64_t budget_ns(uint64_t now_ns, uint64_t share_ns)
{
    if (now_ns > end->last_wait_ns + BUDGET_RENEWAL_NS)
        end->waited_ns = 0;
    return share_ns - min_u64(end->waited_ns, share_ns);
}

uint64_t ending_allowance_ns(uint64_t most_ns)
{
    uint64_t now_ns = monotonic_ns(), deadline_ns = end->deadline_ns;
    return min_u64(most_ns, deadline_ns ? deadline_ns - min_u64(now_ns, deadline_ns)
                                        : budget_ns(now_ns, tracer_settings.exit_timeout_ns));
}

void ending_note_wait(uint64_t start_ns)
{
    end->last_wait_ns = monotonic_ns();
    end->waited_ns += end->last_wait_ns - start_ns;
}

void ending_note_signal(struct ring *ring, int number)
{
    ring_note_end(ring, &ring_control(ring)->last_signal, END_BY_SIGNAL, number);
    if (!sources_hold_records() || end->deadline_ns)
        return;
    /* However many signals come, half is left for the last flush. */
    uint64_t start_ns = monotonic_ns(), timeout_ns = tracer_settings.exit_timeout_ns;
    uint64_t wait_ns = min_u64(budget_ns(start_ns, timeout_ns / 2), timeout_ns / 8);
    flusher_wait(flusher_request(false), start_ns + wait_ns);
    if (wait_ns)
        ending_note_wait(start_ns);
}

/* Every thread that ends the process shares one flush and one deadline, which this returns. */
static uint64_t start_last_flush(void)
{
    uint64_t now_ns = monotonic_ns(), unset = 0;
    atomic_compare_exchange_strong(&end->deadline_ns, &unset,
                                   now_ns + budget_ns(now_ns, tracer_settings.exit_timeout_ns));
    sources_tell_of_end(tracer->ring);
    if (sources_hold_records() && !end->ticket)
        end->ticket = flusher_request(true);
    return end->deadline_ns;
}

uint64_t ending_begin(struct ring *ring, int number)
{
    int none = 0;
    if (atomic_compare_exchange_strong(&end->dying_signal, &none, number))
        ring_note_end(ring, &ring_control(ring)->ending, END_BY_SIGNAL, number);
    return start_last_flush();
}

bool ending_wait(uint64_t until_ns)
{
    return !end->ticket || flusher_wait(end->ticket, until_ns);
}

bool ending_is_under_way(void)
{
    return monotonic_ns() < end->deadline_ns;
}

void ending_complete(void)
{
    if (end->dying_signal)
        signal_chain_die_by(end->dying_signal);
}

void ending_note_crash(void)
{
    end->crashed_ns = monotonic_ns();
}

void ending_tick(uint64_t now_ns)
{
    if (!end->deadline_ns || now_ns <= end->deadline_ns)
        return;
    ending_complete(); /* a thread that stepped aside may have blocked the signal, or left */
    if (end->exit_status && end->crashed_ns &&
        now_ns > max_u64(end->crashed_ns, end->deadline_ns) + STUCK_EXIT_NS) {
        warning_record(ENTRY_WARNING,
                       "cuflight ended the program before its exit handlers had "
                       "finished, since CUPTI's crash may have blocked them for good");
        _exit(end->exit_status - 1);
    }
}

void ending_exit(int status)
{
    struct ring *ring = tracer_own_ring();
    if (!ring)
        return;
    int saved_errno = errno;
    int noted = atomic_exchange(&end->exit_status, (status & 0xff) + 1);
    /* Python, as it ends, may have put the default back in place of the handler for SIGBUS. */
    if (!noted)
        ring_survive_fault(ring, NULL);
    /* This handler is registered twice, and the ending's time is that before the last flush. */
    if (!end->dying_signal && noted != end->exit_status)
        ring_note_end(ring, &ring_control(ring)->ending, END_BY_EXIT, status & 0xff);
    uint64_t deadline_ns = start_last_flush();
    ending_wait(deadline_ns);
    ending_complete();
    if (!atomic_exchange(&end->settled, true))
        ring_settle(ring, true, deadline_ns - min_u64(deadline_ns, monotonic_ns()));
    after_last_records(ring, deadline_ns);
    errno = saved_errno;
}

static void on_exit_called(int status, void *unused)
{
    (void)unused;
    ending_exit(status);
}

void ending_install(exit_listener *listener)
{
    after_last_records = listener;
    ending_register_exit();
}

void ending_register_exit(void)
{
    on_exit(on_exit_called, NULL);
}
