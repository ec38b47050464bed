#include "tracer/stacks/walker.h"

#include "base/hash.h"
#include "tracer/stacks/text.h"

#include <sys/mman.h>

#define NATIVE_LINE_MAX_BYTES 40
#define PYTHON_TEXT_MAX_BYTES                                                                      \
    (STACK_TEXT_MAX_BYTES - STACK_NATIVE_FRAMES_MAX * NATIVE_LINE_MAX_BYTES)

void *map_zeroed(size_t size_bytes)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size_bytes, MADV_NOHUGEPAGE);
    return memory;
}

void walker_begin(struct walker *walker, module_sink *sink, void *sink_context)
{
    struct modules *modules = &walker->unwinder.modules;
    walker->sink = sink;
    walker->sink_context = sink_context;
    modules->round = modules->round + 1 ?: 1;
    walker_forget_code(walker);
    memory_open(&walker->memory);
}

void walker_end(struct walker *walker)
{
    memory_close(&walker->memory);
}

void walker_start_stack(struct walker *walker)
{
    walker->length = walker->caveats = 0;
    memory_forget(&walker->memory);
}

/* --- Python frames. --- */

void walker_forget_code(struct walker *walker)
{
    memo_clear(&walker->code);
    memo_clear(&walker->lines);
    walker->line_bytes = 0;
}

static bool add_python_frame(struct walker *walker, const struct python *python,
                             struct python_position position, enum thread_motion motion)
{
    uint64_t key = hash_mix(hash_mix(0, position.code), (uint64_t)position.offset) | 1;
    uint64_t found = memo_get(&walker->lines, key);
    if (!found) {
        if (walker->line_bytes + STACK_LINE_MAX_BYTES > sizeof walker->line_texts)
            walker_forget_code(walker);
        size_t length =
            python_write_frame(python, &walker->memory, position, motion == THREAD_IS_RUNNING,
                               walker->line_texts + walker->line_bytes);
        if (!length)
            return false;
        found = walker->line_bytes << 16 | length;
        walker->line_bytes += length;
        memo_put(&walker->lines, key, found);
    }
    size_t length = (uint16_t)found;
    if (walker->length + length > PYTHON_TEXT_MAX_BYTES)
        return false;
    memcpy(walker->text + walker->length, walker->line_texts + (found >> 16), length);
    walker->length += length;
    return true;
}

void walker_add_python(struct walker *walker, const struct python *python, uintptr_t top_frame,
                       enum thread_motion motion)
{
    struct python_frames *frames = &walker->python;
    walker->memory.trusted = motion == THREAD_IS_CALLER;
    python_read_frames(python, &walker->memory, top_frame,
                       motion == THREAD_IS_STILL ? &walker->code : NULL, frames);
    if (motion == THREAD_IS_RUNNING) /* the kept pages may be older than the code in them */
        memory_forget(&walker->memory);
    size_t added = 0;
    while (added < frames->count && add_python_frame(walker, python, frames->items[added], motion))
        added++;
    walker->memory.trusted = false;
    walker->caveats |= frames->is_cut || added < frames->count ? CUFLIGHT_PYTHON_CUT : 0;
}

/* --- Native frames. --- */

static uint64_t id_of(struct walker *walker, struct module *module)
{
    if (module->id)
        return module->id;
    struct cuflight_name path = {walker->path};
    struct cuflight_event descriptor = {.kind = CUFLIGHT_MODULE, .name = &path};
    module_describe(module, &walker->memory, &descriptor.module, walker->path);
    path.length = strlen(walker->path);
    /* The sink may have waited in vain for a lock, so only the next walker_begin tries again. */
    if (walker->sink && !walker->sink(walker->sink_context, &descriptor))
        walker->sink = NULL;
    if (!walker->sink)
        module->id = 0;
    return descriptor.module.id;
}

static void write_native_frames(struct walker *walker)
{
    const uintptr_t own_code = (uintptr_t)write_native_frames;
    bool is_past_tracer = false;
    for (size_t i = 0; i < walker->native.count; i++) {
        uintptr_t pc = walker->native.pcs[i];
        struct module *module = modules_find(&walker->unwinder.modules, &walker->memory, pc);
        is_past_tracer |= !module || own_code < module->code_start || own_code >= module->code_end;
        if (!is_past_tracer)
            continue;
        char *at = stpcpy(walker->text + walker->length, "N\t");
        at = put_number(at, module ? id_of(walker, module) : 0, 16);
        *at++ = '\t';
        at = put_number(at, module ? pc - module->bias : pc, 16);
        *at++ = '\n';
        walker->length = (size_t)(at - walker->text);
    }
}

void walker_add_native(struct walker *walker, struct registers registers)
{
    /* Naming a frame may show that its module was unloaded, and so that the rules were stale. */
    size_t length = walker->length;
    for (int attempt = 0; attempt < 2; attempt++) {
        walker->length = length;
        unwind(&walker->unwinder, &walker->memory, registers, &walker->native);
        write_native_frames(walker);
        if (!unwinder_forget_unloaded(&walker->unwinder))
            break;
    }
    walker->caveats |= walker->native.is_cut ? CUFLIGHT_NATIVE_CUT : 0;
}
