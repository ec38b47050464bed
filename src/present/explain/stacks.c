#include "present/explain/stacks.h"

#include "present/explain/add_line.h"
#include "present/explain/headline.h"

/* Without --all. */
#define FRAME_LINES_SHOWN 8
#define LIBRARIES_SHOWN 3
#define STACKS_SHOWN 8
#define THREADS_IN_VERDICT 2

/* --- Frames. --- */

struct phrase phrase_frame(const struct frame *frame)
{
    return phrase(NAME_OPEN "%s" NAME_CLOSE, frame_text(frame).text);
}

struct phrase phrase_user_frame(const struct cuflight_frames *frames)
{
    struct frame frame;
    return stack_user_frame(frames, &frame) ? phrase_frame(&frame) : phrase("%s", "");
}

/* `12 frames in torch, threading` */
static struct phrase phrase_folded(const struct frame *frames, size_t count)
{
    struct frame_text names[LIBRARIES_SHOWN];
    size_t name_count = 0;
    struct phrase text = phrase("%s in", human_counted(count, "frame").text);
    for (size_t i = 0; i < count; i++) {
        struct frame_text name = frame_library(&frames[i]);
        size_t at = 0;
        while (at < name_count && strcmp(names[at].text, name.text) != 0)
            at++;
        if (at < name_count)
            continue;
        if (name_count == LIBRARIES_SHOWN)
            return phrase("%s and others", text.text);
        phrase_append(&text, "%s %s", name_count ? "," : "", name.text);
        names[name_count++] = name;
    }
    return text;
}

/* How many frames from `first` on are the same, as in a recursion. */
static size_t count_repeats(const struct frame_list *list, size_t first)
{
    size_t end = first + 1;
    while (end < list->count && frame_key(&list->items[end]) == frame_key(&list->items[first]))
        end++;
    return end - first;
}

void write_frames(struct explain_text *explained, const struct cuflight_frames *frames,
                  enum frame_choice choice, bool is_cut)
{
    struct frame_list list;
    stack_list_frames(&list, frames, explained->in_full ? FRAMES_ALL : choice);
    size_t at = 0;
    for (; explained->in_full && at < list.count; at++) {
        if (at > 0 && list.items[at - 1].is_native && !list.items[at].is_native)
            detail("and in Python, again from the innermost:");
        detail(NAME_OPEN "%s" NAME_CLOSE, frame_text_in_full(&list.items[at]).text);
    }
    for (size_t lines = 0; at < list.count && (lines < FRAME_LINES_SHOWN || at <= list.user);
         lines++) {
        size_t folded = choice == FRAMES_OF_CRASH && at == 0 ? 0 : frame_list_folded(&list, at);
        size_t repeats = count_repeats(&list, at);
        if (lines >= FRAME_LINES_SHOWN && at < list.user)
            folded = list.user - at;
        if (folded)
            detail("... %s", phrase_folded(&list.items[at], folded).text);
        else if (repeats > 1)
            detail("%s, %s times", phrase_frame(&list.items[at]).text, human_count(repeats).text);
        else
            detail("%s", phrase_frame(&list.items[at]).text);
        at += folded ?: repeats;
    }
    if (at < list.count)
        detail("... %s, which --all shows", human_counted(list.count - at, "outer frame").text);
    else if (is_cut)
        detail("... and outer frames that were not recorded");
}

/* --- Launches. --- */

struct operations {
    const struct traced_operation *items;
    size_t count;
};

static bool cause_is(const struct postmortem *postmortem, const char *id)
{
    return strcmp(postmortem->cause->id, id) == 0;
}

/* The operations that the verdict names as faulting or stuck. */
static struct operations blamed_operations(const struct postmortem *postmortem)
{
    const struct stream_state *stream = postmortem_pending_stream(postmortem);
    if (postmortem->fatal_error.result_name && !postmortem->hardware_fault.event)
        return (struct operations){postmortem->possible_causes.items,
                                   postmortem->possible_causes.count};
    if (!stream || !cause_is(postmortem, "gpu-stall"))
        return (struct operations){0};
    if (postmortem->by_markers)
        return (struct operations){stream->window.distinct.items, stream->window.distinct.count};
    return (struct operations){&stream->pending, 1};
}

static struct phrase phrase_site(const struct site *site)
{
    return phrase("%s %s", site->in_backward ? "in the backward pass of" : "at",
                  phrase_user_frame(&site->frames).text);
}

static bool has_site(const struct traced_operation *traced)
{
    return traced->site_count || site_is_known(&traced->origin.site);
}

/* `gemm, launched at forward (model.py:12)`, with `verb` in place of the comma. */
static struct phrase phrase_launch(const struct traced_operation *traced, const char *verb)
{
    size_t count = traced->site_count, shown = min_u64(count, SITE_LIMIT);
    struct phrase text = phrase(
        "%s%s launched %s%s", phrase_operation(&traced->operation).text, verb,
        traced->operation.in_graph && traced->operation.kind == CUFLIGHT_KERNEL ? "with its graph "
                                                                                : "",
        phrase_site(count ? traced->sites : &traced->origin.site).text);
    for (size_t i = 1; i < shown; i++)
        phrase_append(&text, "%s %s", i + 1 == count ? " and" : ",",
                      phrase_site(&traced->sites[i]).text);
    if (shown < count)
        phrase_append(&text, " and at %s", human_counted(count - shown, "more line").text);
    return text;
}

/* In light mode no operation of the window is likelier than another, so each gets a sentence. */
static void tell_launches(struct explain_text *explained, const struct postmortem *postmortem)
{
    struct operations blamed = blamed_operations(postmortem);
    for (size_t i = 0; i < min_u64(blamed.count, postmortem->by_markers ? 4 : 1); i++)
        if (has_site(&blamed.items[i]))
            say("%s.", phrase_launch(&blamed.items[i], " was").text);
}

static void list_launches(struct explain_text *explained, const struct postmortem *postmortem)
{
    struct operations blamed = blamed_operations(postmortem);
    explained->topic = "Launches";
    for (size_t i = 0; i < min_u64(blamed.count, explained->in_full ? SIZE_MAX : STACKS_SHOWN);
         i++) {
        const struct traced_operation *traced = &blamed.items[i];
        if (!has_site(traced))
            continue;
        const struct site *sites = traced->site_count ? traced->sites : &traced->origin.site;
        fact("%s", phrase_launch(traced, ",").text);
        if ((i == 0 || explained->in_full) && traced->site_count <= 1)
            write_frames(explained, &sites->frames, FRAMES_OF_PROGRAM, false);
        for (size_t at = 0; explained->in_full && traced->site_count > 1 &&
                            at < min_u64(traced->site_count, SITE_LIMIT);
             at++) {
            fact("%s", phrase_site(&sites[at]).text);
            write_frames(explained, &sites[at].frames, FRAMES_OF_PROGRAM, false);
        }
    }
}

/* --- Threads. --- */

/* A thread with no Python frames and none of the user's is some library's worker. */
static bool is_telling(const struct thread_place *place)
{
    return place->frames.python_count || place->user.owner == OWNER_USER ||
           (place->has_frames && place->reason == CUFLIGHT_STACK_CALL);
}

static const char *call_of(const struct postmortem *postmortem, const struct thread_place *place)
{
    for (size_t i = 0; i < postmortem->threads.count; i++)
        if (postmortem->threads.items[i].thread == place->thread)
            return postmortem->threads.items[i].call.name;
    return NULL;
}

/* The last sample says little once a fault, a crash or an exception has told where it failed. */
static bool threads_matter(const struct postmortem *postmortem)
{
    const struct places *places = &postmortem->places;
    return postmortem_standing(postmortem)->cause->outcome == OUTCOME_STALL ||
           !(postmortem->cause->outcome == OUTCOME_CLEAN_EXIT || places->crash ||
             postmortem->fatal_error.result_name ||
             (places->exception && places->exception->outcome == CUFLIGHT_EXCEPTION_ENDED_PROGRAM));
}

/* How many of the threads in that range of the list stood at the same line, in the same way. */
static size_t count_at_line(const struct thread_place *place, const struct thread_place *from,
                            const struct thread_place *to)
{
    size_t count = 0;
    for (uint64_t key = frame_key(&place->user); from < to; from++)
        count += from->waits_for_lock == place->waits_for_lock && frame_key(&from->user) == key;
    return count;
}

static void tell_threads(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct thread_place *places = postmortem->places.threads.items;
    size_t count = postmortem->places.threads.count, told = 0;
    for (size_t i = 0; i < count && told < THREADS_IN_VERDICT; i++) {
        const struct thread_place *place = &places[i];
        const char *call = call_of(postmortem, place);
        if (!is_telling(place) || place->reason == CUFLIGHT_STACK_CRASH ||
            (told && place->user.owner < places[0].user.owner && !place->waits_for_lock) ||
            count_at_line(place, places, place))
            continue;
        struct phrase who = phrase_thread(postmortem, place->thread);
        struct human span =
            human_duration(min_u64(place->taken_ns, postmortem->moment_ns) - place->since_ns);
        size_t others = count_at_line(place, place + 1, places + count);
        if (others && place->waits_for_lock && place->reason != CUFLIGHT_STACK_CALL)
            phrase_append(&who, " and %s", human_counted(others, "other thread").text);
        if (call && place->reason == CUFLIGHT_STACK_CALL)
            say("%s called %s at %s.", who.text, phrase_name(call).text,
                phrase_frame(&place->user).text);
        else if (places[0].reason == CUFLIGHT_STACK_CALL)
            return;
        else if (place->caveats & CUFLIGHT_THREAD_WOKE)
            say("%s kept running, and was at %s in each sample for %s.", who.text,
                phrase_frame(&place->user).text, span.text);
        else if (place->taken_ns > place->since_ns)
            say("%s had stood at %s for %s or more%s.", who.text, phrase_frame(&place->user).text,
                span.text, place->waits_for_lock ? ", waiting for a lock" : "");
        else
            say("%s was last seen at %s.", who.text, phrase_frame(&place->user).text);
        told++;
    }
}

static void list_thread(struct explain_text *explained, const struct postmortem *postmortem,
                        const struct thread_place *place, size_t others)
{
    struct phrase text = phrase_thread(postmortem, place->thread);
    if (others)
        phrase_append(&text, " and %s", human_counted(others, "other thread").text);
    if (place->reason == CUFLIGHT_STACK_CALL)
        phrase_append(&text, ", as it entered %s",
                      phrase_name(call_of(postmortem, place) ?: "a CUDA call").text);
    else
        phrase_append(&text, ", sampled %s", phrase_when(postmortem, place->taken_ns).text);
    if (place->caveats & CUFLIGHT_THREAD_RAN)
        phrase_append(&text, " while it ran");
    if (place->waits_for_lock)
        phrase_append(&text, ", waiting for a lock");
    fact("%s", text.text);
    write_frames(explained, &place->frames, FRAMES_OF_PROGRAM,
                 place->caveats & (place->frames.python_count && !explained->in_full
                                       ? CUFLIGHT_PYTHON_CUT
                                       : CUFLIGHT_PYTHON_CUT | CUFLIGHT_NATIVE_CUT));
}

static bool are_alike(const struct thread_place *a, const struct thread_place *b)
{
    return a->hash == b->hash && a->reason == b->reason;
}

/* Threads that have the same stack are listed once. */
static void list_threads(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct thread_place *places = postmortem->places.threads.items;
    size_t count = postmortem->places.threads.count, listed = 0, left_out = 0;
    explained->topic = "Stacks";
    for (size_t i = 0; i < count; i++) {
        size_t first = 0, others = 0;
        while (!are_alike(&places[first], &places[i]))
            first++;
        if (places[i].reason == CUFLIGHT_STACK_CRASH || (first < i && !explained->in_full))
            continue;
        for (size_t later = i + 1; later < count && !explained->in_full; later++)
            others += are_alike(&places[i], &places[later]);
        /* Beside a thread that waits for the GPU, the others' native stacks seldom matter. */
        bool is_aside = places[0].reason == CUFLIGHT_STACK_CALL &&
                        places[i].reason != CUFLIGHT_STACK_CALL && !places[i].frames.python_count;
        if (explained->in_full || (is_telling(&places[i]) && !is_aside && listed++ < STACKS_SHOWN))
            list_thread(explained, postmortem, &places[i], others);
        else
            left_out += 1 + others;
    }
    if (left_out && listed)
        fact("and %s%s, which --all shows", human_counted(left_out, "more thread").text,
             listed > STACKS_SHOWN ? "" : " in native code");
}

void write_places_verdict(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct postmortem *standing = postmortem_standing(postmortem);
    tell_launches(explained, standing);
    const struct failure *error = postmortem->fatal_error.result_name   ? &postmortem->fatal_error
                                  : cause_is(postmortem, "call-failed") ? &postmortem->last_error
                                                                        : NULL;
    if (error && site_is_known(&error->origin.site))
        say("The call of %s was at %s.", phrase_name(error->origin.call).text,
            phrase_user_frame(&error->origin.site.frames).text);
    if (standing->cause->outcome == OUTCOME_STALL || cause_is(postmortem, "oom-kill"))
        tell_threads(explained, standing);
    write_death_verdict(explained, postmortem);
}

void write_places_facts(struct explain_text *explained, const struct postmortem *postmortem)
{
    list_launches(explained, postmortem_standing(postmortem));
    if (explained->in_full || threads_matter(postmortem))
        list_threads(explained, postmortem);
}

/* Says why a frame outside the system's libraries has no name. False if each has one. */
static bool tell_lack_of_names(struct explain_text *explained, const struct cuflight_frames *frames)
{
    struct frame_list list;
    stack_list_frames(&list, frames, FRAMES_OF_PROGRAM);
    for (size_t i = 0; i < list.count; i++) {
        const struct frame *frame = &list.items[i];
        if (frame->owner > OWNER_SYSTEM && (frame->file_is_missing || frame->file_has_changed)) {
            fact(screen_or_json("native functions have no names, because %s %s",
                                "the names of native functions: %s %s"),
                 phrase_plain(frame->file).text,
                 frame->file_is_missing ? "cannot be read on this machine"
                                        : "has changed since it ran");
            return true;
        }
    }
    return false;
}

static void tell_lack_of_names_once(struct explain_text *explained,
                                    const struct postmortem *postmortem)
{
    struct operations blamed = blamed_operations(postmortem_standing(postmortem));
    if (blamed.count && tell_lack_of_names(explained, &blamed.items[0].origin.site.frames))
        return;
    for (size_t i = 0; i < postmortem->places.threads.count; i++) {
        const struct thread_place *place = &postmortem->places.threads.items[i];
        bool is_shown = place->reason == CUFLIGHT_STACK_CRASH ||
                        (is_telling(place) && threads_matter(postmortem));
        if (is_shown && tell_lack_of_names(explained, &place->frames))
            return;
    }
}

void write_places_gaps(struct explain_text *explained, const struct postmortem *postmortem)
{
    const struct cuflight_process *process = postmortem->process;
    struct operations blamed = blamed_operations(postmortem_standing(postmortem));
    bool could_have_sites = process_has_stacks(process) ||
                            (process->source_count && process->recorded_kinds & STACK_KINDS);
    if (blamed.count && !has_site(blamed.items) && could_have_sites)
        fact(screen_or_json("to see the line that launched that work, record with --trace sites",
                            "the line that launched that work: record with --trace sites"));
    if ((cause_is(postmortem, "crash") || postmortem_ending(postmortem) == ENDING_CRASHED) &&
        !process->crash_stack && could_have_sites)
        fact(screen_or_json(
            "no stack was recorded for the crash; docs/reference/limits.md lists the reasons",
            "the stack of the crash: none was recorded; docs/reference/limits.md lists the "
            "reasons"));
    tell_lack_of_names_once(explained, postmortem);
    if (postmortem->at_end && process->threads_left_out)
        fact(screen_or_json("the ring had no room for the stacks of %s",
                            "the stacks of %s, for lack of room"),
             human_counted(process->threads_left_out, "thread").text);
}
