#include "text/failure_json.h"

#include "cuda/hardware.h"
#include "text/cuda_names.h"
#include "text/symbols.h"

#include <inttypes.h>
#include <stdio.h>

const char *exception_outcome_name(enum cuflight_exception_outcome outcome)
{
    static const char *const names[] = {
        [CUFLIGHT_EXCEPTION_LOGGED] = "logged",
        [CUFLIGHT_EXCEPTION_ENDED_THREAD] = "ended_thread",
        [CUFLIGHT_EXCEPTION_ENDED_PROGRAM] = "ended_program",
    };
    return names[outcome];
}

static void put_text_or_null(struct json_writer *json, const char *key, const char *text)
{
    json_put_text(json, key, *text ? text : NULL);
}

/* JSON's numbers lose the low bits of an address. */
static void put_address(struct json_writer *json, const char *key, bool known, uint64_t address)
{
    char text[24];
    snprintf(text, sizeof text, "0x%" PRIx64, address);
    json_put_text(json, key, known ? text : NULL);
}

static void write_python_frames(struct json_writer *json, const char *key,
                                const struct cuflight_python_frame *frames, size_t count)
{
    json_begin(json, key, '[');
    for (size_t i = 0; i < count; i++) {
        json_begin(json, NULL, '{');
        json_put_text(json, "function", frames[i].function);
        json_put_text(json, "file", frames[i].file);
        json_put_number_if(json, "line", frames[i].line, frames[i].line);
        json_end(json, '}');
    }
    json_end(json, ']');
}

static void write_crash_stack(struct json_writer *json, struct symbols *symbols,
                              const struct cuflight_event *stack)
{
    static const struct cuflight_frames none;
    const struct cuflight_frames *frames = (stack ? cuflight_stack_frames(stack) : NULL) ?: &none;
    write_python_frames(json, "python_frames", frames->python, frames->python_count);
    json_begin(json, "native_frames", '[');
    for (size_t i = 0; i < frames->native_count; i++) {
        const struct cuflight_native_frame *frame = &frames->native[i];
        json_begin(json, NULL, '{');
        json_put_text(json, "function", symbols_find(symbols, frame).function);
        json_put_text(json, "module", frame->module ? frame->module->name->text : NULL);
        put_address(json, "offset", true, frame->offset);
        json_end(json, '}');
    }
    json_end(json, ']');
}

static void write_crash(struct json_writer *json, const struct cuflight_process *process)
{
    const struct cuflight_crash *crash = process->crash;
    struct symbols symbols = {0};
    char text[TYPE_NAME_BYTES];
    json_begin(json, "crash", '{');
    json_put_number(json, "time_ns", crash->time_ns);
    json_put_number(json, "thread", crash->thread);
    json_put_text(json, "thread_name", crash->thread_name);
    json_put_number(json, "signal", (uint64_t)crash->signal);
    sink_printf(json_member(json, "code"), "%d", crash->code);
    json_put_number_if(json, "sender_pid", crash->sender_pid, crash->sender_pid);
    put_address(json, "address", crash->has_address, crash->address);
    json_put_boolean(json, "stack_overflow", crash->stack_overflow);
    put_text_or_null(json, "abort_message", crash->abort_message);
    put_text_or_null(json, "exception_type",
                     symbols_type_name(&symbols, crash->exception_type, text, sizeof text));
    put_text_or_null(json, "exception_what", crash->exception_what);
    write_crash_stack(json, &symbols, process->crash_stack);
    json_end(json, '}');
    symbols_fini(&symbols);
}

static void write_traceback(struct json_writer *json, const struct cuflight_exception *exception)
{
    json_put_text(json, "type", exception->type);
    json_put_text(json, "message", exception->message);
    write_python_frames(json, "frames", exception->frames, exception->frame_count);
    json_put_boolean(json, "frames_cut", exception->frames_cut);
}

static void write_exceptions(struct json_writer *json, const struct cuflight_process *process)
{
    json_begin(json, "exceptions", '[');
    for (size_t i = 0; i < process->exception_count; i++) {
        const struct cuflight_exception *exception = process->exceptions[i];
        json_begin(json, NULL, '{');
        json_put_number(json, "time_ns", exception->time_ns);
        json_put_number(json, "thread", exception->thread);
        json_put_text(json, "outcome", exception_outcome_name(exception->outcome));
        write_traceback(json, exception);
        if (json_begin_if(json, "cause", exception->cause)) {
            write_traceback(json, exception->cause);
            json_end(json, '}');
        }
        json_end(json, '}');
    }
    json_end(json, ']');
}

static void write_driver_log(struct json_writer *json, const struct cuflight_process *process)
{
    json_begin(json, "driver_log", '[');
    for (size_t i = 0; i < process->driver_message_count; i++) {
        const struct cuflight_driver_message *message = &process->driver_messages[i];
        json_begin(json, NULL, '{');
        json_put_number(json, "time_ns", message->time_ns);
        json_put_number_if(json, "thread", message->thread, message->thread);
        json_put_text(json, "level", message->is_error ? "error" : "warning");
        json_put_text(json, "text", message->text);
        json_end(json, '}');
    }
    json_end(json, ']');
}

void json_put_hardware_event(struct json_writer *json, const struct cuflight_process *process,
                             const struct cuflight_hardware_event *event)
{
    struct gpu_uuid uuid = gpu_uuid(process, event->device);
    json_put_text(json, "type", hardware_type_name(event->type));
    json_put_number_if(json, "code", event->code, event->code);
    json_put_text(json, "severity", hardware_severity_name(hardware_severity(event)));
    json_put_text(json, "text", hardware_describe(event).text);
    json_put_text(json, "action", hardware_action(event));
    json_put_number(json, "device", event->device);
    json_put_text(json, "gpu_uuid", uuid.text[0] ? uuid.text : NULL);
    json_put_number(json, "count", event->count);
    json_put_number(json, "first_ns", event->first_ns);
    json_put_number(json, "last_ns", event->last_ns);
    json_put_boolean(json, "preexisting", event->flags & CUFLIGHT_PREEXISTING);
    json_put_boolean(json, "of_other_instance", event->flags & CUFLIGHT_OF_OTHER_INSTANCE);
}

static void write_hardware_events(struct json_writer *json, const struct cuflight_process *process)
{
    json_begin(json, "hardware_events", '[');
    for (size_t i = 0; i < process->hardware_event_count; i++) {
        json_begin(json, NULL, '{');
        json_put_hardware_event(json, process, &process->hardware_events[i]);
        json_end(json, '}');
    }
    json_end(json, ']');
}

void json_put_failure(struct json_writer *json, const struct cuflight_process *process)
{
    if (process->crash)
        write_crash(json, process);
    if (process->exception_count)
        write_exceptions(json, process);
    if (process->driver_message_count)
        write_driver_log(json, process);
    if (process->hardware_event_count)
        write_hardware_events(json, process);
    if (process->stderr_tail)
        json_put_text(json, "stderr_tail", process->stderr_tail);
    if (process->software_count) {
        json_begin(json, "versions", '{');
        for (size_t i = 0; i < process->software_count; i++)
            json_put_text(json, process->software[i].name, process->software[i].version);
        json_end(json, '}');
    }
}
