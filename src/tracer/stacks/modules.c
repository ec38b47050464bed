#include "tracer/stacks/modules.h"

#include "base/hash.h"
#include "tracer/stacks/text.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADERS_MAX 64
#define NOTES_MAX_BYTES 4096
#define FINGERPRINTED_BYTES 1024

/* The program's own entry, which heads the loader's list. */
static _Atomic uintptr_t first_link;

struct program_start program_start;

void modules_prepare(void)
{
    program_start = (struct program_start){getauxval(AT_PHDR), getauxval(AT_PHNUM),
                                           getauxval(AT_ENTRY), getauxval(AT_RANDOM)};
    struct link_map *link = NULL;
    void *program = first_link ? NULL : dlopen(NULL, RTLD_LAZY);
    if (program && dlinfo(program, RTLD_DI_LINKMAP, &link) == 0)
        first_link = (uintptr_t)link;
}

/* --- The loader's list. --- */

static void read_name(struct memory *memory, const struct link_map *link,
                      char name[static MODULE_PATH_BYTES])
{
    struct byte_stream stream = {memory, (uintptr_t)link->l_name,
                                 (uintptr_t)link->l_name + MODULE_PATH_BYTES - 1};
    while ((*name++ = (char)stream_byte(&stream)))
        continue;
}

/* A library's first bytes have its build id, which tells a rebuilt one with the same name. */
static uint64_t fingerprint_of(struct memory *memory, const struct link_map *link, const char *name)
{
    uint8_t start[FINGERPRINTED_BYTES];
    memory_read(memory, link->l_addr, start, sizeof start);
    uint64_t hash = hash_bytes(start, sizeof start, hash_mix(link->l_addr, (uintptr_t)link->l_ld));
    return hash_bytes(name, strlen(name), hash);
}

static bool file_name_starts_with(const char *path, const char *prefix)
{
    const char *slash = strrchr(path, '/');
    return strncmp(slash ? slash + 1 : path, prefix, strlen(prefix)) == 0;
}

static ElfW(Phdr) read_header(const struct module *module, struct memory *memory, size_t index)
{
    ElfW(Phdr) header;
    memory_read(memory, module->headers + index * sizeof header, &header, sizeof header);
    return header;
}

/* A library's ELF header lies at its bias. Its dynamic section confirms that it is the right one.
 */
static bool load(struct module *module, struct memory *memory, uintptr_t address,
                 const struct link_map *link)
{
    *module = (struct module){.code_start = UINTPTR_MAX, .bias = link->l_addr, .link = address};
    ElfW(Ehdr) file;
    if (memory_read(memory, link->l_addr, &file, sizeof file) &&
        memcmp(file.e_ident, ELFMAG, SELFMAG) == 0) {
        module->headers = link->l_addr + file.e_phoff;
        module->header_count = min_u64(file.e_phnum, HEADERS_MAX);
    } else if (address == first_link) { /* a program at a fixed address */
        module->headers = program_start.headers;
        module->header_count = min_u64(program_start.header_count, HEADERS_MAX);
    }
    bool confirmed = false;
    for (size_t i = 0; i < module->header_count; i++) {
        ElfW(Phdr) header = read_header(module, memory, i);
        uintptr_t start = module->bias + header.p_vaddr;
        if (header.p_type == PT_LOAD && header.p_flags & PF_X) {
            module->code_start = min_u64(module->code_start, start);
            module->code_end = max_u64(module->code_end, start + header.p_memsz);
        } else if (header.p_type == PT_GNU_EH_FRAME) {
            module->unwind_index = start;
        } else if (header.p_type == PT_DYNAMIC) {
            confirmed = start == (uintptr_t)link->l_ld;
        }
    }
    char name[MODULE_PATH_BYTES];
    read_name(memory, link, name);
    module->fingerprint = fingerprint_of(memory, link, name);
    module->is_nvidias = file_name_starts_with(name, "libcu") ||
                         file_name_starts_with(name, "libnv") ||
                         file_name_starts_with(name, "libnccl");
    return confirmed;
}

static bool is_listed(const struct modules *modules, uintptr_t address, const struct link_map *link)
{
    for (size_t i = 0; i < modules->count; i++)
        if (modules->items[i].link == address && modules->items[i].bias == link->l_addr)
            return true;
    return false;
}

/* Adds the modules that are new, once in a round. */
static void scan(struct modules *modules, struct memory *memory)
{
    if (modules->scanned_round == modules->round)
        return;
    modules->scanned_round = modules->round;
    struct link_map link;
    uintptr_t address = first_link;
    for (size_t steps = 0; steps < MODULES_MAX && modules->count < MODULES_MAX &&
                           memory_read(memory, address, &link, sizeof link);
         steps++, address = (uintptr_t)link.l_next) {
        if (!is_listed(modules, address, &link))
            modules->count += load(&modules->items[modules->count], memory, address, &link);
    }
}

/* Removes a module that is no longer loaded, by moving the last into its place. */
static bool check(struct modules *modules, struct memory *memory, struct module *module)
{
    if (module->checked_round == modules->round)
        return true;
    module->checked_round = modules->round;
    struct link_map link;
    char name[MODULE_PATH_BYTES];
    memory_read(memory, module->link, &link, sizeof link);
    read_name(memory, &link, name);
    if (fingerprint_of(memory, &link, name) == module->fingerprint)
        return true;
    *module = modules->items[--modules->count];
    modules->unloads++;
    modules->scanned_round = 0;
    return false;
}

static struct module *find_listed(struct modules *modules, struct memory *memory, uintptr_t address)
{
    for (size_t i = modules->count; i-- > 0;) {
        struct module *module = &modules->items[i];
        if (address >= module->code_start && address < module->code_end &&
            check(modules, memory, module))
            return module;
    }
    return NULL;
}

struct module *modules_find(struct modules *modules, struct memory *memory, uintptr_t address)
{
    struct module *module = find_listed(modules, memory, address);
    if (module || modules->scanned_round == modules->round)
        return module;
    scan(modules, memory);
    return find_listed(modules, memory, address);
}

void modules_check(struct modules *modules, struct memory *memory)
{
    for (size_t i = modules->count; i-- > 0;)
        if (modules->items[i].id)
            check(modules, memory, &modules->items[i]);
}

bool modules_find_named(struct modules *modules, struct memory *memory, const char *prefix,
                        char path[static MODULE_PATH_BYTES])
{
    scan(modules, memory);
    for (size_t i = 0; i < modules->count; i++) {
        struct link_map link;
        memory_read(memory, modules->items[i].link, &link, sizeof link);
        read_name(memory, &link, path);
        if (file_name_starts_with(path, prefix))
            return true;
    }
    return false;
}

/* --- What a reader needs in order to find the same file again. --- */

static void read_build_id(const struct module *module, struct memory *memory,
                          struct cuflight_module *facts)
{
    for (size_t i = 0; i < module->header_count; i++) {
        ElfW(Phdr) header = read_header(module, memory, i);
        if (header.p_type != PT_NOTE)
            continue;
        uintptr_t at = module->bias + header.p_vaddr;
        uintptr_t end = at + min_u64(header.p_memsz, NOTES_MAX_BYTES);
        size_t alignment = header.p_align == 8 ? 8 : 4;
        for (ElfW(Nhdr) note; at < end && memory_read(memory, at, &note, sizeof note);) {
            uintptr_t owner = at + sizeof note, body = align_up(owner + note.n_namesz, alignment);
            char name[sizeof ELF_NOTE_GNU];
            if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz <= sizeof facts->build_id &&
                memory_read(memory, owner, name, sizeof name) &&
                memcmp(name, ELF_NOTE_GNU, sizeof name) == 0 &&
                memory_read(memory, body, facts->build_id, note.n_descsz)) {
                facts->build_id_bytes = note.n_descsz;
                return;
            }
            at = align_up(body + note.n_descsz, alignment);
        }
    }
}

static bool read_link(const char *link, char path[static MODULE_PATH_BYTES])
{
    ssize_t length = readlink(link, path, MODULE_PATH_BYTES - 1);
    path[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* The kernel's name for the file that holds the code. Unlike the loader's, it is absolute, and it
 * says whether the file has been deleted or replaced since it was loaded. */
static bool read_mapped_path(const struct module *module, char path[static MODULE_PATH_BYTES])
{
    char link[80], *at = stpcpy(link, "/proc/self/map_files/");
    uint64_t page_bytes = (uint64_t)getpagesize();
    at = put_number(at, align_down(module->code_start, page_bytes), 16);
    *at++ = '-';
    *put_number(at, align_up(module->code_end, page_bytes), 16) = '\0';
    return read_link(link, path);
}

void module_describe(struct module *module, struct memory *memory, struct cuflight_module *facts,
                     char path[static MODULE_PATH_BYTES])
{
    static const char deleted[] = " (deleted)";
    *facts = (struct cuflight_module){0};
    read_build_id(module, memory, facts);
    if (!read_mapped_path(module, path) &&
        !(module->link == first_link && read_link("/proc/self/exe", path))) {
        struct link_map link;
        memory_read(memory, module->link, &link, sizeof link);
        read_name(memory, &link, path);
    }
    size_t length = strlen(path), mark_bytes = sizeof deleted - 1;
    struct stat status;
    if (length > mark_bytes && strcmp(path + length - mark_bytes, deleted) == 0) {
        path[length -= mark_bytes] = '\0';
    } else if (stat(path, &status) == 0) {
        facts->size_bytes = (uint64_t)status.st_size;
        facts->modified_ns =
            (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec;
    }
    uint64_t seed = hash_bytes(facts->build_id, sizeof facts->build_id, facts->size_bytes);
    module->id = facts->id = hash_bytes(path, length, seed) ?: 1;
}
