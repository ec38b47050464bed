/*
 * The budget earns one marker in each interval, which is a marker's cost divided by
 * --marker-budget: 1.2 ms by default. Up to SAVED_MAX can be saved. A marker must leave some of the
 * savings to those that are needed more. Ordinary markers also keep their distance, so that a burst
 * of launches does not spend them all at its start.
 */
#include "tracer/sources/light/markers.h"

#include "cuda/codes.h"
#include "tracer/core/warning.h"
#include "tracer/sources/light/captures.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define COUNTERS_BYTES (QUEUES_MAX * sizeof(uint32_t))

struct marker_gates marker_gates;

static uint64_t interval_ns;
static _Atomic uint64_t paid_until_ns, last_marker_ns;
static struct anchor origin;

static uint64_t time_to_earn_ns(uint64_t cost_ns)
{
    return cost_ns * 1000000 / tracer_settings.marker_budget_ppm;
}

void markers_start(void)
{
    bool has_markers = tracer_settings.marker_budget_ppm && driver.StreamWriteValue32;
    if (tracer_settings.marker_budget_ppm && !has_markers && tracer_settings.trace & TRACE_GPU)
        warning_record(
            ENTRY_WARNING,
            "this driver is older than CUDA 11.7's and cannot write markers, so only the "
            "program's own waits show how far the GPU got");
    for (enum marker_need need = 0; need <= MARKER_NEVER; need++)
        marker_gates.from_ticks[need] = has_markers && need != MARKER_NEVER ? 0 : UINT64_MAX;
    interval_ns = has_markers ? time_to_earn_ns(ASSUMED_COST_NS) : 0;
    clock_read_anchor(&origin);
}

/* --- The page. --- */

static void give_up(const char *call, CUresult result)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    /* After a fault or at exit every call fails, which is no news. */
    if (!call_result_is_fatal(result) && result != CUDA_ERROR_DEINITIALIZED &&
        !atomic_flag_test_and_set(&warned))
        warning_record(ENTRY_WARNING,
                       "%s failed with error %d, so some streams get no markers; only the "
                       "program's own waits show how far those got",
                       call, (int)result);
}

/* Registering counts as unsafe during another thread's global capture, and would invalidate it,
 * unless this thread is in the relaxed mode. */
static CUresult register_page(void *page)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult result = driver.ThreadExchangeStreamCaptureMode(&mode);
    if (result != CUDA_SUCCESS)
        return result;
    result = driver.MemHostRegister(page, (size_t)getpagesize(), CU_MEMHOSTREGISTER_DEVICEMAP);
    driver.ThreadExchangeStreamCaptureMode(&mode);
    CUdeviceptr address;
    return result ? result : driver.MemHostGetDevicePointer(&address, page, 0);
}

/* The page is anonymous, because Linux refuses to pin a shared mapping of a file for writing. */
void markers_prepare_context(struct context *context)
{
    if (!interval_ns || !context || context->counters || context->cannot_mark ||
        any_capture_is_open() || current_context() != context->handle ||
        atomic_exchange(&context->is_registering, true))
        return;
    void *page =
        mmap(NULL, COUNTERS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (page != MAP_FAILED) {
        madvise(page, COUNTERS_BYTES, MADV_DONTFORK);
        result = register_page(page);
    }
    if (result == CUDA_SUCCESS) {
        context->counters = page;
    } else {
        context->cannot_mark = true;
        give_up("cuMemHostRegister", result);
    }
}

/* The page stays mapped and is never used again, since another thread may still be reading it. */
void markers_release_page(struct context *context)
{
    void *page = atomic_exchange(&context->counters, NULL);
    if (page)
        madvise(page, COUNTERS_BYTES, MADV_DONTNEED);
    context->cannot_mark = context->is_registering = false;
}

/* --- The budget. --- */

struct moment {
    uint64_t ticks, ns;
};

static struct moment moment_now(void)
{
    return (struct moment){clock_ticks(), monotonic_ns()};
}

static uint64_t ticks_in(uint64_t duration_ns, struct moment now)
{
    double rate = (double)(now.ticks - origin.ticks) / (double)(now.ns - origin.monotonic_ns + 1);
    return (uint64_t)((double)duration_ns * rate);
}

static uint64_t allowed_from_ns(enum marker_need need)
{
    if (need != MARKER_ORDINARY)
        return paid_until_ns + (need == MARKER_OVERDUE ? LEFT_BY_OVERDUE + 1 : 1) * interval_ns;
    return max_u64(paid_until_ns + (LEFT_BY_ORDINARY + 1) * interval_ns,
                   last_marker_ns + interval_ns / 2);
}

static uint64_t gate_for(enum marker_need need, struct moment now)
{
    return now.ticks + ticks_in(max_u64(allowed_from_ns(need), now.ns) - now.ns, now);
}

static void set_gates(struct moment now)
{
    for (enum marker_need need = 0; need < MARKER_NEVER; need++)
        marker_gates.from_ticks[need] = gate_for(need, now);
    marker_gates.neglect_ticks = ticks_in(NEGLECT_INTERVALS * interval_ns, now);
}

static void charge(uint64_t cost_ns, struct moment now)
{
    raise_to(&paid_until_ns, now.ns - min_u64(now.ns, SAVED_MAX * interval_ns));
    paid_until_ns += time_to_earn_ns(cost_ns);
    last_marker_ns = now.ns;
    set_gates(now);
}

/* --- Markers. --- */

/* The driver is asked even if no capture is known, since a marker must never enter one. The legacy
 * stream waits for the blocking streams, which invalidates a capture on any of them. */
static bool is_clear_of_captures(CUstream stream)
{
    CUstreamCaptureStatus status;
    return !(stream == CU_STREAM_LEGACY && any_capture_is_open()) &&
           DRIVER_CALL(StreamIsCapturing, stream, &status) &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* The address is asked for each time. That proves that the page is still registered, even if the
 * context was reset by a call that we do not wrap. */
static CUdeviceptr counter_address(struct queue *queue, CUstream stream)
{
    struct context *context = queue->context;
    if (!context || current_context() != context->handle || !is_clear_of_captures(stream))
        return 0;
    markers_prepare_context(context);
    void *page = context->counters;
    CUdeviceptr address;
    CUresult result = page ? driver.MemHostGetDevicePointer(&address, page, 0) : CUDA_SUCCESS;
    if (result == CUDA_ERROR_INVALID_VALUE)
        context_forget(context->handle);
    return page && result == CUDA_SUCCESS ? address + queue_id(queue) * sizeof(uint32_t) : 0;
}

CUdeviceptr marker_plan_slowly(const struct call *call, struct queue *queue, CUstream stream,
                               enum marker_need need)
{
    if (max_u64(queue->marked, queue->finished) >= queue->issued) { /* it would tell nothing */
        queue->wants_marker = false;
        return 0;
    }
    struct moment now = moment_now();
    if (now.ns < allowed_from_ns(need)) {
        set_gates(now);
        return 0;
    }
    if (need == MARKER_AVOIDED &&
        now.ticks - queue->marked_ticks < ticks_in(AVOIDED_INTERVALS * interval_ns, now))
        return 0;

    call_log_early_entry(call);
    int saved_errno = errno;
    CUdeviceptr address = counter_address(queue, stream);
    errno = saved_errno;
    if (address)
        queue->marked_ticks = now.ticks;
    else
        queue->no_marker_until_ticks = now.ticks + ticks_in(interval_ns, now);
    return address;
}

void marker_issue(struct queue *queue, CUstream stream, CUdeviceptr address)
{
    int saved_errno = errno;
    uint64_t sequence = queue->issued;
    TEST_POINT("marker-planned");
    CUresult result = driver.StreamWriteValue32(stream, address, (cuuint32_t)sequence, 0);
    TEST_POINT("marker-issued");
    if (result == CUDA_SUCCESS) {
        queue->marked = sequence;
        queue->wants_marker = false;
    } else {
        queue->no_marker_until_ticks = UINT64_MAX;
        give_up("cuStreamWriteValue32", result);
    }
    struct moment now = moment_now();
    uint64_t took_ns = (now.ticks - queue->marked_ticks) * 1000 / max_u64(ticks_in(1000, now), 1);
    charge(clamp_u64(took_ns, ASSUMED_COST_NS, GREATEST_CHARGE_NS), now);
    errno = saved_errno;
}
