/*
 * C++ symbols, made readable. A few hundred crafted bytes can make libiberty's demangler overflow
 * any stack or run for years, so it works in a child process, under limits.
 */
#pragma once

#include "base/array.h"

#include <sys/types.h>

#define DEMANGLED_MAX_BYTES (1024 * KIB)

/* Zeroed memory is a demangler that has not started its child yet. */
struct demangler {
    pid_t child;
    int socket;
    unsigned deaths;
};

void demangler_fini(struct demangler *demangler);

static inline bool is_mangled(const char *symbol)
{
    return symbol[0] == '_' && symbol[1] == 'Z';
}

/* Appends the demangled symbol, with no NUL. False, with nothing appended, for what is not a C++
 * symbol or is past the limits. */
bool demangle(struct demangler *demangler, byte_array *output, const char *symbol, size_t length);

/* Finds the outermost name in a symbol that is not demangled, and so has no return type in front:
 * "ns" for `void ns::gemm<float>()`, and "std::" for the standard library. The rest of the symbol
 * follows the name, so compare only its start. A C symbol is its own outermost name. */
const char *outermost_name(const char *symbol);

/* Finds the bare function name in a demangled one: "gemm" in "void ns::gemm<float>(float*)". */
const char *function_name(const char *demangled, size_t *length);

/* Some functions only wrap a kernel, so their name tells nothing. For such a result of
 * function_name, in a text that ends with a NUL, finds the bare name of its first template
 * argument: "Gemm" in "cutlass::Kernel2<ns::Gemm<float>>". Null for any other function. */
const char *wrapped_name(const char *function, size_t function_length, size_t *length);
