/* Where a job's processes stood, group by group, and the one that stood elsewhere. */
#include "analysis/job/stack_groups.h"
#include "present/explain/add_line.h"
#include "present/explain/headline.h"
#include "present/explain/stacks.h"

#define GROUPS_SHOWN 8 /* without --all */

static struct phrase members_of(const struct stack_group *group)
{
    return phrase_members(&group->members, group->of_ranks);
}

/* The user's frame, and the innermost Python frame if that is another. */
static struct phrase place_of(const struct stack_group *group)
{
    struct phrase text = phrase_user_frame(&group->frames);
    struct phrase inner = phrase_user_frame(
        &(struct cuflight_frames){group->frames.python, group->frames.python_count > 0});
    if (inner.text[0] && strcmp(inner.text, text.text) != 0)
        phrase_append(&text, ", inside %s", inner.text);
    if (group->waits_for_lock)
        phrase_append(&text, ", waiting for a lock");
    return text;
}

/* The user's frame, unless the other stack has the same one. Then the innermost that differs. */
static struct phrase telling_frame(const struct cuflight_frames *frames,
                                   const struct cuflight_frames *other)
{
    struct phrase user = phrase_user_frame(frames);
    if (strcmp(user.text, phrase_user_frame(other).text) != 0)
        return user;
    struct frame_list ours, theirs;
    stack_list_compared(&ours, frames);
    stack_list_compared(&theirs, other);
    for (size_t i = 0; i < ours.count; i++)
        if (i == theirs.count ||
            strcmp(frame_text(&ours.items[i]).text, frame_text(&theirs.items[i]).text) != 0)
            return phrase_frame(&ours.items[i]);
    return user;
}

void write_odd_stack(struct explain_text *explained, const struct explanation *explanation)
{
    struct stack_groups groups;
    explained->out_of_memory |= !stack_groups_init(&groups, explanation);
    /* Beside a suspect, any other rank in the verdict would read as a second one. */
    const struct postmortem *subject = explanation_subject(explanation);
    const struct postmortem *odd = groups.odd ? groups.odd->members.items[0] : NULL;
    bool is_blamed = odd && (odd == subject || explanation_suspect(explanation, odd)->reason);
    if (is_blamed || (odd && !subject))
        say("The stack of %s differs: it was at %s, and %s at %s.%s", members_of(groups.odd).text,
            telling_frame(&groups.odd->frames, &groups.usual->frames).text,
            members_of(groups.usual).text,
            telling_frame(&groups.usual->frames, &groups.odd->frames).text,
            is_blamed ? "" : " A different stack need not mean a fault.");
    stack_groups_fini(&groups);
}

void write_stack_groups(struct explain_text *explained, const struct explanation *explanation)
{
    struct stack_groups groups;
    bool complete = stack_groups_init(&groups, explanation);
    explained->out_of_memory |= !complete;
    size_t count = complete ? groups.list.count : 0;
    size_t shown = explained->in_full ? count : min_u64(count, GROUPS_SHOWN);
    explained->topic = "Stacks";
    for (size_t i = 0; i < shown; i++)
        fact("%s: %s", members_of(&groups.list.items[i]).text,
             place_of(&groups.list.items[i]).text);
    if (shown < count)
        fact("and %s more", human_count(count - shown).text);
    stack_groups_fini(&groups);
}
