#include "tracer/stacks/eh_frame.h"

#define RECORD_MAX_BYTES MIB
#define REMEMBERED_MAX 8

enum pointer_encoding {
    POINTER_WORD = 0x00,
    POINTER_U32 = 0x03,
    POINTER_U64 = 0x04,
    POINTER_I32 = 0x0b,
    POINTER_I64 = 0x0c,
    POINTER_SIZE_MASK = 0x0f,
    POINTER_FROM_ITSELF = 0x10,
    POINTER_FROM_INDEX = 0x30,
};

enum instruction {
    CFA_NOP = 0x00,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC2 = 0x03,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_DEF_CFA_EXPRESSION = 0x0f,
    CFA_EXPRESSION = 0x10,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_DEF_CFA_SF = 0x12,
    CFA_DEF_CFA_OFFSET_SF = 0x13,
    CFA_VAL_EXPRESSION = 0x16,
    CFA_AARCH64_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE = 0x2e,
    /* These three hold an operand in their low six bits. */
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

#define OP_DEREF 0x06
#define OP_FP_PLUS (0x70 + REGISTER_FP)

/* --- Numbers. Signed ones are kept modulo 2^64, so that no table can overflow one. --- */

static uint64_t read_fixed(struct byte_stream *stream, unsigned bytes)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes; i++)
        value |= (uint64_t)stream_byte(stream) << 8 * i;
    return value;
}

static uint64_t read_varint(struct byte_stream *stream, unsigned *bits)
{
    uint64_t value = 0;
    uint8_t byte = 0x80;
    for (*bits = 0; byte & 0x80 && *bits < 63; *bits += 7)
        value |= (uint64_t)((byte = stream_byte(stream)) & 0x7f) << *bits;
    return value;
}

static uint64_t read_unsigned(struct byte_stream *stream)
{
    unsigned bits;
    return read_varint(stream, &bits);
}

static uint64_t read_signed(struct byte_stream *stream)
{
    unsigned bits;
    uint64_t value = read_varint(stream, &bits), sign = UINT64_C(1) << (bits - 1);
    return (value ^ sign) - sign;
}

/* An encoding that no linker uses here ends the stream. */
static uintptr_t read_pointer(struct byte_stream *stream, uint8_t encoding)
{
    uintptr_t base = encoding & POINTER_FROM_ITSELF ? stream->at : 0;
    switch (encoding & POINTER_SIZE_MASK) {
    case POINTER_U32:
        return base + read_fixed(stream, 4);
    case POINTER_I32:
        return base + (uintptr_t)(int32_t)read_fixed(stream, 4);
    case POINTER_WORD:
    case POINTER_U64:
    case POINTER_I64:
        return base + read_fixed(stream, 8);
    default:
        stream->end = stream->at;
        return 0;
    }
}

/* --- The records: a function's description (FDE), and the part that many share (CIE). --- */

/* The index is sorted by address, and leads to the last description that starts at or before pc. */
static uintptr_t find_description(const struct module *module, struct memory *memory, uintptr_t pc)
{
    struct {
        uint8_t version, start_encoding, count_encoding, row_encoding;
        int32_t start;
        uint32_t count;
    } index;
    struct {
        int32_t function, description;
    } row;
    uintptr_t base = module->unwind_index, found = 0;
    if (!memory_read(memory, base, &index, sizeof index) || index.version != 1 ||
        index.start_encoding != (POINTER_FROM_ITSELF | POINTER_I32) ||
        index.count_encoding != POINTER_U32 ||
        index.row_encoding != (POINTER_FROM_INDEX | POINTER_I32))
        return 0;
    for (size_t low = 0, high = index.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (!memory_read(memory, base + sizeof index + middle * sizeof row, &row, sizeof row))
            return 0;
        if (base + (uintptr_t)row.function <= pc) {
            found = base + (uintptr_t)row.description;
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found;
}

static struct byte_stream open_record(struct memory *memory, uintptr_t address)
{
    uint64_t bytes = memory_number(memory, address, 4);
    return (struct byte_stream){memory, address + 4,
                                address + 4 + (bytes <= RECORD_MAX_BYTES ? bytes : 0)};
}

struct common_part {
    uint64_t code_factor, data_factor;
    uint8_t pointer_encoding;
    bool has_extras, is_signal_frame;
};

/* Leaves the stream at the first instruction. */
static bool read_common_part(struct byte_stream *stream, struct common_part *common)
{
    char letters[8] = "";
    if (read_fixed(stream, 4) != 0)
        return false;
    stream_byte(stream); /* the version, which changes nothing here */
    for (size_t i = 0; (letters[i] = (char)stream_byte(stream));)
        if (++i == sizeof letters)
            return false;
    *common = (struct common_part){.has_extras = letters[0] == 'z'};
    common->code_factor = read_unsigned(stream);
    common->data_factor = read_signed(stream);
    if (read_unsigned(stream) != REGISTER_RETURN || !common->has_extras)
        return !letters[0] && stream_has_more(stream);

    uint64_t extra_bytes = read_unsigned(stream);
    uintptr_t instructions = stream->at + extra_bytes;
    for (const char *letter = letters + 1; *letter; letter++) {
        if (*letter == 'R')
            common->pointer_encoding = stream_byte(stream);
        else if (*letter == 'P')
            read_pointer(stream, stream_byte(stream));
        else if (*letter == 'L')
            stream_byte(stream);
        common->is_signal_frame |= *letter == 'S';
    }
    stream->at = instructions;
    return true;
}

/* --- The instructions. --- */

enum return_address {
    RETURN_AS_CALLED,
    RETURN_IN_FRAME, /* at return_offset from the frame's end */
    RETURN_NONE,
    RETURN_ELSEWHERE,
};

struct row {
    enum frame_base base;
    enum saved_fp saved_fp;
    enum return_address return_address;
    uint64_t offset, return_offset, fp_offset;
};

struct machine {
    struct common_part common;
    uintptr_t location;
    struct row row, remembered[REMEMBERED_MAX];
    size_t remembered_count;
};

static enum frame_base base_of(uint64_t number)
{
    if (number == REGISTER_SP)
        return FRAME_FROM_SP;
    return number == REGISTER_FP ? FRAME_FROM_FP : FRAME_UNKNOWN;
}

static void note_saved(struct row *row, uint64_t number, uint64_t offset)
{
    if (number == REGISTER_FP) {
        row->saved_fp = FP_IN_FRAME;
        row->fp_offset = offset;
    } else if (number == REGISTER_RETURN) {
        row->return_address = RETURN_IN_FRAME;
        row->return_offset = offset;
    }
}

static void note_place(struct row *row, uint64_t number, enum saved_fp saved_fp,
                       enum return_address return_address)
{
    if (number == REGISTER_FP)
        row->saved_fp = saved_fp;
    else if (number == REGISTER_RETURN)
        row->return_address = return_address;
}

/* Steps over an expression. Returns whether it was the frame pointer plus an offset, and then
 * `last_op` unless that is 0. GCC writes those two for a function that realigns its stack. */
static bool read_fp_expression(struct byte_stream *stream, uint8_t last_op, uint64_t *offset)
{
    uint64_t bytes = min_u64(read_unsigned(stream), RECORD_MAX_BYTES);
    uintptr_t end = stream->at + bytes;
    bool matches = bytes && stream_byte(stream) == OP_FP_PLUS;
    *offset = matches ? read_signed(stream) : 0;
    matches = matches && (!last_op || stream_byte(stream) == last_op) && stream->at == end;
    stream->at = end;
    return matches;
}

/* Returns false for an instruction that it cannot follow. */
static bool execute(struct machine *machine, struct byte_stream *stream)
{
    struct row *row = &machine->row;
    uint64_t code_factor = machine->common.code_factor, data_factor = machine->common.data_factor;
    uint8_t byte = stream_byte(stream), instruction = byte & 0xc0 ?: byte;
    uint64_t number = byte & 0x3f, offset;
    switch (instruction) {
    case CFA_ADVANCE_LOC1:
    case CFA_ADVANCE_LOC2:
    case CFA_ADVANCE_LOC4:
        number = read_fixed(stream, 1U << (instruction - CFA_ADVANCE_LOC1));
        __attribute__((fallthrough));
    case CFA_ADVANCE_LOC:
        machine->location += number * code_factor;
        return true;

    case CFA_DEF_CFA:
    case CFA_DEF_CFA_SF:
    case CFA_DEF_CFA_REGISTER:
        row->base = base_of(read_unsigned(stream));
        if (instruction == CFA_DEF_CFA_REGISTER)
            return true;
        __attribute__((fallthrough));
    case CFA_DEF_CFA_OFFSET:
    case CFA_DEF_CFA_OFFSET_SF:
        row->offset = instruction == CFA_DEF_CFA_SF || instruction == CFA_DEF_CFA_OFFSET_SF
                          ? read_signed(stream) * data_factor
                          : read_unsigned(stream);
        return true;
    case CFA_DEF_CFA_EXPRESSION:
        row->base =
            read_fp_expression(stream, OP_DEREF, &row->offset) ? FRAME_BEHIND_FP : FRAME_UNKNOWN;
        return true;

    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
        number = read_unsigned(stream);
        __attribute__((fallthrough));
    case CFA_OFFSET:
        offset =
            instruction == CFA_OFFSET_EXTENDED_SF ? read_signed(stream) : read_unsigned(stream);
        note_saved(row, number, offset * data_factor);
        return true;
    case CFA_RESTORE_EXTENDED:
    case CFA_SAME_VALUE:
        number = read_unsigned(stream);
        __attribute__((fallthrough));
    case CFA_RESTORE:
        note_place(row, number, FP_UNCHANGED, RETURN_AS_CALLED);
        return true;
    case CFA_UNDEFINED:
        note_place(row, read_unsigned(stream), FP_LOST, RETURN_NONE);
        return true;
    case CFA_REGISTER:
        note_place(row, read_unsigned(stream), FP_LOST, RETURN_ELSEWHERE);
        read_unsigned(stream);
        return true;
    case CFA_EXPRESSION:
    case CFA_VAL_EXPRESSION: {
        number = read_unsigned(stream);
        bool is_at_fp =
            read_fp_expression(stream, 0, &offset) && offset == 0 && instruction == CFA_EXPRESSION;
        note_place(row, number, is_at_fp ? FP_AT_FP : FP_LOST, RETURN_ELSEWHERE);
        return true;
    }

    case CFA_REMEMBER_STATE:
        if (machine->remembered_count == REMEMBERED_MAX)
            return false;
        machine->remembered[machine->remembered_count++] = *row;
        return true;
    case CFA_RESTORE_STATE:
        if (machine->remembered_count == 0)
            return false;
        *row = machine->remembered[--machine->remembered_count];
        return true;
    case CFA_GNU_ARGS_SIZE:
        read_unsigned(stream);
        return true;
    default: /* Whether a return address is signed does not matter, since all are stripped. */
        return instruction == CFA_NOP || instruction == CFA_AARCH64_NEGATE_RA_STATE;
    }
}

static bool run_until(struct machine *machine, struct byte_stream *stream, uintptr_t pc)
{
    while (stream_has_more(stream) && machine->location <= pc)
        if (!execute(machine, stream))
            return false;
    return true;
}

/* --- The rule. --- */

/* The offsets are in words, so a frame may have up to 2 GiB. The return address lies near the
 * frame's end, or on aarch64 near its base, and the frame pointer lies near the return address. */
union packed_rule {
    struct {
        int64_t offset : 29, return_offset : 16, fp_from_return : 12;
        uint64_t returns_from_base : 1, saved_fp : 2, base : 3, returns_to_link : 1;
    };
    uint64_t word;
};

uint64_t frame_rule_pack(struct frame_rule rule)
{
    int64_t from_end = rule.return_offset, from_base = from_end + rule.offset;
    bool is_near_base = llabs(from_base) < llabs(from_end);
    return (union packed_rule){{rule.offset / WORD_BYTES,
                                (is_near_base ? from_base : from_end) / WORD_BYTES,
                                (rule.fp_offset - from_end) / WORD_BYTES, is_near_base,
                                rule.saved_fp, rule.base, rule.returns_to_link}}
        .word;
}

struct frame_rule frame_rule_unpack(uint64_t word)
{
    union packed_rule rule = {.word = word};
    int64_t offset = (int64_t)rule.offset * WORD_BYTES;
    int64_t return_offset =
        (int64_t)rule.return_offset * WORD_BYTES - (rule.returns_from_base ? offset : 0);
    return (struct frame_rule){(int32_t)offset,
                               (int32_t)return_offset,
                               (int32_t)(return_offset + (int64_t)rule.fp_from_return * WORD_BYTES),
                               rule.saved_fp,
                               rule.base,
                               rule.returns_to_link};
}

/* An offset that packing changes is too large, or is not whole words. */
static struct frame_rule rule_of(const struct row *row)
{
    uint64_t return_offset =
        row->return_address == RETURN_IN_FRAME ? row->return_offset : (uint64_t)-WORD_BYTES;
    struct frame_rule rule = {(int32_t)row->offset,
                              (int32_t)return_offset,
                              (int32_t)row->fp_offset,
                              row->saved_fp,
                              row->base,
                              HAS_LINK_REGISTER && row->return_address == RETURN_AS_CALLED};
    rule = frame_rule_unpack(frame_rule_pack(rule));
    if (row->return_address == RETURN_NONE)
        rule.base = FRAME_OUTERMOST;
    else if (row->return_address == RETURN_ELSEWHERE || (uint64_t)rule.offset != row->offset ||
             (uint64_t)rule.return_offset != return_offset)
        rule.base = FRAME_UNKNOWN;
    if (rule.saved_fp == FP_IN_FRAME && (uint64_t)rule.fp_offset != row->fp_offset)
        rule.saved_fp = FP_LOST;
    return rule;
}

struct frame_rule eh_frame_find(const struct module *module, struct memory *memory, uintptr_t pc,
                                uintptr_t *function)
{
    const struct frame_rule unknown = {.base = FRAME_UNKNOWN};
    memory->failed = false;
    uintptr_t address = find_description(module, memory, pc);
    if (!address)
        return unknown;
    struct machine machine = {.row.base = FRAME_UNKNOWN};
    struct byte_stream own = open_record(memory, address);
    struct byte_stream shared = open_record(memory, address + 4 - read_fixed(&own, 4));
    if (!read_common_part(&shared, &machine.common))
        return unknown;

    uint8_t encoding = machine.common.pointer_encoding;
    machine.location = read_pointer(&own, encoding);
    if (pc - machine.location >= read_pointer(&own, encoding & POINTER_SIZE_MASK))
        return unknown;
    *function = machine.location;
    if (machine.common.is_signal_frame)
        return (struct frame_rule){.base = FRAME_OF_SIGNAL};
    uint64_t extra_bytes = machine.common.has_extras ? read_unsigned(&own) : 0;
    own.at += extra_bytes;
    bool followed = run_until(&machine, &shared, pc) && run_until(&machine, &own, pc);
    return followed && !memory->failed ? rule_of(&machine.row) : unknown;
}
