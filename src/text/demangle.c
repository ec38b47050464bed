#include "text/demangle.h"

#include <errno.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* The kernel leaves at least 128 MiB free below a process's stack. */
#define STACK_BYTES (96 * MIB)
#define CPU_LIMIT_US 250000
/* After the child has died this many times, symbols stay mangled. That bounds the time that a
 * hostile ring can waste. */
#define DEATHS_MAX 16

static bool transfer(int socket, bool sending, void *data, size_t size_bytes)
{
    for (char *at = data, *end = at + size_bytes; at < end;) {
        ssize_t moved = sending ? send(socket, at, (size_t)(end - at), MSG_NOSIGNAL)
                                : recv(socket, at, (size_t)(end - at), 0);
        if (moved > 0)
            at += moved;
        else if (moved == 0 || errno != EINTR)
            return false;
    }
    return true;
}

/* A message is a length and that many bytes. */
static bool send_message(int socket, const void *data, size_t length)
{
    return transfer(socket, true, &length, sizeof length) &&
           transfer(socket, true, (void *)data, length);
}

/* Appends the next message to `output`, and leaves room for a NUL. */
static bool receive_message(int socket, byte_array *output)
{
    size_t length = 0;
    if (!transfer(socket, false, &length, sizeof length) || length > DEMANGLED_MAX_BYTES ||
        !array_reserve(output, length + 1) ||
        !transfer(socket, false, output->items + output->count, length))
        return false;
    output->count += length;
    return true;
}

struct collector {
    byte_array text;
    jmp_buf too_long;
};

static void collect(const char *part, size_t length, void *argument)
{
    struct collector *collector = argument;
    if (collector->text.count + length > DEMANGLED_MAX_BYTES ||
        !bytes_append(&collector->text, part, length))
        longjmp(collector->too_long, 1);
}

static bool demangle_here(struct collector *collector, const char *symbol)
{
    collector->text.count = 0;
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = CPU_LIMIT_US}, NULL);
    /* The callback form allocates nothing, so jumping out of it is safe. */
    if (setjmp(collector->too_long))
        return false;
    return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_NO_RECURSE_LIMIT, collect,
                                      collector);
}

/* The child's loop. It answers each symbol with the demangled text, or with an empty message. */
_Noreturn static void serve(int socket)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    struct rlimit stack;
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = min_u64(STACK_BYTES, stack.rlim_max);
    setrlimit(RLIMIT_STACK, &stack);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});

    struct collector collector = {0};
    for (byte_array symbol = {0}; receive_message(socket, &symbol); symbol.count = 0) {
        symbol.items[symbol.count] = '\0';
        bool done = demangle_here(&collector, (const char *)symbol.items);
        if (!send_message(socket, collector.text.items, done ? collector.text.count : 0))
            break;
    }
    _exit(0);
}

static bool start_child(struct demangler *demangler)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return false;
    pid_t child = fork();
    close(sockets[child != 0]);
    if (child == 0)
        serve(sockets[1]);
    if (child < 0) {
        close(sockets[0]);
        return false;
    }
    demangler->child = child;
    demangler->socket = sockets[0];
    return true;
}

void demangler_fini(struct demangler *demangler)
{
    if (!demangler->child)
        return;
    /* If a child that was forked later holds a copy of our descriptor, closing ours would not wake
     * this one. */
    shutdown(demangler->socket, SHUT_RDWR);
    close(demangler->socket);
    while (waitpid(demangler->child, NULL, 0) < 0 && errno == EINTR)
        continue;
    demangler->child = 0;
}

bool demangle(struct demangler *demangler, byte_array *output, const char *symbol, size_t length)
{
    if (!is_mangled(symbol) || length > DEMANGLED_MAX_BYTES || demangler->deaths >= DEATHS_MAX)
        return false;
    size_t before = output->count;
    if (!(demangler->child || start_child(demangler)) ||
        !send_message(demangler->socket, symbol, length) ||
        !receive_message(demangler->socket, output)) {
        demangler->deaths++;
        demangler_fini(demangler);
    }
    return output->count > before;
}

const char *outermost_name(const char *symbol)
{
    if (!is_mangled(symbol))
        return symbol;
    /* The Itanium ABI's marks for a local, a static and a nested name, and a method's qualifiers.
     */
    const char *name = symbol + strlen("_Z");
    name += strspn(name, "ZLNrVKRO");
    bool is_standard = name[0] == 'S' && name[1] && strchr("tabsiod", name[1]);
    return is_standard ? "std::" : name + strspn(name, "0123456789");
}

/* Steps back over a bracketed group that ends at `end`, if one does. A "<" or ">" in parentheses
 * may be an operator, so it does not count. */
static const char *skip_group(const char *start, const char *end, char open, char close)
{
    if (end == start || end[-1] != close)
        return end;
    int depth = 0, parentheses = 0;
    for (const char *at = end; at-- > start;) {
        if (open != '(')
            parentheses += (*at == ')') - (*at == '(');
        if (parentheses == 0 && (depth += (*at == close) - (*at == open)) == 0)
            return at;
    }
    return end;
}

const char *function_name(const char *demangled, size_t *length)
{
    const char *clone = memmem(demangled, *length, " [clone ", strlen(" [clone "));
    const char *whole_end = clone ? clone : demangled + *length;
    const char *end = skip_group(demangled, whole_end, '(', ')');
    end = skip_group(demangled, end, '<', '>');
    bool has_signature = end != whole_end;
    end = skip_group(demangled, end, '[', ']');

    const char *start = end;
    while (start > demangled && start[-1] != ':' && !(has_signature && start[-1] == ' '))
        start--;
    if (start == end)
        return demangled;
    *length = (size_t)(end - start);
    return start;
}

/* Libraries that launch all their kernels through one template: CUTLASS, Thrust and CUB. */
static bool is_wrapper(const char *name, size_t length)
{
    static const char *const wrappers[] = {"Kernel", "Kernel2",       "device_kernel",
                                           "kernel", "_kernel_agent", "static_kernel"};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (strlen(wrappers[i]) == length && memcmp(wrappers[i], name, length) == 0)
            return true;
    return false;
}

const char *wrapped_name(const char *function, size_t function_length, size_t *length)
{
    const char *at = function + function_length;
    if (*at != '<' || !is_wrapper(function, function_length))
        return NULL;
    for (;;) {
        const char *start = ++at;
        for (;; start = at += strlen("::")) {
            static const char anonymous[] = "(anonymous namespace)";
            at += strncmp(at, anonymous, strlen(anonymous)) ? strcspn(at, "<>(),: ")
                                                            : strlen(anonymous);
            if (strncmp(at, "::", 2) != 0)
                break;
        }
        /* A guard such as enable_sm90_or_later<Gemm> is one more wrapper. */
        if (*at == '<' && strncmp(start, "enable_", strlen("enable_")) == 0)
            continue;
        *length = (size_t)(at - start);
        return *length ? start : NULL;
    }
}
