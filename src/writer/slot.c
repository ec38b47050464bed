/*
 * step            pairs with     death just after it leaves
 * slot-lent       reader:stamp   a buffer to salvage, as far as CUPTI has filled it
 * slot-sized      -              the same
 * slot-delivered  reader:stamp   a buffer whose records are whole up to valid_bytes
 * (the block, see log.c)         the same, but a block now claims this generation's bytes
 * slot-freed      reader:stamp   old records that the stamp disowns
 * slot-zeroed     slot:lend      a slot ready to be lent
 */
#include "writer/slot.h"

#include "writer/pack_raw_fast.h"
#include "writer/private.h"

#define HEAP_BUFFER_BYTES (32 * KIB)
#define PREFAULT_AHEAD 4
#define KEPT_FROM_WITHDRAWAL 2
#define STUCK_WAITS 5
#define RECORD_MAX_BYTES 1024
/* CUPTI gives a buffer back at the next flush, unless something in it has not finished. */
#define OVERDUE_NS (400 * MILLISECOND)
#define RESCUE_INTERVAL_NS (100 * MILLISECOND)
/* See slots_to_spare. */
#define LOG_BYTES_FOR_A_SLOT (64 * KIB)

static uint8_t *slot_buffer(const struct slot *slot)
{
    return (uint8_t *)(slot->header + 1);
}

void slots_init(struct ring *ring)
{
    struct slots *slots = &ring->slots;
    const struct region *region = &ring->header.regions[REGION_SLOTS];
    slots->count = region->count;
    slots->buffer_bytes = region->unit_bytes - sizeof(struct slot_header);
    slots->free_mask = UINT64_MAX >> (64 - slots->count);
    for (size_t i = 0; i < slots->count; i++)
        slots->items[i].header = (struct slot_header *)ring_unit(ring, REGION_SLOTS, i);
}

/* Gives up on a holder that has crashed or is stuck on the disk, and after that does not wait. */
static bool enter(struct ring *ring, sigset_t *saved_mask)
{
    uint32_t commits = ring->commits;
    for (int waits = 0; !pack_enter(ring, ring->slots.stuck ? 0 : SECOND, saved_mask);) {
        waits = ring->commits == commits ? waits + 1 : 0;
        commits = ring->commits;
        if (ring->slots.stuck || waits == STUCK_WAITS) {
            ring->slots.stuck = true;
            return false;
        }
    }
    ring->slots.stuck = false;
    return true;
}

void slots_add_layout(struct ring *ring, const struct activity_layout *layout)
{
    sigset_t saved_mask;
    if (!enter(ring, &saved_mask))
        return;
    if (activity_schema_add(&ring->schema, layout))
        catalog_add(ring, ENTRY_LAYOUT, layout, sizeof *layout);
    ring->slots.in_use = true;
    pack_leave(ring, &saved_mask);
}

void slots_ignore_call(struct ring *ring, uint32_t kind, uint32_t id)
{
    sigset_t saved_mask;
    if (!enter(ring, &saved_mask))
        return;
    activity_schema_ignore_call(&ring->schema, kind, id);
    pack_leave(ring, &saved_mask);
}

static uint8_t *lend_from_heap(struct ring *ring, size_t *size_bytes)
{
    struct slots *slots = &ring->slots;
    uint8_t *buffer = calloc(1, HEAP_BUFFER_BYTES);
    lock_acquire(&slots->heap_lock, LOCK_HEAP);
    if (buffer && !hash_map_put(&slots->heap_buffers, (uintptr_t)buffer, monotonic_ns())) {
        free(buffer);
        buffer = NULL;
    }
    lock_release(&slots->heap_lock, LOCK_HEAP);
    ring_count(&ring->control->heap_buffers, 1);
    ring->control->heap_buffers_out += buffer != NULL;
    *size_bytes = buffer ? HEAP_BUFFER_BYTES : 0;
    return buffer;
}

static bool reserve_space(struct ring *ring, struct slot *slot)
{
    if (unlikely(!slot->has_space) &&
        space_reserve(&ring->space, slot->header, ring->header.regions[REGION_SLOTS].unit_bytes))
        slot->has_space = true;
    return slot->has_space;
}

/* How many slots may stand unused, up to `most`. Each takes disk space, so a ring starts with one
 * and earns more as its log grows. */
static size_t slots_to_spare(const struct ring *ring, size_t most)
{
    return min_u64(most, 1 + ring->log.reached_bytes / LOG_BYTES_FOR_A_SLOT);
}

/* The lowest free slot, so that the same few stay in use and their pages stay mapped. */
uint8_t *slot_lend(struct ring *ring, size_t *size_bytes)
{
    struct slots *slots = &ring->slots;
    uint64_t mask = slots->free_mask; /* slot:lend */
    do {
        if (unlikely(mask == 0 || ring->broken))
            return lend_from_heap(ring, size_bytes);
    } while (!atomic_compare_exchange_weak(&slots->free_mask, &mask, mask & (mask - 1)));

    struct slot *slot = &slots->items[__builtin_ctzll(mask)];
    if (unlikely(!reserve_space(ring, slot))) {
        slots->free_mask |= mask & -mask;
        return lend_from_heap(ring, size_bytes);
    }
    uint64_t now_ns = monotonic_ns();
    slot->header->file_id = ring->header.file_id;
    slot->header->lent_ns = now_ns;
    atomic_store_explicit(&slot->header->stamp, SLOT_STAMP(++slot->generation, SLOT_LENT),
                          memory_order_release);
    atomic_store_explicit(&slot->lent_ns, now_ns, memory_order_release);
    TEST_POINT("slot-lent");
    *size_bytes = slots->buffer_bytes;
    return slot_buffer(slot);
}

static void warn_of_unreadable_records(struct ring *ring)
{
    static const char text[] = "CUPTI delivered a record of unknown size; the rest of that buffer "
                               "was lost";
    if (!ring->slots.warned)
        catalog_add(ring, ENTRY_WARNING, text, sizeof text - 1);
    ring->slots.warned = true;
    ring_count(&ring->control->dropped, 1);
}

/* Returns the record, whose name is no longer valid, or null at the end. */
static const struct cuflight_event *pack_next_slowly(struct ring *ring, struct activity_walk *walk)
{
    struct cuflight_event *record = activity_walk_next(walk);
    struct cuflight_name name;
    if (!record)
        return NULL;
    if (record->name_ref)
        names_resolve(ring, record, &name);
    pack_record(ring, record);
    repeats_learn(ring, walk);
    record->name = &empty_name;
    return record;
}

/* `slot` is null for a buffer from the heap. Returns whether any record was kept. */
static bool pack_buffer(struct ring *ring, struct slot *slot, const uint8_t *buffer,
                        size_t valid_bytes, uint64_t lent_ns)
{
    pack_anchor(ring);
    uint64_t now_ns = clock_map_newest(&ring->clock)->monotonic_ns, kinds = 0;
    struct activity_walk walk = {&ring->schema,
                                 &ring->clock,
                                 buffer,
                                 valid_bytes,
                                 .nearest_ns = clock_map_monotonic(&ring->clock, lent_ns),
                                 .pauses = pauses_view(ring)};
    ring->names.delivery++;
    for (const struct cuflight_event *record;
         (record = repeats_pack(ring, &walk)) || (record = pack_next_slowly(ring, &walk));) {
        kinds |= CUFLIGHT_KIND_BIT(record->kind);
        if (unlikely(ring->builder_full)) {
            if (slot)
                slot->packed_bytes = walk.offset;
            pack_commit(ring);
        }
    }
    if (walk.offset < valid_bytes && !ring->broken)
        warn_of_unreadable_records(ring);
    if ((kinds | walk.paused_kinds) & ~CUFLIGHT_KIND_BIT(CUFLIGHT_OVERHEAD))
        ring->slots.work_ns = now_ns;
    if (!ring->waiting_since_ns)
        ring->waiting_since_ns = now_ns;
    return kinds != 0;
}

static void mark_delivered(struct slot *slot, size_t valid_bytes)
{
    slot->lent_ns = 0;
    slot->header->valid_bytes = valid_bytes;
    TEST_POINT("slot-sized");
    atomic_store_explicit(&slot->header->stamp, SLOT_STAMP(slot->generation, SLOT_DELIVERED),
                          memory_order_release);
    TEST_POINT("slot-delivered");
}

static void pack_slot(struct ring *ring, struct slot *slot, size_t valid_bytes, uint64_t lent_ns)
{
    struct slots *slots = &ring->slots;
    /* No block need claim a slot that gave no record. Endless polling would fill the log with such
     * blocks. */
    if (!pack_buffer(ring, slot, slot_buffer(slot), valid_bytes, lent_ns))
        slot->committed_bytes = valid_bytes;
    slot->packed_bytes = valid_bytes;
    slot->delivered = true;
    slot->retired = lent_ns <= slots->retire_until_ns;
    /* Blocks gather several slots' records, for as long as free slots are plenty. */
    if (++slots->delivered_count >= slots_to_spare(ring, slots->count / 4) ||
        space_is_short(&ring->space) ||
        (size_t)__builtin_popcountll(slots->free_mask) < slots->count / 4)
        pack_commit(ring);
}

/* A slot that cannot be packed stays as it is, for the reader. */
static void deliver_slot(struct ring *ring, struct slot *slot, size_t valid_bytes)
{
    uint64_t lent_ns = slot->lent_ns;
    sigset_t saved_mask;
    mark_delivered(slot, valid_bytes);
    if (enter(ring, &saved_mask)) {
        pack_slot(ring, slot, valid_bytes, lent_ns);
        pack_leave(ring, &saved_mask);
    }
}

static void count_as_dropped(struct ring *ring, const uint8_t *buffer, size_t valid_bytes)
{
    const struct activity_layout *layout;
    for (size_t at = 0; (layout = activity_layout_at(&ring->schema, buffer, valid_bytes, at));
         at += layout->size_bytes)
        ring_count(&ring->control->dropped, kind_in(layout->kind, CUFLIGHT_ACTIVITY_KINDS));
}

static void deliver_from_heap(struct ring *ring, uint8_t *buffer, size_t valid_bytes)
{
    struct slots *slots = &ring->slots;
    lock_acquire(&slots->heap_lock, LOCK_HEAP);
    uint64_t lent_ns = hash_map_get(&slots->heap_buffers, (uintptr_t)buffer);
    hash_map_remove(&slots->heap_buffers, (uintptr_t)buffer);
    bool retired = lent_ns <= slots->retire_until_ns && array_push(&slots->retired_buffers, buffer);
    lock_release(&slots->heap_lock, LOCK_HEAP);

    sigset_t saved_mask;
    if (enter(ring, &saved_mask)) {
        pack_buffer(ring, NULL, buffer, valid_bytes, lent_ns);
        pack_commit(ring); /* nothing else in the file holds these records */
        pack_leave(ring, &saved_mask);
    } else {
        count_as_dropped(ring, buffer, valid_bytes);
    }
    ring->control->heap_buffers_out--;
    if (!retired)
        free(buffer);
}

static struct slot *slot_of(struct ring *ring, const uint8_t *buffer)
{
    struct slots *slots = &ring->slots;
    uint64_t index = ((uintptr_t)buffer - (uintptr_t)slots->items[0].header) /
                     ring->header.regions[REGION_SLOTS].unit_bytes;
    return index < slots->count ? &slots->items[index] : NULL;
}

bool slot_is_lent(struct ring *ring, const uint8_t *buffer)
{
    const struct slot *slot = slot_of(ring, buffer);
    if (slot)
        return buffer == slot_buffer(slot) && slot->lent_ns;
    lock_acquire(&ring->slots.heap_lock, LOCK_HEAP);
    bool found = hash_map_get(&ring->slots.heap_buffers, (uintptr_t)buffer);
    lock_release(&ring->slots.heap_lock, LOCK_HEAP);
    return found;
}

void slot_deliver(struct ring *ring, uint8_t *buffer, size_t valid_bytes)
{
    struct slot *slot = slot_of(ring, buffer);
    if (slot)
        deliver_slot(ring, slot, min_u64(valid_bytes, ring->slots.buffer_bytes));
    else
        deliver_from_heap(ring, buffer, min_u64(valid_bytes, HEAP_BUFFER_BYTES));
}

size_t slots_list_sources(struct ring *ring, struct block_source *sources)
{
    size_t count = 0;
    for (size_t i = 0; i < ring->slots.count; i++) {
        const struct slot *slot = &ring->slots.items[i];
        if (slot->packed_bytes > slot->committed_bytes)
            sources[count++] = (struct block_source){
                SOURCE_SLOT, (uint16_t)i, (uint32_t)(slot->packed_bytes - slot->committed_bytes),
                SLOT_POSITION(slot->generation, slot->packed_bytes)};
    }
    return count;
}

void slots_release(struct ring *ring)
{
    struct slots *slots = &ring->slots;
    for (size_t i = 0; i < slots->count; i++) {
        struct slot *slot = &slots->items[i];
        slot->committed_bytes = slot->packed_bytes;
        if (!slot->delivered)
            continue;
        slot->delivered = false;
        atomic_store(&slot->header->stamp, SLOT_STAMP(slot->generation, SLOT_FREE));
        TEST_POINT("slot-freed");
        if (slot->retired)
            continue;
        memset(slot_buffer(slot), 0, slot->packed_bytes);
        TEST_POINT("slot-zeroed");
        slot->packed_bytes = slot->committed_bytes = slot->scanned_bytes = slot->seen_bytes = 0;
        slots->free_mask |= UINT64_C(1) << i;
    }
    slots->delivered_count = 0;
}

/* CUPTI writes while this reads, and what is read only ever serves as a hint. */
__attribute__((no_sanitize("thread"))) void slot_copy_racily(uint64_t *to, const uint8_t *from,
                                                             size_t words)
{
    for (size_t i = 0; i < words; i++)
        to[i] = ((const volatile uint64_t *)from)[i];
}

/* Stores the names that a lent slot points to, for the case that it never comes back. */
static void scan_slot(struct ring *ring, struct slot *slot)
{
    uint64_t words[RECORD_MAX_BYTES / 8];
    const uint8_t *copy = (const uint8_t *)words;
    bool settled = true, has_new_work = false;
    size_t hole_bytes = 0;
    for (size_t at = slot->scanned_bytes;
         at < ring->slots.buffer_bytes && hole_bytes < RECORD_MAX_BYTES;) {
        slot_copy_racily(words, slot_buffer(slot) + at, 1);
        const struct activity_layout *layout = activity_layout_at(
            &ring->schema, copy, min_u64(ring->slots.buffer_bytes - at, RECORD_MAX_BYTES), 0);
        /* The end, or a record that has its place but not yet its kind. */
        if (!layout) {
            settled = false;
            hole_bytes += 8;
            at += 8;
            continue;
        }
        hole_bytes = 0;
        if (layout->kind == CUFLIGHT_KERNEL || layout->kind == CUFLIGHT_DEVICE) {
            slot_copy_racily(words, slot_buffer(slot) + at, layout->size_bytes / 8);
            uint64_t address = activity_field(layout, copy, FIELD(name_ref));
            names_capture(ring, address);
            settled &= address != 0;
        }
        /* Only the first word counts as seen. In a half-written record any field may pass for a
         * kind, and that kind's size would cover records that are yet to come. */
        has_new_work |= at >= slot->seen_bytes && layout->kind != CUFLIGHT_OVERHEAD;
        slot->seen_bytes = max_u64(slot->seen_bytes, at + 8);
        at += layout->size_bytes;
        slot->scanned_bytes = settled ? at : slot->scanned_bytes;
    }
    /* The clock is read last, so that no record that has been seen is newer than this time. */
    if (has_new_work)
        ring->slots.work_ns = monotonic_ns();
}

/* Once the catalog is full of names, its reserve goes to each stream's first unfinished kernel. */
static void rescue_names(struct ring *ring, struct slot *slot, struct hash_map *streams)
{
    uint64_t words[RECORD_MAX_BYTES / 8];
    const uint8_t *copy = (const uint8_t *)words;
    for (size_t at = 0, bytes; at < slot->seen_bytes; at += bytes) {
        slot_copy_racily(words, slot_buffer(slot) + at, 1);
        const struct activity_layout *layout = activity_layout_at(
            &ring->schema, copy, min_u64(ring->slots.buffer_bytes - at, RECORD_MAX_BYTES), 0);
        bytes = layout ? layout->size_bytes : 8;
        if (!layout || layout->kind != CUFLIGHT_KERNEL)
            continue;
        slot_copy_racily(words, slot_buffer(slot) + at, bytes / 8);
        uint64_t stream = activity_field(layout, copy, FIELD(context)) << 32 |
                          activity_field(layout, copy, FIELD(stream));
        bool is_timed =
            !(words[0] & RAW_KIND_INCOMPLETE) && activity_field(layout, copy, FIELD(end_ns));
        if (!is_timed && !hash_map_get(streams, stream) && hash_map_put(streams, stream, 1))
            names_rescue(ring, activity_field(layout, copy, FIELD(name_ref)));
    }
}

void slots_scan(struct ring *ring)
{
    assert_lock_held(LOCK_PACK);
    struct slots *slots = &ring->slots;
    for (size_t i = 0; i < slots->count; i++)
        if (slots->items[i].lent_ns)
            scan_slot(ring, &slots->items[i]);

    uint64_t now_ns = clock_map_newest(&ring->clock)->monotonic_ns;
    if (!ring->names.is_full || now_ns < ring->names.rescue_ns + RESCUE_INTERVAL_NS)
        return;
    ring->names.rescue_ns = now_ns;
    for (size_t i = 0; i < slots->count; i++) {
        uint64_t lent_ns = slots->items[i].lent_ns;
        struct hash_map streams = {0};
        if (lent_ns && lent_ns + OVERDUE_NS < now_ns)
            rescue_names(ring, &slots->items[i], &streams);
        hash_map_fini(&streams);
    }
}

/* Page faults in a slot would otherwise land inside the program's launches. */
void slots_prefault(struct ring *ring)
{
    struct slots *slots = &ring->slots;
    uint64_t mask = slots->free_mask;
    size_t wanted = min_u64(slots->count, (mask ? __builtin_ctzll(mask) : 64) +
                                              slots_to_spare(ring, PREFAULT_AHEAD));
    while (slots->in_use && slots->prefaulted < wanted &&
           reserve_space(ring, &slots->items[slots->prefaulted]))
        slots->prefaulted++;
}

uint64_t slots_withdraw_free(struct ring *ring)
{
    assert_on_thread(THREAD_PACKER);
    struct slots *slots = &ring->slots;
    uint64_t mask = slots->free_mask, withdrawn;
    do {
        withdrawn = mask;
        for (size_t kept = 0; kept < KEPT_FROM_WITHDRAWAL; kept++)
            withdrawn &= withdrawn - 1;
    } while (!atomic_compare_exchange_weak(&slots->free_mask, &mask, mask & ~withdrawn));
    slots->prefaulted = slots->count;
    return withdrawn;
}

void slots_restore(struct ring *ring, uint64_t withdrawn)
{
    for (uint64_t rest = withdrawn; rest; rest &= rest - 1)
        ring->slots.items[__builtin_ctzll(rest)].has_space = false;
    ring->slots.free_mask |= withdrawn;
}

void slots_retire(struct ring *ring, uint64_t lent_until_ns)
{
    ring->slots.retire_until_ns = lent_until_ns;
}

uint64_t slots_oldest_lent_ns(struct ring *ring)
{
    struct slots *slots = &ring->slots;
    uint64_t oldest_ns = UINT64_MAX;
    for (size_t i = 0; i < slots->count; i++) {
        uint64_t lent_ns = slots->items[i].lent_ns;
        oldest_ns = lent_ns ? min_u64(oldest_ns, lent_ns) : oldest_ns;
    }
    /* Its holder may be a thread that waits in a signal handler for this caller. */
    if (!lock_acquire_within(&slots->heap_lock, LOCK_HEAP, 0))
        return min_u64(oldest_ns, monotonic_ns());
    hash_map_for_each(entry, &slots->heap_buffers)
        oldest_ns = min_u64(oldest_ns, entry->value);
    lock_release(&slots->heap_lock, LOCK_HEAP);
    return oldest_ns == UINT64_MAX ? 0 : oldest_ns;
}

uint64_t slots_last_work_ns(const struct ring *ring)
{
    return ring->slots.work_ns;
}
