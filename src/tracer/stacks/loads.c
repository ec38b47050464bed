#include "tracer/stacks/loads.h"

#include <dlfcn.h>
#include <link.h>

struct load_counts load_counts;

struct loader_state {
    const uint64_t *words;
    size_t count;
};

/* The loader's lock is held meanwhile, so the count stands still. */
__attribute__((no_sanitize("thread"))) static int find_counts(struct dl_phdr_info *library,
                                                              size_t size, void *argument)
{
    (void)size;
    const struct loader_state *state = argument;
    for (size_t i = 0; i < state->count && load_counts.count < LOAD_COUNTS_MAX; i++)
        if (state->words[i] == library->dlpi_adds)
            load_counts.words[load_counts.count++] = &state->words[i];
    return 1;
}

void loads_prepare(void)
{
    const uint64_t *words = dlsym(RTLD_DEFAULT, "_rtld_global");
    const ElfW(Sym) *symbol = NULL;
    if (words && dladdr1(words, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        dl_iterate_phdr(find_counts,
                        &(struct loader_state){words, symbol->st_size / sizeof *words});
    dlerror(); /* the program must not find our failure there */
}
