/* What a ring that was made from another tool's trace cannot show. */
#pragma once

#include <cuflight/reader.h>
#include <string.h>

#define ATTRIBUTE_IMPORTED_IN_PART "imported_in_part"

static inline bool import_has_attribute(const struct cuflight_process *process, const char *key,
                                        const char *value)
{
    const char *found = process->ending.imported ? cuflight_process_attribute(process, key) : NULL;
    return found && strcmp(found, value) == 0;
}

/* PyTorch writes GPU work a buffer at a time, and the buffers in no order. So a file that is cut
 * short can lack work from any time, and a gap or a step in it proves nothing. */
static inline bool process_is_imported_in_part(const struct cuflight_process *process)
{
    return import_has_attribute(process, ATTRIBUTE_IMPORTED_IN_PART, "1");
}

static inline bool trace_is_imported_in_part(const struct cuflight_trace *trace)
{
    for (size_t i = 0; i < cuflight_trace_process_count(trace); i++)
        if (process_is_imported_in_part(cuflight_trace_process(trace, i)))
            return true;
    return false;
}
