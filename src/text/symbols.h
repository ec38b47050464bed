/*
 * Names the function of a native frame, from the symbol table of the module's file on this machine.
 * A file is used only if it is the one that the process ran: it must have the same build id, or
 * without one the same size and time. Otherwise a frame has no name, and is shown by its module and
 * offset. Paths come from rings, so anything but a regular ELF file of sane size is refused.
 */
#pragma once

#include "base/hash_map.h"
#include "text/demangle.h"

#include <cuflight/reader.h>

enum symbol_status {
    SYMBOL_FOUND,
    SYMBOL_NOT_LISTED,   /* the file is right, but it is stripped of this function's name */
    SYMBOL_NO_MODULE,    /* the code was in no file */
    SYMBOL_FILE_MISSING, /* or it cannot be read as an ELF file */
    SYMBOL_FILE_CHANGED,
};

/* The texts are the user's, and last until symbols_fini. */
struct symbol {
    enum symbol_status status;
    const char *function;    /* demangled if it is C++; null unless it was found */
    uint64_t offset;         /* of the frame in that function */
    const char *linker_name; /* as the symbol table has it; null unless it was found */
};

/* The tables read so far. Each file is read once. Zeroed memory is an empty set. */
struct symbols {
    struct hash_map files;
    struct demangler demangler;
};

struct symbol symbols_find(struct symbols *symbols, const struct cuflight_native_frame *frame);
void symbols_fini(struct symbols *symbols);

#define TYPE_NAME_BYTES 512

/* Turns the mangled type of a C++ exception into "std::out_of_range". Returns `buffer`. */
const char *symbols_type_name(struct symbols *symbols, const char *mangled, char *buffer,
                              size_t size_bytes);
