/* Light mode's windows in words: the operations of which one is stuck, or has faulted. */
#include "present/explain/window.h"
#include "present/explain/add_line.h"

#include <inttypes.h>

#define NAMES_SHOWN 4
#define ENTRIES_SHOWN 8

static void append_rest(struct phrase *text, size_t shown, size_t count)
{
    if (shown < count)
        phrase_append(text, " and %s more", human_count(count - shown).text);
}

/* As phrase_operation, and a graph has its kernels: `graph 3 (gemm, softmax and 4 more)`. */
static struct phrase phrase_traced(const struct traced_operation *traced)
{
    struct phrase text = phrase_operation(&traced->operation);
    const struct graph_kernels *kernels = &traced->graph_kernels;
    size_t shown = min_u64(kernels->count, NAMES_SHOWN);
    for (size_t i = 0; i < shown; i++)
        phrase_append(&text, "%s%s", i ? ", " : " (", phrase_name(kernels->names[i]).text);
    append_rest(&text, shown, kernels->name_count);
    phrase_append(&text, "%s", shown ? ")" : "");
    return text;
}

struct phrase phrase_one_of(const operation_list *distinct, size_t name_count)
{
    if (name_count == 0)
        return phrase("work that the ring does not hold");
    if (name_count == 1)
        return phrase_traced(distinct->items);
    struct phrase text = phrase("one of these: ");
    size_t shown = min_u64(distinct->count, NAMES_SHOWN);
    for (size_t i = 0; i < shown; i++)
        phrase_append(&text, "%s%s", i ? ", " : "",
                      phrase_operation(&distinct->items[i].operation).text);
    append_rest(&text, shown, name_count);
    return text;
}

struct phrase phrase_pending(const struct stream_state *stream)
{
    return stream->pending.operation.kind == CUFLIGHT_QUEUED || !stream->pending.operation.kind
               ? phrase_one_of(&stream->window.distinct, stream->window.name_count)
               : phrase_operation(&stream->pending.operation);
}

void write_candidate(struct explain_text *explained, const struct postmortem *postmortem,
                     const struct traced_operation *traced)
{
    struct phrase text = phrase_traced(traced);
    if (traced->count > 1)
        phrase_append(&text, " (%s times)", human_count(traced->count).text);
    detail("%s on %s%s%s", text.text, phrase_stream(postmortem, &traced->operation).text,
           traced->origin.stack.count ? ", launched" : "",
           phrase_within(&traced->origin.stack).text);
}

void write_window(struct explain_text *explained, const struct postmortem *postmortem,
                  const struct stream_state *stream)
{
    const struct window *window = &stream->window;
    if (stream->pending_count == 0)
        return;
    if (stream->evidence == WINDOW_UNWATCHED) {
        detail("%s whose progress was not checked, and which may have finished",
               human_counted(stream->pending_count, "later operation").text);
        return;
    }
    struct phrase state =
        phrase("%s for %s",
               stream->evidence == WINDOW_SHARED ? "awaited with the context's other streams"
                                                 : "not finished",
               human_duration(stream_stood_ns(stream)).text);
    if (window->waits_for_stream) {
        detail("%s: it waits for stream %" PRIu64, state.text, window->awaited_stream);
        return;
    }
    detail("%s, with %s outstanding; it has got as far as%s:", state.text,
           human_counted(stream->pending_count, "operation").text,
           window->name_count > 1 ? " one of these" : "");
    size_t shown = min_u64(window->distinct.count, explained->in_full ? SIZE_MAX : ENTRIES_SHOWN);
    for (size_t i = 0; i < shown; i++)
        write_candidate(explained, postmortem, &window->distinct.items[i]);
    if (shown < window->name_count)
        detail("and %s more", human_count(window->name_count - shown).text);
    if (window->lost_count)
        detail("%s that the ring no longer holds",
               human_counted(window->lost_count, "earlier operation").text);
    if (window->has_pause)
        detail("any work that was queued while recording was paused");
}
