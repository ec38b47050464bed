/*
 * Says which program or shared library an address is in. It follows the loader's list without the
 * loader's lock, which dl_iterate_phdr would take: a child that is forked while another thread
 * holds that lock hangs in its next dlopen or C++ exception. All of it is safe in a signal handler.
 */
#pragma once

#include "tracer/stacks/memory.h"

#include <cuflight/event.h>

#define MODULES_MAX 2048
#define MODULE_PATH_BYTES 1024

struct module {
    uintptr_t code_start, code_end;
    uintptr_t bias;         /* an address in the process, less the same address in the file */
    uintptr_t unwind_index; /* its .eh_frame_hdr, or 0 */
    uintptr_t headers, header_count;
    uintptr_t link;       /* its entry in the loader's list */
    uint64_t fingerprint; /* of that entry, its name and the file's first bytes */
    uint64_t id;          /* 0 until it has been described */
    uint32_t checked_round;
    bool is_nvidias;
};

/* Zeroed memory is an empty table. */
struct modules {
    /* Raise it to have each module checked again, on its next use, for having been unloaded. */
    uint32_t round;
    uint32_t scanned_round;
    uint32_t unloads; /* rises when one was unloaded; what was learnt of addresses is then void */
    size_t count;
    struct module items[MODULES_MAX];
};

/* What the kernel told the program at its start. The original is at the top of the main thread's
 * stack, where a buffer overrun destroys it. */
extern struct program_start {
    uintptr_t headers, header_count, entry, stack_top;
} program_start;

/* Fills that in, and finds the loader's list. Call it before the rest, and not in a signal handler.
 */
void modules_prepare(void);

/* Null if the address is not in a module's code. Valid until the next call. */
struct module *modules_find(struct modules *modules, struct memory *memory, uintptr_t address);

/* Checks each module that has been described. */
void modules_check(struct modules *modules, struct memory *memory);

/* Sets the module's id, and fills in its descriptor and its path. */
void module_describe(struct module *module, struct memory *memory, struct cuflight_module *facts,
                     char path[static MODULE_PATH_BYTES]);

/* The path of a loaded library whose file name starts with `prefix`. */
bool modules_find_named(struct modules *modules, struct memory *memory, const char *prefix,
                        char path[static MODULE_PATH_BYTES]);
