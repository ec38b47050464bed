/*
 * Some of what we want to know takes code that is not safe in a signal handler, such as the
 * program's own what(), and the process may be in any state. So the work is split into steps, the
 * safest first. A step that faults or hangs is abandoned, and the process still dies by the signal
 * that it got. The steps run on a stack of their own, since the thread's may be nearly used up.
 */
#include "tracer/control/crash.h"

#include "tracer/control/cxx_exception.h"
#include "tracer/control/faults.h"
#include "tracer/control/first_signal.h"
#include "tracer/core/source.h"
#include "tracer/stacks/stacks.h"
#include "writer/notes.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STACK_BYTES (256 * KIB)
#define STEP_LIMIT_NS (500 * MILLISECOND)
#define OTHER_THREAD_WAIT_NS (3 * SECOND)
#define PUSH_MAX_BYTES 512
#define TEXT_BYTES 2048 /* more than the ring keeps, so that it marks the cut */

struct crash_state {
    _Atomic pid_t thread; /* that is recording, or has recorded */
    _Atomic bool in_step;
    struct ring *ring;
    struct fatal_signal signal;
    struct cuflight_crash note;
    char thread_name[16], abort_message[TEXT_BYTES], type[TEXT_BYTES], what[TEXT_BYTES];
    ucontext_t handler, steps, escape;
    bool has_switched;
    int timer;
};
static PER_PROCESS(struct crash_state, state)

static _Alignas(64) char step_stack[STACK_BYTES];

/* glibc keeps the message of a failed assert or of a corrupt heap here, for debuggers. */
static const struct abort_message {
    unsigned size_bytes;
    char text[];
} *const *glibc_abort_message;

__attribute__((constructor)) static void find_abort_message(void)
{
    glibc_abort_message = dlsym(RTLD_DEFAULT, "__abort_msg");
}

/* The text may point anywhere, so it is copied before the ring's note is touched. */
static void copy_text(char *to, const char *text)
{
    size_t length = text ? strnlen(text, TEXT_BYTES - 1) : 0;
    memcpy(to, text ?: "", length);
    to[length - (length > 0 && to[length - 1] == '\n')] = '\0';
}

static void note_signal(void)
{
    first_signal_find(&state->signal);
    const struct fatal_signal *signal = &state->signal;
    prctl(PR_GET_NAME, state->thread_name);
    state->abort_message[0] = state->type[0] = state->what[0] = '\0';
    state->note = (struct cuflight_crash){
        .time_ns = monotonic_ns(),
        .thread = (uint64_t)gettid(),
        .thread_name = state->thread_name,
        .signal = signal->number,
        .code = signal->code,
        .sender_pid = (uint32_t)signal->sender,
        .has_address = signal->code > 0 && signal->code != SI_KERNEL,
        .address = signal->address,
        .abort_message = state->abort_message,
        .exception_type = state->type,
        .exception_what = state->what,
    };
    if (signal->number == SIGABRT && glibc_abort_message && *glibc_abort_message)
        copy_text(state->abort_message, (*glibc_abort_message)->text);
}

/* The stack has overflowed if a function cannot reach its own frame, or an array of its caller's.
 * A push reaches a little below the stack pointer. A buffer that is overrun faults further up. */
static void note_stack(void)
{
    struct cuflight_crash *note = &state->note;
    struct stack_span inner = stacks_record_crash(state->signal.context);
    note->stack_overflow = note->signal == SIGSEGV && note->has_address &&
                           note->address + PUSH_MAX_BYTES >= inner.sp && note->address < inner.end;
}

/* No exception is to blame for a signal from another process, nor after a message from glibc, when
 * the heap may also be corrupt or locked. */
static void note_cxx_exception(void)
{
    struct cxx_exception exception;
    pid_t sender = state->signal.sender;
    if (state->note.signal != SIGABRT || state->abort_message[0] ||
        (sender && sender != getpid()) || !cxx_exception_find(&exception))
        return;
    copy_text(state->type, exception.type);
    copy_text(state->what, cxx_exception_what(&exception));
}

static void tell_sources(void)
{
    sources_tell_of_end(state->ring);
}

void crash_escape_fault(void)
{
    if (state->thread == gettid() && atomic_exchange(&state->in_step, false))
        setcontext(&state->escape);
}

static void cancel_timer(void)
{
    if (state->timer >= 0)
        syscall(SYS_timer_delete, state->timer);
    state->timer = -1;
}

/* When the time is up, a timer sends this thread the signal of a fault. */
static void run_step(void (*step)(void))
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGSEGV};
    event._sigev_un._tid = gettid();
    state->timer = -1;
    state->in_step = true;
    getcontext(&state->escape);
    if (state->in_step) {
        struct itimerspec limit = {.it_value = timespec_from_ns(STEP_LIMIT_NS)};
        if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &state->timer) == 0)
            syscall(SYS_timer_settime, state->timer, 0, &limit, NULL);
        step();
    }
    cancel_timer();
    state->in_step = false;
}

static void run_steps(void)
{
    /* A second signal would otherwise be handled on top of the frames of the first. */
    stack_t signal_stack;
    bool disabled = sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &signal_stack) == 0;
    faults_guard();
    if (tracer_settings.trace & TRACE_STACKS) {
        run_step(note_signal);
        ring_note_crash(state->ring, &state->note);
        run_step(note_stack);
        run_step(note_cxx_exception);
        if (state->type[0] || state->note.stack_overflow)
            ring_note_crash(state->ring, &state->note);
    }
    run_step(tell_sources);
    faults_unguard();
    if (disabled)
        sigaltstack(&signal_stack, NULL);
}

/* False if this thread has recorded already, or another has and the process still lives. */
static bool take_turn(void)
{
    uint64_t deadline_ns = monotonic_ns() + OTHER_THREAD_WAIT_NS;
    for (pid_t other = 0; !atomic_compare_exchange_strong(&state->thread, &other, gettid());
         other = 0) {
        if (other == gettid() || monotonic_ns() > deadline_ns)
            return false;
        struct timespec pause = timespec_from_ns(MILLISECOND);
        syscall(SYS_nanosleep, &pause, NULL); /* no cancellation point */
    }
    return true;
}

void crash_record(struct ring *ring, int number, const siginfo_t *info, const ucontext_t *context)
{
    if (!(tracer_settings.trace & (TRACE_STACKS | TRACE_LOG)) || !take_turn())
        return;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    state->ring = ring;
    state->signal = fatal_signal_of(number, info, context);
    getcontext(&state->steps);
    state->steps.uc_stack = (stack_t){.ss_sp = step_stack, .ss_size = sizeof step_stack};
    state->steps.uc_link = &state->handler;
    faults_block_all_others(&state->steps.uc_sigmask);
    makecontext(&state->steps, run_steps, 0);

    /* As swapcontext, of which AddressSanitizer would print a warning. */
    state->has_switched = false;
    getcontext(&state->handler);
    if (!state->has_switched) {
        state->has_switched = true;
        state->signal.context = context ?: &state->handler;
        setcontext(&state->steps);
    }
    pthread_setcancelstate(cancel_state, NULL);
}

void crash_take_back(struct ring *ring)
{
    if (state->thread != gettid())
        return;
    ring_note_crash(ring, NULL);
    stacks_forget_crash(ring);
    state->thread = 0;
}
