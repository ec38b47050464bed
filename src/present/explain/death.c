/* What the process itself left about its failure: a crash, Python exceptions, logs and versions. */
#include "present/explain/add_line.h"
#include "present/explain/stacks.h"

#include "text/escape.h"
#include "text/symbols.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define SENTENCE_MESSAGE_BYTES 200
#define LINE_BYTES 500

/* Without --all. */
#define MESSAGE_LINES_SHOWN 3
#define LOG_LINES_SHOWN 5

/* --- The program's own texts. --- */

static struct phrase first_line(const char *text, size_t size_bytes)
{
    struct phrase line, safe;
    snprintf(line.text, sizeof line.text, "%.*s", (int)strcspn(text, "\n"), text);
    terminal_text(safe.text, size_bytes, line.text);
    return safe;
}

static const char *next_line(const char *text)
{
    text += strcspn(text, "\n");
    return text + strspn(text, "\n");
}

/* `: the first line`, or nothing. It ends a sentence, so it gets no full stop of ours. */
static struct phrase quoted(const char *message)
{
    message += strspn(message, "\n");
    return *message ? phrase(": %s", first_line(message, SENTENCE_MESSAGE_BYTES).text)
                    : phrase(".");
}

/* The first line follows `lead`. The others are set off, so that none can pass for one of ours. */
static void list_message(struct explain_text *explained, const char *lead, const char *message)
{
    message += strspn(message, "\n");
    fact("%s%s%s", lead, *lead && *message ? ": " : "", first_line(message, LINE_BYTES).text);
    for (size_t lines = 1; *(message = next_line(message)); lines++) {
        if (lines == MESSAGE_LINES_SHOWN && !explained->in_full) {
            detail("... and more, which --all shows");
            return;
        }
        detail("| %s", first_line(message, LINE_BYTES).text);
    }
}

/* ` in forward (model.py:12)`, or nothing. */
static struct phrase within(const struct cuflight_frames *frames)
{
    struct phrase frame = phrase_user_frame(frames);
    return phrase("%s%s", frame.text[0] ? " in " : "", frame.text);
}

/* --- Crashes. --- */

static const struct cuflight_frames *crash_frames(const struct postmortem *postmortem)
{
    const struct cuflight_event *stack = postmortem->process->crash_stack;
    return stack ? cuflight_stack_frames(stack) : NULL;
}

static struct phrase exception_type(const struct cuflight_crash *crash)
{
    char type[LINE_BYTES];
    struct symbols symbols = {0};
    symbols_type_name(&symbols, crash->exception_type, type, sizeof type);
    symbols_fini(&symbols);
    return phrase_name(type);
}

static bool was_sent_by_another(const struct postmortem *postmortem)
{
    uint32_t sender = postmortem->places.crash->sender_pid;
    return sender && sender != postmortem->process->pid;
}

/* For a fault, the code that faulted, whoever's it is. For an abort that is always libc, and
 * for a stack overflow it is whatever came last, so there it is the user's native frame. Then the
 * user's frame, if that is another. */
static struct phrase crash_place(const struct postmortem *postmortem)
{
    const struct cuflight_frames *frames = crash_frames(postmortem);
    struct frame_list list;
    stack_list_frames(&list, frames, FRAMES_OF_CRASH);
    if (list.count == 0)
        return phrase("%s", "");
    size_t inner = 0;
    const struct cuflight_crash *crash = postmortem->places.crash;
    while ((!crash->has_address || crash->stack_overflow) && inner < list.user &&
           list.items[inner].owner == OWNER_SYSTEM)
        inner++;
    struct phrase text = phrase(" in %s", phrase_frame(&list.items[inner]).text);
    if (inner != list.user)
        phrase_append(&text, ", under %s", phrase_frame(&list.items[list.user]).text);
    return text;
}

/* Whether the thread faulted on the very address that it was to run, which is in no file. */
static bool called_bad_address(const struct postmortem *postmortem)
{
    const struct cuflight_frames *frames = crash_frames(postmortem);
    const struct cuflight_crash *crash = postmortem->places.crash;
    return crash->signal == SIGSEGV && crash->has_address && frames && frames->native_count &&
           !frames->native[0].module && frames->native[0].offset == crash->address;
}

static void tell_bad_call(struct explain_text *explained, const struct postmortem *postmortem)
{
    uint64_t address = postmortem->places.crash->address;
    struct cuflight_frames callers = *crash_frames(postmortem);
    callers.native++;
    callers.native_count--;
    say("Segmentation fault: a call %s%s.",
        address ? phrase("to the bad address 0x%" PRIx64, address).text : "through a null pointer",
        within(&callers).text);
}

static void tell_crash(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_crash *crash = postmortem->places.crash;
    struct phrase place = crash_place(postmortem);
    struct human signal = human_signal(crash->signal);
    if (was_sent_by_another(postmortem))
        say("Pid %" PRIu32 " sent it %s.", crash->sender_pid, signal.text);
    else if (*crash->exception_type)
        say("C++ exception %s%s%s", exception_type(crash).text, place.text,
            quoted(crash->exception_what).text);
    else if (called_bad_address(postmortem))
        tell_bad_call(explained, postmortem);
    else if (crash->stack_overflow)
        say("Stack overflow%s. Look for endless recursion, or a very large local variable.",
            place.text);
    else if (crash->has_address)
        say("%s at address 0x%" PRIx64 "%s.",
            crash->signal == SIGSEGV ? "Segmentation fault" : signal.text, crash->address,
            place.text);
    else if (place.text[0] || *crash->abort_message)
        say("%s%s%s", crash->signal == SIGABRT ? "Aborted" : signal.text, place.text,
            quoted(crash->abort_message).text);
}

static void list_crash(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_crash *crash = postmortem->places.crash;
    const struct cuflight_event *stack = postmortem->process->crash_stack;
    explained->topic = "Crash";
    if (*crash->exception_type)
        list_message(explained, exception_type(crash).text, crash->exception_what);
    if (*crash->abort_message)
        list_message(explained, "", crash->abort_message);
    fact("%s on %s", human_signal(crash->signal).text,
         phrase_thread(postmortem, crash->thread).text);
    write_frames(explained, crash_frames(postmortem), FRAMES_OF_CRASH,
                 stack && stack->stack.caveats & (CUFLIGHT_PYTHON_CUT | CUFLIGHT_NATIVE_CUT));
}

/* --- Python's exceptions. --- */

static struct phrase phrase_outcome(const struct postmortem *postmortem,
                                    const struct cuflight_exception *exception)
{
    struct phrase thread = phrase_thread(postmortem, exception->thread);
    struct phrase when = phrase_when(postmortem, exception->time_ns);
    if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM)
        return phrase("ended the program");
    if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_THREAD)
        return phrase("ended %s, %s", thread.text, when.text);
    return phrase("was caught and logged, %s", when.text);
}

/* `KeyError in handle (app.py:12): 'x'` */
static struct phrase phrase_exception(const struct cuflight_exception *exception)
{
    struct cuflight_frames frames = exception_frames(exception);
    return phrase("%s%s%s", phrase_name(exception->type).text, within(&frames).text,
                  quoted(exception->message).text);
}

static void tell_exception(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_exception *exception = postmortem->places.exception;
    if (exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM)
        say("Uncaught %s", phrase_exception(exception).text);
    else
        say("An exception %s: %s", phrase_outcome(postmortem, exception).text,
            phrase_exception(exception).text);
    if (exception->cause)
        say("It began as %s", phrase_exception(exception->cause).text);
}

static void list_exception(struct explain_text *explained, const struct postmortem *postmortem,
                           const struct cuflight_exception *exception)
{
    list_message(explained,
                 phrase("%s %s", phrase_name(exception->type).text,
                        phrase_outcome(postmortem, exception).text)
                     .text,
                 exception->message);
    struct cuflight_frames frames = exception_frames(exception);
    write_frames(explained, &frames, FRAMES_OF_PROGRAM, exception->frames_cut);
    const struct cuflight_exception *cause = exception->cause;
    if (!cause)
        return;
    list_message(explained, phrase("it began as %s", phrase_name(cause->type).text).text,
                 cause->message);
    frames = exception_frames(cause);
    write_frames(explained, &frames, FRAMES_OF_PROGRAM, cause->frames_cut);
}

/* --- Where they go. They open the verdict if it could otherwise only say how the process ended. */

static bool verdict_is_of_ending(const struct postmortem *postmortem)
{
    return postmortem->cause->outcome == OUTCOME_BAD_ENDING && !postmortem->before_abort;
}

static bool crash_leads(const struct postmortem *postmortem)
{
    return postmortem->places.crash && verdict_is_of_ending(postmortem) &&
           !was_sent_by_another(postmortem);
}

static bool exception_leads(const struct postmortem *postmortem)
{
    return postmortem->places.exception && !postmortem->places.crash &&
           verdict_is_of_ending(postmortem) &&
           postmortem->places.exception->outcome != CUFLIGHT_EXCEPTION_ENDED_THREAD;
}

void write_death_lead(struct explain_text *explained, const struct postmortem *postmortem)
{
    if (crash_leads(postmortem))
        tell_crash(explained, postmortem);
    if (exception_leads(postmortem))
        tell_exception(explained, postmortem);
}

struct phrase phrase_death(const struct postmortem *postmortem)
{
    const struct places *places = &postmortem->places;
    if (crash_leads(postmortem) && *places->crash->exception_type)
        return phrase(", after %s%s", exception_type(places->crash).text,
                      within(crash_frames(postmortem)).text);
    if (crash_leads(postmortem))
        return phrase("%s%s", places->crash->stack_overflow ? ", after a stack overflow" : "",
                      within(crash_frames(postmortem)).text);
    if (!exception_leads(postmortem))
        return phrase("%s", "");
    struct cuflight_frames frames = exception_frames(places->exception);
    return phrase(", after %s%s", phrase_name(places->exception->type).text, within(&frames).text);
}

void write_death_verdict(struct explain_text *explained, const struct postmortem *postmortem)
{
    if (postmortem->places.crash && !crash_leads(postmortem))
        tell_crash(explained, postmortem);
    if (postmortem->places.exception && !exception_leads(postmortem))
        tell_exception(explained, postmortem);
}

static bool had_happened(const struct postmortem *postmortem, uint64_t time_ns)
{
    return postmortem->at_end || time_ns <= postmortem->moment_ns;
}

void write_death_facts(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    if (postmortem->places.crash)
        list_crash(explained, postmortem);
    explained->topic = "Python";
    for (size_t i = process->exception_count; i-- > 0;)
        if (had_happened(postmortem, process->exceptions[i]->time_ns))
            list_exception(explained, postmortem, process->exceptions[i]);
}

/* --- For a bug report. --- */

static void list_driver_log(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_driver_message *messages = postmortem->process->driver_messages;
    size_t count = postmortem->process->driver_message_count;
    while (count && !had_happened(postmortem, messages[count - 1].time_ns))
        count--;
    explained->topic = "Driver";
    /* The first message is often the cause of the later ones. */
    for (size_t i = 0; i < count; i++)
        if (explained->in_full || i == 0 || i + LOG_LINES_SHOWN > count)
            fact("%s, %s: %s", messages[i].is_error ? "error" : "warning",
                 phrase_when(postmortem, messages[i].time_ns).text,
                 first_line(messages[i].text, LINE_BYTES).text);
        else if (i == 1)
            fact("... %s more, which --all shows", human_count(count - LOG_LINES_SHOWN).text);
}

static void list_stderr(struct explain_text *explained, const char *text)
{
    char shown[LINE_BYTES];
    size_t count = 0;
    text += strspn(text, "\n");
    for (const char *line = text; *line; line = next_line(line))
        count++;
    explained->topic = "Stderr";
    for (const char *line = text; *line; line = next_line(line), count--)
        if (explained->in_full || count <= LOG_LINES_SHOWN)
            fact("%s", terminal_log_line(shown, sizeof shown, line));
}

void write_logs_and_versions(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    list_driver_log(explained, postmortem);
    if (process->stderr_tail && postmortem->at_end)
        list_stderr(explained, process->stderr_tail);
    if (!process->software_count || !(explained->in_full || postmortem_shows_trouble(postmortem)))
        return;
    struct phrase text = {""};
    for (size_t i = 0; i < min_u64(process->software_count, 10); i++)
        phrase_append(&text, "%s%s %s", i ? ", " : "",
                      first_line(process->software[i].name, 24).text,
                      first_line(process->software[i].version, 64).text);
    explained->topic = "Versions";
    fact("%s", text.text);
}
