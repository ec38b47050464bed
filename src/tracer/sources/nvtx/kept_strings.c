#include "tracer/sources/nvtx/kept_strings.h"

#include "base/hash.h"
#include "tracer/core/capture.h"
#include "tracer/sources/nvtx/recent_strings.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define INDEX_SIZE 262144
#define STRINGS_MAX_BYTES (12 * MIB)
#define STRINGS_MAX_COUNT 196608
/* Names that never repeat have a number or a hash in them. Once they have used up the room above,
 * this is left for a name like "save checkpoint", which may come late and be used once a day. */
#define NO_DIGIT_RESERVE_BYTES (512 * KIB)
#define NO_DIGIT_RESERVE_COUNT 8192
#define LABEL_RESERVE_BYTES (512 * KIB)
#define LABELS_MAX 16384

/* Nothing in it ever moves, and each step of an addition leaves it whole, so a fork may copy it at
 * any moment. Only the pages in use take memory. */
struct arena {
    _Atomic uint32_t used_bytes, last_label;
    uint32_t count, domain_count, label_count;
    uint32_t index[INDEX_SIZE];
    _Alignas(8) char bytes[STRINGS_MAX_BYTES + NO_DIGIT_RESERVE_BYTES + LABEL_RESERVE_BYTES];
};

static _Atomic(struct arena *) the_arena;
static PER_PROCESS(struct lock, strings_lock)

void *strings_map(size_t size_bytes)
{
    int saved_errno = errno;
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED)
        madvise(memory, size_bytes, MADV_NOHUGEPAGE);
    errno = saved_errno;
    return memory == MAP_FAILED ? NULL : memory;
}

static struct arena *open_arena(void)
{
    struct arena *arena = the_arena;
    if (!arena && (arena = strings_map(sizeof *arena))) {
        arena->used_bytes = 8; /* offset 0 means none */
        the_arena = arena;
    }
    return arena;
}

static struct kept_string *string_at(struct arena *arena, uint32_t offset)
{
    return (struct kept_string *)(arena->bytes + offset);
}

static bool has_digit(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] >= '0' && text[i] <= '9')
            return true;
    return false;
}

static bool has_room(const struct arena *arena, const struct kept_string *wanted, const char *text,
                     size_t bytes)
{
    if (wanted->label_type == 0) {
        bool may_use_reserve = !has_digit(text, wanted->length);
        return arena->count < STRINGS_MAX_COUNT + (may_use_reserve ? NO_DIGIT_RESERVE_COUNT : 0) &&
               arena->used_bytes + bytes <=
                   STRINGS_MAX_BYTES + (may_use_reserve ? NO_DIGIT_RESERVE_BYTES : 0);
    }
    return arena->label_count < LABELS_MAX && arena->used_bytes + bytes <= sizeof arena->bytes &&
           (wanted->label_type != CUFLIGHT_LABEL_DOMAIN || arena->domain_count < DOMAINS_MAX);
}

static const struct kept_string *find_or_add(struct arena *arena, const struct kept_string *wanted,
                                             const char *text)
{
    bool is_domain = wanted->label_type == CUFLIGHT_LABEL_DOMAIN;
    size_t at = hash_bytes(text, wanted->length, wanted->key + wanted->label_type) % INDEX_SIZE;
    for (; arena->index[at]; at = (at + 1) % INDEX_SIZE) {
        const struct kept_string *kept = string_at(arena, arena->index[at]);
        if (kept->label_type == wanted->label_type && (is_domain || kept->key == wanted->key) &&
            kept->length == wanted->length && kept->truncated == wanted->truncated &&
            memcmp(kept->text, text, wanted->length) == 0)
            return kept;
    }
    size_t bytes = align_up(sizeof *wanted + wanted->length, 8);
    if (!has_room(arena, wanted, text, bytes))
        return NULL;

    uint32_t offset = atomic_fetch_add(&arena->used_bytes, (uint32_t)bytes);
    struct kept_string *kept = string_at(arena, offset);
    *kept = *wanted;
    memcpy(kept->text, text, wanted->length);
    kept->key = is_domain ? ++arena->domain_count : wanted->key;
    kept->previous_label = arena->last_label;
    if (wanted->label_type) {
        arena->label_count++;
        arena->last_label = offset;
    } else {
        arena->count++;
    }
    atomic_thread_fence(memory_order_release);
    arena->index[at] = offset;
    return kept;
}

/* Returns its handle: a struct kept_string, unless it is a registered string past the cap. */
static const void *keep(const struct kept_string *wanted, const char *text)
{
    /* Bounded, in case a signal handler has interrupted the lock's holder. */
    if (!lock_acquire_within(strings_lock, LOCK_STRINGS, SECOND))
        return NULL;
    struct arena *arena = open_arena();
    const void *handle = arena ? find_or_add(arena, wanted, text) : NULL;
    if (!handle && wanted->label_type == 0)
        handle = recent_register(text, wanted->length, wanted->truncated);
    lock_release(strings_lock, LOCK_STRINGS);
    return handle;
}

const void *strings_register(const char *text, size_t length, bool truncated)
{
    return keep(&(struct kept_string){.length = (uint16_t)length, .truncated = truncated}, text);
}

const struct kept_string *strings_from_handle(const void *handle)
{
    const struct arena *arena = atomic_load_explicit(&the_arena, memory_order_acquire);
    return arena && (uintptr_t)handle - (uintptr_t)arena->bytes < sizeof arena->bytes ? handle
                                                                                      : NULL;
}

uint32_t strings_add_domain(const char *text, size_t length)
{
    const struct kept_string *kept =
        keep(&(struct kept_string){.length = (uint16_t)length, .label_type = CUFLIGHT_LABEL_DOMAIN},
             text);
    return kept ? (uint32_t)kept->key : 0;
}

void strings_add_category(uint64_t key, const char *text, size_t length)
{
    keep(&(struct kept_string){key, .length = (uint16_t)length,
                               .label_type = CUFLIGHT_LABEL_CATEGORY},
         text);
}

void strings_for_each_label(label_visitor *visit)
{
    struct arena *arena = the_arena;
    for (uint32_t offset = arena ? arena->last_label : 0; offset;) {
        const struct kept_string *label = string_at(arena, offset);
        visit(label->label_type, label->key, label->text, label->length);
        offset = label->previous_label;
    }
}
