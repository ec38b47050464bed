/* Where one build of CPython keeps what a stack needs. tools/python_offsets.py makes the table. */
#pragma once

#include "base/base.h"

/* The members are offsets in the structure that their name starts with. Those marked optional are
 * 0 in the versions that lack them. */
struct python_layout {
    uint16_t minor_version, free_threaded;

    uint16_t object_type, type_object_bytes;
    uint16_t
        code_bytes; /* the size of a code object, which tells the builds of one version apart */

    uint16_t thread_next, thread_id;
    uint16_t thread_c_frame; /* optional; `thread_frame` is then an offset in what it points to */
    uint16_t thread_root_c_frame; /* optional: what it points to while no Python runs */
    uint16_t thread_frame;

    uint16_t frame_previous, frame_code;
    uint16_t frame_position;          /* a number before 3.11, and then a pointer */
    uint16_t frame_owner, frame_copy; /* optional: who made it, and which bytecode it runs */
    uint16_t owner_generator, owner_first_hidden; /* values of frame_owner */

    uint16_t code_name, code_file, code_first_line, code_lines;
    uint16_t code_instructions, code_first_traced, code_version, code_copies; /* optional */
    uint16_t copies_entries;                                                  /* optional */

    uint16_t bytes_size, bytes_data;
    uint16_t string_length, string_state, string_ascii_data, string_wide_data;
    uint16_t state_kind_bit, state_compact_bit, state_ascii_bit;
    uint16_t type_hash, string_hash, bytes_hash; /* only where code_version is lacking */
};
