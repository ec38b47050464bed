#include "read/python_tables.h"

#include "args/message.h"
#include "export/frames/frames.h"
#include "read/output.h"
#include "read/reading.h"

#include <fcntl.h>

static int write_tables(const struct reading *reading, const char *step_glob)
{
    struct output output;
    if (output_open(&output, "-", false) != STATUS_OK)
        return STATUS_FAILED;
    fcntl(output.fd, F_SETPIPE_SZ, (int)MIB); /* so that Python and this process work at once */
    struct export_job job = {reading->trace, reading->filter, .sink = &output.sink};
    struct cuflight_error error;
    if (export_frames(&job, step_glob, &error) == 0)
        return output_commit(&output);
    output_discard(&output);
    return fail("%s", error.message);
}

static int run(const struct arguments *arguments)
{
    struct reading reading;
    int status = reading_open(&reading, arguments);
    if (status != STATUS_OK)
        return status;
    status = write_tables(&reading, option_value(arguments, "iteration"));
    reading_close(&reading);
    return status;
}

static const struct option_spec options[] = {
    {"iteration", 0, "GLOB", "the range that is one step", "a guess"},
    {0},
};

const struct command python_tables_command = {
    .name = "--python-tables",
    .summary = "write the tables of cuflight.read",
    .usage = "[PATH]... [OPTION]...",
    .description = "Writes a trace in a format that is private to the Python module.",
    .examples = "python -c 'import cuflight; print(cuflight.read().operations)'",
    .options = options,
    .shared_options = reading_options,
    .run = run,
    .is_private = true,
};
