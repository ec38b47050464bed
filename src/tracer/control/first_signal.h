/*
 * A crash reporter that was installed after the tracer, such as Python's faulthandler, gets a fault
 * first. It prints its report, puts our handler back and raises the signal again, so we are told
 * only that the thread signalled itself. This finds the signal that started it.
 */
#pragma once

#include "base/base.h"

#include <signal.h>
#include <ucontext.h>

struct fatal_signal {
    int number, code;
    pid_t sender; /* 0 if it was not sent, or nobody knows by whom */
    uint64_t address;
    const ucontext_t *context;
};

/* `info` may be null. */
struct fatal_signal fatal_signal_of(int number, const siginfo_t *info, const ucontext_t *context);

/* Replaces a signal that was raised again by the first one. */
void first_signal_find(struct fatal_signal *signal);
