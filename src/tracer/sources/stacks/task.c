#include "tracer/sources/stacks/task.h"

#include "host/small_file.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define HANDLE_MAX_BYTES 1024

uint64_t task_cpu_ns(pid_t thread)
{
    /* The kernel's number for a thread's clock, as pthread_getcpuclockid works it out. */
    const unsigned per_thread = 4, scheduler_clock = 2;
    struct timespec used;
    if (clock_gettime((clockid_t)(~(unsigned)thread << 3 | per_thread | scheduler_clock), &used) <
        0)
        return 0;
    return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec + 1;
}

static bool read_file(pid_t thread, const char *name, char *text, size_t size_bytes)
{
    char folder[48];
    snprintf(folder, sizeof folder, "/proc/self/task/%d", (int)thread);
    return small_file_read(folder, name, text, size_bytes);
}

void task_read_name(pid_t thread, char name[static TASK_NAME_BYTES])
{
    read_file(thread, "comm", name, TASK_NAME_BYTES);
    name[strcspn(name, "\n")] = '\0';
}

/* The file reads "running", or ends with the stack pointer and the pc. */
enum task_state task_read_registers(pid_t thread, struct registers *registers)
{
    char text[256];
    if (!read_file(thread, "syscall", text, sizeof text))
        return TASK_HIDDEN;
    char *pc = strrchr(text, ' '), *sp = pc ? memrchr(text, ' ', (size_t)(pc - text)) : NULL;
    if (!sp)
        return text[0] == 'r' ? TASK_RUNNING : TASK_HIDDEN;
    *registers =
        (struct registers){strtoull(pc, NULL, 16), strtoull(sp, NULL, 16), .lacks_fp = true};
    /* In a system call the pc is past that instruction, which may be its function's last. */
    registers->pc -= text[0] != '-';
    return registers->sp ? TASK_SLEEPING : TASK_HIDDEN;
}

/* A handle points to the C library's record of the thread. The id is in it at the offset where the
 * calling thread finds its own. */
pid_t task_of_handle(struct memory *memory, pthread_t handle)
{
    static size_t offset = SIZE_MAX; /* only the sampler's thread comes here */
    if (offset == SIZE_MAX) {
        pid_t own = gettid();
        offset = 0;
        while (offset < HANDLE_MAX_BYTES && memory_int32(memory, pthread_self() + offset) != own)
            offset += sizeof own;
    }
    pid_t thread = 0;
    if (offset < HANDLE_MAX_BYTES)
        memory_read_afresh(memory, handle + offset, &thread, sizeof thread);
    return thread;
}
