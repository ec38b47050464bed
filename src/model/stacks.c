#include "model/stacks.h"

#include "base/hash.h"
#include "format/stack.h"
#include "text/escape.h"
#include "text/symbols.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#define FUNCTION_BYTES 130
#define SHORT_FILE_BYTES 100

_Static_assert(FRAME_LIST_LIMIT >= STACK_FRAMES_MAX, "a list holds any stack that is recorded");

/* The ranks of a job run the same large libraries, so all processes share the tables. */
static struct symbols symbols;

/* --- Whose frame it is. Each list ends with null. --- */

static const char *const framework_packages[] = {
    "torch/", "triton/", "numpy/",     "cupy/",    "cupy_backends/", "jax/", "jaxlib/",
    "numba/", "cuda/",   "nvidia/",    "nvtx/",    "tensorflow/",    "ray/", "uvicorn/",
    "anyio/", "uvloop/", "starlette/", "fastapi/", "gunicorn/",      "zmq/", "tqdm/",
    "click/", NULL};

static const char *const system_folders[] = {
    "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda", "/usr/local/nvidia/", NULL};

/* These are the system's wherever they lie, as in a conda environment. */
static const char *const system_modules[] = {
    "libc.so",       "libc-",      "libm.so",     "libpthread",  "libdl",   "librt",     "ld-linux",
    "libstdc++",     "libgcc_s",   "libgomp",     "libffi",      "libcuda", "libcublas", "libcudnn",
    "libcufft",      "libcurand",  "libcusolver", "libcusparse", "libnccl", "libnvidia", "libnvrtc",
    "libnvToolsExt", "linux-vdso", "[vdso]",      NULL};

static const char *const interpreter_modules[] = {"libpython3", "python3", NULL};

/* What a compiler puts in the user's own program: the static CUDA runtime, launch stubs, the C++
 * library's templates and inline functions. Each is the start of an outermost name. */
static const char *const system_functions[] = {
    "__cuda", "libcudart_", "__device_stub", "__wrapper__device_stub",
    "std::",  "__gnu_cxx",  "__gthread_",    "__pstl",
    "__cxa_", NULL};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !starts_with(text, *prefixes))
        prefixes++;
    return *prefixes;
}

/* `torch/nn/module.py` for a file of an installed package, else null. */
static const char *path_in_packages(const char *path)
{
    const char *found = strstr(path, "/site-packages/") ?: strstr(path, "/dist-packages/");
    return found ? found + strlen("/site-packages/") : NULL;
}

/* `asyncio/events.py` for a file of Python's standard library, else null. */
static const char *path_in_standard_library(const char *path)
{
    const char *found = strstr(path, "/lib/python3") ?: strstr(path, "/lib64/python3");
    const char *slash = found ? strchr(strstr(found, "python3"), '/') : NULL;
    return slash ? slash + 1 : NULL;
}

static enum frame_owner python_owner(const char *path)
{
    const char *installed = path_in_packages(path), *name = basename(path);
    if (installed)
        return starts_with_any(installed, framework_packages) ? OWNER_FRAMEWORK : OWNER_INSTALLED;
    if (starts_with_any(path, framework_packages)) /* PyTorch's profiler cuts sys.path off */
        return OWNER_FRAMEWORK;
    if (path_in_standard_library(path) || starts_with(path, "<frozen ") ||
        starts_with(path, "<cuflight."))
        return OWNER_SYSTEM;
    /* pip writes a script such as bin/vllm for each command of a package. */
    bool is_launcher = name - path >= 4 && starts_with(name - 4, "bin/") && !strchr(name, '.');
    bool is_generated =
        path[0] == '<' || strstr(path, "/torchinductor_") || strstr(path, "/torch_compile_cache/");
    return is_launcher || is_generated ? OWNER_FRAMEWORK : OWNER_USER;
}

/* A spawned worker runs `python -c`, but that line is multiprocessing's and not the user's. */
static enum frame_owner owner_in_stack(const struct cuflight_frames *frames, size_t index)
{
    const char *path = frames->python[index].file;
    const char *callee = index ? path_in_standard_library(frames->python[index - 1].file) : NULL;
    bool starts_worker = path[0] == '<' && starts_with(callee ?: "", "multiprocessing/") &&
                         (strstr(callee, "/spawn.py") || strstr(callee, "/forkserver.py"));
    return starts_worker ? OWNER_SYSTEM : python_owner(path);
}

static bool is_interpreter(const struct cuflight_native_frame *frame)
{
    return frame->module &&
           starts_with_any(basename(frame->module->name->text), interpreter_modules);
}

static bool is_system_function(const char *linker_name)
{
    const char *name = outermost_name(linker_name);
    bool is_cuda_call = starts_with(name, "cuda") && isupper((unsigned char)name[4]);
    return is_cuda_call || starts_with_any(name, system_functions) || strcmp(name, "_start") == 0;
}

static enum frame_owner native_owner(const char *path, const char *linker_name)
{
    if (!path)
        return OWNER_SYSTEM;
    const char *name = basename(path);
    if (starts_with(name, "libcuflight") || starts_with(name, "libcupti"))
        return OWNER_TRACER;
    if (starts_with_any(name, system_modules) || starts_with_any(name, interpreter_modules) ||
        (linker_name && is_system_function(linker_name)))
        return OWNER_SYSTEM;
    if (path_in_packages(path) || path_in_standard_library(path))
        return python_owner(path);
    if (starts_with_any(path, system_folders))
        return OWNER_SYSTEM;
    return starts_with(name, "libtorch") || starts_with(name, "libc10") ? OWNER_FRAMEWORK
                                                                        : OWNER_USER;
}

/* --- Lists of frames. --- */

static void add_native(struct frame_list *list, const struct cuflight_frames *frames,
                       enum frame_choice choice)
{
    for (size_t i = 0; i < min_u64(frames->native_count, STACK_NATIVE_FRAMES_MAX); i++) {
        const struct cuflight_native_frame *native = &frames->native[i];
        if (choice != FRAMES_ALL && frames->python_count && is_interpreter(native))
            return;
        struct symbol symbol = symbols_find(&symbols, native);
        struct frame frame = {symbol.function, native->module ? native->module->name->text : NULL,
                              native->offset, true};
        frame.file_is_missing = symbol.status == SYMBOL_FILE_MISSING;
        frame.file_has_changed = symbol.status == SYMBOL_FILE_CHANGED;
        frame.owner = native_owner(frame.file, symbol.linker_name);
        if (choice != FRAMES_OF_PROGRAM || frame.owner != OWNER_TRACER)
            list->items[list->count++] = frame;
    }
}

void stack_list_frames(struct frame_list *list, const struct cuflight_frames *frames,
                       enum frame_choice choice)
{
    list->count = list->user = 0;
    if (!frames)
        return;
    add_native(list, frames, choice);
    if (frames->python_count)
        list->user = list->count;
    for (size_t i = 0; i < min_u64(frames->python_count, STACK_PYTHON_FRAMES_MAX); i++) {
        const struct cuflight_python_frame *python = &frames->python[i];
        list->items[list->count++] = (struct frame){python->function, python->file, python->line,
                                                    false, owner_in_stack(frames, i)};
    }
    for (size_t i = list->user; i < list->count; i++)
        if (list->items[i].owner > list->items[list->user].owner)
            list->user = i;
}

bool stack_user_frame(const struct cuflight_frames *frames, struct frame *frame)
{
    if (!frames)
        return false;
    struct cuflight_frames chosen = *frames;
    if (chosen.python_count)
        chosen.native_count = 0; /* which saves reading their symbols */
    struct frame_list list;
    stack_list_frames(&list, &chosen, FRAMES_OF_PROGRAM);
    if (list.count)
        *frame = list.items[list.user];
    return list.count;
}

static bool is_shown(const struct frame_list *list, size_t index)
{
    const struct frame *frame = &list->items[index];
    return index == list->user || (index == 0 && frame->function) ||
           (index + 1 == list->user && !frame->is_native) ||
           frame->owner >= max_u64(list->items[list->user].owner, OWNER_FRAMEWORK);
}

size_t frame_list_folded(const struct frame_list *list, size_t first)
{
    size_t end = first;
    while (end < list->count && !is_shown(list, end))
        end++;
    return end - first;
}

static bool takes_lock(const struct frame *frame)
{
    static const char *const functions[] = {"PyThread_acquire_lock", "_PyMutex_LockTimed",
                                            "_PyParkingLot_Park",    "pthread_mutex_lock",
                                            "__pthread_mutex_lock",  NULL};
    return frame->is_native && frame->function && starts_with_any(frame->function, functions);
}

/* queue.SimpleQueue is written in C, and waits for its next item on a lock. */
static bool is_in_queue(const struct frame *frame)
{
    return frame->is_native && (starts_with(basename(frame->file ?: ""), "_queue.") ||
                                starts_with(frame->function ?: "", "_queue_"));
}

bool frame_list_waits_for_lock(const struct frame_list *list)
{
    bool waits = false;
    for (size_t i = 0; i < list->user; i++) {
        if (is_in_queue(&list->items[i]))
            return false;
        waits |= takes_lock(&list->items[i]);
    }
    return waits;
}

/* --- Text. --- */

static struct frame_text text_with_path(const struct frame *frame, const char *path,
                                        size_t path_bytes)
{
    char function[FUNCTION_BYTES], file[STACK_FILE_MAX_BYTES], number[24] = "";
    terminal_text(function, sizeof function, frame->function ?: "");
    terminal_text(file, path_bytes, path);
    if (frame->is_native)
        snprintf(number, sizeof number, "%s0x%" PRIx64, *path ? "+" : "", frame->line);
    else if (frame->line)
        snprintf(number, sizeof number, ":%" PRIu64, frame->line);
    struct frame_text text;
    snprintf(text.text, sizeof text.text, *function ? "%s (%s%s)" : "%s%s%s", function, file,
             number);
    return text;
}

static const char *short_path(const struct frame *frame)
{
    if (!frame->file || frame->is_native)
        return basename(frame->file ?: "");
    return path_in_packages(frame->file)
               ?: path_in_standard_library(frame->file) ?: basename(frame->file);
}

struct frame_text frame_text(const struct frame *frame)
{
    return text_with_path(frame, short_path(frame), SHORT_FILE_BYTES);
}

struct frame_text frame_text_in_full(const struct frame *frame)
{
    return text_with_path(frame, frame->file ?: "", STACK_FILE_MAX_BYTES);
}

struct frame_text frame_library(const struct frame *frame)
{
    const char *path = frame->file ? short_path(frame) : "generated code";
    char name[SHORT_FILE_BYTES];
    size_t length = strcspn(path, frame->is_native || path[0] == '<' ? "" : "/.");
    snprintf(name, sizeof name, "%.*s", (int)min_u64(length, sizeof name), path);
    struct frame_text text;
    terminal_text(text.text, SHORT_FILE_BYTES / 2, name);
    return text;
}

uint64_t frame_key(const struct frame *frame)
{
    const char *file = frame->file ?: "", *function = frame->function ?: "";
    return hash_bytes(file, strlen(file), hash_bytes(function, strlen(function), frame->line));
}

const char *frame_owner_name(enum frame_owner owner)
{
    static const char *const names[] = {"tracer", "system", "framework", "installed", "user"};
    return names[owner];
}

const char *stack_reason_name(uint64_t reason)
{
    static const char *const names[] = {"unknown", "sample", "stall", "call", "launch", "crash"};
    return names[reason < COUNT_OF(names) ? reason : 0];
}

bool stacks_visit_kept(const struct cuflight_process *process, const struct cuflight_filter *filter,
                       bool (*visit)(void *argument, const struct cuflight_event *stack),
                       void *argument)
{
    for (size_t i = 0; i <= process->thread_stack_count; i++) {
        const struct cuflight_event *stack =
            i < process->thread_stack_count ? &process->thread_stacks[i] : process->crash_stack;
        if (stack && stack->end_ns >= filter->from_ns &&
            (!filter->to_ns || stack->start_ns <= filter->to_ns) && !visit(argument, stack))
            return false;
    }
    return true;
}
