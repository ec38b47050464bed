#include "export/tables/nsys_stacks.h"

#include "model/program_errors.h"

void stack_tables_init(struct stack_tables *tables, struct nsys *nsys,
                       struct generic_tables *generic)
{
    *tables = (struct stack_tables){nsys, generic};
    database_execute(&nsys->database,
                     "CREATE TABLE CUFLIGHT_STACKS (start INTEGER NOT NULL, end INTEGER,"
                     " globalTid INTEGER NOT NULL, reason TEXT NOT NULL, correlationId INTEGER,"
                     " caveats INTEGER NOT NULL, stackId INTEGER NOT NULL);"
                     "CREATE TABLE CUFLIGHT_ERRORS (start INTEGER NOT NULL,"
                     " globalTid INTEGER NOT NULL, outcome TEXT NOT NULL, type TEXT NOT NULL,"
                     " message TEXT, address INTEGER, stackId INTEGER);"
                     "CREATE TABLE CUFLIGHT_FRAMES (stackId INTEGER NOT NULL,"
                     " depth INTEGER NOT NULL, function TEXT, file TEXT, line INTEGER,"
                     " address INTEGER, owner TEXT NOT NULL, isUserFrame INTEGER NOT NULL,"
                     " PRIMARY KEY (stackId, depth))");
    loader_init(&tables->stacks, &nsys->database, "CUFLIGHT_STACKS", "c0, c1, c2, c3, c4, c5, c6",
                7);
    loader_init(&tables->errors, &nsys->database, "CUFLIGHT_ERRORS", "c0, c1, c2, c3, c4, c5, c6",
                7);
    loader_init(&tables->frames, &nsys->database, "CUFLIGHT_FRAMES",
                "c0, c1, c2, c3, c4, c5, c6, c7", 8);
}

/* Returns their new id. */
static uint64_t add_frames(struct stack_tables *tables, const struct cuflight_frames *frames)
{
    uint64_t id = ++tables->last_id;
    struct frame_list list;
    stack_list_frames(&list, frames, FRAMES_ALL);
    struct loader *loader = &tables->frames;
    for (size_t i = 0; i < list.count; i++) {
        const struct frame *frame = &list.items[i];
        loader_set(loader, 0, cell_integer(id));
        loader_set(loader, 1, cell_integer(i));
        loader_set(loader, 2, frame->function ? cell_text(frame->function) : cell_null());
        loader_set(loader, 3, frame->file ? cell_text(frame->file) : cell_null());
        loader_set(loader, 4, cell_integer_if(!frame->is_native && frame->line, frame->line));
        loader_set(loader, 5, cell_integer_if(frame->is_native, frame->line));
        loader_set(loader, 6, cell_text(frame_owner_name(frame->owner)));
        loader_set(loader, 7, cell_integer(i == list.user));
        loader_end_row(loader);
    }
    return id;
}

static uint64_t stack_id(struct stack_tables *tables, const struct cuflight_event *stack)
{
    uint64_t id = hash_map_get(&tables->ids, stack->name->hash);
    if (id)
        return id;
    const struct cuflight_frames *frames = cuflight_stack_frames(stack);
    id = add_frames(tables, frames);
    if (!frames || !hash_map_put(&tables->ids, stack->name->hash, id))
        database_out_of_memory(&tables->nsys->database);
    return id;
}

static void add_row(struct stack_tables *tables, const struct cuflight_event *stack, bool is_kept)
{
    const struct nsys *nsys = tables->nsys;
    uint64_t id = stack_id(tables, stack);
    struct loader *loader = &tables->stacks;
    loader_set(loader, 0, cell_integer(stack->start_ns - nsys->origin_ns));
    loader_set(loader, 1, cell_integer_if(is_kept, stack->end_ns - nsys->origin_ns));
    loader_set(loader, 2, cell_integer(nsys_global_id(nsys, stack->process, stack->thread)));
    loader_set(loader, 3, cell_text(stack_reason_name(stack->stack.reason)));
    loader_set(loader, 4, cell_integer_if(stack->correlation, stack->correlation));
    loader_set(loader, 5, cell_integer(stack->stack.caveats));
    loader_set(loader, 6, cell_integer(id));
    loader_end_row(loader);
    if (tables->generic->generic.kinds[CUFLIGHT_STACK].field_count)
        generic_tables_add_fields(tables->generic, "CUFLIGHT_STACKS", loader->rows, stack);
}

void stack_tables_add(struct stack_tables *tables, const struct cuflight_event *stack)
{
    add_row(tables, stack, false);
}

static bool add_kept(void *tables, const struct cuflight_event *stack)
{
    add_row(tables, stack, true);
    return true;
}

static bool add_error(void *argument, const struct program_error *error)
{
    struct stack_tables *tables = argument;
    const struct nsys *nsys = tables->nsys;
    uint64_t id = error->frames ? add_frames(tables, error->frames) : 0;
    struct loader *loader = &tables->errors;
    loader_set(loader, 0, cell_integer(error->time_ns - nsys->origin_ns));
    loader_set(loader, 1, cell_integer(nsys_global_id(nsys, error->process, error->thread)));
    loader_set(loader, 2, cell_text(error->outcome));
    loader_set(loader, 3, cell_text(error->type));
    loader_set(loader, 4, *error->message ? cell_text(error->message) : cell_null());
    loader_set(loader, 5, cell_integer_if(error->has_address, error->address));
    loader_set(loader, 6, cell_integer_if(id, id));
    loader_end_row(loader);
    return true;
}

void stack_tables_finish(struct stack_tables *tables)
{
    const struct export_job *job = tables->nsys->job;
    for (size_t i = 0; i < cuflight_trace_process_count(job->trace); i++) {
        const struct cuflight_process *process = cuflight_trace_process(job->trace, i);
        if (!export_includes(job, process) || tables->nsys->database.result)
            continue;
        stacks_visit_kept(process, &job->filter, add_kept, tables);
        program_errors_visit(process, &job->filter, add_error, tables);
    }
    loader_fini(&tables->stacks);
    loader_fini(&tables->errors);
    loader_fini(&tables->frames);
    hash_map_fini(&tables->ids);
}
