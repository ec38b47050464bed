#include "text/symbols.h"

#include "base/bisect.h"
#include "base/hash.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The largest table in PyTorch's wheels is under 100 MiB. */
#define TABLE_MAX_BYTES (512 * MIB)
#define NOTES_MAX_BYTES (64 * KIB)
#define SEGMENTS_MAX 256

struct function {
    uint64_t address, size_bytes;
    const char *name;
    char *demangled; /* once it has been asked for */
    unsigned rank;   /* among the names of one address, the highest is used */
};

struct symbol_file {
    enum symbol_status status; /* for an address that no function covers */
    Elf *elf;                  /* holds the names */
    ARRAY(struct function) functions;
};

/* Even opening a device or a FIFO has effects, so the type is checked first. Returns -1 if not. */
static int open_regular_file(const char *path, struct stat *status)
{
    if (path[0] != '/' || stat(path, status) < 0 || !S_ISREG(status->st_mode) ||
        status->st_size < (off_t)sizeof(Elf64_Ehdr))
        return -1;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    /* With e_shnum 0 the count is elsewhere and may be billions, for which libelf allocates. */
    Elf64_Ehdr header;
    if (descriptor >= 0 && (fstat(descriptor, status) < 0 || !S_ISREG(status->st_mode) ||
                            pread(descriptor, &header, sizeof header, 0) != sizeof header ||
                            header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shnum == 0 ||
                            header.e_phnum > SEGMENTS_MAX)) {
        close(descriptor);
        return -1;
    }
    return descriptor;
}

static bool has_build_id(Elf *elf, const struct cuflight_module *module)
{
    GElf_Phdr segment;
    for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_NOTE || segment.p_filesz > NOTES_MAX_BYTES)
            continue;
        Elf_Data *notes = elf_getdata_rawchunk(elf, (int64_t)segment.p_offset, segment.p_filesz,
                                               segment.p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
        GElf_Nhdr note;
        for (size_t at = 0, name, id; notes && (at = gelf_getnote(notes, at, &note, &name, &id));) {
            const char *bytes = notes->d_buf;
            if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" &&
                memcmp(bytes + name, "GNU", sizeof "GNU") == 0)
                return min_u64(note.n_descsz, sizeof module->build_id) == module->build_id_bytes &&
                       memcmp(bytes + id, module->build_id, module->build_id_bytes) == 0;
        }
    }
    return false;
}

static bool is_same_file(Elf *elf, const struct stat *status, const struct cuflight_module *module)
{
    if (module->build_id_bytes)
        return has_build_id(elf, module);
    return (uint64_t)status->st_size == module->size_bytes &&
           (uint64_t)status->st_mtim.tv_sec * SECOND + (uint64_t)status->st_mtim.tv_nsec ==
               module->modified_ns;
}

/* The full table if the file has one, else that of its exported symbols. */
static Elf_Scn *find_table(Elf *elf, GElf_Shdr *table)
{
    Elf_Scn *found = NULL;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (gelf_getshdr(section, &header) &&
            (header.sh_type == SHT_SYMTAB || (header.sh_type == SHT_DYNSYM && !found))) {
            found = section;
            *table = header;
        }
    }
    return found;
}

static bool is_sane(const GElf_Shdr *section)
{
    return section->sh_size <= TABLE_MAX_BYTES && !(section->sh_flags & SHF_COMPRESSED);
}

static int compare_functions(const void *a, const void *b)
{
    const struct function *left = a, *right = b;
    return compare_u64(left->address, right->address)
               ?: compare_u64(left->rank, right->rank) ?: compare_u64((uintptr_t)left->name,
                                                                      (uintptr_t)right->name);
}

static void read_functions(struct symbol_file *file)
{
    GElf_Shdr table, names_header;
    Elf_Scn *section = find_table(file->elf, &table);
    Elf_Scn *names_section = section ? elf_getscn(file->elf, table.sh_link) : NULL;
    if (!names_section || !gelf_getshdr(names_section, &names_header) || !is_sane(&table) ||
        !is_sane(&names_header) || names_header.sh_type != SHT_STRTAB)
        return;
    Elf_Data *symbols = elf_getdata(section, NULL), *names = elf_getdata(names_section, NULL);
    if (!symbols || !names || !names->d_size || ((const char *)names->d_buf)[names->d_size - 1])
        return;
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        unsigned type = GELF_ST_TYPE(symbol.st_info), binding = GELF_ST_BIND(symbol.st_info);
        if (type != STT_FUNC || symbol.st_shndx == SHN_UNDEF || !symbol.st_size ||
            !symbol.st_name || symbol.st_name >= names->d_size)
            continue;
        /* Of raise, gsignal and __GI_raise, people know the first. */
        const char *name = (const char *)names->d_buf + symbol.st_name;
        unsigned rank = 2 * (name[0] != '_') + (binding == STB_GLOBAL);
        if (!array_push(&file->functions,
                        (struct function){symbol.st_value, symbol.st_size, name, .rank = rank}))
            break;
    }
    array_sort(&file->functions, compare_functions);
}

static void load(struct symbol_file *file, const struct cuflight_event *module)
{
    struct stat status;
    file->status = SYMBOL_FILE_MISSING;
    int descriptor = open_regular_file(module->name->text, &status);
    if (descriptor < 0)
        return;
    /* Read and not mapped, so that a file which is cut short meanwhile is no bus error. */
    elf_version(EV_CURRENT);
    file->elf = elf_begin(descriptor, ELF_C_READ, NULL);
    if (elf_kind(file->elf) == ELF_K_ELF) {
        bool same = is_same_file(file->elf, &status, &module->module);
        file->status = same ? SYMBOL_NOT_LISTED : SYMBOL_FILE_CHANGED;
        if (same)
            read_functions(file);
    }
    elf_cntl(file->elf, ELF_C_FDDONE);
    close(descriptor);
}

static struct symbol_file *file_of(struct symbols *symbols, const struct cuflight_event *module)
{
    uint64_t key = hash_bytes(&module->module, sizeof module->module,
                              hash_bytes(module->name->text, module->name->length, 0));
    struct symbol_file *file = (struct symbol_file *)(uintptr_t)hash_map_get(&symbols->files, key);
    if (file)
        return file;
    file = calloc(1, sizeof *file);
    if (!file || !hash_map_put(&symbols->files, key, (uintptr_t)file)) {
        free(file);
        return NULL;
    }
    load(file, module);
    return file;
}

/* Only a function's own bytes count. The nearest name before an address is often a wrong one. */
static struct function *function_at(const struct symbol_file *file, uint64_t address)
{
    size_t low = bisect(i, 0, file->functions.count, file->functions.items[i].address <= address);
    struct function *function = low ? &file->functions.items[low - 1] : NULL;
    return function && address - function->address < function->size_bytes ? function : NULL;
}

/* Returns a new string, or null for what is not C++. */
static char *demangled_copy(struct symbols *symbols, const char *mangled)
{
    byte_array text = {0};
    if (is_mangled(mangled) && demangle(&symbols->demangler, &text, mangled, strlen(mangled)) &&
        array_push(&text, 0))
        return (char *)text.items;
    array_fini(&text);
    return NULL;
}

struct symbol symbols_find(struct symbols *symbols, const struct cuflight_native_frame *frame)
{
    if (!frame->module)
        return (struct symbol){SYMBOL_NO_MODULE};
    const struct symbol_file *file = file_of(symbols, frame->module);
    struct function *function = file ? function_at(file, frame->offset) : NULL;
    if (!function)
        return (struct symbol){file ? file->status : SYMBOL_FILE_MISSING};
    function->demangled = function->demangled ?: demangled_copy(symbols, function->name);
    return (struct symbol){SYMBOL_FOUND, function->demangled ?: function->name,
                           frame->offset - function->address, function->name};
}

const char *symbols_type_name(struct symbols *symbols, const char *mangled, char *buffer,
                              size_t size_bytes)
{
    /* The demangler takes symbols, so it is given that of the type's name. */
    static const char prefix[] = "typeinfo name for ";
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "_ZTS%s", mangled);
    char *text = *mangled ? demangled_copy(symbols, symbol) : NULL;
    bool understood = text && strncmp(text, prefix, strlen(prefix)) == 0;
    snprintf(buffer, size_bytes, "%s", understood ? text + strlen(prefix) : mangled);
    free(text);
    return buffer;
}

void symbols_fini(struct symbols *symbols)
{
    hash_map_for_each(entry, &symbols->files) {
        struct symbol_file *file = (struct symbol_file *)(uintptr_t)entry->value;
        for (size_t i = 0; i < file->functions.count; i++)
            free(file->functions.items[i].demangled);
        array_fini(&file->functions);
        elf_end(file->elf);
        free(file);
    }
    hash_map_fini(&symbols->files);
    demangler_fini(&symbols->demangler);
}
