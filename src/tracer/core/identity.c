#include "tracer/core/identity.h"

#include "base/hash.h"
#include "host/small_file.h"
#include "settings/launchers.h"
#include "settings/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define COMMAND_MAX_BYTES 1024
#define VALUE_MAX_BYTES 256
#define FLAG_FORKED_WITHOUT_EXEC 0x40 /* the kernel's PF_FORKNOEXEC */

bool process_status_read(struct process_status *status)
{
    enum {
        STATE = 3,
        FLAGS = 9,
        THREADS = 20,
        START = 22
    };
    char text[1024];
    small_file_read("/proc/self", "stat", text, sizeof text);
    const char *at = strrchr(text, ')'); /* the name before it may hold anything */
    for (int field = STATE; at && (at = strchr(at, ' ')); field++) {
        at++;
        if (field == STATE)
            status->state = *at;
        if (field == FLAGS)
            status->is_forked = strtoul(at, NULL, 10) & FLAG_FORKED_WITHOUT_EXEC;
        if (field == THREADS)
            status->thread_count = strtol(at, NULL, 10);
        if (field == START) {
            status->start_ticks = strtoull(at, NULL, 10);
            return true;
        }
    }
    return false;
}

static void add_attribute(struct identity *identity, const char *key, const char *value,
                          size_t max_bytes)
{
    size_t length = value ? strnlen(value, max_bytes) : 0, bytes = strlen(key) + length + 2;
    if (length == 0 || identity->attribute_bytes + bytes + 3 > sizeof identity->header.attributes)
        return;
    memcpy(stpcpy(identity->header.attributes + identity->attribute_bytes, key) + 1, value, length);
    identity->attribute_bytes += bytes;
}

static const char *text_in(const char *variable)
{
    const char *text = variable ? getenv(variable) : NULL;
    return text ? text : "";
}

static int number_in(const char *variable)
{
    const char *text = text_in(variable);
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 10 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

/* Slurm calls its batch script task 0 of the whole allocation, though it is in no step. */
static int rank_from(const struct launcher *launcher)
{
    bool in_batch_script = strcmp(launcher->rank, "SLURM_PROCID") == 0 &&
                           strcmp(text_in("ENVIRONMENT"), "BATCH") == 0 && !getenv("SLURM_STEP_ID");
    return in_batch_script ? -1 : number_in(launcher->rank);
}

/* A launcher further out fills in what a nearer one leaves unsaid, if they agree on the rank. */
static void add_rank(struct identity *identity)
{
    const char *rank = NULL, *world_size = NULL, *local_rank = NULL;
    for (const struct launcher *at = launchers; at->rank; at++) {
        if (rank_from(at) < 0 || (rank && rank_from(at) != number_in(rank)))
            continue;
        rank = at->rank;
        if (!world_size && number_in(at->world_size) > number_in(rank))
            world_size = at->world_size;
        if (!local_rank && number_in(at->local_rank) >= 0)
            local_rank = at->local_rank;
    }
    identity->name.rank = number_in(rank);
    add_attribute(identity, "rank", text_in(rank), VALUE_MAX_BYTES);
    add_attribute(identity, "world_size", text_in(world_size), VALUE_MAX_BYTES);
    add_attribute(identity, "local_rank", text_in(local_rank), VALUE_MAX_BYTES);
}

static void add_job(struct identity *identity)
{
    for (size_t i = 0; job_variables[i]; i++) {
        const char *job = text_in(job_variables[i]);
        if (*job && strcmp(job, "none") != 0) { /* torchrun's id when it was given none */
            add_attribute(identity, "job", job, VALUE_MAX_BYTES);
            return;
        }
    }
}

/* What tells the processes of one service from their neighbours. */
static void add_relations(struct identity *identity)
{
    char text[4096];
    snprintf(text, sizeof text, "%ld", (long)getpgrp());
    add_attribute(identity, "process_group", text, sizeof text);
    if (!small_file_read("/proc/self", "cgroup", text, sizeof text))
        return;
    snprintf(text, sizeof text, "%016" PRIx64, hash_bytes(text, strlen(text), 0));
    add_attribute(identity, "cgroup_hash", text, sizeof text);
}

static void add_labels(struct identity *identity, const char *labels)
{
    for (struct label label; labels_next(&labels, &label);) {
        char key[sizeof LABEL_PREFIX + LABELS_MAX_BYTES];
        snprintf(key, sizeof key, LABEL_PREFIX "%.*s", (int)label.key_length, label.key);
        add_attribute(identity, key, label.value, label.value_length);
    }
}

static void add_command(struct identity *identity)
{
    char text[COMMAND_MAX_BYTES] = "";
    small_file_read("/proc/self", "cmdline", text, sizeof text);
    size_t length = sizeof text;
    while (length > 0 && text[length - 1] == '\0')
        length--;
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\0')
            text[i] = ' ';
    add_attribute(identity, "command", text, sizeof text);
}

/* The C library's short name points into argv[0], after its last slash. A process that renames
 * itself writes its title over argv[0], and that pointer is then into the middle of the title.
 * After a buffer overrun, the name may have no end. */
const char *identity_program(void)
{
    const char *whole = program_invocation_name, *name = program_invocation_short_name;
    size_t offset = (uintptr_t)name - (uintptr_t)whole;
    if (offset > 0 && offset < PATH_MAX && (strnlen(whole, offset) < offset || name[-1] != '/'))
        name = whole;
    return *name ? name : "program";
}

void identity_read(struct identity *identity, const char *labels)
{
    memset(identity, 0, sizeof *identity);
    struct file_header *header = &identity->header;
    header->pid = (uint32_t)getpid();
    header->parent_pid = (uint32_t)getppid();
    const char *run = getenv(VARIABLE_RUN);
    header->run_id = run ? strtoull(run, NULL, 16) : 0;
    struct stat pid_namespace;
    if (stat("/proc/self/ns/pid", &pid_namespace) == 0)
        header->pid_namespace = pid_namespace.st_ino;
    struct process_status status;
    if (process_status_read(&status))
        header->start_ticks = status.start_ticks;

    gethostname(identity->host, sizeof identity->host - 1);
    const char *program = identity_program();
    identity->name = (struct ring_name_parts){program, identity->host, header->pid, -1};

    char boot_id[37];
    small_file_read("/proc/sys/kernel/random", "boot_id", boot_id, sizeof boot_id);
    add_attribute(identity, "host", identity->host, VALUE_MAX_BYTES);
    add_attribute(identity, "boot_id", boot_id, sizeof boot_id);
    add_attribute(identity, "program", program, VALUE_MAX_BYTES);
    add_attribute(identity, "cuflight", CUFLIGHT_VERSION, VALUE_MAX_BYTES);
    add_rank(identity);
    add_job(identity);
    add_relations(identity);
    add_labels(identity, labels);
    add_command(identity);
}
