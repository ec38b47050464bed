#include "tracer/stacks/unwind.h"

#include "tracer/stacks/search.h"

#define START_CODE_MAX_BYTES 64

bool unwinder_forget_unloaded(struct unwinder *unwinder)
{
    if (unwinder->unloads == unwinder->modules.unloads)
        return false;
    unwinder->unloads = unwinder->modules.unloads;
    memo_clear(&unwinder->rules);
    return true;
}

static struct frame_rule look_up(struct unwinder *unwinder, struct memory *memory, uintptr_t pc)
{
    const struct module *module = modules_find(&unwinder->modules, memory, pc);
    struct frame_rule rule = {.base = FRAME_UNKNOWN};
    if (module)
        rule = eh_frame_find(module, memory, pc, &(uintptr_t){0});
    if (rule.base == FRAME_UNKNOWN && !(module && module->is_nvidias) &&
        is_signal_return(memory, pc + 1))
        rule.base = FRAME_OF_SIGNAL;
    /* A program for aarch64 that was linked with an old C library has no table for its start. */
    if (rule.base == FRAME_UNKNOWN && pc - program_start.entry < START_CODE_MAX_BYTES)
        rule.base = FRAME_OUTERMOST;
    return rule;
}

static struct frame_rule find_rule(struct unwinder *unwinder, struct memory *memory, uintptr_t pc)
{
    uint64_t word = memo_get(&unwinder->rules, pc);
    if (word)
        return frame_rule_unpack(word);
    struct frame_rule rule = look_up(unwinder, memory, pc);
    /* The reads may have failed only for want of a descriptor. */
    if (pc && (memory->thread || memory->pipe[0] >= 0))
        memo_put(&unwinder->rules, pc, frame_rule_pack(rule));
    return rule;
}

struct walk {
    struct modules *modules;
    struct memory *memory;
    struct registers registers;
    bool is_asleep; /* in the innermost frame of a thread whose registers came from /proc */
    bool has_searched;
};

/* 0 if it cannot be found. */
static uintptr_t find_frame_end(struct walk *walk, struct frame_rule rule)
{
    const struct registers *registers = &walk->registers;
    if (rule.base == FRAME_FROM_SP)
        return registers->sp + (uintptr_t)rule.offset;
    if (rule.base == FRAME_FROM_FP && registers->lacks_fp) {
        walk->has_searched = true;
        uintptr_t slot = search_for_return_slot(walk->modules, walk->memory, registers);
        return slot ? slot - (uintptr_t)rule.return_offset : 0;
    }
    if (rule.base == FRAME_FROM_FP)
        return registers->fp + (uintptr_t)rule.offset;
    if (rule.base == FRAME_BEHIND_FP && !registers->lacks_fp)
        return memory_word(walk->memory, registers->fp + (uintptr_t)rule.offset);
    return 0;
}

/* 0 if it cannot be found. */
static uintptr_t find_return_address(struct walk *walk, struct frame_rule rule, uintptr_t end)
{
    const struct registers *registers = &walk->registers;
    uintptr_t slot = end + (uintptr_t)rule.return_offset;
    if (end < registers->sp)
        return 0;
    if (!rule.returns_to_link)
        return slot >= registers->sp ? memory_word(walk->memory, slot) : 0;
    if (!walk->is_asleep)
        return registers->link;
    walk->has_searched = true;
    return search_for_link(walk->modules, walk->memory, registers, end);
}

/* Moves the registers to the caller's frame. */
static bool step(struct walk *walk, struct frame_rule rule)
{
    struct registers *registers = &walk->registers;
    if (rule.base == FRAME_OF_SIGNAL)
        return registers_of_context(registers, walk->memory,
                                    context_of_signal_frame(registers->sp));
    uintptr_t end = find_frame_end(walk, rule);
    uintptr_t return_address = without_signature(find_return_address(walk, rule, end));

    if (rule.saved_fp == FP_IN_FRAME || (rule.saved_fp == FP_AT_FP && !registers->lacks_fp)) {
        uintptr_t slot =
            rule.saved_fp == FP_AT_FP ? registers->fp : end + (uintptr_t)rule.fp_offset;
        registers->lacks_fp = !memory_read(walk->memory, slot, &registers->fp, WORD_BYTES);
    }
    registers->lacks_fp |= rule.saved_fp == FP_LOST;
    registers->sp = end;
    registers->pc = return_address - 1;
    registers->link = 0;
    return return_address != 0;
}

void unwind(struct unwinder *unwinder, struct memory *memory, struct registers registers,
            struct native_frames *frames)
{
    const struct frame_rule at_entry = {HAS_LINK_REGISTER ? 0 : WORD_BYTES, -WORD_BYTES,
                                        .base = FRAME_FROM_SP,
                                        .returns_to_link = HAS_LINK_REGISTER};
    struct walk walk = {&unwinder->modules, memory, registers, .is_asleep = registers.lacks_fp};
    size_t certain_count = 0;
    frames->count = 0;
    frames->inner_end = registers.sp;
    bool is_inner = true;
    for (bool more = true; more && frames->count < STACK_NATIVE_FRAMES_MAX;) {
        uintptr_t pc = frames->pcs[frames->count++] = walk.registers.pc;
        certain_count += !walk.has_searched;
        struct frame_rule rule = find_rule(unwinder, memory, pc);
        frames->is_cut = rule.base != FRAME_OUTERMOST;
        /* A call through a bad pointer has left only its return address. */
        if (rule.base == FRAME_UNKNOWN && frames->count == 1 && !memory_is_readable(memory, pc))
            rule = at_entry;
        more = frames->is_cut && step(&walk, rule);
        walk.is_asleep = false;
        is_inner &= more && frames->count <= 2 && rule.base != FRAME_OF_SIGNAL;
        if (is_inner)
            frames->inner_end = walk.registers.sp;
    }
    /* A search may have found what an earlier call left on the stack. Its result counts only if
     * the walk got from there to the outermost frame, or to the limit. */
    if (frames->is_cut && frames->count < STACK_NATIVE_FRAMES_MAX)
        frames->count = certain_count;
}
