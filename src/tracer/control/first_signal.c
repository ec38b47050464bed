#include "tracer/control/first_signal.h"

#include "tracer/control/signal_chain.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

struct fatal_signal fatal_signal_of(int number, const siginfo_t *info, const ucontext_t *context)
{
    struct fatal_signal signal = {number, info ? info->si_code : 0, .context = context};
    if (signal.code > 0)
        signal.address = (uintptr_t)info->si_addr;
    else if (info && (signal.code == SI_USER || signal.code == SI_TKILL || signal.code == SI_QUEUE))
        signal.sender = info->si_pid;
    return signal;
}

/* The frames of the reporter's handler and of raise take less than this. */
#define SEARCH_BYTES 1024

static bool is_mapped(uint64_t address)
{
    unsigned char resident;
    uint64_t page = align_down(address, (uint64_t)getpagesize());
    return mincore((void *)(uintptr_t)page, 1, &resident) == 0 || errno != ENOMEM;
}

static void describe_page_fault(struct fatal_signal *signal, uint64_t address)
{
    if (signal->number != SIGSEGV && signal->number != SIGBUS)
        return;
    signal->address = address;
    signal->code = signal->number == SIGBUS ? BUS_ADRERR
                   : is_mapped(address)     ? SEGV_ACCERR
                                            : SEGV_MAPERR;
}

/* For each processor: the start of what the kernel pushes for a handler, how to recognise it, and
 * what it says of the trap. The kernel gives a handler like faulthandler's no siginfo. */
#ifdef __x86_64__

/* The kernel stores the floating-point state just after the context. */
#define SIGNAL_FRAME_MAX_BYTES 1024
#define STACK_POINTER gregs[REG_RSP]

enum trap {
    TRAP_INVALID_OPCODE = 6,
    TRAP_GENERAL_PROTECTION = 13,
    TRAP_PAGE_FAULT = 14,
};

struct signal_frame {
    void (*restorer)(void);
    unsigned long flags; /* the ucontext_t starts here */
    void *link;
    stack_t stack;
    mcontext_t registers;
    uint64_t mask;
};

static bool has_same_trap(const struct signal_frame *frame, uintptr_t address,
                          const struct fatal_signal *signal)
{
    const greg_t *then = frame->registers.gregs, *now = signal->context->uc_mcontext.gregs;
    return frame->restorer && frame->restorer == signal_chain_current(signal->number).sa_restorer &&
           (uintptr_t)frame->registers.fpregs - address < SIGNAL_FRAME_MAX_BYTES &&
           then[REG_TRAPNO] == now[REG_TRAPNO] && then[REG_CR2] == now[REG_CR2];
}

static void describe_trap(struct fatal_signal *signal, const struct signal_frame *frame)
{
    const greg_t *registers = frame->registers.gregs;
    greg_t trap = registers[REG_TRAPNO];
    if (trap == TRAP_PAGE_FAULT) {
        describe_page_fault(signal, (uint64_t)registers[REG_CR2]);
    } else if (trap == TRAP_GENERAL_PROTECTION && signal->number == SIGSEGV) {
        signal->code = SI_KERNEL;
    } else if (trap == TRAP_INVALID_OPCODE && signal->number == SIGILL) {
        signal->address = (uint64_t)registers[REG_RIP];
        signal->code = ILL_ILLOPN;
    }
}

#else

#define STACK_POINTER sp

enum exception_class {
    INSTRUCTION_ABORT = 0x20,
    DATA_ABORT = 0x24,
};

struct signal_frame {
    siginfo_t unfilled;
    unsigned long flags; /* the ucontext_t starts here */
    void *link;
    stack_t stack;
    uint64_t mask, more_mask[15];
    _Alignas(16) uint64_t fault_address;
    uint64_t registers[34];
    struct fpsimd_context floating_point;
    struct esr_context syndrome; /* only if the thread has faulted */
};

static bool has_same_trap(const struct signal_frame *frame, uintptr_t address,
                          const struct fatal_signal *signal)
{
    (void)address;
    return frame->floating_point.head.magic == FPSIMD_MAGIC &&
           frame->fault_address == signal->context->uc_mcontext.fault_address;
}

static void describe_trap(struct fatal_signal *signal, const struct signal_frame *frame)
{
    uint64_t class = frame->syndrome.esr >> 26 & 0x3f;
    if (frame->syndrome.head.magic == ESR_MAGIC &&
        (class == INSTRUCTION_ABORT || class == DATA_ABORT))
        describe_page_fault(signal, frame->fault_address);
}

#endif

/* The frame of a handler for another signal would have left that signal blocked. */
static bool has_same_mask(const struct signal_frame *frame, const struct fatal_signal *signal)
{
    uint64_t mask_now, own_bit = UINT64_C(1) << (signal->number - 1);
    memcpy(&mask_now, &signal->context->uc_sigmask, sizeof mask_now);
    return (frame->mask | own_bit) == (mask_now | own_bit);
}

void first_signal_find(struct fatal_signal *signal)
{
    if (signal->code != SI_TKILL || signal->sender != getpid())
        return;
    uintptr_t from = (uintptr_t)signal->context->uc_mcontext.STACK_POINTER;
    for (uintptr_t at = align_up(from, 8); at < from + SEARCH_BYTES; at += 8) {
        struct signal_frame frame;
        /* The stack may end here, and a sanitizer would object to a plain read. */
        struct iovec to = {&frame, sizeof frame}, source = {(void *)at, sizeof frame};
        if (process_vm_readv(gettid(), &to, 1, &source, 1, 0) != sizeof frame)
            return;
        if (!frame.link && has_same_trap(&frame, at, signal) && has_same_mask(&frame, signal)) {
            const ucontext_t *outer =
                (const ucontext_t *)(at + offsetof(struct signal_frame, flags));
            *signal = (struct fatal_signal){signal->number, .context = outer};
            describe_trap(signal, &frame);
            return;
        }
    }
}
