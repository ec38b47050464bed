#include "tracer/start.h"

#include "base/reachable.h"
#include "settings/ring_name.h"
#include "tracer/control/ending.h"
#include "tracer/control/faults.h"
#include "tracer/control/flusher.h"
#include "tracer/control/pausing.h"
#include "tracer/control/stop_signals.h"
#include "tracer/core/capture.h"
#include "tracer/core/identity.h"
#include "tracer/core/warning.h"
#include "tracer/pruner.h"
#include "tracer/tick.h"
#include "tracer/triggers/triggers.h"
#include "writer/clock.h"
#include "writer/history.h"
#include "writer/thread_sanitizer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static PER_PROCESS(struct lock, start_lock)
static struct cuflight_error settings_problem;
static struct {
    void *_Atomic address;
    size_t size_bytes;
    _Atomic bool inherited; /* while the ring opens, a fork may still copy it */
} mapping;

static void note_mapping(void *address, size_t size_bytes)
{
    mapping.size_bytes = size_bytes;
    mapping.inherited = true;
    mapping.address = address;
    thread_sanitizer_ignore_memory(address, size_bytes);
}

/* A forked child does not inherit the ring's mapping, but its copy of CUPTI still points into the
 * slots there. So plain memory takes their place, unless an earlier fork handler has already mapped
 * something into the hole. */
static void cover_parents_mapping(void *address)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (mapping.inherited ? MAP_FIXED : 0);
    void *cover = mmap(address, mapping.size_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (cover != address && cover != MAP_FAILED)
        munmap(cover, mapping.size_bytes);
}

static void after_fork_in_child(void)
{
    if (tracer->pid == getpid()) /* an earlier fork handler has used NVTX */
        return;
    int saved_errno = errno;
    tracer_forget_parent();
    void *address = atomic_exchange(&mapping.address, NULL);
    if (address)
        cover_parents_mapping(address);
    errno = saved_errno;
}

/* The program may change directory before its first event, and so may its children. */
static void make_output_absolute(void)
{
    char *output = tracer_settings.output, folder[PATH_MAX], joined[2 * PATH_MAX];
    if (output[0] == '/' || !getcwd(folder, sizeof folder))
        return;
    size_t length = 0;
    for (const char *at = folder; *at; at++) {
        if (*at == '%' && ring_name_is_pattern(output))
            joined[length++] = '%';
        joined[length++] = *at;
    }
    if (length + 1 + strlen(output) < PATH_MAX) {
        sprintf(joined + length, "/%s", output);
        strcpy(output, joined);
    }
}

static void observe(struct ring *ring, const struct cuflight_event *record, uint64_t count,
                    uint64_t total_ns)
{
    history_observe(ring, record, count, total_ns);
    triggers_observe(ring, record);
}

/* ThreadSanitizer ends a process that starts a thread after a fork from one with threads. */
static bool sanitizer_forbids_threads(void)
{
    struct process_status status;
    return thread_sanitizer_is_the_programs() && process_status_read(&status) && status.is_forked &&
           !strstr(getenv("TSAN_OPTIONS") ?: "", "die_after_fork=0");
}

static int open_ring(struct ring **ring, struct cuflight_error *error)
{
    /* Static, as the caller's stack may be small; the start lock guards them. */
    static struct identity identity;
    static char path[PATH_MAX];
    if (sanitizer_forbids_threads())
        return error_set(error, ENOTSUP,
                         "ThreadSanitizer allows a forked process no threads without "
                         "TSAN_OPTIONS=die_after_fork=0");
    identity_read(&identity, tracer_settings.labels);
    int status = ring_name_expand(tracer_settings.output, &identity.name, path, error);
    if (status < 0)
        return status;
    struct ring_config config = {
        .path = path,
        .size_bytes = tracer_settings.size_bytes,
        .min_free_bytes = tracer_settings.min_free_bytes,
        .group_readable = tracer_settings.group_readable,
        .sync_interval_ns = tracer_settings.sync_interval_ns,
        .tick_ns = tracer_tick_ns(),
        .resting_tick_ns = tick_resting_interval_ns(),
        .identity = &identity.header,
        .tick = tick_run,
        .observe = tracer_settings.triggers.count ? observe : history_observe,
        .reserve = note_mapping,
        .make_room = pruner_make_room,
    };
    /* First the flusher: it shares the program's descriptors, so it is the one that can end the
     * process if the program's threads all leave. */
    if ((status = flusher_start(error)) < 0)
        return status;
    pruner_expect();
    if ((status = ring_open(ring, &config, error)) < 0)
        flusher_cancel();
    mapping.inherited = false;
    return status;
}

/* A forked child inherits the handlers, and need not repeat what its parent has said. */
static void start_once_in_process(void)
{
    static bool has_handlers, has_warned;
    struct ring *ring = NULL;
    struct cuflight_error error;
    tracer->pid = getpid();
    if (open_ring(&ring, &error) < 0) {
        tracer->failed = true;
        if (!has_warned)
            warning_print("%s; the program runs untraced", error.message);
        has_warned = true;
        return;
    }
    triggers_start(ring);
    pausing_start();
    capture_start(ring);
    keep_reachable(ring); /* for a forked child, which has a copy but does not use it */
    tracer->ring = ring;
    if (has_handlers)
        return;
    has_handlers = true;
    stop_signals_install();
    faults_install();
    ending_install(triggers_finish);
    if (ring_opening_warning(ring))
        warning_print("%s", ring_opening_warning(ring));
    triggers_warn_of_unusable();
    if (settings_problem.message[0])
        warning_record(ENTRY_WARNING, "%s; using the default", settings_problem.message);
}

static void start(void)
{
    struct saved_thread_state saved;
    thread_state_save(&saved);
    lock_acquire(start_lock, LOCK_START);
    bool is_first = !tracer->ring && !tracer->failed;
    if (is_first)
        start_once_in_process();
    lock_release(start_lock, LOCK_START);
    if (is_first && tracer->ring) {
        sources_start(tracer->ring, START_WITH_RING);
        ring_tick_now(tracer->ring);
        pruner_wait_at_start();
    }
    thread_state_restore(&saved);
}

static _Atomic bool initialised;

static void init_once(void)
{
    if (!tracer_prepare(start))
        return;
    all_sources = source_table;
    warning_init();
    settings_init(&tracer_settings);
    settings_read_environment(&tracer_settings, &settings_problem);
    make_output_absolute();
    clock_choose(!tracer_settings.system_clock);
    pthread_atfork(NULL, NULL, after_fork_in_child);
    initialised = true;
}

bool tracer_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (initialised)
        return true;
    struct saved_thread_state saved;
    thread_state_save(&saved);
    pthread_once(&once, init_once);
    thread_state_restore(&saved);
    return initialised;
}
