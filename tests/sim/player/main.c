/*
 * simgpu and simcuda play a script on a simulated GPU. Lines run strictly in order: one thread at a
 * time has the turn, and only that thread touches the state below.
 */
#include "base/array.h"
#include "base/hash_map.h"
#include "clock.h"
#include "common.h"
#include "driver/command.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

struct actor {
    uint64_t number;
    sem_t turn;
};

struct loop {
    size_t first_line;
    uint64_t round, rounds;
};

static ARRAY(char *) lines;
static size_t position;
static ARRAY(struct loop) loops;
static struct hash_map actors;
static uint64_t origin_ns;
static __thread struct actor *self;
static __thread bool replaced;

static void *act(void *actor);
static void play_remaining_lines(void);

static struct actor *new_actor(uint64_t number)
{
    struct actor *actor = sim_allocate(sizeof *actor);
    actor->number = number;
    sem_init(&actor->turn, 0, 0);
    sim_need(hash_map_put_pointer(&actors, number, actor));
    return actor;
}

static void start_actor(uint64_t number)
{
    pthread_t thread;
    sim_need(pthread_create(&thread, NULL, act, new_actor(number)) == 0);
    pthread_detach(thread);
}

/* The script goes on in a new thread, which takes over the number. */
static void replace_self(void)
{
    if (!replaced)
        start_actor(self->number);
    replaced = true;
}

static void pass_turn(uint64_t number)
{
    struct actor *next = hash_map_get_pointer(&actors, number);
    if (next)
        sem_post(&next->turn);
    else
        start_actor(number);
    while (sem_wait(&self->turn) != 0)
        continue;
}

static uint64_t number_in(const struct sim_command *command)
{
    return strtoull(command->name, NULL, 0);
}

static void play_thread(const struct sim_command *command)
{
    pass_turn(number_in(command));
}

static void play_repeat(const struct sim_command *command)
{
    sim_need(array_push(&loops, (struct loop){position, 0, number_in(command)}));
}

static void play_end(const struct sim_command *command)
{
    if (loops.count == 0)
        sim_die("'%s' without 'repeat'", command->verb);
    struct loop *loop = &loops.items[loops.count - 1];
    if (++loop->round == loop->rounds)
        loops.count--;
    else
        position = loop->first_line;
}

static void play_print(const struct sim_command *command)
{
    puts(command->name);
    fflush(stdout);
}

static void play_print_thread(const struct sim_command *command)
{
    printf("%s %d\n", command->name, gettid());
    fflush(stdout);
}

static void play_sleep(const struct sim_command *command)
{
    if (command->at_ns != SIM_NEVER)
        sim_sleep_until(origin_ns + command->at_ns);
    else
        sim_sleep_until(sim_now_ns() + command->duration_ns);
}

static uint64_t read_input(void)
{
    char line[64];
    return fgets(line, sizeof line, stdin) ? strtoull(line, NULL, 0) : 0;
}

static void play_wait(const struct sim_command *command)
{
    (void)command;
    read_input();
}

static void play_origin(const struct sim_command *command)
{
    origin_ns = strcmp(command->name, "input") == 0 ? read_input() : sim_now_ns();
    sim_set_origin(origin_ns);
}

static void play_hang(const struct sim_command *command)
{
    (void)command;
    sim_hang();
}

static void play_block(const struct sim_command *command)
{
    (void)command;
    replace_self();
    sim_hang();
}

static void play_exit(const struct sim_command *command)
{
    (strcmp(command->verb, "exit") == 0 ? exit : _exit)((int)number_in(command));
}

static void play_exit_handler(const struct sim_command *command)
{
    (void)command;
    sim_need(atexit(play_remaining_lines) == 0);
}

static void play_signal(const struct sim_command *command)
{
    raise((int)number_in(command));
}

/* The child plays the lines up to `end_fork`. The parent waits for it, and goes on after them. */
static void play_fork(const struct sim_command *command)
{
    int status;
    pid_t child = fork();
    if (child == 0)
        return;
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
        sim_die("%s: the child failed", command->verb);
    while (position < lines.count)
        if (strncmp(lines.items[position++], "end_fork", strlen("end_fork")) == 0)
            break;
}

static void play_end_fork(const struct sim_command *command)
{
    (void)command;
    exit(0);
}

static void play_on_gpu(struct sim_command *command)
{
    char *numbered = NULL;
    if (command->numbered && loops.count) {
        sim_need(asprintf(&numbered, "%s%" PRIu64, command->name,
                          loops.items[loops.count - 1].round) >= 0);
        command->name = numbered;
    }
    if (command->at_ns != SIM_NEVER)
        clock_hold(origin_ns + command->at_ns);
    int result = sim_execute(command);
    clock_release();
    free(numbered);
    if (replaced) /* a fault on another stream has ended a wait that seemed endless */
        sim_hang();
    if (command->expect != SIM_NEVER && command->expect != (uint64_t)result)
        sim_die("line %zu: %s returned %d, not %" PRIu64, position, command->verb, result,
                command->expect);
}

static void play(struct sim_command *command)
{
    static const struct {
        const char *word;
        void (*play)(const struct sim_command *command);
    } verbs[] = {
        {"thread", play_thread},     {"repeat", play_repeat},
        {"end", play_end},           {"print", play_print},
        {"sleep", play_sleep},       {"print_thread", play_print_thread},
        {"wait", play_wait},         {"origin", play_origin},
        {"hang", play_hang},         {"block", play_block},
        {"exit", play_exit},         {"exit_at_once", play_exit},
        {"signal", play_signal},     {"fork", play_fork},
        {"end_fork", play_end_fork}, {"exit_handler", play_exit_handler},
    };
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(verbs[i].word, command->verb) == 0) {
            verbs[i].play(command);
            return;
        }
    play_on_gpu(command);
}

static void play_remaining_lines(void)
{
    while (position < lines.count) {
        char *line = sim_copy_text(lines.items[position++]);
        struct sim_command command = sim_parse(line);
        play(&command);
        free(line);
    }
}

static void *act(void *actor)
{
    self = actor;
    sim_when_stuck(replace_self);
    play_remaining_lines();
    if (self->number != 0)
        pass_turn(0);
    exit(0);
}

static void read_script(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        sim_die("cannot open %s", path);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, file) >= 0;)
        sim_need(array_push(&lines, sim_copy_text(line)));
    free(line);
    fclose(file);
}

int main(int argc, char **argv)
{
    if (argc > 2 && strcmp(argv[1], "-e") == 0)
        for (int i = 2; i < argc; i++)
            sim_need(array_push(&lines, argv[i]));
    else if (argc == 2)
        read_script(argv[1]);
    else
        sim_die("usage: simgpu SCRIPT, or simgpu -e LINE...");
    act(new_actor(0));
}
