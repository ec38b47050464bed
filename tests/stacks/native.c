/* native SCENE [ARGUMENT...]: native frames of several shapes, on the simulated libcuda. */
#include "base/base.h"

#include <alloca.h>
#include <cuda.h>
#include <dlfcn.h>
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME static __attribute__((noinline, no_sanitize("address", "undefined")))
/* After a call, it keeps that from becoming a jump. */
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

typedef void action(void);
static CUfunction kernel;
static sem_t has_waited;

/* On aarch64 the last two sleep in a function that leaves nothing on the stack. */
static __thread enum {
    PAUSE,
    MUTEX,
    SYSCALL
} way_to_sleep;

FRAME void sleep_for_ever(void)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    for (;;) {
        if (way_to_sleep == MUTEX)
            pthread_mutex_lock(&mutex);
        else if (way_to_sleep == SYSCALL)
            syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
        else
            pause();
    }
}

FRAME void synchronize(void)
{
    KEEP(cuCtxSynchronize());
}

FRAME void launch(void)
{
    KEEP(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

FRAME void recurse(long depth, action *innermost) /* NOLINT(misc-no-recursion) */
{
    if (depth > 1)
        recurse(depth - 1, innermost);
    else
        innermost();
    KEEP(depth);
}

FRAME void with_alloca(size_t bytes, action *innermost)
{
    char *room = memset(alloca(bytes), 0, bytes);
    recurse(3, innermost);
    KEEP(room);
}

/* With an alloca too, GCC describes such a frame by expressions. */
FRAME void realigned(size_t bytes, action *innermost)
{
    _Alignas(256) char aligned[256] = "";
    char *room = memset(alloca(bytes), 0, bytes);
    KEEP(aligned);
    with_alloca(bytes, innermost);
    KEEP(room);
}

/* aarch64 saves the return address at the far end of it. */
FRAME void with_large_frame(action *innermost)
{
    char room[100 * KIB];
    KEEP(room);
    recurse(2, innermost);
    KEEP(room);
}

FRAME void wait_then_sleep(void)
{
    synchronize();
    puts("ready");
    sem_post(&has_waited);
    sleep_for_ever();
}

static void on_signal(int number)
{
    recurse(1, wait_then_sleep);
    KEEP(number);
}

FRAME void *run_thread(void *argument)
{
    static volatile size_t bytes = 100;
    const char *shape = argument;
    prctl(PR_SET_NAME, shape);
    way_to_sleep = strcmp(shape, "mutex") == 0     ? MUTEX
                   : strcmp(shape, "syscall") == 0 ? SYSCALL
                                                   : PAUSE;
    if (strcmp(shape, "plain") == 0 || way_to_sleep != PAUSE)
        recurse(5, wait_then_sleep);
    else if (strcmp(shape, "large") == 0)
        with_large_frame(wait_then_sleep);
    else if (strcmp(shape, "alloca") == 0)
        with_alloca(bytes, wait_then_sleep);
    else if (strcmp(shape, "realigned") == 0)
        realigned(bytes, wait_then_sleep);
    else if (strcmp(shape, "deep") == 0)
        recurse(500, wait_then_sleep);
    else
        raise(SIGUSR1);
    KEEP(shape);
    return NULL;
}

static void start_threads(char **shapes)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGUSR1, on_signal);
    sem_init(&has_waited, 0, 0);
    /* One at a time, since a thread waits only briefly for another that is storing a new stack. */
    for (pthread_t thread; *shapes; shapes++) {
        pthread_create(&thread, NULL, run_thread, *shapes);
        sem_wait(&has_waited);
    }
    sleep_for_ever();
}

static void kill_for_process_vm_readv(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(filter), filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        err(3, "seccomp");
}

static void wait_on_coroutine(void)
{
    static char stack[256 * KIB];
    static ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){stack, .ss_size = sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, synchronize, 0);
    swapcontext(&caller, &coroutine);
}

/* Waits through each library in turn. A line of input lets it go on after each step. */
static void call_through_plugins(char **paths)
{
    for (char line[8]; *paths && fgets(line, sizeof line, stdin); paths++) {
        void *library = dlopen(*paths, RTLD_NOW);
        int (*through)(CUresult(*)(void)) = dlsym(library, "through");
        printf("%p\n", (void *)through);
        if (fgets(line, sizeof line, stdin))
            through(cuCtxSynchronize);
        dlclose(library);
        puts("unloaded");
    }
}

static long repeats;
static action *repeated;

FRAME void repeat(void)
{
    repeated();
    uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    for (long i = 0; i < repeats; i++)
        repeated();
    uint64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    printf("{\"ns\": %.1f}\n", (double)spent_ns / (double)repeats);
}

int main(int argc, char **argv)
{
    CUcontext context;
    CUmodule module;
    const char *scene = argc > 1 ? argv[1] : "";
    setlinebuf(stdout);
    if (strcmp(scene, "filtered") == 0)
        kill_for_process_vm_readv();
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoadData(&module, "image") || cuModuleGetFunction(&kernel, module, "kernel"))
        errx(1, "the driver did not start");

    if (strcmp(scene, "threads") == 0 || strcmp(scene, "filtered") == 0) {
        start_threads(argv + 2);
    } else if (strcmp(scene, "coroutine") == 0) {
        wait_on_coroutine();
    } else if (strcmp(scene, "plugins") == 0) {
        call_through_plugins(argv + 2);
    } else if (argc == 4) { /* launch or wait, a depth and a count */
        repeated = strcmp(scene, "launch") == 0 ? launch : synchronize;
        repeats = strtol(argv[3], NULL, 10);
        recurse(strtol(argv[2], NULL, 10), repeat);
    }
    return 0;
}
