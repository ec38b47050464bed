// Dies in the way that it is asked to. It is built as a program, and as a library for Python.
#include <cassert>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace model {

struct Other {
    virtual ~Other() = default;
    long padding[3] = {};
};

// Its std::exception is not at its start.
struct Mixed : Other, std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Broken : std::exception {
    bool hangs;
    explicit Broken(bool hangs) : hangs(hangs) {}
    const char *what() const noexcept override
    {
        while (hangs)
            pause();
        return *(const char *volatile *)16;
    }
};

void store(volatile int *to) { *to = 1; }
void forward(long address) { store((int *)address); }
int recurse(int depth) { return depth < 0 ? 0 : recurse(depth + 1) + 1; }

void use_large_array()
{
    volatile char array[1 << 30];
    store((volatile int *)array);
}

__attribute__((optimize("omit-frame-pointer"))) void use_middle_of_large_array()
{
    volatile char array[1 << 30];
    array[1 << 29] = 1;
}

void overrun_array()
{
    volatile char array[16];
    static volatile char *at; // out of its own way
    for (at = array;; at++)
        *at = 'A';
}

} // namespace model

static sigjmp_buf recovery;
static void (*annotate)();

extern "C" void die(const char *word)
{
    std::string how = word;
    volatile int zero = 0;
    if (how == "null")
        model::forward(0x18);
    if (how == "read_only")
        model::forward((long)mmap((void *)0x7700000, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (how == "bus")
        model::forward((long)mmap((void *)0x7700000, 4096, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0));
    if (how == "trap") // __builtin_trap gives SIGTRAP on aarch64
#ifdef __x86_64__
        __asm__("ud2");
#else
        __asm__("udf 0");
#endif
    const rlimit usual_stack = {8 << 20, 8 << 20}; // a test may have started us with more
    setrlimit(RLIMIT_STACK, &usual_stack);
    if (how == "overflow")
        model::recurse(0);
    if (how == "large_array")
        model::use_large_array();
    if (how == "middle_of_large_array")
        model::use_middle_of_large_array();
    if (how == "overrun")
        model::overrun_array();
    if (how == "lost_stack") // as when a coroutine resumes after its stack was freed
#ifdef __x86_64__
        __asm__("mov $0x7700000, %rsp; xor %ebp, %ebp; push %rax");
#else
        __asm__("mov x29, 0x7700000; mov sp, x29; str x0, [sp, -16]!");
#endif
    if (how == "thread")
        std::thread([] { pthread_setname_np(pthread_self(), "loader"), model::forward(0x18); }).join();
    if (how == "threads") {
        for (int i = 0; i < 8; i++)
            std::thread([] { model::forward(0x18); }).detach();
        pause();
    }
    if (how == "assert")
        assert(zero == 1);
    if (how == "double_free") {
        void *volatile block = malloc(64);
        free(block), free(block);
    }
    if (how == "abort")
        abort();
    if (how == "throw")
        std::vector<int>(3).at(5);
    if (how == "throw_mixed")
        throw model::Mixed("two bases");
    if (how == "throw_int")
        throw 7;
    if (how == "rethrow")
        std::rethrow_exception(std::make_exception_ptr(std::runtime_error("watchdog")));
    if (how == "what_faults" || how == "what_hangs") {
        std::set_terminate(abort);
        throw model::Broken(how == "what_hangs");
    }
    if (how == "caught") {
        try {
            throw std::runtime_error("harmless");
        } catch (...) {
        }
        abort();
    }
    if (how == "recover") {
        if (!sigsetjmp(recovery, 1))
            model::forward(0x18);
        puts("recovered"), fflush(stdout);
        raise(SIGKILL);
    }
    if (how == "overrun_and_wait") { // over the environment, the arguments and what lies between
        char *path = (char *)getauxval(AT_EXECFN), *top = path + strlen(path) + 1 + sizeof path;
        memset(environ, 'A', top - (char *)environ);
        std::thread(annotate).join();
    }
    if (how == "wait" || how == "overrun_and_wait")
        puts("ready"), fflush(stdout), pause();
}

// crashes ANNOTATOR HOW
int main(int, char **words)
{
    if (words[2] == std::string("recover"))
        signal(SIGSEGV, [](int) { siglongjmp(recovery, 1); });
    annotate = (void (*)())dlsym(dlopen(words[1], RTLD_NOW), "annotate");
    annotate();
    fputs("starting\n", stderr);
    die(words[2]);
}
