/*
 * A marker asks the GPU to write a queue's number to host memory once the stream gets there. It
 * goes on the stream just before an operation, from the thread that is queueing that. Markers cost
 * time, so the process has a budget for them.
 */
#pragma once

#include "tracer/sources/light/marker_budget.h"
#include "tracer/sources/light/queues.h"

/* The first three are in rising order of their claim on the budget. */
enum marker_need {
    MARKER_ORDINARY,
    MARKER_OVERDUE, /* the queue has had none for many operations */
    MARKER_WANTED,  /* by a collective, a graph or a new kernel, or after long without one */
    MARKER_AVOIDED, /* it would stop the kernel from overlapping the previous one */
    MARKER_NEVER,
};

/* In the clock's ticks, as a quick first test. */
extern struct marker_gates {
    _Alignas(64) _Atomic uint64_t from_ticks[MARKER_NEVER + 1]; /* when the budget may allow each */
    _Atomic uint64_t neglect_ticks;                             /* how long that is */
} marker_gates;

void markers_start(void);

/* Registers the context's page if it has none, and the calling thread can. */
void markers_prepare_context(struct context *context);
void markers_release_page(struct context *context);

__attribute__((cold)) CUdeviceptr marker_plan_slowly(const struct call *call, struct queue *queue,
                                                     CUstream stream, enum marker_need need);

/* Decides whether a marker goes in, and if so returns the address for marker_issue; else 0. */
static inline CUdeviceptr marker_plan(const struct call *call, struct queue *queue, CUstream stream,
                                      enum marker_need need, uint64_t ticks)
{
    bool is_old = ticks - queue->marked_ticks >
                  atomic_load_explicit(&marker_gates.neglect_ticks, memory_order_relaxed);
    uint64_t unmarked = atomic_load_explicit(&queue->issued, memory_order_relaxed) -
                        atomic_load_explicit(&queue->marked, memory_order_relaxed);
    if (need == MARKER_ORDINARY && (queue->wants_marker || is_old))
        need = MARKER_WANTED;
    else if (need == MARKER_ORDINARY && unmarked >= OVERDUE_OPERATIONS)
        need = MARKER_OVERDUE;
    if (likely(ticks <
               atomic_load_explicit(&marker_gates.from_ticks[need], memory_order_relaxed)) ||
        ticks < queue->no_marker_until_ticks || (need == MARKER_AVOIDED && !is_old))
        return 0;
    return marker_plan_slowly(call, queue, stream, need);
}

/* It blocks if the stream's queue is full, so the operation is logged first. */
void marker_issue(struct queue *queue, CUstream stream, CUdeviceptr address);
