#include "tracer/stacks/search.h"

#define SEARCHED_BYTES (1024 * WORD_BYTES)
#define CALLER_FRAME_MAX_BYTES (64 * WORD_BYTES)
#define CALLER_CODE_MAX_BYTES (8 * KIB)
#define INSTRUCTION_BYTES 4 /* of aarch64, the one with a link register */

static const struct module *readable_module(struct modules *modules, struct memory *memory,
                                            uintptr_t address)
{
    const struct module *module = modules_find(modules, memory, address);
    return module && !module->is_nvidias ? module : NULL;
}

/* The start of the function, or 0. */
static uintptr_t function_at(struct modules *modules, struct memory *memory, uintptr_t pc)
{
    const struct module *module = modules_find(modules, memory, pc);
    uintptr_t function = 0;
    if (module)
        eh_frame_find(module, memory, pc, &function);
    return function;
}

/* If this place on the stack holds a return address, the function that was called. Otherwise 0. */
static uintptr_t function_of_slot(struct modules *modules, struct memory *memory, uintptr_t slot)
{
    uintptr_t address = without_signature(memory_word(memory, slot));
    return readable_module(modules, memory, address) ? function_called_before(memory, address) : 0;
}

uintptr_t search_for_return_slot(struct modules *modules, struct memory *memory,
                                 const struct registers *registers)
{
    uintptr_t function = function_at(modules, memory, registers->pc);
    for (uintptr_t slot = registers->sp + WORD_BYTES;
         function && slot < registers->sp + SEARCHED_BYTES && memory_is_readable(memory, slot);
         slot += WORD_BYTES)
        if (function_of_slot(modules, memory, slot) == function)
            return slot;
    return 0;
}

/* The return address of a call from `caller` to `callee`, during which the caller's own return
 * address lies `depth` bytes above the stack pointer. 0 if there is no such call. */
static uintptr_t find_call(const struct module *module, struct memory *memory, uintptr_t caller,
                           uintptr_t callee, int32_t depth)
{
    for (uintptr_t at = caller; at < caller + CALLER_CODE_MAX_BYTES; at += INSTRUCTION_BYTES) {
        if (function_called_before(memory, at + INSTRUCTION_BYTES) != callee)
            continue;
        uintptr_t function = 0;
        struct frame_rule rule = eh_frame_find(module, memory, at, &function);
        if (function != caller)
            break;
        if (rule.base != FRAME_FROM_SP || rule.offset + rule.return_offset == depth)
            return at + INSTRUCTION_BYTES;
    }
    return 0;
}

/* The sleeping function left nothing on the stack, but its caller left its own return address. */
uintptr_t search_for_link(struct modules *modules, struct memory *memory,
                          const struct registers *registers, uintptr_t frame_end)
{
    uintptr_t callee = function_at(modules, memory, registers->pc), link = 0;
    for (int32_t depth = 0; callee && !link && depth < CALLER_FRAME_MAX_BYTES;
         depth += WORD_BYTES) {
        uintptr_t caller = function_of_slot(modules, memory, frame_end + (uintptr_t)depth);
        const struct module *module = caller ? readable_module(modules, memory, caller) : NULL;
        link = module ? find_call(module, memory, caller, callee, depth) : 0;
    }
    return link;
}
