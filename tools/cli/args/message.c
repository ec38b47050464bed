#include "args/message.h"

#include "text/escape.h"

#include <stdarg.h>
#include <stdio.h>

static void print_line(const char *prefix, const char *format, va_list arguments,
                       const char *suffix)
{
    char text[4096], harmless[sizeof text];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "cuflight: %s%s%s\n", prefix, terminal_text(harmless, sizeof harmless, text),
            suffix);
}

#define PRINT_LINE(prefix, format, suffix)                                                         \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        print_line(prefix, format, arguments, suffix);                                             \
        va_end(arguments);                                                                         \
    } while (0)

void say(const char *format, ...)
{
    PRINT_LINE("", format, "");
}

void say_warning(const char *format, ...)
{
    PRINT_LINE("warning: ", format, "");
}

int fail(const char *format, ...)
{
    PRINT_LINE("", format, "");
    return STATUS_FAILED;
}

int fail_usage(const struct command *command, const char *format, ...)
{
    char hint[64] = "";
    if (!command || !command->is_private)
        snprintf(hint, sizeof hint, " (see 'cuflight %s%s--help')", command ? command->name : "",
                 command ? " " : "");
    PRINT_LINE("", format, hint);
    return STATUS_USAGE;
}
