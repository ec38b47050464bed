#include "model/thread_log.h"

#include "base/bisect.h"

#define SPANS_PER_PRUNING 8192
#define STEPS_BEFORE_BISECTING 8

/* Spans that start and end in any order can all be open at once. Only this many are followed. */
#define OPEN_SPAN_LIMIT 256

/* A span's worth is the number of bits in its duration, plus RECENT_WORTH if it is recent. */
#define RECENT_WORTH 64
#define WORTH_LIMIT (2 * RECENT_WORTH + 1)

/* Of a thread's first `count` spans, the last one that is still open at that time, or null. */
static struct thread_span *open_before(const struct logged_thread *thread, size_t count,
                                       uint64_t time_ns)
{
    if (count == 0)
        return NULL;
    struct thread_span *last = &thread->spans.items[count - 1];
    return last->end_ns > time_ns ? last : span_outer_at(last, time_ns);
}

/* There must be room for it. */
static void append(struct logged_thread *thread, struct thread_span span)
{
    struct thread_span *added = &thread->spans.items[thread->spans.count];
    struct thread_span *open = open_before(thread, thread->spans.count++, span.start_ns);
    if (open && open->depth == OPEN_SPAN_LIMIT)
        open -= open->enclosing;
    span.enclosing = open ? (uint32_t)(added - open) : 0;
    span.depth = open ? open->depth + 1 : 1;
    *added = span;
    if (span.type == SPAN_CALL || span.type == SPAN_TRACER)
        thread->calls_end_ns = max_u64(thread->calls_end_ns, span.end_ns);
}

static void end_last_sample(struct logged_thread *thread, uint64_t time_ns)
{
    for (struct thread_span *span = span_innermost_at(thread, time_ns); span;
         span = span_outer_at(span, time_ns))
        if (span->type == SPAN_SAMPLE)
            span->end_ns = time_ns;
}

bool thread_log_add(struct thread_log *log, const struct cuflight_process *process,
                    uint64_t thread_id, struct thread_span span)
{
    uint64_t key = key_in_process(process, thread_id);
    struct logged_thread *thread = hash_map_get_pointer(&log->threads, key);
    if (unlikely(!thread)) {
        thread = calloc(1, sizeof *thread);
        if (!thread || !hash_map_put_pointer(&log->threads, key, thread)) {
            free(thread);
            return false;
        }
        thread->process = process;
    }
    if (!array_reserve(&thread->spans, 1))
        return false;
    if (span.type == SPAN_SAMPLE)
        end_last_sample(thread, span.start_ns);
    append(thread, span);
    log->span_count++;
    return true;
}

size_t spans_started_by(struct logged_thread *thread, uint64_t time_ns)
{
    const struct thread_span *spans = thread->spans.items;
    size_t low = min_u64(thread->last_found, thread->spans.count), high = thread->spans.count;
    if (low > 0 && spans[low - 1].start_ns > time_ns) {
        high = low;
        low = low > STEPS_BEFORE_BISECTING ? low - STEPS_BEFORE_BISECTING : 0;
        low = spans[low].start_ns <= time_ns ? low : 0;
    } else if (high - low > STEPS_BEFORE_BISECTING &&
               spans[low + STEPS_BEFORE_BISECTING].start_ns > time_ns) {
        high = low + STEPS_BEFORE_BISECTING;
    }
    return thread->last_found = bisect(i, low, high, spans[i].start_ns <= time_ns);
}

struct thread_span *span_innermost_at(struct logged_thread *thread, uint64_t time_ns)
{
    return thread ? open_before(thread, spans_started_by(thread, time_ns), time_ns) : NULL;
}

struct thread_span *span_call_at(struct logged_thread *thread, uint64_t time_ns)
{
    struct thread_span *outermost = NULL;
    for (struct thread_span *span = span_innermost_at(thread, time_ns); span;
         span = span_outer_at(span, time_ns))
        outermost = span->type == SPAN_CALL ? span : outermost;
    return outermost;
}

bool thread_log_needs_pruning(const struct thread_log *log)
{
    return log->span_count >= min_u64(4 * log->kept_count + SPANS_PER_PRUNING, SPAN_LIMIT);
}

static unsigned worth_of(const struct thread_span *span, uint64_t recent_ns)
{
    unsigned bits = 64 - (unsigned)__builtin_clzll((span->end_ns - span->start_ns) | 1);
    return bits + (span->end_ns >= recent_ns ? RECENT_WORTH : 0);
}

/* The least worth that leaves at most half of SPAN_LIMIT. */
static unsigned worth_to_keep(const struct thread_log *log, const uint64_t *needed_from_ns,
                              uint64_t recent_ns)
{
    if (log->span_count <= SPAN_LIMIT / 2)
        return 0;
    size_t counts[WORTH_LIMIT] = {0}, kept = 0;
    hash_map_for_each(entry, &log->threads) {
        const struct logged_thread *thread = entry->pointer;
        for (size_t i = 0; i < thread->spans.count; i++)
            if (thread->spans.items[i].end_ns >= needed_from_ns[thread->process->index])
                counts[worth_of(&thread->spans.items[i], recent_ns)]++;
    }
    unsigned worth = WORTH_LIMIT;
    while (worth > 0 && (kept += counts[worth - 1]) <= SPAN_LIMIT / 2)
        worth--;
    return worth;
}

static void free_thread(struct logged_thread *thread)
{
    array_fini(&thread->spans);
    free(thread);
}

bool thread_log_prune(struct thread_log *log, const uint64_t *needed_from_ns, uint64_t recent_ns)
{
    unsigned worth = worth_to_keep(log, needed_from_ns, recent_ns);
    struct thread_log pruned = {0};
    bool fits = true;
    hash_map_for_each(entry, &log->threads) {
        struct logged_thread *old = entry->pointer;
        struct logged_thread kept = {old->process};
        uint64_t from_ns = needed_from_ns[old->process->index];
        for (size_t i = 0; fits && i < old->spans.count; i++) {
            const struct thread_span *span = &old->spans.items[i];
            if (span->end_ns >= from_ns && worth_of(span, recent_ns) >= worth &&
                (fits = array_reserve(&kept.spans, 1)))
                append(&kept, *span);
        }
        array_fini(&old->spans);
        *old = kept;
        if (kept.spans.count > 0 && hash_map_put_pointer(&pruned.threads, entry->key, old)) {
            pruned.span_count += kept.spans.count;
        } else {
            fits &= kept.spans.count == 0;
            free_thread(old);
        }
    }
    hash_map_fini(&log->threads);
    pruned.kept_count = pruned.span_count;
    *log = pruned;
    return fits;
}

void thread_log_fini(struct thread_log *log)
{
    hash_map_for_each(entry, &log->threads)
        free_thread(entry->pointer);
    hash_map_fini(&log->threads);
}
