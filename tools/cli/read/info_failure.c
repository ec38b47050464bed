/* The part of `info` that says why a process failed, and which software it ran. */
#include "read/info_failure.h"

#include "model/hardware.h"
#include "read/info.h"
#include "text/escape.h"
#include "text/human.h"
#include "text/symbols.h"

#include <inttypes.h>
#include <stdio.h>

#define TEXT_LINES_MAX 5
#define LOG_LINE_BYTES 500

static const char *const outcomes[] = {
    [CUFLIGHT_EXCEPTION_LOGGED] = "was caught and logged",
    [CUFLIGHT_EXCEPTION_ENDED_THREAD] = "ended a thread",
    [CUFLIGHT_EXCEPTION_ENDED_PROGRAM] = "ended the program",
};

static int first_line_length(const char *text)
{
    return (int)strcspn(text, "\n");
}

static void print_crash(const struct cuflight_process *process)
{
    const struct cuflight_crash *crash = process->crash;
    char detail[64] = "", type[TYPE_NAME_BYTES];
    if (crash->has_address)
        snprintf(detail, sizeof detail, ", %sat address 0x%" PRIx64,
                 crash->stack_overflow ? "a stack overflow " : "", crash->address);
    else if (crash->sender_pid && crash->sender_pid != process->pid)
        snprintf(detail, sizeof detail, ", by a signal from pid %" PRIu32, crash->sender_pid);
    info_print_field("crash", "in thread %" PRIu64 " (%s)%s", crash->thread, crash->thread_name,
                     detail);
    if (*crash->abort_message)
        info_print_field("", "%.*s", first_line_length(crash->abort_message), crash->abort_message);
    struct symbols symbols = {0};
    if (*crash->exception_type)
        info_print_field("", "C++ exception %s%s%.*s",
                         symbols_type_name(&symbols, crash->exception_type, type, sizeof type),
                         *crash->exception_what ? ": " : "",
                         first_line_length(crash->exception_what), crash->exception_what);
    symbols_fini(&symbols);
}

static void print_exception(const struct cuflight_exception *exception)
{
    info_print_field("exception", "%s%s%.*s", exception->type, *exception->message ? ": " : "",
                     first_line_length(exception->message), exception->message);
    const struct cuflight_python_frame *frame = exception->frames;
    if (exception->frame_count)
        info_print_field("", "%s; raised in %s (%s:%" PRIu64 ")", outcomes[exception->outcome],
                         frame->function, frame->file, frame->line);
    else
        info_print_field("", "%s", outcomes[exception->outcome]);
}

static void print_stderr(const char *text)
{
    char shown[LOG_LINE_BYTES];
    const char *end = text + strlen(text), *line = end -= end > text && end[-1] == '\n';
    for (int lines = 0; line > text && (line[-1] != '\n' || ++lines < TEXT_LINES_MAX);)
        line--;
    for (const char *label = "stderr"; line < end; line += first_line_length(line) + 1, label = "")
        info_print_field(label, "%s", terminal_log_line(shown, sizeof shown, line));
}

static void print_software(const struct cuflight_process *process)
{
    char text[1024];
    size_t length = 0;
    for (size_t i = 0; i < process->software_count && length < sizeof text; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s %s", i ? ", " : "",
                                   process->software[i].name, process->software[i].version);
    if (length)
        info_print_field("versions", "%s", text);
}

void info_print_failure(const struct cuflight_process *process)
{
    if (process->crash)
        print_crash(process);
    for (size_t i = 0; i < process->exception_count; i++)
        print_exception(process->exceptions[i]);
    for (size_t i = 0; i < process->driver_message_count; i++)
        info_print_field(i ? "" : "driver", "%s", process->driver_messages[i].text);
    for_each_hardware_event(event, process)
        info_print_field(event == process->hardware_events ? "hardware" : "", "GPU %u: %s, %s %s",
                         event->device, hardware_describe(event).text,
                         event->flags & CUFLIGHT_PREEXISTING ? "from before" : "first at",
                         human_time(event->first_ns).text);
    if (process->stderr_tail)
        print_stderr(process->stderr_tail);
    print_software(process);
}
