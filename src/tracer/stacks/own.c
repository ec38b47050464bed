/*
 * The stack of a thread that enters a CUDA call. A program has few distinct ones, and makes each
 * again and again. So the thread only hashes its frames, and looks the hash up. The first time, it
 * takes a lock and has a walker make the text, which goes into the catalog.
 */
#include "tracer/core/capture.h"
#include "tracer/core/thread.h"
#include "tracer/stacks/loads.h"
#include "tracer/stacks/stack_hash.h"
#include "tracer/stacks/stacks.h"
#include "tracer/stacks/walker.h"
#include "writer/stacks.h"

#include <unistd.h>

#define LOCK_WAIT_NS (20 * MILLISECOND)
/* The kernel maps nothing else this close to the top of the main thread's stack. */
#define MAIN_STACK_GAP_BYTES (128 * MIB)

/* What a hash stands for: a stack in the catalog, or one whose text is in `spilled`. */
union known_stack {
    struct {
        uint32_t place;  /* the name_ref, or the text's offset */
        uint16_t length; /* of the text */
        uint8_t caveats;
        bool is_spilled;
    };
    uint64_t word; /* never 0 */
};

struct call_stacks {
    MEMO(32768) known;           /* by hash */
    _Atomic uint32_t epoch;      /* rises when the unwinder's rules are void */
    _Atomic uint64_t loads_mark; /* when its modules were last checked */
    uint32_t unloads;
    struct walker walker;
    size_t spilled_bytes;
    char spilled[8 * MIB]; /* once the catalog is full */
};

struct shared {
    struct lock lock;
    struct call_stacks *_Atomic stacks;
};
static PER_PROCESS(struct shared, shared)

static __thread struct own_thread {
    uintptr_t stack_low, stack_top; /* both 0 until they are known */
    /* The rule for each depth of the last walk. Taking it from here lets the processor run ahead,
     * where a lookup would have to wait for the return address. */
    uint32_t epoch;
    struct hint {
        uintptr_t pc;
        uint64_t hash_term;
        struct frame_rule rule;
    } hints[STACK_NATIVE_FRAMES_MAX];
} own_thread;

struct request {
    enum cuflight_stack_reason reason;
    uint32_t domain, correlation;
    const struct python *python;
    uintptr_t python_frame; /* 0 for none */
    bool wants_native;
    struct registers registers;
};

/* --- The hash. --- */

static void find_stack_bounds(struct own_thread *thread, uintptr_t sp)
{
    uintptr_t main_top = program_start.stack_top;
    pthread_attr_t attributes;
    void *low = NULL;
    size_t size_bytes = 0;
    if (main_top - sp < MAIN_STACK_GAP_BYTES) {
        low = (void *)(main_top - MAIN_STACK_GAP_BYTES);
        size_bytes = MAIN_STACK_GAP_BYTES;
    } else if (gettid() != getpid() && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &low, &size_bytes);
        pthread_attr_destroy(&attributes);
    }
    thread->stack_low = (uintptr_t)low;
    thread->stack_top = (uintptr_t)low + size_bytes;
}

static inline bool renew_hint(struct hint *hint, const struct call_stacks *stacks, uintptr_t pc)
{
    uint64_t word = memo_get(&stacks->walker.unwinder.rules, pc);
    struct frame_rule rule = frame_rule_unpack(word);
    bool is_last = rule.base == FRAME_OUTERMOST || rule.base == FRAME_UNKNOWN;
    if (!word || (rule.returns_to_link && !is_last))
        return false;
    *hint = (struct hint){pc, stack_hash_term(pc), rule};
    return true;
}

/* The walk of unwind.c, with plain loads that stay between the stack pointer and the top of the
 * thread's stack. Returns false for whatever it cannot do so, such as a rule that is not known yet
 * or a coroutine's stack. */
__attribute__((no_sanitize("address", "thread", "alignment"))) static inline bool
hash_native_frames(struct call_stacks *stacks, struct registers at, uint64_t *result)
{
    struct own_thread *thread = &own_thread;
    __asm__("" : "+r"(thread)); /* see thread_self */
    if (unlikely(atomic_load_explicit(&stacks->loads_mark, memory_order_acquire) != loads_mark()))
        return false;
    uint32_t epoch = atomic_load_explicit(&stacks->epoch, memory_order_relaxed);
    if (unlikely(thread->epoch != epoch)) {
        memset(thread->hints, 0, sizeof thread->hints);
        thread->epoch = epoch;
    }
    uintptr_t last_word = thread->stack_top - WORD_BYTES;
    uint64_t hash = *result;
    if (at.sp < thread->stack_low || at.sp >= thread->stack_top)
        return false;
    for (struct hint *hint = thread->hints; hint < thread->hints + COUNT_OF(thread->hints);
         hint++) {
        if (unlikely(hint->pc != at.pc) && !renew_hint(hint, stacks, at.pc))
            return false;
        hash = stack_hash_add(hash, hint->hash_term);
        const struct frame_rule *rule = &hint->rule;
        uintptr_t end = at.sp + (uintptr_t)rule->offset;
        if (unlikely(rule->base != FRAME_FROM_SP)) {
            if (rule->base == FRAME_OUTERMOST || rule->base == FRAME_UNKNOWN)
                break;
            end = at.fp + (uintptr_t)rule->offset;
            if (rule->base == FRAME_BEHIND_FP && end >= at.sp && end <= last_word)
                end = *(const uintptr_t *)end;
            else if (rule->base != FRAME_FROM_FP)
                return false;
        }
        uintptr_t return_slot = end + (uintptr_t)rule->return_offset;
        if (unlikely(end < at.sp || return_slot < at.sp || return_slot > last_word))
            return false;
        if (unlikely(rule->saved_fp != FP_UNCHANGED)) {
            uintptr_t slot =
                rule->saved_fp == FP_IN_FRAME ? end + (uintptr_t)rule->fp_offset : at.fp;
            if (unlikely(rule->saved_fp == FP_LOST || slot < at.sp || slot > last_word))
                return false;
            at.fp = *(const uintptr_t *)slot;
        }
        at.sp = end;
        at.pc = without_signature(*(const uintptr_t *)return_slot) - 1;
    }
    *result = hash;
    return true;
}

/* --- The record. --- */

static inline __attribute__((always_inline)) void
write_record(const struct request *request, union known_stack known, const char *text)
{
    struct lane_fields fields;
    lane_fields_init(&fields);
    lane_fields_set(&fields, FIELD(correlation), request->correlation);
    lane_fields_set(&fields, FIELD(stack.reason), request->reason);
    lane_fields_set(&fields, FIELD(stack.caveats), known.caveats);
    lane_fields_set(&fields, STACK_FIELD_NAME_REF, known.is_spilled ? 0 : known.place);
    lane_fields_set(&fields, STACK_FIELD_CALL_DOMAIN, request->domain);
    struct message message = {&fields, text, text ? known.length : 0};
    if (!thread_try_write(thread_self(), LANE_RECORD, CUFLIGHT_STACK, &message))
        thread_write(LANE_RECORD, CUFLIGHT_STACK, &message);
}

/* --- A stack that is new. All of this runs under the lock. --- */

static bool add_module(void *ring, const struct cuflight_event *module)
{
    return ring_add_record(ring, module);
}

static void forget_unloaded(struct call_stacks *stacks)
{
    if (stacks->unloads == stacks->walker.unwinder.modules.unloads)
        return;
    stacks->unloads = stacks->walker.unwinder.modules.unloads;
    unwinder_forget_unloaded(&stacks->walker.unwinder);
    memo_clear(&stacks->known);
    stacks->epoch++;
}

/* A library that has been loaded may have the addresses of one that has gone. */
static void check_modules(struct call_stacks *stacks)
{
    uint64_t mark = loads_mark();
    if (stacks->loads_mark == mark)
        return;
    struct walker *walker = &stacks->walker;
    walker_begin(walker, NULL, NULL);
    modules_check(&walker->unwinder.modules, &walker->memory);
    walker_end(walker);
    forget_unloaded(stacks);
    stacks->loads_mark = mark;
}

/* A lane's event has less room than a stack may need. The native frames give way first. */
static union known_stack spill(struct call_stacks *stacks, size_t python_bytes)
{
    const struct walker *walker = &stacks->walker;
    union known_stack known = {.caveats = (uint8_t)walker->caveats, .is_spilled = true};
    size_t length = min_u64(walker->length, LANE_TEXT_MAX_BYTES);
    while (length && walker->text[length - 1] != '\n')
        length--;
    known.caveats |= length < python_bytes ? CUFLIGHT_PYTHON_CUT : 0;
    known.caveats |= max_u64(length, python_bytes) < walker->length ? CUFLIGHT_NATIVE_CUT : 0;
    if (length > sizeof stacks->spilled - stacks->spilled_bytes) {
        memo_clear(&stacks->known);
        stacks->spilled_bytes = 0;
    }
    known.place = (uint32_t)stacks->spilled_bytes;
    known.length = (uint16_t)length;
    memcpy(stacks->spilled + known.place, walker->text, length);
    stacks->spilled_bytes += length;
    return known;
}

/* `python_hash` is where the hash stands after the Python frames. */
static union known_stack learn(struct call_stacks *stacks, const struct request *request,
                               uint64_t python_hash)
{
    struct walker *walker = &stacks->walker;
    walker_begin(walker, add_module, tracer->ring);
    walker_start_stack(walker);
    if (request->python_frame)
        walker_add_python(walker, request->python, request->python_frame, THREAD_IS_CALLER);
    size_t python_bytes = walker->length;
    uint64_t hash = python_hash;
    if (request->wants_native) {
        walker_add_native(walker, request->registers);
        for (size_t i = 0; i < walker->native.count; i++)
            hash = stack_hash_add(hash, stack_hash_term(walker->native.pcs[i]));
    }
    walker_end(walker);
    forget_unloaded(stacks);

    union known_stack known = {.word = memo_get(&stacks->known, hash | 1)};
    if (known.word)
        return known;
    known.place = (uint32_t)ring_keep_stack(tracer->ring, walker->text, walker->length);
    known.caveats = (uint8_t)walker->caveats;
    if (!known.place)
        known = spill(stacks, python_bytes);
    memo_put(&stacks->known, hash | 1, known.word);
    return known;
}

/* `key` is the whole hash, or 0 if it could not be worked out. */
static __attribute__((noinline)) void record_slowly(const struct request *request,
                                                    uint64_t python_hash, uint64_t key)
{
    struct saved_thread_state saved;
    thread_state_save(&saved);
    if (request->wants_native && !own_thread.stack_top)
        find_stack_bounds(&own_thread, request->registers.sp);
    if (tracer->ring && lock_acquire_within(&shared->lock, LOCK_CALL_STACKS, LOCK_WAIT_NS)) {
        if (!shared->stacks)
            shared->stacks = map_zeroed(sizeof *shared->stacks);
        struct call_stacks *stacks = shared->stacks;
        if (stacks) {
            check_modules(stacks);
            union known_stack known = {.word = key ? memo_get(&stacks->known, key) : 0};
            known = known.word ? known : learn(stacks, request, python_hash);
            write_record(request, known, known.is_spilled ? stacks->spilled + known.place : NULL);
        }
        lock_release(&shared->lock, LOCK_CALL_STACKS);
    }
    thread_state_restore(&saved);
}

/* --- The interface. --- */

__attribute__((noinline)) void stacks_record_call(enum cuflight_stack_reason reason,
                                                  uint32_t domain, uint32_t correlation)
{
    if (!capture_is_recording())
        return;
    const struct python *python = atomic_load_explicit(&bound_python, memory_order_acquire);
    uintptr_t python_frame = python ? python_own_top_frame(python) : 0;
    uint64_t python_hash = python_frame ? python_hash_own_frames(python, python_frame) : 0;
    /* Under a Python line, a launch's native frames say little and would treble its cost. */
    bool wants_native = reason != CUFLIGHT_STACK_LAUNCH || !python_frame;
    struct registers here = registers_here();

    struct call_stacks *stacks = atomic_load_explicit(&shared->stacks, memory_order_acquire);
    uint64_t hash = python_hash;
    bool is_hashed = stacks && (!wants_native || hash_native_frames(stacks, here, &hash));
    union known_stack known = {.word = is_hashed ? memo_get(&stacks->known, hash | 1) : 0};
    if (likely(known.word && !known.is_spilled)) {
        write_record(&(struct request){reason, domain, correlation}, known, NULL);
        return;
    }
    struct request request = {reason,
                              domain,
                              correlation,
                              python,
                              python_frame,
                              wants_native,
                              {here.pc, here.sp, here.fp}};
    record_slowly(&request, python_hash, is_hashed ? hash | 1 : 0);
}
