/*
 * Finds in a module's unwind tables (.eh_frame, which the processor's ABI and DWARF define) how to
 * get from one instruction to its function's caller. It follows only the stack pointer, the frame
 * pointer and the return address, which is enough for what compilers make.
 */
#pragma once

#include "tracer/stacks/modules.h"
#include "tracer/stacks/processor.h"

/* Where the frame ends: DWARF's canonical frame address. */
enum frame_base {
    FRAME_UNKNOWN = 1,
    FRAME_FROM_SP,
    FRAME_FROM_FP,
    FRAME_BEHIND_FP, /* it is stored at that offset from the frame pointer: a realigned stack */
    FRAME_OF_SIGNAL, /* the kernel made it, and it holds a ucontext_t */
    FRAME_OUTERMOST,
};

/* Where the caller's frame pointer is. */
enum saved_fp {
    FP_UNCHANGED,
    FP_IN_FRAME, /* at fp_offset from the frame's end */
    FP_AT_FP,
    FP_LOST,
};

struct frame_rule {
    int32_t offset;                   /* of the frame's end, from its base */
    int32_t return_offset, fp_offset; /* from the frame's end */
    uint8_t saved_fp, base;
    bool returns_to_link; /* and so has no return_offset */
};

/* A rule in one word, for a memo. Every rule that eh_frame_find gives fits, and none packs to 0. */
uint64_t frame_rule_pack(struct frame_rule rule);
struct frame_rule frame_rule_unpack(uint64_t word);

/* Also gives the start of the function, if the rule is known. Safe in a signal handler. */
struct frame_rule eh_frame_find(const struct module *module, struct memory *memory, uintptr_t pc,
                                uintptr_t *function);
