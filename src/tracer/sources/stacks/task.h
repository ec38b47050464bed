/* What the kernel tells of one of this process's threads, without stopping it. */
#pragma once

#include "tracer/stacks/processor.h"

#define TASK_NAME_BYTES 16

/* The processor time that it has used, or 0 if it has gone. */
uint64_t task_cpu_ns(pid_t thread);

void task_read_name(pid_t thread, char name[static TASK_NAME_BYTES]);

enum task_state {
    TASK_RUNNING,
    TASK_SLEEPING,
    TASK_HIDDEN, /* the kernel does not say, as in a process that has changed its user */
};

/* For a sleeping thread it also gives the stack pointer and the pc. */
enum task_state task_read_registers(pid_t thread, struct registers *registers);

/* The kernel's id of the thread that has this handle, or 0. */
pid_t task_of_handle(struct memory *memory, pthread_t handle);
