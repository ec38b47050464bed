/* All that unwinding needs to know of x86-64 and of aarch64. Safe in a signal handler. */
#pragma once

#include "tracer/stacks/memory.h"

#define WORD_BYTES ((int32_t)sizeof(uintptr_t))

/* `pc` is an address inside the instruction that the frame is at; for a caller, inside its call. */
struct registers {
    uintptr_t pc, sp, fp;
    uintptr_t link; /* aarch64's link register, or 0 if it is not known */
    bool lacks_fp;
};

/* The numbers are DWARF's. A call leaves its return address in the link register, if there is one,
 * and otherwise in the last word of the new frame. */
#ifdef __x86_64__
#define REGISTER_FP 6
#define REGISTER_SP 7
#define REGISTER_RETURN 16
#define HAS_LINK_REGISTER false
#else
#define REGISTER_FP 29
#define REGISTER_SP 31
#define REGISTER_RETURN 30
#define HAS_LINK_REGISTER true
#endif

/* They are valid until the function that calls this returns. */
static inline __attribute__((always_inline)) struct registers registers_here(void)
{
    uintptr_t pc, sp, fp;
#ifdef __x86_64__
    __asm__ volatile("mov %%rbp, %0; mov %%rsp, %1; lea 0(%%rip), %2; nop"
                     : "=a"(fp), "=c"(sp), "=d"(pc));
#else
    /* Claiming the link register makes the compiler save the return address before this. */
    __asm__ volatile("mov %0, x29; mov %1, sp; adr %2, ." : "=r"(fp), "=r"(sp), "=r"(pc) : : "x30");
#endif
    return (struct registers){pc, sp, fp};
}

/* A return address without the signature that aarch64's pointer authentication may have added. */
static inline uintptr_t without_signature(uintptr_t return_address)
{
#ifdef __x86_64__
    return return_address;
#else
    register uintptr_t link __asm__("x30") = return_address;
    __asm__("hint 7" : "+r"(link)); /* XPACLRI, which older processors ignore */
    return link;
#endif
}

/* From the ucontext_t at that address. False if it cannot be read. */
bool registers_of_context(struct registers *registers, struct memory *memory, uintptr_t context);

/* The address of the ucontext_t in the frame that the kernel made for a signal's handler. */
uintptr_t context_of_signal_frame(uintptr_t sp);

/* The next two read instructions, so they are not for NVIDIA's code. */

/* Whether a signal's handler returns to this address, where the unwind tables do not say so. */
bool is_signal_return(struct memory *memory, uintptr_t return_address);

/* The function that the instruction before this address calls, directly or through the loader's
 * tables. 0 for any other instruction. */
uintptr_t function_called_before(struct memory *memory, uintptr_t return_address);
