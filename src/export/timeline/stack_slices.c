#include "export/timeline/stack_slices.h"

#include "base/hash.h"

#define TEXTS_KEPT 4096
#define FRAMES_MAX_BYTES (16 * KIB)

void stack_slices_fini(struct stack_slices *slices)
{
    hash_map_fini_owned(&slices->texts);
    slices->texts = (struct hash_map){0};
}

/* The slice's name, a NUL, and a line for each frame. The caller frees it. */
static char *make_texts(const struct cuflight_frames *frames)
{
    struct frame_list list;
    stack_list_frames(&list, frames, FRAMES_OF_PROGRAM);
    struct frame_text name =
        list.count ? frame_text(&list.items[list.user]) : (struct frame_text){"stack"};
    byte_array text = {0};
    bool fits = bytes_append(&text, name.text, strlen(name.text) + 1);
    size_t shown = 0;
    for (; fits && shown < list.count && text.count < FRAMES_MAX_BYTES; shown++) {
        struct frame_text line = frame_text_in_full(&list.items[shown]);
        fits = bytes_append(&text, "\n", shown > 0) &&
               bytes_append(&text, line.text, strlen(line.text));
    }
    const char *ending = shown < list.count ? "\n..." : "";
    if (!fits || !bytes_append(&text, ending, strlen(ending) + 1))
        array_fini(&text);
    return (char *)text.items;
}

static const char *texts_of(struct stack_slices *slices, const struct cuflight_event *stack)
{
    char *texts = hash_map_get_pointer(&slices->texts, stack->name->hash);
    if (texts)
        return texts;
    if (slices->texts.count == TEXTS_KEPT)
        stack_slices_fini(slices);
    texts = make_texts(cuflight_stack_frames(stack));
    if (texts && hash_map_put_pointer(&slices->texts, stack->name->hash, texts))
        return texts;
    free(texts);
    return NULL;
}

bool stack_slices_write(void *slices, const struct cuflight_event *stack)
{
    struct rows *rows = ((struct stack_slices *)slices)->rows;
    uint64_t time_ns = min_u64(max_u64(stack->start_ns, stack->end_ns), INT64_MAX);
    const char *texts = texts_of(slices, stack);
    struct row *row = rows_find(rows, ROW_THREAD, 0, stack->thread, time_ns);
    if (!texts || !row)
        return false;
    size_t length = strlen(texts);
    struct cuflight_name name = {texts, length, hash_bytes(texts, length, 0)};
    struct slice slice = {
        row->tracks.items,        CATEGORY_COUNT + CUFLIGHT_STACK, &name, time_ns, time_ns, true,
        .has_generic_parts = true};
    args_collect(&slice.args, stack, ((struct stack_slices *)slices)->generic);
    args_add_text(&slice.args, generic_arg_key(CUFLIGHT_STACK, FIELD(stack.reason)),
                  stack_reason_name(stack->stack.reason));
    if (stack->stack.caveats)
        args_add(&slice.args, generic_arg_key(CUFLIGHT_STACK, FIELD(stack.caveats)), ARG_UNSIGNED,
                 stack->stack.caveats);
    if (stack->correlation)
        args_add(&slice.args, ARG_CORRELATION, ARG_UNSIGNED, stack->correlation);
    args_add_text(&slice.args, ARG_FRAMES, texts + length + 1);
    rows->writer->slice(rows->writer_state, &slice);
    return true;
}

bool stack_slices_write_error(void *slices, const struct program_error *error)
{
    struct rows *rows = ((struct stack_slices *)slices)->rows;
    uint64_t time_ns = min_u64(error->time_ns, INT64_MAX);
    struct row *row = rows_find(rows, ROW_THREAD, 0, error->thread, time_ns);
    char *texts = row ? make_texts(error->frames) : NULL;
    if (!texts)
        return false;
    size_t length = strlen(error->type);
    struct cuflight_name name = {error->type, length, hash_bytes(error->type, length, 0)};
    struct slice slice = {
        row->tracks.items,        CATEGORY_COUNT + CUFLIGHT_STACK, &name, time_ns, time_ns, true,
        .has_generic_parts = true};
    args_add_text(&slice.args, ARG_OUTCOME, error->outcome);
    if (*error->message)
        args_add_text(&slice.args, ARG_MESSAGE, error->message);
    if (error->has_address)
        args_add(&slice.args, ARG_ADDRESS, ARG_HEX, error->address);
    args_add_text(&slice.args, ARG_FRAMES, texts + strlen(texts) + 1);
    rows->writer->slice(rows->writer_state, &slice);
    free(texts);
    return true;
}
