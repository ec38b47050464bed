/* The stack of a crash. It has a fresh walker, since the crash may have come in the middle of
 * another's work, and it stores its modules beside itself, since the catalog needs a lock. */
#include "tracer/stacks/stacks.h"
#include "tracer/stacks/walker.h"
#include "writer/stacks.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

struct crash_space {
    struct walker walker;
    struct stack_batch batch;
};

static PER_PROCESS(_Atomic bool, is_recording_crash)

static bool add_module(void *batch, const struct cuflight_event *module)
{
    return stack_batch_add(batch, module) != NULL;
}

static struct stack_span record(struct ring *ring, struct crash_space *space,
                                const ucontext_t *context, struct registers registers)
{
    struct walker *walker = &space->walker;
    const struct python *python = bound_python;
    walker_begin(walker, add_module, &space->batch);
    walker_start_stack(walker);
    if (python) {
        uintptr_t frame =
            python_top_frame(python, &walker->memory, (uintptr_t)python->own_thread());
        walker_add_python(walker, python, frame, THREAD_IS_STILL);
    }
    struct registers saved;
    bool has_context = context && registers_of_context(&saved, &walker->memory, (uintptr_t)context);
    if (has_context)
        registers = saved;
    walker_add_native(walker, registers);
    walker_end(walker);

    struct cuflight_name text = {walker->text, walker->length};
    struct cuflight_event stack = {.kind = CUFLIGHT_STACK, .name = &text};
    stack.start_ns = monotonic_ns();
    stack.thread = (uint64_t)gettid();
    stack.stack = (struct cuflight_stack){CUFLIGHT_STACK_CRASH, walker->caveats};
    stack_batch_add(&space->batch, &stack);
    ring_store_stacks(ring, STACKS_CRASHES, &space->batch, stack.start_ns);
    /* The first caller can come from a register, so only the second shows a sound stack. */
    return walker->native.count > 2 ? (struct stack_span){registers.sp, walker->native.inner_end}
                                    : (struct stack_span){0};
}

struct stack_span stacks_record_crash(const ucontext_t *context)
{
    struct ring *ring = tracer_own_ring();
    struct stack_span inner = {0};
    if (!ring || !(tracer_settings.trace & TRACE_STACKS) ||
        atomic_exchange(is_recording_crash, true))
        return inner;
    int saved_errno = errno;
    struct crash_space *space = map_zeroed(sizeof *space);
    if (space) {
        inner = record(ring, space, context, registers_here());
        munmap(space, sizeof *space);
    }
    *is_recording_crash = false;
    errno = saved_errno;
    return inner;
}

void stacks_forget_crash(struct ring *ring)
{
    int saved_errno = errno;
    struct stack_batch *empty = map_zeroed(sizeof *empty);
    if (empty) {
        ring_store_stacks(ring, STACKS_CRASHES, empty, monotonic_ns());
        munmap(empty, sizeof *empty);
    }
    errno = saved_errno;
}
