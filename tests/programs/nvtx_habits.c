/* What long-running programs do with NVTX. The first argument names a scenario, and the others are
 * its numbers. */
#include <nvtx3/nvToolsExt.h>

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS_MAX 64
#define KEPT_FOR_EVER 196608

static long numbers[3];

static const char *numbered(const char *word, long number)
{
    static __thread char text[64];
    snprintf(text, sizeof text, "%s %ld", word, number);
    return text;
}

static void in_threads(long count, void *(*run)(void *))
{
    pthread_t threads[THREADS_MAX];
    for (long i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, run, (void *)i);
    for (long i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

/* --- Pushes that are never popped. --- */

static void leak(long count)
{
    for (long i = 0; i < count; i++) {
        nvtxRangePushA(numbered("leaked", i));
        nvtxRangePushA("inner");
        nvtxRangePop();
    }
}

static void *leak_and_exit(void *unused)
{
    leak(numbers[0]);
    return unused;
}

static void *leak_and_hang(void *unused)
{
    leak(numbers[0]);
    printf("%d ", nvtxRangePushA("after the leaks"));
    for (int i = 0; i < 10000; i++)
        nvtxMarkA("work");
    printf("%d\n", nvtxRangePop());
    fflush(stdout);
    nvtxRangePushA("hung");
    raise(SIGKILL);
    return unused;
}

/* COUNT: one thread leaks, while another has a range open. */
static void leaks(void)
{
    nvtxRangePushA("healthy");
    in_threads(1, leak_and_hang);
}

/* COUNT THREADS */
static void leaking_threads(void)
{
    nvtxRangePushA("healthy");
    in_threads(numbers[1], leak_and_exit);
    nvtxRangePop();
}

/* DEPTH: the pops do come. */
static void recursion(void)
{
    for (long i = 0; i < numbers[0]; i++)
        nvtxRangePushA(numbered("level", i));
    for (long i = 0; i < numbers[0]; i++)
        nvtxRangePop();
    nvtxRangePushA("afterwards");
    nvtxRangePop();
}

/* --- Ranges that one thread starts and another ends. --- */

#define BATCH 16

static pthread_barrier_t turn;
static nvtxRangeId_t handed_over[THREADS_MAX][BATCH];

static void *start_or_end(void *argument)
{
    long pairs = numbers[0], pair = (long)argument % pairs;
    int starts = (long)argument < pairs;
    for (long round = 0; round < numbers[1]; round++) {
        for (int i = 0; starts && i < BATCH; i++)
            handed_over[pair][i] = nvtxRangeStartA("a request that another thread will end");
        pthread_barrier_wait(&turn);
        for (int i = 0; !starts && i < BATCH; i++)
            nvtxRangeEnd(handed_over[pair][i]);
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

/* PAIRS ROUNDS KILL */
static void handover(void)
{
    nvtxRangeStartA("never ended");
    pthread_barrier_init(&turn, NULL, 2 * numbers[0]);
    in_threads(2 * numbers[0], start_or_end);
    if (numbers[2])
        raise(SIGKILL);
}

/* COUNT: ends of ranges that this process never started, as in a forked child. */
static void stray_ends(void)
{
    nvtxRangeId_t id = nvtxRangeStartA("long request");
    for (long i = 1; i <= numbers[0]; i++)
        nvtxRangeEnd(id + i);
    nvtxRangeEnd(id);
}

/* --- Registered strings without end. --- */

static nvtxStringHandle_t registered(const char *text)
{
    return nvtxDomainRegisterStringA(NULL, text);
}

static void mark(nvtxStringHandle_t handle, long payload)
{
    nvtxMarkEx(&(nvtxEventAttributes_t){
        NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .payloadType = NVTX_PAYLOAD_TYPE_INT64,
        .payload.llValue = payload, .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = handle});
}

static void register_many(const char *word, long count)
{
    for (long i = 0; i < count; i++)
        registered(numbered(word, i));
}

static void old_and_new_names(void)
{
    nvtxStringHandle_t early = registered("early 1");
    register_many("filler", KEPT_FOR_EVER);
    nvtxStringHandle_t rare = registered("save checkpoint"), idle = registered("idle 1");
    nvtxStringHandle_t busy = registered("busy 1");
    for (long i = 0; i < 100000; i++) {
        registered(numbered("request", i));
        if (i % 16000 == 0)
            mark(busy, 0);
    }
    nvtxStringHandle_t beside_repeats = registered("beside repeats 1");
    for (long i = 0; i < 100000; i++)
        registered("the same 1");
    mark(early, 0);
    mark(rare, 0);
    mark(beside_repeats, 0);
    mark(idle, 0);
    mark(registered("idle 1"), 0);

    static char text[9000];
    static const size_t lengths[] = {112, 113, 496, 497, 8192, 8193};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        mark(registered(memset(text, '7', lengths[i])), 0);
    bool forks = numbers[0];
    if (forks && fork() == 0) {
        mark(busy, 0);
        exit(0);
    }
    wait(NULL);
}

/* Long names have the fewest places, so theirs are soon used again. */
#define LONG_NAME_BYTES 600
#define RACED 300

static _Atomic(nvtxStringHandle_t) raced[RACED];
static atomic_bool race_is_over;

/* Each name is a serial number, and then the last digit of its place again and again. */
static void register_raced(long serial)
{
    char text[LONG_NAME_BYTES + 1] = "";
    memset(text, '0' + (int)(serial % RACED % 10), LONG_NAME_BYTES);
    text[snprintf(text, 16, "%ld", serial)] = ' ';
    raced[serial % RACED] = registered(text);
}

static void *register_or_mark(void *is_marker)
{
    for (long serial = RACED; !is_marker && !race_is_over; serial++)
        register_raced(serial);
    for (long i = 0; is_marker && i < numbers[0]; i++)
        mark(raced[7 * i % RACED], 7 * i % RACED % 10);
    race_is_over = 1;
    return NULL;
}

/* COUNT: one thread uses handles while another's strings take their places. */
static void name_race(void)
{
    register_many("filler", KEPT_FOR_EVER);
    for (long serial = 0; serial < RACED; serial++)
        register_raced(serial);
    in_threads(2, register_or_mark);
}

int main(int argc, char **argv)
{
    for (int i = 2; i < argc && i < 5; i++)
        numbers[i - 2] = strtol(argv[i], NULL, 10);
#define SCENARIO(name)                                                                             \
    if (argc > 1 && strcmp(argv[1], #name) == 0)                                                   \
    return name(), 0
    SCENARIO(leaks);
    SCENARIO(leaking_threads);
    SCENARIO(recursion);
    SCENARIO(handover);
    SCENARIO(stray_ends);
    SCENARIO(old_and_new_names);
    SCENARIO(name_race);
    return 2;
}
