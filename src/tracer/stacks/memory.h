/*
 * Reads this process's memory through the kernel, so that a bad address is an error and not a
 * fault. It keeps the pages that it has read until it is told to forget them. All of it is safe in
 * a signal handler, but may change errno.
 */
#pragma once

#include "base/base.h"

#define MEMORY_PAGE_BYTES 4096
#define MEMORY_PAGES 32

struct memory {
    /* For what the calling thread itself keeps alive. Reads are then plain loads. */
    bool trusted;
    bool failed; /* set by a read that fails, and cleared only by the caller */

    pid_t thread; /* for process_vm_readv; 0 when reads go through the pipe */
    int pipe[2];  /* -1 until it is needed */
    uintptr_t addresses[MEMORY_PAGES];
    uint8_t pages[MEMORY_PAGES][MEMORY_PAGE_BYTES];
};

/* Around each series of reads, on one thread. No descriptor stays open afterwards. */
void memory_open(struct memory *memory);
void memory_close(struct memory *memory);

/* Later reads see what is in memory then. */
void memory_forget(struct memory *memory);

/* On failure these give zeros. The second reads only those bytes, and never from a kept page. */
bool memory_read(struct memory *memory, uintptr_t address, void *to, size_t bytes);
bool memory_read_afresh(struct memory *memory, uintptr_t address, void *to, size_t bytes);

/* An unsigned number of 1 to 8 bytes. */
static inline uint64_t memory_number(struct memory *memory, uintptr_t address, size_t bytes)
{
    uint64_t value = 0;
    memory_read(memory, address, &value, bytes);
    return value;
}

static inline uintptr_t memory_word(struct memory *memory, uintptr_t address)
{
    return memory_number(memory, address, sizeof(uintptr_t));
}

static inline int32_t memory_int32(struct memory *memory, uintptr_t address)
{
    return (int32_t)memory_number(memory, address, sizeof(int32_t));
}

static inline bool memory_is_readable(struct memory *memory, uintptr_t address)
{
    return memory_read(memory, address, &(uint8_t){0}, 1);
}

/* Reads a table byte by byte. Past its end, or after a failure, it gives zeros. */
struct byte_stream {
    struct memory *memory;
    uintptr_t at, end;
    uintptr_t buffer_at, buffer_end; /* 0 at first */
    uint8_t buffer[64];
};

void stream_refill(struct byte_stream *stream);

static inline bool stream_has_more(const struct byte_stream *stream)
{
    return stream->at < stream->end;
}

static inline uint8_t stream_byte(struct byte_stream *stream)
{
    if (stream->at >= stream->buffer_end || stream->at < stream->buffer_at)
        stream_refill(stream);
    return stream_has_more(stream) ? stream->buffer[stream->at++ - stream->buffer_at] : 0;
}
