#include "tracer/sources/stacks/sampler.h"

#include "base/reachable.h"
#include "tracer/core/capture.h"
#include "tracer/sources/stacks/sample.h"
#include "writer/test_point.h"

#include <string.h>
#include <sys/prctl.h>

#define INTERVAL_NS SECOND
#define REFRESH_WAIT_NS (200 * MILLISECOND)
/* Threads may be renamed, and in some sandboxes a short run does not move a thread's clock. */
#define SAMPLES_PER_FULL_ONE 10

struct sampler {
    /* The packer's. */
    uint64_t due_ns; /* 0 before the first tick */
    bool has_thread;

    struct wakeup wakeup;
    _Atomic uint32_t refreshes_wanted, refreshes_done; /* the second is a futex */
};
static PER_PROCESS(struct sampler, sampler)

static void warn(struct ring *ring, const char *text)
{
    ring_add_entry(ring, ENTRY_WARNING, text, strlen(text));
}

static void *run(void *ring)
{
    prctl(PR_SET_NAME, THREAD_NAME_PREFIX "stack");
    struct sample *sample = sample_create();
    keep_reachable(sample); /* for a forked child, which lacks this thread */
    bool never_rests = test_is_asked("sample-without-rest");
    for (uint64_t count = 0;; count++) {
        while (!never_rests && !wakeup_wait(&sampler->wakeup, 3600 * SECOND))
            continue;
        uint32_t wanted = sampler->refreshes_wanted;
        bool is_refresh = wanted != sampler->refreshes_done;
        bool is_full = is_refresh || count % SAMPLES_PER_FULL_ONE == 0;
        if (sample && capture_is_recording() && !ring_is_broken(ring))
            sample_take(sample, ring, is_full ? SAMPLE_ALL_THREADS : SAMPLE_THREADS_THAT_RAN);
        sampler->refreshes_done = wanted;
        if (is_refresh)
            futex_wake(&sampler->refreshes_done, INT_MAX);
    }
    return NULL;
}

static void start(struct ring *ring)
{
    if (!(tracer_settings.trace & (TRACE_STACKS | TRACE_SITES)))
        return;
    sample_prepare(ring);
    source_begin(&stacks_source,
                 CUFLIGHT_KIND_BIT(CUFLIGHT_STACK) | CUFLIGHT_KIND_BIT(CUFLIGHT_MODULE));
}

/* The packer starts the thread, which so shares its descriptors and not the program's. A process
 * that ends within its first second never gets one. */
static void tick(struct ring *ring, uint64_t now_ns)
{
    if (!(tracer_settings.trace & TRACE_STACKS))
        return;
    if (!sampler->due_ns)
        sampler->due_ns = now_ns + (test_is_asked("sample-without-rest") ? 0 : INTERVAL_NS);
    if (now_ns < sampler->due_ns && sampler->refreshes_wanted == sampler->refreshes_done)
        return;
    sampler->due_ns = now_ns + INTERVAL_NS - tracer_tick_ns() / 2;
    pthread_t thread;
    if (!sampler->has_thread && ring_start_thread(&thread, run, ring) != 0) {
        warn(ring, "the threads' stacks are not sampled: cannot start a thread");
        source_halt(&stacks_source);
    }
    sampler->has_thread = true;
    wakeup_send(&sampler->wakeup);
}

static void refresh(struct ring *ring)
{
    if (!(tracer_settings.trace & TRACE_STACKS))
        return;
    uint32_t ticket = ++sampler->refreshes_wanted;
    ring_tick_now(ring);
    for (uint64_t deadline_ns = monotonic_ns() + REFRESH_WAIT_NS;;) {
        uint32_t done = sampler->refreshes_done;
        uint64_t now_ns = monotonic_ns();
        if ((int32_t)(done - ticket) >= 0 || now_ns >= deadline_ns)
            return;
        futex_wait(&sampler->refreshes_done, done, deadline_ns - now_ns);
    }
}

const struct source stacks_source = {"stacks", START_WITH_RING, start, tick, .refresh = refresh};
