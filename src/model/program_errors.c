#include "model/program_errors.h"

#include "text/failure_json.h"
#include "text/human.h"
#include "text/symbols.h"

struct visitor {
    const struct cuflight_process *process;
    const struct cuflight_filter *filter;
    bool (*visit)(void *argument, const struct program_error *error);
    void *argument;
};

static bool offer(const struct visitor *visitor, struct program_error error)
{
    const struct cuflight_filter *filter = visitor->filter;
    error.process = visitor->process;
    return error.time_ns < filter->from_ns || (filter->to_ns && error.time_ns > filter->to_ns) ||
           visitor->visit(visitor->argument, &error);
}

/* A cause has the time and the thread of the exception that it led to. */
static bool offer_exception(const struct visitor *visitor, const struct cuflight_exception *last,
                            const struct cuflight_exception *exception)
{
    struct cuflight_frames frames = exception_frames(exception);
    const char *outcome = exception == last ? exception_outcome_name(last->outcome) : "cause";
    return offer(visitor, (struct program_error){NULL, last->time_ns, last->thread, outcome,
                                                 exception->type, exception->message,
                                                 .frames = frames.python_count ? &frames : NULL});
}

static bool offer_crash(const struct visitor *visitor, const struct cuflight_crash *crash)
{
    const struct cuflight_event *stack = visitor->process->crash_stack;
    struct human signal = human_signal(crash->signal);
    struct program_error error = {NULL,
                                  crash->time_ns,
                                  crash->thread,
                                  "crash",
                                  signal.text,
                                  crash->stack_overflow ? "stack overflow" : crash->abort_message,
                                  crash->has_address,
                                  crash->address,
                                  stack ? cuflight_stack_frames(stack) : NULL};
    char type[TYPE_NAME_BYTES];
    if (*crash->exception_type) {
        struct symbols symbols = {0};
        error.type = symbols_type_name(&symbols, crash->exception_type, type, sizeof type);
        error.message = crash->exception_what;
        symbols_fini(&symbols);
    }
    return offer(visitor, error);
}

bool program_errors_visit(const struct cuflight_process *process,
                          const struct cuflight_filter *filter,
                          bool (*visit)(void *argument, const struct program_error *error),
                          void *argument)
{
    const struct visitor visitor = {process, filter, visit, argument};
    for (size_t i = 0; i < process->exception_count; i++) {
        const struct cuflight_exception *exception = process->exceptions[i];
        if (!offer_exception(&visitor, exception, exception) ||
            (exception->cause && !offer_exception(&visitor, exception, exception->cause)))
            return false;
    }
    return !process->crash || offer_crash(&visitor, process->crash);
}
