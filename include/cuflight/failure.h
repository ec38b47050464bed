/*
 * What a ring holds about why its process failed. struct cuflight_process in reader.h points to
 * these. All of it outlives the wrap and is copied into snapshots. docs/reference/crashes.md says
 * when each part is recorded.
 *
 * Texts are never null, and are empty when unknown. They are the program's own: they may have
 * several lines, and any bytes but NUL. One that was too long ends in "...".
 */
#ifndef CUFLIGHT_FAILURE_H
#define CUFLIGHT_FAILURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cuflight_python_frame;

/* The SIGSEGV, SIGBUS, SIGILL, SIGFPE or SIGABRT that ended the process. Its stack is the process's
 * crash_stack. Grows. */
struct cuflight_crash {
    uint64_t time_ns;
    uint64_t thread;
    const char *thread_name;

    int signal;
    int code;            /* si_code, such as SEGV_MAPERR; 0 or less if it was sent, or unknown */
    uint32_t sender_pid; /* if it was sent and the sender is known; abort() sends it to itself */
    bool has_address;
    uint64_t address; /* of the memory, or for SIGILL and SIGFPE of the instruction */

    const char *abort_message; /* glibc's, for a failed assert or a corrupt heap */

    /* For SIGABRT, the C++ exception that the thread was throwing or handling. Usually nothing had
     * caught it, and the stack then has std::terminate. The type is mangled, as typeid gives it. */
    const char *exception_type, *exception_what;

    bool stack_overflow; /* the fault shows that the thread had used up its stack */
};

/* The numbers are stored in rings. */
enum cuflight_exception_outcome {
    CUFLIGHT_EXCEPTION_LOGGED,        /* the program caught it, and formatted its traceback */
    CUFLIGHT_EXCEPTION_ENDED_THREAD,  /* it left a threading.Thread */
    CUFLIGHT_EXCEPTION_ENDED_PROGRAM, /* it left the main program, or a multiprocessing worker */
};

/* A Python exception. Grows. */
struct cuflight_exception {
    uint64_t time_ns;
    uint64_t thread;
    enum cuflight_exception_outcome outcome;
    const char *type; /* as Python prints it: "KeyError", "torch.OutOfMemoryError" */
    const char *message;

    const struct cuflight_python_frame *frames; /* the traceback; the first frame raised it */
    size_t frame_count;
    bool frames_cut; /* outer frames were left out */

    /* The exception that began the chain of "raise from", "during handling" and groups; or null. */
    const struct cuflight_exception *cause;
};

/* A message from the error log of NVIDIA's driver. */
struct cuflight_driver_message {
    uint64_t time_ns;
    uint64_t thread;
    const char *text;
    bool is_error; /* else a warning */
};

/* The numbers are stored in rings. A ring from a later version may have others. */
enum cuflight_hardware_type {
    CUFLIGHT_XID = 1,           /* an error that the driver reported; `code` is its number */
    CUFLIGHT_CORRECTED_ECC = 2, /* errors in the GPU's memory */
    CUFLIGHT_UNCORRECTED_ECC = 3,
    CUFLIGHT_REMAPPED_ROWS = 4, /* rows of memory that spare ones replace */
    CUFLIGHT_REMAP_PENDING = 5, /* a row waits for a reset to be replaced */
    CUFLIGHT_REMAP_FAILED = 6,
    CUFLIGHT_PCIE_REPLAYS = 7,     /* packets that had to be sent again */
    CUFLIGHT_RECOVERY_ADVISED = 8, /* `code` is an nvmlDeviceGpuRecoveryAction_t */
    CUFLIGHT_GPU_LOST = 9,         /* NVML can no longer reach it */
};

enum cuflight_hardware_flag {
    CUFLIGHT_PREEXISTING = 1 << 0,       /* it was so already when the GPU was first looked at */
    CUFLIGHT_OF_OTHER_INSTANCE = 1 << 1, /* it was in another MIG instance of the same GPU */
};

/* What NVML said of a GPU that the process used, whichever process caused it. Events that agree in
 * device, type, code and flags are counted in one of these. */
struct cuflight_hardware_event {
    uint64_t first_ns, last_ns; /* when they were noticed, which is a little after they happened */
    uint64_t count;
    uint32_t device;
    uint32_t type; /* enum cuflight_hardware_type */
    uint32_t code;
    uint32_t flags; /* enum cuflight_hardware_flag */
};

struct cuflight_software {
    const char *name; /* "driver", "cuda", "cupti", "nccl", "python" or "pytorch" */
    const char *version;
};

#endif
