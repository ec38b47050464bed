/* The details that a timeline shows for an event, under PyTorch's names where it has them. */
#pragma once

#include "export/generic.h"

#define ARG_KEYS(X)                                                                                \
    X(DEVICE, "device")                                                                            \
    X(CONTEXT, "context")                                                                          \
    X(STREAM, "stream")                                                                            \
    X(CORRELATION, "correlation")                                                                  \
    X(THREAD, "thread")                                                                            \
    X(REGISTERS, "registers per thread")                                                           \
    X(SHARED_MEMORY, "shared memory")                                                              \
    X(GRID, "grid")                                                                                \
    X(BLOCK, "block")                                                                              \
    X(CLUSTER, "cluster")                                                                          \
    X(GRAPH, "graph id")                                                                           \
    X(GRAPH_NODE, "graph node id")                                                                 \
    X(BYTES, "bytes")                                                                              \
    X(BANDWIDTH, "memory bandwidth (GB/s)")                                                        \
    X(FROM_DEVICE, "fromDevice")                                                                   \
    X(TO_DEVICE, "toDevice")                                                                       \
    X(VALUE, "value")                                                                              \
    X(ADDRESS, "address")                                                                          \
    X(CALL_ID, "cbid")                                                                             \
    X(RESULT, "result")                                                                            \
    X(ERROR, "error")                                                                              \
    X(SYNC_KIND, "cuda_sync_kind")                                                                 \
    X(SYNC_EVENT, "wait_on_cuda_event_id")                                                         \
    X(DOMAIN, "domain")                                                                            \
    X(CATEGORY, "category")                                                                        \
    X(COLOR, "color")                                                                              \
    X(PAYLOAD, "payload")                                                                          \
    X(COMMUNICATOR, "communicator")                                                                \
    X(COMMUNICATOR_RANK, "communicator rank")                                                      \
    X(COMMUNICATOR_SIZE, "communicator size")                                                      \
    X(SEQUENCE, "sequence")                                                                        \
    X(PEER, "peer")                                                                                \
    X(ROOT, "root")                                                                                \
    X(END_THREAD, "end thread")                                                                    \
    X(FRAMES, "frames")                                                                            \
    X(OUTCOME, "outcome")                                                                          \
    X(MESSAGE, "message")                                                                          \
    X(UNTIMED, "untimed")                                                                          \
    X(UNFINISHED, "unfinished")                                                                    \
    X(SALVAGED, "salvaged")                                                                        \
    X(CLOCK_STEP, "clock step")                                                                    \
    X(TRUNCATED, "name truncated")

#define ARG_ENUMERATOR(key, name) ARG_##key,
enum arg_key {
    ARG_KEYS(ARG_ENUMERATOR) ARG_KEY_COUNT
};

/* The keys after those stand for generic fields, and are named from the table of kinds. */
static inline enum arg_key generic_arg_key(uint32_t kind, unsigned field)
{
    return ARG_KEY_COUNT + kind * CUFLIGHT_FIELD_LIMIT + field;
}
#define ARG_KEY_LIMIT (ARG_KEY_COUNT + CUFLIGHT_KIND_LIMIT * CUFLIGHT_FIELD_LIMIT)
const struct kind_field *generic_arg_field(enum arg_key key);

enum arg_type {
    ARG_UNSIGNED,
    ARG_SIGNED,
    ARG_HEX,
    ARG_MILLIONTHS,
    ARG_REAL,
    ARG_TRUE,
    ARG_TEXT,
    ARG_TRIPLE,
    ARG_ENCODED, /* several args, as the writer has encoded them before. It has no key */
};

#define ENCODED_STEP_BYTES 32

struct encoded_args {
    const char *bytes;
    size_t length;
};

/* It is faster than memcpy, since it reads and writes up to ENCODED_STEP_BYTES too many. */
static inline char *put_encoded(char *at, const struct encoded_args *encoded)
{
    const char *bytes = encoded->bytes;
    size_t length = encoded->length, done = 0;
    do
        memcpy(at + done, bytes + done, ENCODED_STEP_BYTES);
    while ((done += ENCODED_STEP_BYTES) < length);
    return at + length;
}

struct arg {
    enum arg_key key;
    enum arg_type type;
    union {
        uint64_t number;
        double real;
        const char *text;
        const uint64_t *triple;
        const struct encoded_args *encoded;
    };
};

#define ARGS_MAX (ARG_KEY_COUNT + CUFLIGHT_FIELD_LIMIT)

struct args {
    size_t count;
    struct arg items[ARGS_MAX];
};

static inline void args_add(struct args *args, enum arg_key key, enum arg_type type,
                            uint64_t number)
{
    args->items[args->count++] = (struct arg){key, type, .number = number};
}

static inline void args_add_text(struct args *args, enum arg_key key, const char *text)
{
    args->items[args->count++] = (struct arg){key, ARG_TEXT, .text = text};
}

/* The args point into the event and its process. */
void args_collect(struct args *args, const struct cuflight_event *event,
                  const struct generic_kind *generic);
