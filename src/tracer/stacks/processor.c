#include "tracer/stacks/processor.h"

#include <signal.h>
#include <ucontext.h>

#ifdef __x86_64__

bool registers_of_context(struct registers *registers, struct memory *memory, uintptr_t context)
{
    greg_t saved[NGREG];
    memory_read(memory, context + offsetof(ucontext_t, uc_mcontext.gregs), saved, sizeof saved);
    *registers = (struct registers){saved[REG_RIP], saved[REG_RSP], saved[REG_RBP]};
    return registers->sp != 0;
}

uintptr_t context_of_signal_frame(uintptr_t sp)
{
    return sp;
}

/* The C library has that code, with its unwind tables. */
bool is_signal_return(struct memory *memory, uintptr_t return_address)
{
    (void)memory, (void)return_address;
    return false;
}

/* The target of `call *offset(%rip)` or `jmp *offset(%rip)` at this address, or 0. */
static uintptr_t target_through_table(struct memory *memory, uintptr_t address, uint64_t opcode)
{
    if (memory_number(memory, address, 2) != opcode)
        return 0;
    return memory_word(memory, address + 6 + (uintptr_t)memory_int32(memory, address + 2));
}

uintptr_t function_called_before(struct memory *memory, uintptr_t return_address)
{
    const uint64_t call = 0xe8, call_indirect = 0x15ff, jump_indirect = 0x25ff;
    const uint64_t branch_target_mark = 0xfa1e0ff3, bound_prefix = 0xf2;
    if (memory_number(memory, return_address - 5, 1) != call)
        return target_through_table(memory, return_address - 6, call_indirect);
    uintptr_t target = return_address + (uintptr_t)memory_int32(memory, return_address - 4);
    uintptr_t stub = target + (memory_number(memory, target, 4) == branch_target_mark ? 4 : 0);
    stub += memory_number(memory, stub, 1) == bound_prefix;
    return target_through_table(memory, stub, jump_indirect) ?: target;
}

#else

#define LOOKED_BACK_INSTRUCTIONS 64 /* a load may come before a loop */

bool registers_of_context(struct registers *registers, struct memory *memory, uintptr_t context)
{
    struct {
        uintptr_t fp, link, sp, pc;
    } saved;
    memory_read(memory, context + offsetof(ucontext_t, uc_mcontext.regs[REGISTER_FP]), &saved,
                sizeof saved);
    *registers = (struct registers){saved.pc, saved.sp, saved.fp, saved.link};
    return registers->sp != 0;
}

uintptr_t context_of_signal_frame(uintptr_t sp)
{
    return sp + sizeof(siginfo_t);
}

bool is_signal_return(struct memory *memory, uintptr_t return_address)
{
    const uint64_t call_rt_sigreturn = 0xd4000001d2801168; /* mov x8, #139; svc #0 */
    return memory_word(memory, return_address) == call_rt_sigreturn;
}

static uintptr_t sign_extend(uint64_t value, unsigned bits)
{
    return (uintptr_t)((int64_t)(value << (64 - bits)) >> (64 - bits));
}

/* The address of the last instruction shortly before `from` that has these bits, or 0. */
static uintptr_t find_before(struct memory *memory, uintptr_t from, uint32_t mask, uint32_t bits)
{
    for (uintptr_t at = from - 4; at >= from - 4 * LOOKED_BACK_INSTRUCTIONS; at -= 4)
        if ((memory_number(memory, at, 4) & mask) == bits)
            return at;
    return 0;
}

/* The target of the branch to a register at this address, if `adrp` and `ldr` have loaded that
 * register from a table. Otherwise 0. */
static uintptr_t target_through_table(struct memory *memory, uintptr_t address, uint32_t opcode)
{
    const uint32_t load = 0xf9400000, address_of_page = 0x90000000;
    uint32_t branch = (uint32_t)memory_int32(memory, address);
    if ((branch & 0xfffffc1f) != opcode)
        return 0;
    uintptr_t load_at = find_before(memory, address, 0xffc0001f, load | (branch >> 5 & 31));
    uint32_t ldr = (uint32_t)memory_int32(memory, load_at);
    uintptr_t page_at =
        load_at ? find_before(memory, load_at, 0x9f00001f, address_of_page | (ldr >> 5 & 31)) : 0;
    if (!page_at)
        return 0;
    uint32_t adrp = (uint32_t)memory_int32(memory, page_at);
    uintptr_t pages = sign_extend((adrp >> 3 & 0x1ffffc) | (adrp >> 29 & 3), 21);
    return memory_word(memory, align_down(page_at, 4096) + pages * 4096 + (ldr >> 10 & 0xfff) * 8);
}

uintptr_t function_called_before(struct memory *memory, uintptr_t return_address)
{
    const uint32_t call = 0x94000000, call_register = 0xd63f0000, jump_register = 0xd61f0000;
    const uint32_t branch_target_mark = 0xd503245f;
    uintptr_t at = return_address - 4;
    uint32_t instruction = (uint32_t)memory_int32(memory, at);
    if ((instruction & 0xfc000000) != call)
        return target_through_table(memory, at, call_register);
    /* The loader's stubs are `adrp; ldr; add; br`. */
    uintptr_t target = at + sign_extend(instruction, 26) * 4;
    uintptr_t stub = target + (memory_number(memory, target, 4) == branch_target_mark ? 4 : 0);
    return target_through_table(memory, stub + 12, jump_register) ?: target;
}

#endif
