#include "tracer/sources/stacks/sample.h"

#include "base/array.h"
#include "base/hash_map.h"
#include "tracer/core/own_threads.h"
#include "tracer/core/tracer.h"
#include "tracer/sources/stacks/task.h"
#include "tracer/stacks/loads.h"
#include "tracer/stacks/walker.h"
#include "writer/inspect.h"
#include "writer/stacks.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

#define THREADS_MAX 1024
#define RUNNING_ATTEMPTS 3
#define LOCK_WAIT_NS (100 * MILLISECOND)

/* The stacks that are logged may have one byte of text for this many in the log, before LZ4 halves
 * them or better. What is not spent is saved, up to a share of the ring. */
#define LOG_BYTES_PER_BYTE 32
#define SAVED_SHARE_OF_RING 256
#define SAVED_MAX_BYTES (256 * KIB)

struct sampled_thread {
    pid_t id;
    char name[TASK_NAME_BYTES];
    bool is_ours, is_logged;
    uint64_t cpu_ns; /* when its stack was read; 0 if it ran meanwhile */
    uint64_t since_ns, caveats;
    uint64_t woke_ns; /* of a recent sample that found it had run, yet had the same stack; or 0 */
    byte_array text;
};

typedef ARRAY(struct sampled_thread) thread_list;

struct sample {
    thread_list threads, earlier;
    size_t left_out;
    struct hash_map earlier_by_id;  /* to index + 1 */
    struct hash_map python_threads; /* a thread's id to its PyThreadState */
    struct hash_map python_handles; /* and to its pthread_t */
    bool knows_python_threads;

    uint64_t activity_mark, log_mark, budget_bytes;
    bool was_stalled; /* the program made no records between the last two samples */

    struct walker walker;
    struct stack_batch batch;
};

/* --- Finding Python. A forked child inherits what was found. --- */

static const char *_Atomic python_version;

static void note_unknown_python(struct ring *ring)
{
    const char *version = python_version;
    if (!version || bound_python)
        return;
    char text[160];
    int length = snprintf(text, sizeof text,
                          "stacks have no Python frames: this cuflight does not know the layout of "
                          "this build of Python %.*s",
                          (int)min_u64(strcspn(version, " "), 32), version);
    ring_add_entry(ring, ENTRY_WARNING, text, (size_t)length);
}

void sample_prepare(struct ring *ring)
{
    static bool is_prepared;
    if (!is_prepared) {
        modules_prepare();
        loads_prepare();
        python_version = python_bind(RTLD_DEFAULT);
    }
    is_prepared = true;
    note_unknown_python(ring);
}

/* A server may load Python later, or as a plug-in whose symbols are its own. The library then stays
 * loaded, since the tracer goes on calling it. */
static void look_for_late_python(struct walker *walker, struct ring *ring)
{
    if (python_version || !modules_find_named(&walker->unwinder.modules, &walker->memory,
                                              "libpython3.", walker->path))
        return;
    void *library = dlopen(walker->path, RTLD_LAZY | RTLD_NOLOAD);
    python_version = library ? python_bind(library) : NULL;
    note_unknown_python(ring);
}

static void list_python_threads(struct sample *sample, const struct python *python)
{
    struct memory *memory = &sample->walker.memory;
    sample->knows_python_threads = true;
    hash_map_clear(&sample->python_threads);
    hash_map_clear(&sample->python_handles);
    memory_forget(memory);
    uintptr_t thread = python_first_thread(python, memory);
    for (size_t steps = 0; thread && steps < 16 * THREADS_MAX;
         steps++, thread = python_next_thread(python, memory, thread)) {
        pthread_t handle = python_thread_id(python, memory, thread);
        uint64_t id = handle ? (uint32_t)task_of_handle(memory, handle) : 0;
        /* One that has not started yet bears its parent's handle, and has no frames. */
        if (!id || (hash_map_get(&sample->python_threads, id) &&
                    !python_top_frame(python, memory, thread)))
            continue;
        hash_map_put(&sample->python_threads, id, thread);
        hash_map_put(&sample->python_handles, id, handle);
    }
}

/* --- One thread. --- */

static void read_python_frames(struct sample *sample, pid_t id, enum thread_motion motion)
{
    struct walker *walker = &sample->walker;
    const struct python *python = bound_python;
    if (python && !sample->knows_python_threads)
        list_python_threads(sample, python);
    uintptr_t thread = hash_map_get(&sample->python_threads, (uint64_t)id);
    walker_start_stack(walker);
    /* Since the list was made, the thread may have ended and its state gone to another. */
    if (python && thread &&
        python_thread_id(python, &walker->memory, thread) ==
            hash_map_get(&sample->python_handles, (uint64_t)id))
        walker_add_python(walker, python, python_top_frame(python, &walker->memory, thread),
                          motion);
}

/* Leaves the stack in the walker. Returns whether the thread stood still from `cpu_ns` on. */
static bool read_stack(struct sample *sample, pid_t id, uint64_t cpu_ns)
{
    struct walker *walker = &sample->walker;
    struct registers registers;
    enum task_state state = task_read_registers(id, &registers);
    if (state != TASK_RUNNING) {
        read_python_frames(sample, id, THREAD_IS_STILL);
        if (state == TASK_SLEEPING)
            walker_add_native(walker, registers);
        else
            walker->caveats |= CUFLIGHT_NATIVE_CUT;
        if (task_cpu_ns(id) == cpu_ns)
            return true;
        walker_forget_code(walker);
    }
    /* A walk that meets a frame as it changes is cut short, and another may do better. */
    for (int attempt = 0; attempt < RUNNING_ATTEMPTS; attempt++) {
        read_python_frames(sample, id, THREAD_IS_RUNNING);
        if (!walker->caveats || walker->python.count == STACK_PYTHON_FRAMES_MAX)
            break;
    }
    walker->caveats |= CUFLIGHT_THREAD_RAN;
    return false;
}

static void update(struct sample *sample, struct sampled_thread *thread, uint64_t cpu_ns,
                   uint64_t now_ns)
{
    const struct walker *walker = &sample->walker;
    if (thread->cpu_ns != cpu_ns)
        thread->woke_ns = now_ns;
    thread->cpu_ns = read_stack(sample, thread->id, cpu_ns) ? cpu_ns : 0;
    if (thread->since_ns && thread->caveats == walker->caveats &&
        thread->text.count == walker->length &&
        (!walker->length || memcmp(thread->text.items, walker->text, walker->length) == 0))
        return;
    thread->text.count = 0;
    bytes_append(&thread->text, walker->text, walker->length);
    thread->caveats = walker->caveats;
    thread->since_ns = now_ns;
    thread->woke_ns = 0;
    thread->is_logged = false;
}

/* --- All threads. --- */

/* Moves a thread from the earlier sample to this one, or adds it. */
static void sample_thread(struct sample *sample, pid_t id, enum sample_effort effort,
                          uint64_t now_ns)
{
    uint64_t cpu_ns = task_cpu_ns(id), number = hash_map_get(&sample->earlier_by_id, (uint64_t)id);
    if (!cpu_ns)
        return;
    struct sampled_thread *thread =
        sample->threads.count < THREADS_MAX ? array_add(&sample->threads) : NULL;
    if (!thread) {
        sample->left_out++;
        return;
    }
    *thread = (struct sampled_thread){id};
    if (number) {
        *thread = sample->earlier.items[number - 1];
        sample->earlier.items[number - 1].text = (byte_array){0};
        hash_map_remove(&sample->earlier_by_id, (uint64_t)id);
    }
    if (!number || effort == SAMPLE_ALL_THREADS) {
        task_read_name(id, thread->name);
        thread->is_ours = is_tracer_thread(id, thread->name);
    }
    if (!thread->is_ours && (thread->cpu_ns != cpu_ns || effort == SAMPLE_ALL_THREADS))
        update(sample, thread, cpu_ns, now_ns);
    /* It has come to rest, and only the time since it last ran counts as standing. */
    if (thread->woke_ns && now_ns - thread->woke_ns >= STACK_STOOD_NS) {
        thread->since_ns = thread->woke_ns;
        thread->woke_ns = 0;
    }
}

static bool add_module(void *ring, const struct cuflight_event *module)
{
    return ring_add_record(ring, module);
}

static void sample_threads(struct sample *sample, DIR *tasks, enum sample_effort effort,
                           uint64_t now_ns)
{
    thread_list spare = sample->earlier;
    sample->earlier = sample->threads;
    sample->threads = spare;
    hash_map_clear(&sample->earlier_by_id);
    for (size_t i = 0; i < sample->earlier.count; i++)
        hash_map_put(&sample->earlier_by_id, (uint64_t)sample->earlier.items[i].id, i + 1);

    sample->left_out = 0;
    sample->knows_python_threads = false;
    for (const struct dirent *task; (task = readdir(tasks));)
        if (task->d_name[0] != '.')
            sample_thread(sample, (pid_t)strtol(task->d_name, NULL, 10), effort, now_ns);

    while (sample->earlier.count) {
        struct sampled_thread *gone = &sample->earlier.items[--sample->earlier.count];
        array_fini(&gone->text);
    }
}

/* --- Storing it. --- */

static struct cuflight_event event_of(const struct sample *sample,
                                      const struct sampled_thread *thread,
                                      struct cuflight_name *text)
{
    *text = (struct cuflight_name){(const char *)thread->text.items, thread->text.count};
    struct cuflight_event stack = {.kind = CUFLIGHT_STACK, .name = text};
    stack.start_ns = stack.end_ns = thread->since_ns;
    stack.thread = (uint64_t)thread->id;
    stack.stack.reason = sample->was_stalled ? CUFLIGHT_STACK_STALL : CUFLIGHT_STACK_SAMPLE;
    stack.stack.caveats = thread->caveats;
    return stack;
}

static void store(struct sample *sample, struct ring *ring, uint64_t now_ns)
{
    struct stack_batch *batch = &sample->batch;
    stack_batch_clear(batch);
    batch->threads_left_out = (uint32_t)sample->left_out;
    for (size_t i = 0; i < sample->threads.count; i++) {
        const struct sampled_thread *thread = &sample->threads.items[i];
        if (thread->is_ours)
            continue;
        struct cuflight_name name = {thread->name, strlen(thread->name)}, text;
        struct cuflight_event label = {.kind = CUFLIGHT_LABEL, .name = &name};
        label.label = (struct cuflight_label){CUFLIGHT_LABEL_COMM, (uint64_t)thread->id};
        if (name.length &&
            strncmp(name.text, program_invocation_short_name, TASK_NAME_BYTES - 1) != 0)
            stack_batch_add(batch, &label);
        struct cuflight_event stack = event_of(sample, thread, &text);
        stack.stack.caveats |= thread->woke_ns ? CUFLIGHT_THREAD_WOKE : 0;
        stack_batch_add(batch, &stack);
    }
    ring_store_stacks(ring, STACKS_SAMPLES, batch, now_ns);
}

static uint64_t most_saved_bytes(void)
{
    return min_u64(tracer_settings.size_bytes / SAVED_SHARE_OF_RING, SAVED_MAX_BYTES);
}

static void earn_budget(struct ring *ring, uint64_t now_ns, void *context)
{
    (void)now_ns;
    struct sample *sample = context;
    uint64_t earned_bytes = (ring_log_mark(ring) - sample->log_mark) / LOG_BYTES_PER_BYTE;
    sample->log_mark += earned_bytes * LOG_BYTES_PER_BYTE;
    sample->budget_bytes = min_u64(sample->budget_bytes + earned_bytes, most_saved_bytes());
}

/* The previous sample is logged only once the program has made records after it. So an idle
 * process logs nothing, and a stall that passes leaves the stacks that it ended with. */
static void log_previous_sample(struct sample *sample, struct ring *ring)
{
    for (size_t i = 0; i < sample->threads.count; i++) {
        struct sampled_thread *thread = &sample->threads.items[i];
        if (thread->is_ours || thread->is_logged || !thread->text.count ||
            thread->text.count > sample->budget_bytes)
            continue;
        struct cuflight_name text;
        struct cuflight_event stack = event_of(sample, thread, &text);
        if (!ring_add_record(ring, &stack))
            return;
        thread->is_logged = true;
        sample->budget_bytes -= thread->text.count;
    }
}

struct sample *sample_create(void)
{
    /* On the heap, so that leak checkers can follow its pointers. So large a block is mapped. */
    struct sample *sample = calloc(1, sizeof *sample);
    if (sample)
        sample->budget_bytes = most_saved_bytes();
    return sample;
}

void sample_take(struct sample *sample, struct ring *ring, enum sample_effort effort)
{
    ring_inspect(ring, LOCK_WAIT_NS, earn_budget, sample);
    uint64_t activity_mark = ring_activity_mark(ring), now_ns = monotonic_ns();
    bool is_stalled = activity_mark == sample->activity_mark;
    if (!is_stalled)
        log_previous_sample(sample, ring);
    sample->activity_mark = activity_mark;
    sample->was_stalled = is_stalled;

    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return;
    walker_begin(&sample->walker, add_module, ring);
    if (effort == SAMPLE_ALL_THREADS)
        look_for_late_python(&sample->walker, ring);
    sample_threads(sample, tasks, effort, now_ns);
    walker_end(&sample->walker);
    closedir(tasks);
    store(sample, ring, now_ns);
}
