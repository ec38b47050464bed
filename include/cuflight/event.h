/* One record of a trace. The same structure is packed by the tracer and returned by the reader. */
#ifndef CUFLIGHT_EVENT_H
#define CUFLIGHT_EVENT_H

#include <stddef.h>
#include <stdint.h>

/* The numbers are stored in rings. 1 to 31 are activity, 32 to 47 samples, 48 to 63 descriptors. */
enum cuflight_kind {
    CUFLIGHT_KERNEL = 1,
    CUFLIGHT_MEMCPY = 2, /* peer copies too */
    CUFLIGHT_MEMSET = 3,
    CUFLIGHT_RUNTIME = 4, /* a runtime API call */
    CUFLIGHT_DRIVER = 5,  /* a driver API call */
    CUFLIGHT_SYNC = 6,
    CUFLIGHT_OVERHEAD = 7,
    CUFLIGHT_MEMORY = 8,  /* an allocation or a release */
    CUFLIGHT_RANGE = 9,   /* NVTX */
    CUFLIGHT_MARK = 10,   /* NVTX */
    CUFLIGHT_LAUNCH = 11, /* a kernel's name, logged as its launch call was entered */
    CUFLIGHT_QUEUED = 12, /* light mode: an operation that is about to be put on a stream */
    CUFLIGHT_GRAPH = 16,  /* one run of a whole CUDA graph, with `--graphs whole` */

    CUFLIGHT_VITALS = 32,
    CUFLIGHT_SYSTEM = 33,   /* one GPU's sensors, with `--trace system` */
    CUFLIGHT_PROGRESS = 34, /* light mode: how far the GPU has got in one queue */
    CUFLIGHT_STACK = 35,    /* where one thread was. Cursors return these only if asked for them */
    CUFLIGHT_COUNTER = 36,  /* one value of a named counter */

    CUFLIGHT_DEVICE = 48,
    CUFLIGHT_CONTEXT = 49,
    CUFLIGHT_STREAM = 50,
    CUFLIGHT_LABEL = 51, /* the name of a thread, domain, category, device, context or stream */
    CUFLIGHT_COMMUNICATOR = 52, /* NCCL's */
    CUFLIGHT_GRAPH_KERNEL = 53, /* light mode: one of the kernels in a graph */
    CUFLIGHT_MODULE = 54,       /* a program or shared library that a native frame is in */

    CUFLIGHT_KIND_LIMIT = 64,
};

#define CUFLIGHT_KIND_BIT(kind) (UINT64_C(1) << (kind))
#define CUFLIGHT_GPU_KINDS                                                                         \
    (CUFLIGHT_KIND_BIT(CUFLIGHT_KERNEL) | CUFLIGHT_KIND_BIT(CUFLIGHT_MEMCPY) |                     \
     CUFLIGHT_KIND_BIT(CUFLIGHT_MEMSET) | CUFLIGHT_KIND_BIT(CUFLIGHT_GRAPH))
#define CUFLIGHT_CALL_KINDS                                                                        \
    (CUFLIGHT_KIND_BIT(CUFLIGHT_RUNTIME) | CUFLIGHT_KIND_BIT(CUFLIGHT_DRIVER))
#define CUFLIGHT_NVTX_KINDS (CUFLIGHT_KIND_BIT(CUFLIGHT_RANGE) | CUFLIGHT_KIND_BIT(CUFLIGHT_MARK))
#define CUFLIGHT_ACTIVITY_KINDS UINT64_C(0x00000000fffffffe)
#define CUFLIGHT_SAMPLE_KINDS UINT64_C(0x0000ffff00000000)
#define CUFLIGHT_DESCRIPTOR_KINDS UINT64_C(0xffff000000000000)

enum cuflight_flag {
    /* No completion was seen. start_ns equals end_ns and only places the record: it is the start
     * of the launch call where that is known, else the nearest time that is. */
    CUFLIGHT_UNTIMED = 1 << 0,
    /* A range or call with no end seen. end_ns is the end of the process's trace, or the moment
     * its thread exited. Such a call has no correlation partner among the finished calls. */
    CUFLIGHT_UNFINISHED = 1 << 1,
    CUFLIGHT_SALVAGED = 1 << 2,   /* read from a buffer that CUPTI had not handed back */
    CUFLIGHT_CLOCK_STEP = 1 << 3, /* the wall clock was stepped around it */
    CUFLIGHT_TRUNCATED = 1 << 4,  /* its name was cut at a limit */
    CUFLIGHT_REGISTERED = 1 << 5, /* its NVTX name was a registered string */
    CUFLIGHT_START_END = 1 << 6,  /* a start/end range, which need not nest; else push/pop */
    CUFLIGHT_COLORED = 1 << 7,    /* nvtx.color is set */
};

enum cuflight_label_type {
    CUFLIGHT_LABEL_THREAD = 1,   /* key: thread id. Named through NVTX */
    CUFLIGHT_LABEL_COMM = 2,     /* key: thread id. The kernel's name for it */
    CUFLIGHT_LABEL_DOMAIN = 3,   /* key: domain */
    CUFLIGHT_LABEL_CATEGORY = 4, /* key: domain << 32 | category */
    CUFLIGHT_LABEL_DEVICE = 5,   /* key: device */
    CUFLIGHT_LABEL_CONTEXT = 6,  /* key: context */
    CUFLIGHT_LABEL_STREAM = 7,   /* key: stream */
};

/* How nvtx.payload is to be read; NVTX's own numbers. Narrow types fill the low 32 bits. */
enum cuflight_payload_type {
    CUFLIGHT_PAYLOAD_NONE,
    CUFLIGHT_PAYLOAD_U64,
    CUFLIGHT_PAYLOAD_I64,
    CUFLIGHT_PAYLOAD_DOUBLE,
    CUFLIGHT_PAYLOAD_U32,
    CUFLIGHT_PAYLOAD_I32,
    CUFLIGHT_PAYLOAD_FLOAT,
};

/* Any bytes but NUL, then a NUL. Not always UTF-8, and not safe to print as they are. */
struct cuflight_name {
    const char *text;
    size_t length;
    uint64_t hash; /* equal for equal text, so it can key a cache */
};

/* Enumerations in these structures keep CUPTI's numbers. A field that was not recorded is 0. */

struct cuflight_kernel {
    uint64_t graph, graph_node; /* 0 outside a CUDA graph */
    uint64_t grid_id;
    uint64_t grid_x, grid_y, grid_z;
    uint64_t block_x, block_y, block_z;
    uint64_t cluster_x, cluster_y, cluster_z;
    uint64_t registers; /* for each thread */
    uint64_t static_shared_bytes, dynamic_shared_bytes, executed_shared_bytes;
    uint64_t local_bytes_per_thread, local_bytes_total;
    uint64_t launch_type;  /* CUpti_ActivityLaunchType: 0 is an ordinary launch */
    uint64_t cache_config; /* requested in the low four bits, executed in the next four */
    uint64_t shared_limit_config;
};

struct cuflight_memcpy {
    uint64_t graph, graph_node;
    uint64_t bytes;
    uint64_t copy_kind;                     /* CUpti_ActivityMemcpyKind */
    uint64_t source_kind, destination_kind; /* CUpti_ActivityMemoryKind */
    uint64_t source_device, source_context, destination_device, destination_context; /* peers */
};

struct cuflight_memset {
    uint64_t graph, graph_node;
    uint64_t bytes, value;
    uint64_t memory_kind;
};

/* It lasts from the start of the first node to the end of the last, and the nodes have no records.
 * Its device and context are the first node's, or the last's if the first runs on the host. */
struct cuflight_graph_run {
    uint64_t graph, graph_node;       /* at the same place as a kernel's; the second is always 0 */
    uint64_t end_device, end_context; /* the last node's, from CUPTI 12.3 on */
};

struct cuflight_call {
    uint64_t id;     /* CUPTI's callback id; the name is CUPTI's: "cudaLaunchKernel_v7000" */
    uint64_t result; /* cudaError_t or CUresult */
};

struct cuflight_sync {
    uint64_t type;  /* CUpti_ActivitySynchronizationType */
    uint64_t event; /* UINT32_MAX for none, like `stream` in these records */
};

struct cuflight_overhead {
    uint64_t type;        /* CUpti_ActivityOverheadKind */
    uint64_t object_kind; /* CUpti_ActivityObjectKind */
};

struct cuflight_memory {
    uint64_t operation; /* 1 allocation, 2 release */
    uint64_t memory_kind;
    uint64_t address, bytes;
};

enum cuflight_nccl_role {
    CUFLIGHT_NOT_NCCL,
    CUFLIGHT_COLLECTIVE,
    CUFLIGHT_ROOTED, /* a collective with a root */
    CUFLIGHT_SEND,
    CUFLIGHT_RECEIVE,
};

/* What NCCL's payload says of the call that a range covers. */
struct cuflight_nccl {
    uint64_t role;         /* enum cuflight_nccl_role */
    uint64_t communicator; /* the same number on each of its ranks */
    /* Its number in its channel, from 1; 0 if not counted. A channel is a communicator's
     * collectives, or its sends to one peer, or its receives from one. */
    uint64_t sequence;
    uint64_t bytes;
    uint64_t peer; /* or the root: a rank in the communicator */
};

struct cuflight_nvtx {
    uint64_t domain; /* 0 is the default domain */
    uint64_t category;
    uint64_t color; /* ARGB */
    uint64_t payload_type, payload;
    uint64_t range_id, end_thread; /* start/end ranges */
    uint64_t level;                /* push/pop ranges: depth in the thread's stack for the domain */
    struct cuflight_nccl nccl;
};

/*
 * Light mode has no GPU times. It numbers the operations that one thread puts on one stream, which
 * make up a queue, and samples how many of them are known to have finished. A queue's id may pass
 * to another thread of the stream, or after 1,023 queues to another stream; its numbers go on.
 */

enum cuflight_queued_type {
    CUFLIGHT_QUEUED_KERNEL = 1,
    CUFLIGHT_QUEUED_COPY = 2,
    CUFLIGHT_QUEUED_SET = 3,
    CUFLIGHT_QUEUED_GRAPH = 4,
    CUFLIGHT_QUEUED_HOST_FUNCTION = 5,
    CUFLIGHT_QUEUED_WAIT = 6, /* the stream waits for an event, or for a value in memory */
};

/* Its time is when the call was entered. If the call failed, nothing was queued; then, and if the
 * call has not returned, a CUFLIGHT_DRIVER record has the same correlation id and says so. Work
 * that is captured into a graph has no record. */
struct cuflight_queued {
    uint64_t type;            /* enum cuflight_queued_type */
    uint64_t queue, sequence; /* both from 1; both 0 if its progress cannot be followed */
    uint64_t marked;          /* 1 if a marker was to go on the stream just before it */
    uint64_t call;            /* as a cuflight_call's id */

    uint64_t grid_x, grid_y, grid_z; /* of a kernel, whose name the record has */
    uint64_t block_x, block_y, block_z;
    uint64_t cluster_x, cluster_y, cluster_z; /* if the launch gave them */
    uint64_t dynamic_shared_bytes;

    uint64_t bytes, copy_kind; /* of a copy or a set; the kind is 0 if the call does not say */

    uint64_t graph;          /* executable graphs are numbered from 1; 0 if not known */
    uint64_t graph_contents; /* see cuflight_graph_kernel; 0 if its kernels are not listed */

    /* A wait for an event: the last operation before the event was recorded. 0 if not known. */
    uint64_t waited_stream, waited_queue, waited_sequence;
};

/* A sample of a queue. One is taken when anything changes, and several times a second while an
 * operation is known to be unfinished. Its numbers are sequence numbers in that queue. */
struct cuflight_progress {
    uint64_t queue;
    uint64_t issued;   /* the last whose call had returned */
    uint64_t finished; /* this and all before it had finished. Later ones may have, too */
    uint64_t advanced; /* by how much `finished` rose since the previous sample */

    /* If one of these is above `finished`, the work up to it had not all finished. */
    uint64_t marked; /* a marker follows it, and had not been written */
    uint64_t polled; /* the program asked whether the stream had got there, and it had not */
    /* Threads were waiting for it, among other work: on the same stream, or in the same context. */
    uint64_t awaited, stream_waits, context_waits;

    /* For how long before this sample one of those had held, with no change of `finished`. */
    uint64_t still_ns;
};

/* Graphs that hold the same kernels share one list, which has one of these for each name. */
struct cuflight_graph_kernel {
    uint64_t contents; /* the list's id */
    uint64_t index;    /* from 0, in the order of the graph's nodes */
    uint64_t nodes;    /* that run this kernel */
    uint64_t names;    /* how many the graph has; only the first 256 are listed */
};

/* Memory and CPU limits of the process and its cgroup. */
struct cuflight_vitals {
    uint64_t resident_bytes;
    uint64_t cgroup_bytes, cgroup_limit_bytes; /* a limit of 0 is none */
    uint64_t cgroup_oom_kills;
    uint64_t throttled_periods, throttled_ns;
    uint64_t host_bytes, host_available_bytes;
};

enum cuflight_reading {
    CUFLIGHT_POWER_MW,
    CUFLIGHT_POWER_LIMIT_MW,
    CUFLIGHT_TEMPERATURE_C,
    CUFLIGHT_SM_CLOCK_MHZ,
    CUFLIGHT_MEMORY_CLOCK_MHZ,
    CUFLIGHT_GPU_PERCENT,    /* of the time, a kernel was running */
    CUFLIGHT_MEMORY_PERCENT, /* of the time, memory was being read or written */
    CUFLIGHT_MEMORY_USED_BYTES,
    CUFLIGHT_MEMORY_TOTAL_BYTES,
    CUFLIGHT_THROTTLE_REASONS, /* NVML's bits */
    CUFLIGHT_READING_COUNT,
};

/* What NVML says of the whole GPU `device`, other processes included. */
struct cuflight_system {
    uint64_t present; /* bit n is set if reading n was given; otherwise its 0 means nothing */
    uint64_t readings[CUFLIGHT_READING_COUNT];
};

/* What a counter measures. */
enum cuflight_counter_scope {
    CUFLIGHT_OF_PROCESS,
    CUFLIGHT_OF_DEVICE, /* the one in `device`, which otherwise means nothing */
    CUFLIGHT_OF_THREAD, /* the one in `thread`, which always says who took the sample */
};

/* One value of the counter that the record names. Samples are of the same counter if they agree in
 * name, domain, unit and what they measure. */
struct cuflight_counter {
    uint64_t scope;      /* enum cuflight_counter_scope */
    uint64_t value_type; /* CUFLIGHT_PAYLOAD_U64, CUFLIGHT_PAYLOAD_I64 or CUFLIGHT_PAYLOAD_DOUBLE */
    uint64_t value;      /* its bits */
    uint64_t domain;     /* NVTX's; 0 is the default domain, or none */
    uint64_t unit[3];    /* up to 24 bytes of text, padded with NULs: "requests", "B/s" */
};

struct cuflight_device {
    uint64_t uuid_low, uuid_high; /* the 16 bytes, as two little-endian words */
    uint64_t compute_major, compute_minor;
    uint64_t memory_bytes, bandwidth_kb_per_s, constant_bytes, l2_bytes;
    uint64_t clock_khz, copy_engines, multiprocessors, warp_size, max_ipc;
    uint64_t max_warps_per_sm, max_blocks_per_sm, shared_bytes_per_sm, registers_per_sm;
    uint64_t registers_per_block, shared_bytes_per_block, threads_per_block;
    uint64_t mig; /* 1 for a MIG instance. The UUID is then the instance's, and not the board's */
};

struct cuflight_context {
    uint64_t null_stream;
};

struct cuflight_stream {
    uint64_t priority; /* a signed 32-bit number */
    uint64_t type;     /* CUpti_ActivityStreamFlag */
};

struct cuflight_label {
    uint64_t type; /* enum cuflight_label_type */
    uint64_t key;
};

struct cuflight_communicator {
    /* With 0, it is the process's latest creation whose id NCCL did not know yet. */
    uint64_t id;
    /* This process's place in it. `ranks` is 0 if the size is not known, and `rank` is not below
     * `ranks` if the rank is not. */
    uint64_t rank, ranks;
    uint64_t shared; /* 1 if the process has several of its ranks, which share one count */
    /* For one made by a split or a shrink, NCCL tells only these. Its ranks are in order of key, a
     * signed 32-bit number, then of rank in the parent. */
    uint64_t parent, parent_rank, key;
};

enum cuflight_stack_reason {
    CUFLIGHT_STACK_SAMPLE = 1, /* the sample of all threads, about once a second */
    CUFLIGHT_STACK_STALL = 2,  /* the same, taken while the process made no other records */
    CUFLIGHT_STACK_CALL = 3,   /* the thread entered a CUDA call that can block */
    CUFLIGHT_STACK_LAUNCH = 4, /* the thread launched GPU work, with `--trace sites` */
    CUFLIGHT_STACK_CRASH = 5,  /* the thread got a fatal signal */
};

enum cuflight_stack_caveat {
    CUFLIGHT_PYTHON_CUT = 1 << 0, /* the outer Python frames are missing */
    CUFLIGHT_NATIVE_CUT = 1 << 1, /* the outer native frames are missing */
    /* The thread ran while another thread read its stack. So it has no native frames, and its
     * Python frames may be of slightly different moments. */
    CUFLIGHT_THREAD_RAN = 1 << 2,
    /* In the last sample: the thread had this stack each time, but it ran during the last second.
     * So it may have been elsewhere between the samples. */
    CUFLIGHT_THREAD_WOKE = 1 << 3,
};

/* The stack of `thread`. cuflight_stack_frames gives the frames, which the name holds in encoded
 * form: equal stacks have equal names, in any process. The stack of a call or a launch has the
 * call's correlation id, and a time within microseconds of the call's start. */
struct cuflight_stack {
    uint64_t reason;  /* enum cuflight_stack_reason */
    uint64_t caveats; /* enum cuflight_stack_caveat */
};

/* Its name is its path. The rest tells whether the file at that path is still the same one. */
struct cuflight_module {
    uint64_t id;                      /* a hash of the path, the size and the build id */
    uint64_t size_bytes, modified_ns; /* both 0 if the file was already gone or replaced */
    uint64_t build_id_bytes;          /* 0 if it has no build id; at most 32 */
    uint64_t build_id[4];             /* the bytes, as little-endian words */
};

#define CUFLIGHT_FIELD_LIMIT 32

struct cuflight_process;

/* The size of this structure never changes. Later versions may add kinds, flags, and fields at the
 * end of a kind's structure. */
struct cuflight_event {
    uint32_t kind;
    /* Never null; empty where the kind has none. Kernel names are mangled. */
    const struct cuflight_name *name;
    const struct cuflight_process *process;
    __extension__ union {
        /* A field's position is its number in the ring format, so fields are only ever appended. */
        uint64_t fields[CUFLIGHT_FIELD_LIMIT];
        struct {
            uint64_t start_ns, end_ns; /* wall clock, since 1970; equal for an instant */
            uint64_t name_ref;         /* private to the library */
            uint64_t flags;
            uint64_t correlation; /* 32 bits that wrap; unique only within a process */
            uint64_t thread;      /* calls, NVTX, launches and thread overhead */
            uint64_t device, context, stream;
            union {
                struct cuflight_kernel kernel;
                struct cuflight_memcpy memcpy;
                struct cuflight_memset memset;
                struct cuflight_graph_run graph_run;
                struct cuflight_call call;
                struct cuflight_sync sync;
                struct cuflight_overhead overhead;
                struct cuflight_memory memory;
                struct cuflight_nvtx nvtx;
                struct cuflight_queued queued;
                struct cuflight_progress progress;
                struct cuflight_graph_kernel graph_kernel;
                struct cuflight_stack stack;
                struct cuflight_module module;
                struct cuflight_vitals vitals;
                struct cuflight_system system;
                struct cuflight_counter counter;
                struct cuflight_device device_info;
                struct cuflight_context context_info;
                struct cuflight_stream stream_info;
                struct cuflight_label label;
                struct cuflight_communicator communicator;
            };
        };
    };
};

#endif
