/*
 * For a sleeping thread, /proc gives only the stack pointer and the pc. These make up for the other
 * registers by looking up the stack for a return address that the code confirms. What they find may
 * still have been left by an earlier call. They do not look into NVIDIA's code.
 */
#pragma once

#include "tracer/stacks/eh_frame.h"

/* The place on the stack of the return address of the function that `registers` is in, or 0. For a
 * frame that needs the frame pointer, as in the C library of Ubuntu 24.04. */
uintptr_t search_for_return_slot(struct modules *modules, struct memory *memory,
                                 const struct registers *registers);

/* The return address of a function that keeps it in the link register, or 0. The C library's locks
 * sleep in such a function, and from version 2.41 on nearly all its calls do. */
uintptr_t search_for_link(struct modules *modules, struct memory *memory,
                          const struct registers *registers, uintptr_t frame_end);
